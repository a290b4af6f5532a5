//! Brings a stage's weights into the forms that the kernels read. Ops that name the same weight
//! share it, and stages and models share their matrices.

mod cached;
mod key;

use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use descant_backend::fuse::Step;
use descant_backend::{SharedWeights, Tensor, Weights};
pub(crate) use key::MatrixKey;
use plugin_api::op::{Conv1d, Op};
use plugin_api::{Blueprint, Result, WeightId};

use crate::arena::{Arena, Region};
use crate::compile::Compiled;
use crate::matmul::{Layout, Matrix};
use crate::workers::Workers;

/// The matrices of all stages on one CPU backend, by how they are packed.
pub(crate) type SharedMatrices = SharedWeights<key::Packing, Packed>;

/// The weight of a linear layer or a convolution.
pub(crate) enum Packed {
    /// One matrix for each group.
    Groups(Vec<Matrix>),
    /// A convolution with one input channel for each output, as `[tap][channel]`.
    Depthwise(Vec<f32>),
}

impl Packed {
    /// `data` holds each group's packed matrix in turn.
    fn groups(layout: Layout, groups: usize, data: &Region) -> Self {
        let len = layout.bytes();
        let matrix = |group: usize| Matrix::new(layout, data.part(group * len..(group + 1) * len));
        Self::Groups((0..groups).map(matrix).collect())
    }

    fn depthwise(weight: &Tensor, taps: usize) -> Self {
        let values = weight.to_floats();
        let mut by_tap = Vec::with_capacity(values.len());
        for tap in 0..taps {
            by_tap.extend(values.iter().skip(tap).step_by(taps));
        }
        Self::Depthwise(by_tap)
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Groups(matrices) => matrices.iter().map(|matrix| matrix.layout.bytes()).sum(),
            Self::Depthwise(weights) => size_of_val(&weights[..]),
        }
    }
}

/// The weights of one stage's programs.
pub(crate) struct StageWeights {
    shared: Arc<SharedMatrices>,
    arena: Arena,
    matrices: HashMap<MatrixKey, Arc<Packed>>,
    /// Embedding tables, in the checkpoint's own type. A large table is mapped from the cache,
    /// since gathers touch few of its rows.
    tables: HashMap<WeightId, Tensor>,
    /// Biases, the weights of norms, and every other weight that is read as plain f32.
    vectors: HashMap<WeightId, Vec<f32>>,
}

impl StageWeights {
    pub(crate) fn new(shared: Arc<SharedMatrices>) -> Self {
        Self {
            shared,
            arena: Arena::default(),
            matrices: HashMap::new(),
            tables: HashMap::new(),
            vectors: HashMap::new(),
        }
    }

    /// Loads those of a program's weights that no earlier program has loaded.
    pub(crate) fn load(
        &mut self,
        workers: &Workers,
        model: &Blueprint,
        compiled: &Compiled,
        source: &dyn Weights,
    ) -> Result<()> {
        let keys = self.missing_matrices(model, compiled);
        self.load_matrices(workers, model, &keys, source)?;
        for step in &compiled.steps {
            let op = &compiled.program.nodes[step.node].op;
            if let Op::Gather { tables } = op {
                for &id in tables {
                    self.load_table(model, id, source)?;
                }
            }
            for id in vectors_of(op, step) {
                if let Entry::Vacant(entry) = self.vectors.entry(id) {
                    entry.insert(source.get(id)?.to_floats());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn matrix(&self, key: MatrixKey) -> &Packed {
        &self.matrices[&key]
    }

    pub(crate) fn table(&self, id: WeightId) -> &Tensor {
        &self.tables[&id]
    }

    pub(crate) fn vector(&self, id: WeightId) -> &[f32] {
        &self.vectors[&id]
    }

    /// Lists each matrix once, in the order of first use.
    fn missing_matrices(&self, model: &Blueprint, compiled: &Compiled) -> Vec<MatrixKey> {
        let mut seen = HashSet::new();
        let mut keys = Vec::new();
        for step in &compiled.steps {
            let (weight, groups) = match compiled.program.nodes[step.node].op {
                Op::Linear { weight, .. } => (weight, 1),
                Op::Conv1d(conv) => (conv.weight, conv.groups),
                _ => continue,
            };
            let key = MatrixKey::new(model, weight, compiled, groups);
            if !self.matrices.contains_key(&key) && seen.insert(key) {
                keys.push(key);
            }
        }
        keys
    }

    fn load_matrices(
        &mut self,
        workers: &Workers,
        model: &Blueprint,
        keys: &[MatrixKey],
        source: &dyn Weights,
    ) -> Result<()> {
        // The cache is read lazily, since another stage or model may hold all of these matrices.
        let cached = LazyCell::new(|| cached::matrices(workers, model, keys, source));
        for &key in keys {
            let pack = || {
                let Some(layout) = key.layout(model) else {
                    let taps = model.shape_of(key.weight)[2];
                    return Ok(Packed::depthwise(&source.get(key.weight)?, taps));
                };
                let cached = cached.as_ref().map_err(Clone::clone)?;
                if let Some(data) = cached.get(&key) {
                    return Ok(Packed::groups(layout, key.packing.groups, data));
                }
                let weight = source.get(key.weight)?;
                let len = key.packing.groups * layout.bytes();
                let data = self
                    .arena
                    .allocate(len, |out| layout.pack(workers, &weight, out))?;
                Ok(Packed::groups(layout, key.packing.groups, &data))
            };
            let identity = source.identity(key.weight);
            let packed = self.shared.get_or_pack(identity, key.packing, pack)?;
            self.matrices.insert(key, packed);
        }
        Ok(())
    }

    fn load_table(&mut self, model: &Blueprint, id: WeightId, source: &dyn Weights) -> Result<()> {
        if let Entry::Vacant(entry) = self.tables.entry(id) {
            let table = match cached::table(id, model.shape_of(id), source)? {
                Some(table) => table,
                None => source.get(id)?,
            };
            entry.insert(table);
        }
        Ok(())
    }
}

/// The weights that a step reads as plain f32.
fn vectors_of(op: &Op, step: &Step) -> Vec<WeightId> {
    let mut vectors = match op {
        Op::Gather { .. } => Vec::new(),
        Op::Linear { bias, .. } | Op::Conv1d(Conv1d { bias, .. }) => bias.as_slice().to_vec(),
        _ => op.weights(),
    };
    if let Some(snake) = step.snake {
        vectors.extend([snake.frequency, snake.gain]);
    }
    if let Some(scale) = step.scale {
        vectors.push(scale);
    }
    vectors
}
