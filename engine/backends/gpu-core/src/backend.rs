//! The [`Backend`] that the runtime sees.

use std::sync::Arc;

use descant_backend::{Backend, Executor, Resources, Setup};
use plugin_api::{ErrorKind, Result, WeightFormat};

use crate::context::DeviceContext;
use crate::device::{Device, WORD_BYTES};
use crate::executor::GpuExecutor;
use crate::lower::AUTO_FORMAT;
use crate::memory::Allocation;

/// Plugins size their batches for a CPU. A GPU takes this many times as many rows.
const BATCH_ROWS_FACTOR: usize = 8;
const MAX_REQUESTS: usize = 256;

/// One GPU as a backend. Its stages share compiled kernels, weights and a memory budget.
pub struct Gpu<D: Device> {
    context: Arc<DeviceContext<D>>,
}

impl<D: Device> Gpu<D> {
    /// Takes over an open device. Without a limit in `resources`, the budget is the device's own.
    pub fn new(device: D, resources: Resources) -> Self {
        Self {
            context: Arc::new(DeviceContext::new(device, resources)),
        }
    }

    /// Writes one word and reads it back.
    fn round_trip(&self) -> Result<()> {
        let device = &self.context.device;
        let word = device.allocate(WORD_BYTES)?;
        device.zero(&word, 0, WORD_BYTES)?;
        device.read(&word, &mut [0; WORD_BYTES])
    }
}

impl<D: Device> Backend for Gpu<D> {
    fn describe(&self) -> String {
        self.context.device.properties().description.clone()
    }

    fn executor(&self, setup: Setup) -> Box<dyn Executor> {
        Box::new(GpuExecutor::new(self.context.clone(), setup))
    }

    fn batch_rows(&self, wanted: usize) -> usize {
        BATCH_ROWS_FACTOR * wanted
    }

    fn max_requests(&self) -> usize {
        MAX_REQUESTS
    }

    fn auto_format(&self) -> WeightFormat {
        AUTO_FORMAT
    }

    fn weight_bytes(&self) -> usize {
        self.context.weights.bytes(Allocation::bytes)
    }

    fn probe(&self) -> Result<()> {
        match self.round_trip() {
            // A device that is only busy still works.
            Err(error) if error.kind == ErrorKind::Busy => Ok(()),
            outcome => outcome,
        }
    }

    fn memory_limit(&self) -> Option<usize> {
        Some(self.context.budget.limit())
    }

    fn device_memory(&self) -> Option<usize> {
        Some(self.context.budget.used())
    }
}
