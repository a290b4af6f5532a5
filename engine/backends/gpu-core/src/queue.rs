//! One stage's way to its GPU.

use std::sync::Arc;

use plugin_api::Result;

use crate::context::DeviceContext;
use crate::device::Device;

/// What the stages on a device share, and the queue that takes this stage's calls.
pub(crate) struct StageGpu<D: Device> {
    /// With a queue of its own, a codec's kernels fill the gaps between a talker's.
    own_queue: Option<D>,
    pub shared: Arc<DeviceContext<D>>,
}

impl<D: Device> StageGpu<D> {
    pub fn new(shared: Arc<DeviceContext<D>>) -> Self {
        Self {
            own_queue: None,
            shared,
        }
    }

    /// Gives the stage its own queue, if the device has any. Call this before any work is queued.
    pub fn open_queue(&mut self) -> Result<()> {
        if self.own_queue.is_none() {
            self.own_queue = self.shared.device.with_new_queue()?;
        }
        Ok(())
    }

    pub fn queue(&self) -> &D {
        self.own_queue.as_ref().unwrap_or(&self.shared.device)
    }
}
