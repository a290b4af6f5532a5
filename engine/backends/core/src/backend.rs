//! A device, and the settings with which a stage is placed on it.

use std::sync::Arc;
use std::time::Duration;

use plugin_api::{Blueprint, CacheId, Result, Rows, WeightFormat};

use crate::{Executor, Precision};

/// An open device. Every stage that is placed on the device shares it.
pub trait Backend: Send + Sync {
    /// A line for logs, such as "cpu (8 threads, AVX2)".
    fn describe(&self) -> String;

    /// Makes the executor for one stage. It has no programs yet.
    fn executor(&self, setup: Setup) -> Box<dyn Executor>;

    /// The steps to pack into one batch of a program that asks for `wanted`, unless the deployment
    /// says otherwise.
    fn batch_rows(&self, wanted: usize) -> usize {
        wanted
    }

    /// The requests that a stage runs at once, unless the deployment says otherwise.
    fn max_requests(&self) -> usize {
        64
    }

    /// Whether executors can run at the same time, so that each stage is worth a scheduler thread.
    fn runs_stages_at_once(&self) -> bool {
        false
    }

    /// The work that a CPU's threads have shared since the backend was opened.
    fn shared_work(&self) -> SharedWork {
        SharedWork::default()
    }

    /// The format of matrices at the precision `auto`, where a program tolerates that format.
    fn auto_format(&self) -> WeightFormat;

    /// The bytes of all packed weights. A weight that stages or models share counts once.
    fn weight_bytes(&self) -> usize {
        0
    }

    /// Checks that the device still works. After an error it must be opened again.
    fn probe(&self) -> Result<()> {
        Ok(())
    }

    /// The bytes that the backend may hold on a GPU. `None` if it uses the process's own memory.
    fn memory_limit(&self) -> Option<usize> {
        None
    }

    /// The bytes that the backend holds on a GPU. `None` if it uses the process's own memory.
    fn device_memory(&self) -> Option<usize> {
        None
    }
}

/// Totals over the jobs that several threads took part in.
#[derive(Clone, Copy, Default)]
pub struct SharedWork {
    /// Each job ends with one barrier.
    pub barriers: u64,
    /// The time from the start of each job to its barrier.
    pub time: Duration,
}

/// A device that is present, but not yet opened.
pub struct DeviceInfo {
    /// The N of `cuda:N`.
    pub index: usize,
    /// What users are shown in a list of devices.
    pub description: String,
    /// Whether `auto` should prefer the device to the CPU.
    pub automatic: bool,
}

/// Why a backend has no device.
pub struct NoDevice {
    /// The cause, and how to mend it.
    pub reason: String,
    /// True if there seems to be such a device, but it does not work.
    pub is_fault: bool,
}

/// What a device may use.
#[derive(Clone, Copy)]
pub struct Resources {
    /// The CPU threads that run kernels.
    pub threads: usize,
    /// The bytes of GPU memory. `None` leaves the limit to the backend.
    pub memory: Option<usize>,
}

/// What an executor needs to know about its stage.
#[derive(Clone)]
pub struct Setup {
    /// The model whose weights, caches and histories the programs name.
    pub model: Arc<Blueprint>,
    /// The precision that the deployment asks for.
    pub precision: Precision,
    /// Runs the custom ops that are CPU functions of the plugin.
    pub functions: Functions,
    /// Settings that only GPU backends read.
    pub gpu: GpuSettings,
}

impl Setup {
    /// Whether a KV cache holds f32. Otherwise it holds bf16.
    pub fn holds_f32(&self, cache: CacheId) -> bool {
        self.precision == Precision::F32 || self.model.f32_caches.contains(&cache)
    }
}

/// How a GPU backend runs a stage's programs.
#[derive(Clone)]
pub struct GpuSettings {
    /// Whether a custom op runs as its own kernel. Otherwise its body runs.
    pub plugin_kernels: bool,
    /// The sizes to which a batch's sequences and steps are rounded up, ascending.
    pub buckets: Vec<usize>,
    /// Whether each call is replayed as one captured graph.
    pub capture: bool,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self {
            plugin_kernels: true,
            buckets: vec![1, 2, 4, 8, 16, 32, 64, 128, 256, 512],
            capture: true,
        }
    }
}

/// Runs a plugin's CPU function, by its op's name, on one sequence's inputs.
pub type Functions = Arc<dyn Fn(&str, Vec<Rows>) -> Result<Rows> + Send + Sync>;
