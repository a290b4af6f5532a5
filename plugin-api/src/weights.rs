//! Weight tables: where each weight is in the checkpoint, and how to bring it into the shape that an op wants.

use serde::{Deserialize, Serialize};

use crate::{Blueprint, Graph, Value, op::Subgraph};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightId(pub usize);

/// How a backend holds matrices, from the coarsest to the finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightFormat {
    Q4,
    Q8,
    Bf16,
    F16,
    F32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    pub shape: Vec<usize>,
    pub recipe: Recipe,
    /// For a matrix that needs more than its program's [`Traits::lowest_format`](crate::blueprint::Traits).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lowest_format: Option<WeightFormat>,
}

/// A recipe names only weights that were declared before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipe {
    Stored {
        file: String,
        name: String,
    },
    Literal(Vec<f32>),
    Reshape(WeightId),
    Concat {
        parts: Vec<WeightId>,
        axis: usize,
    },
    /// The weight's shape gives the length.
    Slice {
        of: WeightId,
        axis: usize,
        start: usize,
    },
    Permute {
        of: WeightId,
        axes: Vec<usize>,
    },
    /// The output of a graph of constants, evaluated once at load, in f32.
    Computed(Subgraph),
}

/// A prefix of tensor names in one weight file.
#[derive(Clone, Debug)]
pub struct Scope {
    file: String,
    prefix: String,
}

impl Scope {
    /// `file` is a key of [`Description::weight_files`](crate::Description::weight_files).
    pub fn file(file: &str) -> Self {
        Self { file: file.into(), prefix: String::new() }
    }

    pub fn at(&self, part: impl std::fmt::Display) -> Self {
        let dot = if self.prefix.is_empty() { "" } else { "." };
        Self { file: self.file.clone(), prefix: format!("{}{dot}{part}", self.prefix) }
    }
}

/// Declaring the same weight again gives the same id, so an unrolled loop needs no bookkeeping.
impl Blueprint {
    fn declare(&mut self, shape: Vec<usize>, recipe: Recipe) -> WeightId {
        let weight = Weight { shape, recipe, lowest_format: None };
        *self.declared.entry(format!("{weight:?}")).or_insert_with(|| {
            self.weights.push(weight);
            WeightId(self.weights.len() - 1)
        })
    }

    pub fn shape_of(&self, weight: WeightId) -> &[usize] {
        &self.weights[weight.0].shape
    }

    /// The format of one matrix, in a program whose matrices are in `usual`.
    pub fn format_of(&self, weight: WeightId, usual: WeightFormat) -> WeightFormat {
        let Weight { shape, lowest_format, .. } = &self.weights[weight.0];
        // Integers are for products with one tap.
        let has_taps = shape.get(2).is_some_and(|&taps| taps > 1);
        let format = lowest_format.map_or(usual, |lowest| lowest.max(usual));
        if has_taps && format <= WeightFormat::Q8 { WeightFormat::F16 } else { format }
    }

    /// The tensor `name` under `scope`. The host checks its shape.
    pub fn stored(&mut self, scope: &Scope, name: &str, shape: &[usize]) -> WeightId {
        let Scope { file, prefix } = scope.at(name);
        self.declare(shape.into(), Recipe::Stored { file, name: prefix })
    }

    pub fn literal(&mut self, values: Vec<f32>) -> WeightId {
        self.declare(vec![values.len()], Recipe::Literal(values))
    }

    pub fn reshaped(&mut self, of: WeightId, shape: &[usize]) -> WeightId {
        self.declare(shape.into(), Recipe::Reshape(of))
    }

    pub fn joined(&mut self, parts: &[WeightId], axis: usize) -> WeightId {
        let mut shape = self.shape_of(parts[0]).to_vec();
        shape[axis] = parts.iter().map(|&part| self.shape_of(part)[axis]).sum();
        self.declare(shape, Recipe::Concat { parts: parts.into(), axis })
    }

    pub fn narrowed(&mut self, of: WeightId, axis: usize, range: std::ops::Range<usize>) -> WeightId {
        let mut shape = self.shape_of(of).to_vec();
        shape[axis] = range.len();
        self.declare(shape, Recipe::Slice { of, axis, start: range.start })
    }

    pub fn permuted(&mut self, of: WeightId, axes: &[usize]) -> WeightId {
        let shape = axes.iter().map(|&axis| self.shape_of(of)[axis]).collect();
        self.declare(shape, Recipe::Permute { of, axes: axes.into() })
    }

    /// A weight that `build` computes from others: a codebook, a folded weight norm, a table of modulations.
    pub fn computed(&mut self, shape: &[usize], build: impl FnOnce(&mut Graph) -> Value) -> WeightId {
        let mut graph = Graph::new(self);
        let output = build(&mut graph);
        let subgraph = graph.into_subgraph(vec![output]);
        self.declare(shape.into(), Recipe::Computed(subgraph))
    }
}
