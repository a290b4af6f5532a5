//! Weight tables: where each weight is in the checkpoint, and how to bring it into the shape that an op wants.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Blueprint, Graph, Value, op::Subgraph};

/// An index into [`Blueprint::weights`]. A plugin declares a weight, and never sees its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightId(pub usize);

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
    /// For a matrix that needs more than its program's [`Traits::lowest_format`](crate::blueprint::Traits).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lowest_format: Option<WeightFormat>,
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
    /// The names under which it reads its weights, in order. An exporter keeps PyTorch's name for a weight that it has
    /// not changed.
    pub weights: Vec<String>,
    /// Its attributes that are integers or lists of them, such as `dilations`.
    pub attributes: BTreeMap<String, Vec<i64>>,
}

/// A prefix of tensor names in one weight file.
#[derive(Clone, Debug)]
pub struct Scope {
    file: String,
    prefix: String,
}

impl Scope {
    /// `file` is a key of [`Description::weight_files`](crate::Description::weight_files), or else a path in the checkpoint.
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

/// Declaring the same weight again gives the same id, so an unrolled loop needs no bookkeeping.
impl Blueprint {
    fn declare(&mut self, shape: Vec<usize>, recipe: Recipe) -> WeightId {
        let weight = Weight {
            shape,
            recipe,
            lowest_format: None,
        };
        *self
            .declared
            .entry(format!("{weight:?}"))
            .or_insert_with(|| {
                self.weights.push(weight);
                WeightId(self.weights.len() - 1)
            })
    }

    /// As it was declared. It panics for an id that this blueprint lacks.
    pub fn shape_of(&self, weight: WeightId) -> &[usize] {
        &self.weights[weight.0].shape
    }

    /// The format of one matrix, in a program whose matrices are in `usual`.
    pub fn format_of(&self, weight: WeightId, usual: WeightFormat) -> WeightFormat {
        let Weight {
            shape,
            lowest_format,
            ..
        } = &self.weights[weight.0];
        // Integers are for products with one tap.
        let has_taps = shape.get(2).is_some_and(|&taps| taps > 1);
        let format = lowest_format.map_or(usual, |lowest| lowest.max(usual));
        if has_taps && format <= WeightFormat::Q8 {
            WeightFormat::F16
        } else {
            format
        }
    }

    /// The tensor `name` under `scope`. The host checks its shape.
    pub fn stored(&mut self, scope: &Scope, name: &str, shape: &[usize]) -> WeightId {
        let Scope { file, prefix } = scope.at(name);
        self.declare(shape.into(), Recipe::Stored { file, name: prefix })
    }

    /// A vector that the plugin computes. It crosses the ABI as JSON, so keep it small and finite.
    pub fn literal(&mut self, values: Vec<f32>) -> WeightId {
        self.declare(vec![values.len()], Recipe::Literal(values))
    }

    /// The same values in the same order. The shape must hold as many.
    pub fn reshaped(&mut self, of: WeightId, shape: &[usize]) -> WeightId {
        self.declare(shape.into(), Recipe::Reshape(of))
    }

    /// One or more weights end to end along `axis`. Their other axes must be equal.
    pub fn joined(&mut self, parts: &[WeightId], axis: usize) -> WeightId {
        let mut shape = self.shape_of(parts[0]).to_vec();
        shape[axis] = parts.iter().map(|&part| self.shape_of(part)[axis]).sum();
        self.declare(
            shape,
            Recipe::Concat {
                parts: parts.into(),
                axis,
            },
        )
    }

    /// The part of a weight that is within `range` on `axis`.
    pub fn narrowed(
        &mut self,
        of: WeightId,
        axis: usize,
        range: std::ops::Range<usize>,
    ) -> WeightId {
        let mut shape = self.shape_of(of).to_vec();
        shape[axis] = range.len();
        self.declare(
            shape,
            Recipe::Slice {
                of,
                axis,
                start: range.start,
            },
        )
    }

    /// Axis `i` of the result is axis `axes[i]` of the source, so `[1, 0]` transposes a matrix.
    pub fn permuted(&mut self, of: WeightId, axes: &[usize]) -> WeightId {
        let shape = axes.iter().map(|&axis| self.shape_of(of)[axis]).collect();
        self.declare(
            shape,
            Recipe::Permute {
                of,
                axes: axes.into(),
            },
        )
    }

    /// The weight with the indices of `axis` in the opposite order, as `torch.flip` gives it.
    pub fn reversed(&mut self, of: WeightId, axis: usize) -> WeightId {
        self.declare(self.shape_of(of).into(), Recipe::Reverse { of, axis })
    }

    /// A weight that `build` computes from others: a codebook, a folded weight norm, a table of modulations.
    pub fn computed(
        &mut self,
        shape: &[usize],
        build: impl FnOnce(&mut Graph) -> Value,
    ) -> WeightId {
        let mut graph = Graph::new(self);
        let output = build(&mut graph);
        let subgraph = graph.into_subgraph(vec![output]);
        self.declare(shape.into(), Recipe::Computed(subgraph))
    }
}
