//! The `wgpu` backend: Vulkan, Metal or DirectX 12, whichever the system has.

#![warn(missing_docs)]

mod adapter;
mod counter;
mod device;
mod errors;
mod kernel;

use std::path::Path;
use std::sync::Arc;

use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use descant_gpu_core::Gpu;
pub use device::Wgpu;
use plugin_api::Result;

/// Says cheaply whether there may be a GPU. Asking Vulkan loads every driver that is installed,
/// which is slow and noisy.
pub fn is_plausible() -> bool {
    if !cfg!(target_os = "linux") {
        return true;
    }
    let device_nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
    device_nodes.iter().any(|node| Path::new(node).exists())
}

/// Lists the adapters, the best first. The list is never empty.
pub fn list() -> Result<Vec<DeviceInfo>, NoDevice> {
    let adapters = adapter::enumerate().map_err(|error| NoDevice {
        reason: error.message,
        is_fault: true,
    })?;
    if adapters.is_empty() {
        let reason = "no Vulkan, Metal or DirectX 12 adapter was found; \
                      install the GPU's Vulkan driver and libvulkan1";
        return Err(NoDevice {
            reason: reason.into(),
            is_fault: false,
        });
    }
    let mut devices = Vec::new();
    for (index, adapter) in adapters.iter().enumerate() {
        let info = adapter.get_info();
        devices.push(DeviceInfo {
            index,
            description: adapter::describe(&info),
            automatic: adapter::is_faster_than_cpu(&info),
        });
    }
    Ok(devices)
}

/// Opens the adapter that has this index in [`list`].
pub fn open(index: usize, resources: Resources) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Gpu::new(Wgpu::open(index)?, resources)))
}
