//! The backends and plugins that the binary links, which it hands to the runtime.

use std::path::PathBuf;
use std::sync::Arc;

use descant_backend::{Backend, DeviceInfo, NoDevice, Resources};
use plugin_api::abi::PluginRef;
use plugin_api::{Error, Rows};

/// Receives every labelled value of every call, on the scheduler's thread. With a tap, labelled
/// values are not fused away.
pub type Tap = Arc<dyn Fn(&str, Rows) + Send + Sync>;

/// Opens a backend that runs on the CPU, with this many threads.
pub type OpenHost = fn(usize) -> Arc<dyn Backend>;

/// One kind of GPU backend, such as CUDA.
#[derive(Clone)]
pub struct GpuKind {
    /// What a deploy file's `backend` calls it.
    pub name: &'static str,
    /// A quick look at the machine. If it says no, `auto` does not load the driver.
    pub is_plausible: fn() -> bool,
    /// Lists the devices, the best first. The list is never empty.
    pub list: fn() -> Result<Vec<DeviceInfo>, NoDevice>,
    /// Opens the device with this [`DeviceInfo::index`].
    pub open: fn(usize, Resources) -> Result<Arc<dyn Backend>, Error>,
}

/// Everything that the runtime needs from the binary.
#[derive(Clone)]
pub struct Registry {
    /// The last resort of `auto`. It also checks each GPU at load, and computes derived weights.
    pub cpu: OpenHost,
    /// The plain backend that the self-test compares the others with.
    pub reference: OpenHost,
    /// The GPU backends, in the order in which `auto` tries them.
    pub gpus: Vec<GpuKind>,
    /// Keeps `auto` from choosing the CPU, as when a lost GPU's models are loaded again.
    pub auto_needs_gpu: bool,
    /// Opens an ONNX file.
    pub onnx: descant_backend::onnx::Open,
    /// Plugins of last resort, for a binary that was installed without its libraries.
    pub linked_plugins: Vec<PluginRef>,
    /// Where packed weights are kept. With no folder, they are packed at every start.
    pub cache_folder: Option<PathBuf>,
    /// For tests and tools that look at a model's intermediate values.
    pub tap: Option<Tap>,
}
