//! The memory that the process and its devices hold.

use descant_session::Engine;

const BYTES_PER_GIB: f64 = (1 << 30) as f64;
const KIB_PER_GIB: f64 = (1 << 20) as f64;

/// One device that an engine uses.
pub struct DeviceUsage {
    /// The backend's own description of the device.
    pub description: String,
    /// The device memory that the backend holds. `None` on the CPU.
    pub memory_gib: Option<f64>,
}

/// Lists the devices that `engine` runs on, with the memory that each holds now.
pub fn device_usage(engine: &Engine) -> Vec<DeviceUsage> {
    let mut usage = Vec::new();
    for device in engine.schedulers().devices() {
        let bytes = device.backend.device_memory();
        usage.push(DeviceUsage {
            description: device.backend.describe(),
            memory_gib: bytes.map(|bytes| bytes as f64 / BYTES_PER_GIB),
        });
    }
    usage
}

/// The peak resident set size of this process. `None` on a system without Linux's `/proc`.
pub fn peak_memory_gib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kib: f64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib / KIB_PER_GIB)
}
