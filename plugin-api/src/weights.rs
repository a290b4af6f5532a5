//! Weight tables: where each weight is in the checkpoint, and how to bring it into the shape that
//! an op wants.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::ids::WeightId;
use crate::op::Subgraph;

/// How a backend holds matrices, from the coarsest to the finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightFormat {
    /// 4 bits, with a scale for each 32.
    Q4,
    /// 8 bits, with a scale for each 32.
    Q8,
    /// 16 bits: the range of f32, with 8 significant bits.
    Bf16,
    /// 16 bits: 11 significant bits, up to 65,504.
    F16,
    /// Unrounded.
    F32,
}

/// A tensor that the host makes at load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    /// Row-major, as PyTorch gives it.
    pub shape: Vec<usize>,
    /// Where its values come from.
    pub recipe: Recipe,
    /// For a matrix that needs more than its program's
    /// [`Traits::lowest_format`](crate::blueprint::Traits).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lowest_format: Option<WeightFormat>,
    /// See [`Graph::with_8_bit_inputs`](crate::Graph::with_8_bit_inputs).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_8_bit_inputs: bool,
}

/// How the host makes a [`Weight`]. A recipe names only weights that were declared before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipe {
    /// A tensor of the checkpoint, which must have the weight's shape.
    Stored {
        /// As [`Scope::file`] takes it.
        file: String,
        /// Its whole name, before the deploy file's `weights.rename`.
        name: String,
    },
    /// These values, row-major.
    Literal(Vec<f32>),
    /// The same values in the same order, under the weight's shape.
    Reshape(WeightId),
    /// Weights end to end.
    Concat {
        /// Their shapes differ only on `axis`.
        parts: Vec<WeightId>,
        /// Counted from 0.
        axis: usize,
    },
    /// A run along one axis. The weight's shape gives the length.
    Slice {
        /// The weight to cut.
        of: WeightId,
        /// Counted from 0.
        axis: usize,
        /// The first index on that axis.
        start: usize,
    },
    /// The axes in another order.
    Permute {
        /// The weight to reorder.
        of: WeightId,
        /// Axis `i` of the result is axis `axes[i]` of the source.
        axes: Vec<usize>,
    },
    /// One axis from its last index to its first.
    Reverse {
        /// The weight to reorder.
        of: WeightId,
        /// Counted from 0.
        axis: usize,
    },
    /// The output of a graph of constants, evaluated once at load, in f32.
    Computed(Subgraph),
}

/// A node of an ONNX file that reads weights, from [`Host::onnx_nodes`](crate::Host::onnx_nodes).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OnnxNode {
    /// The node's `k`-th weight is the file's tensor `NAME.k`.
    pub name: String,
    /// Its operator, such as `Conv`.
    pub op: String,
    /// The names under which it reads its weights, in order. An exporter keeps PyTorch's name for a
    /// weight that it has not changed.
    pub weights: Vec<String>,
    /// Its attributes that are integers or lists of them, such as `dilations`.
    pub attributes: BTreeMap<String, Vec<i64>>,
}

/// A prefix of tensor names in one weight file.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(crate) file: String,
    pub(crate) prefix: String,
}

impl Scope {
    /// `file` is a key of [`Description::weight_files`](crate::Description::weight_files), or else
    /// a path in the checkpoint.
    pub fn file(file: &str) -> Self {
        Self {
            file: file.into(),
            prefix: String::new(),
        }
    }

    /// The scope of a child. Parts are joined with dots: `scope.at("layers").at(3)` is `layers.3`.
    pub fn at(&self, part: impl std::fmt::Display) -> Self {
        let dot = if self.prefix.is_empty() { "" } else { "." };
        Self {
            file: self.file.clone(),
            prefix: format!("{}{dot}{part}", self.prefix),
        }
    }
}
