//! Finds, ranks and describes the system's adapters.

use plugin_api::{Error, Result};
use wgpu::{
    Adapter, AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags,
    MemoryBudgetThresholds,
};

/// The percentage of the system's memory budget beyond which a buffer is refused. Without it, wgpu
/// goes on until the driver runs out elsewhere, which loses the device.
const MAX_BUDGET_PERCENT: u8 = 95;

fn instance_descriptor() -> InstanceDescriptor {
    let descriptor = InstanceDescriptor {
        // Default flags would turn on validation layers in a debug build. WGPU_VALIDATION and the
        // like still can.
        flags: InstanceFlags::empty(),
        ..InstanceDescriptor::new_without_display_handle()
    };
    // This comes after the environment is read, since reading it resets the thresholds.
    InstanceDescriptor {
        memory_budget_thresholds: MemoryBudgetThresholds {
            for_resource_creation: Some(MAX_BUDGET_PERCENT),
            for_device_loss: None,
        },
        ..descriptor.with_env()
    }
}

/// Every adapter, the best first.
pub(crate) fn enumerate() -> Result<Vec<Adapter>> {
    Error::catch("wgpu", || {
        let instance = Instance::new(instance_descriptor());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_device_refuses_buffers_and_is_not_lost() {
        let thresholds = instance_descriptor().memory_budget_thresholds;
        assert!(
            thresholds
                .for_resource_creation
                .is_some_and(|percent| percent < 100)
        );
        assert_eq!(thresholds.for_device_loss, None);
    }
}
