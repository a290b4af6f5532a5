//! What a backend implements, and the passes that all of them share.

mod extents;
pub mod fuse;
pub mod onnx;
mod program;
pub mod quantise;
pub mod sample;
mod sharing;
mod slots;
mod tensor;
pub mod work;

use std::path::PathBuf;
use std::sync::Arc;

pub use extents::Extents;
use plugin_api::{Blueprint, CacheId, Result, Rows, WeightFormat, WeightId};
pub use program::{Custom, Program};
pub use sharing::SharedWeights;
pub use slots::Slots;
pub use tensor::{Dtype, Tensor};

/// The positions in one page of a KV cache.
pub const PAGE_POSITIONS: usize = 16;

/// A device. It is shared by every stage that is placed on it.
pub trait Backend: Send + Sync {
    /// For logs: "cpu (8 threads, AVX2)".
    fn describe(&self) -> String;

    fn executor(&self, setup: Setup) -> Box<dyn Executor>;

    /// The steps to pack into one batch of a program that asks for `wanted`, unless the deployment says otherwise.
    fn batch_rows(&self, wanted: usize) -> usize {
        wanted
    }

    /// The requests that a stage runs at once, unless the deployment says otherwise.
    fn max_requests(&self) -> usize {
        64
    }

    /// The format of matrices at the precision `auto`, where a program tolerates it.
    fn auto_format(&self) -> WeightFormat;

    /// The bytes of the weights that it has packed. What stages or models share counts once.
    fn weight_bytes(&self) -> usize {
        0
    }

    /// An error means that the device is lost, and must be opened again.
    fn probe(&self) -> Result<()> {
        Ok(())
    }

    /// The bytes that it may hold on a GPU. `None` if it works in the process's own memory.
    fn memory_limit(&self) -> Option<usize> {
        None
    }

    /// The bytes that it holds on a GPU. `None` if it works in the process's own memory.
    fn device_memory(&self) -> Option<usize> {
        None
    }
}

/// A device that is present, but not yet opened.
pub struct DeviceInfo {
    /// The N of `cuda:N`.
    pub index: usize,
    pub description: String,
    /// Whether `auto` should prefer it to the CPU.
    pub automatic: bool,
}

/// Why a backend has no device.
pub struct NoDevice {
    /// The cause, and how to mend it.
    pub reason: String,
    /// There seems to be such a device, but it does not work.
    pub is_fault: bool,
}

/// What a device may use.
#[derive(Clone, Copy)]
pub struct Resources {
    pub threads: usize,
    /// In bytes, on a GPU. `None` leaves it to the backend.
    pub memory: Option<usize>,
}

#[derive(Clone)]
pub struct Setup {
    pub model: Arc<Blueprint>,
    pub precision: Precision,
    pub functions: Functions,
    pub gpu: GpuSettings,
}

impl Setup {
    /// Whether a KV cache holds f32. Otherwise it holds bf16.
    pub fn holds_f32(&self, cache: CacheId) -> bool {
        self.precision == Precision::F32 || self.model.f32_caches.contains(&cache)
    }
}

#[derive(Clone)]
pub struct GpuSettings {
    /// Run a custom op's own kernel, not its body.
    pub plugin_kernels: bool,
    /// The sizes to which a batch's sequences and steps are rounded up, ascending.
    pub buckets: Vec<usize>,
    /// Replay each call as one captured graph.
    pub capture: bool,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self {
            plugin_kernels: true,
            buckets: (0..10).map(|power| 1 << power).collect(),
            capture: true,
        }
    }
}

/// Runs a plugin's CPU function, by its op's name, on one sequence's inputs.
pub type Functions = Arc<dyn Fn(&str, Vec<Rows>) -> Result<Rows> + Send + Sync>;

/// One stage's programs and weights on a device, and the storage behind its lanes and pages. The host decides which
/// lanes and pages are whose.
pub trait Executor: Send {
    /// Programs are numbered from 0, in the order in which they are compiled.
    fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()>;

