//! The `cuda` backend.
//!
//! It needs no toolkit to build: the driver and NVRTC are loaded when a device is asked for.

#![warn(missing_docs)]

mod cache;
mod device;
mod driver;
mod nvrtc;
mod search;

use std::cmp::Reverse;
use std::sync::Arc;

use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use descant_gpu_core::Gpu;
pub use nvrtc::{Compiled, Nvrtc};
use plugin_api::{Error, Result, require};

/// Turing. Older GPUs lack the independent thread scheduling that the kernels assume, or a current
/// NVRTC.
const OLDEST_ARCH: u32 = 75;

/// Lists the NVIDIA GPUs, the best first: supported ones, then by multiprocessors, then by memory.
pub fn list() -> Result<Vec<DeviceInfo>, NoDevice> {
    let mut gpus = driver::physical_devices()?;
    gpus.sort_by_key(|gpu| Reverse((gpu.arch >= OLDEST_ARCH, gpu.multiprocessors, gpu.memory)));
    let infos = gpus.iter().map(|gpu| DeviceInfo {
        index: gpu.index,
        description: gpu.describe(),
        automatic: true,
    });
    Ok(infos.collect())
}

/// Opens the GPU that has this index in the driver's order, and finds an NVRTC that suits it.
pub fn open(index: usize, resources: Resources) -> Result<Arc<dyn Backend>> {
    let gpus = driver::physical_devices().map_err(|absent| Error::failed(absent.reason))?;
    let Some(gpu) = gpus.get(index) else {
        return Err(Error::failed("there is no such device"));
    };
    require!(
        gpu.arch >= OLDEST_ARCH,
        "it is sm_{}, and the oldest supported is sm_{OLDEST_ARCH}; use wgpu",
        gpu.arch
    );
    let nvrtc = Nvrtc::find(gpu.arch, gpu.driver_major_version())?;
    let device = device::Cuda::new(gpu, nvrtc)?;
    Ok(Arc::new(Gpu::new(device, resources)))
}
