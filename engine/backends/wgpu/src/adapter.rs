//! Finds, ranks and describes the system's adapters.

use plugin_api::{Error, Result};
use wgpu::{
    Adapter, AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags,
};

/// Every adapter, the best first.
pub(crate) fn enumerate() -> Result<Vec<Adapter>> {
    Error::catch("wgpu", || {
        // Default flags would turn on validation layers in a debug build. WGPU_VALIDATION and the
        // like still can.
        let descriptor = InstanceDescriptor {
            flags: InstanceFlags::empty(),
            ..InstanceDescriptor::new_without_display_handle()
        };
        let instance = Instance::new(descriptor.with_env());
        let mut adapters = pollster::block_on(instance.enumerate_adapters(Backends::all()));
        adapters.sort_by_key(|adapter| rank(adapter.get_info().device_type));
        Ok(adapters)
    })
}

fn rank(device_type: DeviceType) -> u8 {
    match device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu => 2,
        DeviceType::Other => 3,
        DeviceType::Cpu => 4,
    }
}

/// Whether `auto` may choose the adapter.
///
/// An integrated GPU other than Apple's shares the CPU's memory bandwidth, which bounds decoding,
/// and by default it reads wider weights than the CPU does.
pub(crate) fn is_faster_than_cpu(info: &AdapterInfo) -> bool {
    match info.device_type {
        DeviceType::DiscreteGpu => true,
        DeviceType::IntegratedGpu => info.backend == wgpu::Backend::Metal,
        _ => false,
    }
}

pub(crate) fn describe(info: &AdapterInfo) -> String {
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => "discrete",
        DeviceType::IntegratedGpu => "integrated",
        DeviceType::VirtualGpu => "virtual",
        DeviceType::Cpu => "software",
        DeviceType::Other => "of unknown kind",
    };
    format!("{}, {:?}, {kind}", info.name, info.backend)
}
