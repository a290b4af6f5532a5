//! A device that does nothing, for timing the host's own share of a call.

use plugin_api::Result;

use crate::device::{BufferOffset, Device, DeviceProperties, Language, Launch, Source};

/// Takes all the work that an NVIDIA GPU would, and does none of it. Everything reads as zeros.
pub struct NullDevice(DeviceProperties);

impl Default for NullDevice {
    fn default() -> Self {
        Self(DeviceProperties {
            description: "null".into(),
            language: Language::Cuda,
            tensor_cores: true,
            has_queues: true,
            max_buffer: u32::MAX as usize,
            memory: 1 << 40,
        })
    }
}

impl Device for NullDevice {
    type Buffer = ();
    type Kernel = ();
    type Recording = ();

    fn properties(&self) -> &DeviceProperties {
        &self.0
    }

    fn with_new_queue(&self) -> Result<Option<Self>> {
        Ok(Some(Self::default()))
    }

    fn allocate(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn write(&self, _: &(), _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn zero(&self, _: &(), _: usize, _: usize) -> Result<()> {
        Ok(())
    }

    fn copy(&self, _: BufferOffset<()>, _: BufferOffset<()>, _: usize) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &(), out: &mut [u8]) -> Result<()> {
        out.fill(0);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn compile(&self, _: &Source) -> Result<()> {
        Ok(())
    }

    fn record(&self, _: Vec<Launch<Self>>, _: bool) -> Result<()> {
        Ok(())
    }

    fn replay(&self, _: &()) -> Result<()> {
        Ok(())
    }
}