    /// The outputs of each sequence. A fault in one sequence must not change the others' results.
    fn run(&mut self, program: usize, batch: &[Sequence]) -> Vec<Result<Vec<Rows>>>;

    /// As [`Self::run`], but it may give up between two ops once nobody wants any of the results.
    fn run_while(
        &mut self,
        program: usize,
        batch: &[Sequence],
        _is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        self.run(program, batch)
    }

    /// Gives the unused lane `to` the histories of `from`, and makes the copies of pages that it needs.
    fn copy_lane(&mut self, from: usize, to: usize, pages: &[PageCopy]) -> Result<()>;

    /// The lane's next user must find its histories zeroed.
    fn clear_lane(&mut self, lane: usize);

    /// A crowd of requests has left. It may free its activations, and the pages that nobody holds.
    fn rest(&mut self, _is_held: &dyn Fn(CacheId, usize) -> bool) {}
}

#[derive(Clone, Copy)]
pub struct PageCopy {
    pub cache: CacheId,
    pub from: usize,
    pub to: usize,
}

pub trait Weights {
    fn get(&self, id: WeightId) -> Result<Tensor>;

    /// Part of the first axis of a weight that is read straight from a file. `None` for any other weight.
    fn stored_rows(&self, _id: WeightId, _rows: std::ops::Range<usize>) -> Option<Result<Tensor>> {
        None
    }

    /// Equal for two weights, of any models, only if their values are. `None` if that is not known.
    fn identity(&self, _id: WeightId) -> Option<String> {
        None
    }

    /// Where weights that have an identity may be kept once they are packed.
    fn cache(&self) -> Option<&WeightCache> {
        None
    }
}

/// The folder for what can be made again: packed weights and compiled kernels.
pub fn cache_folder() -> Option<PathBuf> {
    let set = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let usual = || set("XDG_CACHE_HOME").or(std::env::home_dir().map(|home| home.join(".cache")));
    set("DESCANT_CACHE").or_else(|| Some(usual()?.join("descant")))
}

/// A folder of packed weights, which other processes may share.
pub struct WeightCache {
    pub folder: PathBuf,
    /// In bytes.
    pub limit: usize,
}

/// One sequence of a batch. Its inputs have been checked against the program.
pub struct Sequence<'a> {
    pub lane: usize,
    pub inputs: &'a [Rows],
    pub extents: &'a Extents,
    /// For each of the model's caches. Each covers what the call reads and writes.
    pub pages: &'a [PageTable],
}

/// Where one lane's positions are in one cache's pages.
#[derive(Clone, Debug, Default)]
pub struct PageTable {
    /// How many leading pages a window has freed.
    pub dropped: usize,
    pub pages: Vec<usize>,
}

impl PageTable {
    #[inline]
    pub fn page_of(&self, position: usize) -> usize {
        self.pages[position / PAGE_POSITIONS - self.dropped]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// The backend's choice.
    #[default]
    Auto,
    F32,
    Bf16,
    Q8,
    Q4,
}

impl Precision {
    pub const NAMES: [&str; 5] = ["auto", "f32", "bf16", "q8", "q4"];
    pub const ALL: [Self; 5] = [Self::Auto, Self::F32, Self::Bf16, Self::Q8, Self::Q4];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|precision| precision.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The format of a program's matrices, on a backend whose own choice is `auto`.
    pub fn format(self, auto: WeightFormat, lowest_tolerated: WeightFormat) -> WeightFormat {
        let asked = match self {
            Self::Auto => auto,
            Self::F32 => WeightFormat::F32,
            Self::Bf16 => WeightFormat::Bf16,
            Self::Q8 => WeightFormat::Q8,
            Self::Q4 => WeightFormat::Q4,
        };
        asked.max(lowest_tolerated)
    }
}
