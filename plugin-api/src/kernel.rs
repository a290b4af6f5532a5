//! GPU source for a custom op. `docs/kernels.md` says what the host declares for it, and what it must do.

use serde::{Deserialize, Serialize};

use crate::WeightId;
use crate::blueprint::HistoryId;

/// It must compute what the op's body computes: a backend with no shader of its language runs the body instead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub cuda: Option<Shader>,
    pub wgsl: Option<Shader>,
    /// The source's name for each of the op's inputs.
    pub inputs: Vec<String>,
    /// Known when the source is compiled.
    pub constants: Vec<(String, i32)>,
    /// Weights that it reads as they are, in f32.
    pub vectors: Vec<(String, WeightId)>,
    /// `[out, in]` or `[out, in, taps]`. The host packs it at the stage's precision.
    pub matrix: Option<WeightId>,
    /// After each launch the host stores the first input's last rows here. It may be the body's own history, since a
    /// stage runs either the kernel or the body.
    pub history: Option<HistoryId>,
    /// Floats of working memory for each row of the output.
    pub scratch: usize,
}

/// One block of `threads` is launched for each tile of each sequence's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shader {
    pub source: String,
    pub threads: usize,
    pub tile_rows: usize,
    pub tile_channels: usize,
}
