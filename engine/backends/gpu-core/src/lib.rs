//! A GPU backend over any [`Device`]. The `cuda` and `wgpu` crates supply only the driver.
//!
//! At load a program is lowered to a fixed list of launches. What differs from call to call (rows, positions, pages,
//! inputs) is in a table that the kernels read. So one recording serves every batch of its bucket, and a call is one
//! upload, one replay and one readback.

mod device;
mod executor;
mod kernel;
mod lower;
mod memory;
mod pack;
mod plan;
mod state;
mod table;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use descant_backend::{Backend, Executor, Resources, Setup, SharedWeights};
pub use device::{Device, Language, Launch, Source, Traits};
use memory::{Budget, Held};
use pack::Packed;
use plugin_api::{Error, ErrorKind, Result, WeightFormat};

pub struct Gpu<D: Device>(Arc<Shared<D>>);

/// What the stages on one device share.
struct Shared<D: Device> {
    kernels: Mutex<HashMap<Source, Arc<D::Kernel>>>,
    weights: SharedWeights<Packed, Held<D>>,
    budget: Arc<Budget>,
    threads: usize,
    device: D,
}

impl<D: Device> Gpu<D> {
    pub fn new(device: D, resources: Resources) -> Self {
        let budget = Budget::new(resources.memory.unwrap_or(device.traits().memory));
        Self(Arc::new(Shared {
            kernels: Mutex::default(),
            weights: SharedWeights::default(),
            budget,
            threads: resources.threads,
            device,
        }))
    }
}

impl<D: Device> Backend for Gpu<D> {
    fn describe(&self) -> String {
        self.0.device.traits().description.clone()
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(executor::GpuExecutor::new(self.0.clone(), setup))
    }

    /// Plugins size their batches for a CPU.
    fn batch_rows(&self, wanted: usize) -> usize {
        8 * wanted
    }

    fn max_requests(&self) -> usize {
        256
    }

    fn auto_format(&self) -> WeightFormat {
        lower::AUTO_FORMAT
    }

    fn weight_bytes(&self) -> usize {
        self.0.weights.bytes(Held::bytes)
    }

    fn probe(&self) -> Result<()> {
        let device = &self.0.device;
        let round_trip = |word: D::Buffer| {
            device
                .zero(&word, 0, 4)
                .and_then(|()| device.read(&word, &mut [0; 4]))
        };
        match device.allocate(4).and_then(round_trip) {
            Err(error) if error.kind == ErrorKind::Busy => Ok(()),
            outcome => outcome,
        }
    }

    fn memory_limit(&self) -> Option<usize> {
        Some(self.0.budget.limit())
    }

    fn device_memory(&self) -> Option<usize> {
        Some(self.0.budget.used())
    }
}

impl<D: Device> Shared<D> {
    /// Those that are new to this device are compiled on all threads.
    fn compile(&self, sources: &[Source]) -> Result<Vec<Arc<D::Kernel>>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let new: Vec<_> = sources
            .iter()
            .filter(|source| !kernels.contains_key(source))
            .collect();
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        let work = || {
            let taken = std::iter::from_fn(|| new.get(next.fetch_add(1, Ordering::Relaxed)));
            let compile =
                |&source: &&Source| {
                    let kernel = Error::catch("the compiler", || self.device.compile(source));
                    Ok((
                        source.clone(),
                        Arc::new(kernel.map_err(|error| {
                            error.within(format!("the kernel `{}`", source.name))
                        })?),
                    ))
                };
            taken.map(compile).collect::<Result<Vec<_>>>()
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads.min(new.len()))
                .map(|_| scope.spawn(work))
                .collect();
            threads.into_iter().try_for_each(|thread| {
                kernels.extend(
                    thread
                        .join()
                        .map_err(|_| Error::failed("the compiler panicked"))??,
                );
                Ok::<_, Error>(())
            })
        })?;
        if !new.is_empty() {
            tracing::debug!(kernels = new.len(), took = ?start.elapsed(), "compiled");
        }
        Ok(sources
            .iter()
            .map(|source| kernels[source].clone())
            .collect())
    }
}
