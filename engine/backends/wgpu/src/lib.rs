//! The `wgpu` backend: Vulkan, Metal or DirectX 12, whichever the system has.

mod counter;
mod device;

use std::path::Path;
use std::sync::Arc;

use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use descant_gpu_core::Gpu;
pub use device::Wgpu;
use plugin_api::{Error, Result};
use wgpu::{
    Adapter, AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags,
};

/// Whether a GPU may be there. Asking Vulkan loads every driver that is installed, which is slow and noisy.
pub fn is_plausible() -> bool {
    !cfg!(target_os = "linux")
        || ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"]
            .iter()
            .any(|node| Path::new(node).exists())
}

/// The best first.
pub fn list() -> Result<Vec<DeviceInfo>, NoDevice> {
    let found = |(index, adapter): (usize, &Adapter)| {
        let info = adapter.get_info();
        // Other integrated GPUs have the CPU's bandwidth, which bounds a talker, and by default wider weights.
        let is_apple_chip =
            info.device_type == DeviceType::IntegratedGpu && info.backend == wgpu::Backend::Metal;
        DeviceInfo {
            index,
            description: describe(&info),
            automatic: info.device_type == DeviceType::DiscreteGpu || is_apple_chip,
        }
    };
    let adapters = adapters().map_err(|error| NoDevice {
        reason: error.message,
        is_fault: true,
    })?;
    if adapters.is_empty() {
        let reason = "no Vulkan, Metal or DirectX 12 adapter was found; install the GPU's Vulkan driver and libvulkan1";
        return Err(NoDevice {
            reason: reason.into(),
            is_fault: false,
        });
    }
    Ok(adapters.iter().enumerate().map(found).collect())
}

pub fn open(index: usize, resources: Resources) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(Gpu::new(Wgpu::open(index)?, resources)))
}

fn adapters() -> Result<Vec<Adapter>> {
    Error::catch("wgpu", || {
        // A debug build would turn on validation layers. WGPU_VALIDATION and the like still can.
        let plain = InstanceDescriptor {
            flags: InstanceFlags::empty(),
            ..InstanceDescriptor::new_without_display_handle()
        };
        let mut adapters =
            pollster::block_on(Instance::new(plain.with_env()).enumerate_adapters(Backends::all()));
        let order = [
            DeviceType::DiscreteGpu,
            DeviceType::IntegratedGpu,
            DeviceType::VirtualGpu,
            DeviceType::Other,
        ];
        adapters.sort_by_key(|adapter| {
            order
                .iter()
                .take_while(|&&kind| kind != adapter.get_info().device_type)
                .count()
        });
        Ok(adapters)
    })
}

fn describe(info: &AdapterInfo) -> String {
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => "discrete",
        DeviceType::IntegratedGpu => "integrated",
        DeviceType::VirtualGpu => "virtual",
        DeviceType::Cpu => "software",
        DeviceType::Other => "of unknown kind",
    };
    format!("{}, {:?}, {kind}", info.name, info.backend)
}
