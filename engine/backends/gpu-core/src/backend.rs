//! The [`Backend`] that the runtime sees.

use std::sync::Arc;

use descant_backend::{Backend, Executor, Resources, Setup};
use plugin_api::{Result, WeightFormat};

use crate::context::DeviceContext;
use crate::device::Device;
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

    fn runs_stages_at_once(&self) -> bool {
        self.context.device.properties().has_queues
    }

    fn auto_format(&self) -> WeightFormat {
        AUTO_FORMAT
    }

    fn weight_bytes(&self) -> usize {
        self.context.weights.bytes(Allocation::bytes)
    }

    fn probe(&self) -> Result<()> {
        self.context.device.finish()
    }

    fn memory_limit(&self) -> Option<usize> {
        Some(self.context.budget.limit())
    }

    fn device_memory(&self) -> Option<usize> {
        Some(self.context.budget.used())
    }
}
