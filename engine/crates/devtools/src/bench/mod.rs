//! Times a loaded model: one request at a time, and under the traffic of many.

mod memory;
mod single_request;
mod statistics;
mod traffic;

pub use memory::{DeviceUsage, device_usage, peak_memory_gib};
pub use single_request::{Drift, StageFigures, Timings, time_single_request};
pub use traffic::{Traffic, TrafficReport};
