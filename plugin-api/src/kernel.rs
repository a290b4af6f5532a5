//! GPU source for a custom op. `docs/kernels.md` says what the host declares for it, and what it
//! must do.

use serde::{Deserialize, Serialize};

use crate::ids::{HistoryId, WeightId};

/// A custom op's GPU code, and what that reads. Attach it with
/// [`Graph::with_kernel`](crate::Graph::with_kernel).
///
/// It must compute what the op's body computes: a backend with no shader of its language runs the
/// body instead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// CUDA C, for the `cuda` backend. It can include no header.
    pub cuda: Option<Shader>,
    /// For the `wgpu` backend. It can use no optional feature.
    pub wgsl: Option<Shader>,
    /// The source's name for each of the op's inputs.
    pub inputs: Vec<String>,
    /// Known when the source is compiled.
    pub constants: Vec<(String, i32)>,
    /// Weights that it reads as they are, in f32.
    pub vectors: Vec<(String, WeightId)>,
    /// `[out, in]` or `[out, in, taps]`. The host packs it at the stage's precision.
    pub matrix: Option<WeightId>,
    /// After each launch the host stores the first input's last rows here. It may be the body's own
    /// history, since a stage runs either the kernel or the body.
    pub history: Option<HistoryId>,
    /// Floats of working memory for each row of the output.
    pub scratch: usize,
}

/// A kernel in one language. One block of `threads` is launched for each tile of each sequence's
/// output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shader {
    /// It defines `KERNEL { … }` in CUDA C, or `fn kernel(block: i32, thread: i32)` in WGSL.
    pub source: String,
    /// In a block: from 1 to 1024. WGSL should stay within 256.
    pub threads: usize,
    /// The output rows that one block writes. At least 1.
    pub tile_rows: usize,
    /// The output channels that one block writes. At least 1.
    pub tile_channels: usize,
}
