//! The `cuda` backend. It needs no toolkit to build: the driver and NVRTC are loaded when a device is asked for.

mod cache;
mod device;
mod driver;
mod nvrtc;
mod search;

use std::sync::Arc;

use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use descant_gpu_core::Gpu;
pub use nvrtc::{Compiled, Nvrtc};
use plugin_api::{Error, Result};

/// Turing. Older chips lack the independent scheduling of lanes that the kernels assume, or a current NVRTC.
const OLDEST_ARCH: u32 = 75;

/// The best first.
pub fn list() -> Result<Vec<DeviceInfo>, NoDevice> {
    let mut chips = driver::chips()?;
    chips.sort_by_key(|chip| {
        std::cmp::Reverse((chip.arch >= OLDEST_ARCH, chip.processors, chip.memory))
    });
    Ok(chips
        .iter()
        .map(|chip| DeviceInfo {
            index: chip.index,
            description: chip.describe(),
            automatic: true,
        })
        .collect())
}

pub fn open(index: usize, resources: Resources) -> Result<Arc<dyn Backend>> {
    let chips = driver::chips().map_err(|absent| Error::failed(absent.reason))?;
    let chip = chips
        .into_iter()
        .nth(index)
        .ok_or_else(|| Error::failed("there is no such device"))?;
    plugin_api::require!(
        chip.arch >= OLDEST_ARCH,
        "it is sm_{}, and the oldest supported is sm_{OLDEST_ARCH}; use wgpu",
        chip.arch
    );
    let nvrtc = Nvrtc::find(chip.arch, chip.driver_version / 1000)?;
    Ok(Arc::new(Gpu::new(
        device::Cuda::new(&chip, nvrtc)?,
        resources,
    )))
}
