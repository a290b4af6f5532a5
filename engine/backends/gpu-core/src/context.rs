//! What the stages on one device share: compiled kernels, weights and the memory budget.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use descant_backend::{Resources, SharedWeights};
use plugin_api::{Error, Result};

use crate::device::{Device, Source, WORD_BYTES};
use crate::memory::{Allocation, Budget};
use crate::pack::PackedWeight;

/// Fields drop in order, so the device outlives its kernels and weights.
pub(crate) struct DeviceContext<D: Device> {
    kernels: Mutex<HashMap<Source, Arc<D::Kernel>>>,
    pub weights: SharedWeights<PackedWeight, Allocation<D>>,
    pub budget: Arc<Budget>,
    /// The host threads that may compile kernels and pack weights.
    pub threads: usize,
    pub device: D,
}

impl<D: Device> DeviceContext<D> {
    pub fn new(device: D, resources: Resources) -> Self {
        let limit = resources.memory.unwrap_or(device.properties().memory);
        Self {
            kernels: Mutex::default(),
            weights: SharedWeights::default(),
            budget: Budget::new(limit),
            threads: resources.threads,
            device,
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Allocation<D>> {
        Allocation::new(&self.device, &self.budget, bytes)
    }

    /// Makes a buffer that holds `bytes`, padded with zeros to a whole word.
    pub fn upload(&self, bytes: &[u8]) -> Result<Allocation<D>> {
        let allocation = self.allocate(bytes.len())?;
        let (words, tail) = bytes.split_at(bytes.len() / WORD_BYTES * WORD_BYTES);
        self.device.write(&allocation.buffer, 0, words)?;
        if !tail.is_empty() {
            let mut last_word = [0; WORD_BYTES];
            last_word[..tail.len()].copy_from_slice(tail);
            self.device
                .write(&allocation.buffer, words.len(), &last_word)?;
        }
        Ok(allocation)
    }

    /// Gives a kernel for each source. Sources that are new to the device compile in parallel.
    pub fn compile(&self, sources: &[Source]) -> Result<Vec<Arc<D::Kernel>>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let missing: Vec<_> = sources
            .iter()
            .filter(|source| !kernels.contains_key(source))
            .collect();
        let start = Instant::now();
        let next = AtomicUsize::new(0);
        std::thread::scope(|scope| -> Result<()> {
            let mut workers = Vec::new();
            for _ in 0..self.threads.min(missing.len()) {
                workers.push(scope.spawn(|| self.compile_from_queue(&missing, &next)));
            }
            for worker in workers {
                let compiled = worker
                    .join()
                    .map_err(|_| Error::failed("the compiler panicked"))?;
                kernels.extend(compiled?);
            }
            Ok(())
        })?;
        if !missing.is_empty() {
            tracing::debug!(kernels = missing.len(), took = ?start.elapsed(), "compiled");
        }
        Ok(sources
            .iter()
            .map(|source| kernels[source].clone())
            .collect())
    }

    /// One worker's share of `queue`. All the workers take their next index from `next`.
    fn compile_from_queue(
        &self,
        queue: &[&Source],
        next: &AtomicUsize,
    ) -> Result<HashMap<Source, Arc<D::Kernel>>> {
        let mut compiled = HashMap::new();
        while let Some(&source) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
            let kernel = Error::catch("the compiler", || self.device.compile(source))
                .map_err(|error| error.within(format!("the kernel `{}`", source.name)))?;
            compiled.insert(source.clone(), Arc::new(kernel));
        }
        Ok(compiled)
    }
}
