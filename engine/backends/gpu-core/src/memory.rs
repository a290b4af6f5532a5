//! Device memory, counted against one budget for each device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use plugin_api::{Error, ErrorKind, Result};

use crate::device::{Device, VECTOR_WORDS, WORD_BYTES};

/// The bytes that a device's buffers may take, and the bytes that they take now.
pub(crate) struct Budget {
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

    pub fn free(&self) -> usize {
        self.limit - self.used()
    }

    /// False on a device that cannot say how much memory it has.
    pub fn is_known(&self) -> bool {
        self.limit != usize::MAX
    }

    fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation> {
        let add = |used: usize| (used + bytes <= self.limit).then_some(used + bytes);
        let outcome = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        if outcome.is_err() {
            return Err(out_of_memory(format!(
                "the GPU's memory budget of {} is used up; raise `memory` under [devices], \
                 or set precision = \"q8\"",
                format_bytes(self.limit)
            )));
        }
        Ok(Reservation {
            budget: self.clone(),
            bytes,
        })
    }
}

/// Bytes that go back to the budget on drop.
struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A buffer that counts against the budget for as long as it lives.
pub(crate) struct Allocation<D: Device> {
    pub buffer: D::Buffer,
    reservation: Reservation,
}

impl<D: Device> Allocation<D> {
    /// Allocates at least `bytes`, in whole vectors, since kernels may bind a buffer as vectors.
    pub fn new(device: &D, budget: &Arc<Budget>, bytes: usize) -> Result<Self> {
        let bytes = bytes.max(1).next_multiple_of(VECTOR_WORDS * WORD_BYTES);
        let max_buffer = device.properties().max_buffer;
        if bytes > max_buffer {
            return Err(out_of_memory(format!(
                "a buffer of {} is more than the {} that the GPU allows",
                format_bytes(bytes),
                format_bytes(max_buffer)
            )));
        }
        let reservation = budget.reserve(bytes)?;
        let buffer = device.allocate(bytes).map_err(|error| {
            // Any other error may mean that the device is lost, which waiting does not mend.
            if error.kind != ErrorKind::Busy {
                return error;
            }
            let size = format_bytes(bytes);
            out_of_memory(format!("the GPU has no room for {size} more: {error}"))
        })?;
        Ok(Self {
            buffer,
            reservation,
        })
    }

    pub fn bytes(&self) -> usize {
        self.reservation.bytes
    }
}

/// Running out of memory is [`ErrorKind::Busy`], since other requests will give memory back.
pub fn out_of_memory(message: String) -> Error {
    Error {
        kind: ErrorKind::Busy,
        message,
    }
}

fn format_bytes(bytes: usize) -> String {
    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;
    if bytes < MIB {
        format!("{:.1} KiB", bytes as f64 / KIB as f64)
    } else {
        format!("{:.1} MiB", bytes as f64 / MIB as f64)
    }
}
