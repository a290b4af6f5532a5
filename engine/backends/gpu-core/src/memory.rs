//! Device memory, counted against one budget for each device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use plugin_api::{Error, ErrorKind, Result};

use crate::{Device, Shared};

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }
}

/// Bytes that go back to the budget when this is dropped.
struct Claim(Arc<Budget>, usize);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

pub struct Held<D: Device> {
    pub buffer: D::Buffer,
    claim: Claim,
}

impl<D: Device> Held<D> {
    pub fn bytes(&self) -> usize {
        self.claim.1
    }
}

impl<D: Device> Shared<D> {
    /// Running out is [`ErrorKind::Busy`], since other requests will give memory back.
    pub fn allocate(&self, bytes: usize) -> Result<Held<D>> {
        // Kernels may bind a buffer in vectors of 16 bytes.
        let (bytes, budget) = (bytes.max(1).next_multiple_of(16), &self.budget);
        let short = |message| Error {
            kind: ErrorKind::Busy,
            message,
        };
        let max_buffer = self.device.traits().max_buffer;
        if bytes > max_buffer {
            let message = format!(
                "a buffer of {} is more than the {} that the GPU allows",
                size(bytes),
                size(max_buffer)
            );
            return Err(short(message));
        }
        let add = |used: usize| Some(used + bytes).filter(|&sum| sum <= budget.limit);
        budget.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| {
            short(format!(
                "the GPU's memory budget of {} is used up; raise `memory` under [devices], or set precision = \"q8\"",
                size(budget.limit)
            ))
        })?;
        let claim = Claim(budget.clone(), bytes);
        let refused = |error| {
            short(format!(
                "the GPU has no room for {} more: {error}",
                size(bytes)
            ))
        };
        Ok(Held {
            buffer: self.device.allocate(bytes).map_err(refused)?,
            claim,
        })
    }

    pub fn upload(&self, bytes: &[u8]) -> Result<Held<D>> {
        let held = self.allocate(bytes.len())?;
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        self.device.write(&held.buffer, 0, words)?;
        if !rest.is_empty() {
            self.device
                .write(&held.buffer, words.len(), &[rest, &[0; 4]].concat()[..4])?;
        }
        Ok(held)
    }
}

fn size(bytes: usize) -> String {
    let (unit, name) = if bytes < 1 << 20 {
        (1 << 10, "KiB")
    } else {
        (1 << 20, "MiB")
    };
    format!("{:.1} {name}", bytes as f64 / f64::from(unit))
}
