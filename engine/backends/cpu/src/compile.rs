//! Brings a program's weights into the forms that the kernels read. Ops that name the same weight share it, and so do
//! stages and models.

use std::cell::LazyCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Backend, Program, Setup, Slots, Tensor, Weights};
use plugin_api::op::{Conv1d, Op};
use plugin_api::{Blueprint, Result, WeightFormat, WeightId};

use crate::Cpu;
use crate::arena::{Arena, Block};
use crate::cache::{self, Access};
use crate::matmul::{Layout, Matrix};

/// A program with fewer bytes of matrices is packed in a moment, and is not worth a file.
const LEAST_CACHED_BYTES: usize = 8 << 20;

/// A weight, its format and its number of groups.
type Key = (WeightId, WeightFormat, usize);

pub struct Compiled {
    pub program: Arc<Program>,
    pub steps: Vec<Step>,
    pub slots: Slots,
    pub format: WeightFormat,
}

/// A weight as a product uses it.
pub enum Packed {
    /// One matrix for each group.
    Groups(Vec<Matrix>),
    /// One input for each output: `[tap][channel]`.
    Depthwise(Vec<f32>),
}

impl Packed {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Groups(matrices) => matrices.iter().map(|matrix| matrix.layout().bytes()).sum(),
            Self::Depthwise(weights) => size_of_val(&weights[..]),
        }
    }
}

#[derive(Default)]
pub struct WeightBank {
    arena: Arena,
    packed: HashMap<Key, Arc<Packed>>,
    /// In the checkpoint's own type. A large one is mapped from the cache, since gathers touch few of its rows.
    tables: HashMap<WeightId, Tensor>,
    vectors: HashMap<WeightId, Vec<f32>>,
}

impl WeightBank {
    pub fn compile(
        &mut self,
        cpu: &Cpu,
        setup: &Setup,
        program: Arc<Program>,
        weights: &dyn Weights,
    ) -> Result<Compiled> {
        let fusions = Fusions {
            prologue: true,
            second_residual: true,
            ..Fusions::default()
        };
        let steps = fuse::steps(&setup.model, &program, &fusions);
        let uses: Vec<_> = steps
            .iter()
            .map(|step| {
                step.reads()
                    .chain([step.output])
                    .map(|value| value.0)
                    .collect()
            })
            .collect();
        let slots = Slots::assign(
            program.nodes.len(),
            &uses,
            program.outputs.iter().map(|output| output.0),
        );
        let format = setup
            .precision
            .format(cpu.auto_format(), program.traits.lowest_format);
        let key = |step: &Step| match program.nodes[step.node].op {
            Op::Linear { weight, .. } => Some((weight, setup.model.format_of(weight, format), 1)),
            Op::Conv1d(Conv1d { weight, groups, .. }) => {
                Some((weight, setup.model.format_of(weight, format), groups))
            }
            _ => None,
        };
        self.load_matrices(
            cpu,
            &setup.model,
            steps.iter().filter_map(key).collect(),
            weights,
        )?;
        for step in &steps {
            self.load_vectors(&setup.model, &program.nodes[step.node].op, step, weights)?;
        }
        Ok(Compiled {
            program,
            steps,
            slots,
            format,
        })
    }

    fn load_vectors(
        &mut self,
        model: &Blueprint,
        op: &Op,
        step: &Step,
        weights: &dyn Weights,
    ) -> Result<()> {
        let mut vectors = match op {
            Op::Gather { tables } => {
                for &id in tables {
                    if let Entry::Vacant(entry) = self.tables.entry(id) {
                        let cached = table_from_cache(id, model.shape_of(id), weights)?;
                        entry.insert(cached.map_or_else(|| weights.get(id), Ok)?);
                    }
                }
                Vec::new()
            }
            Op::Linear { bias, .. } | Op::Conv1d(Conv1d { bias, .. }) => Vec::from_iter(*bias),
            _ => op.weights(),
        };
        vectors.extend(
            step.snake
                .iter()
                .flat_map(|snake| [snake.frequency, snake.gain])
                .chain(step.scale),
        );
        for id in vectors {
            if let Entry::Vacant(entry) = self.vectors.entry(id) {
                entry.insert(weights.get(id)?.to_floats());
            }
        }
        Ok(())
    }

    fn load_matrices(
        &mut self,
        cpu: &Cpu,
        model: &Blueprint,
        mut keys: Vec<Key>,
        weights: &dyn Weights,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        keys.retain(|key| !self.packed.contains_key(key) && seen.insert(*key));
        // Lazily, since another stage or model may hold them all.
        let cached = LazyCell::new(|| from_cache(cpu, model, &keys, weights));
        for &key in &keys {
            let (id, format, groups) = key;
            let pack = || {
                let Some(layout) = layout_of(model, key) else {
                    let (values, taps) = (weights.get(id)?.to_floats(), model.shape_of(id)[2]);
                    let by_tap = (0..taps).flat_map(|tap| values.iter().skip(tap).step_by(taps));
                    return Ok(Packed::Depthwise(by_tap.copied().collect()));
                };
                let block = match cached.as_ref().map_err(Clone::clone)?.get(&key) {
                    Some(block) => block.clone(),
                    None => {
                        let weight = weights.get(id)?;
                        self.arena.allocate(groups * layout.bytes(), |out| {
                            layout.pack(cpu, &weight, out)
                        })?
                    }
                };
                let part =
                    |group: usize| block.part(group * layout.bytes()..(group + 1) * layout.bytes());
                Ok(Packed::Groups(
                    (0..groups)
                        .map(|group| Matrix::new(layout, part(group)))
                        .collect(),
                ))
            };
            self.packed.insert(
                key,
                cpu.weights
                    .get_or_pack(weights.identity(id), (format, groups), pack)?,
            );
        }
        Ok(())
    }

    pub fn packed(&self, id: WeightId, format: WeightFormat, groups: usize) -> &Packed {
        &self.packed[&(id, format, groups)]
    }

    pub fn table(&self, id: WeightId) -> &Tensor {
        &self.tables[&id]
    }

    pub fn vector(&self, id: WeightId) -> &[f32] {
        &self.vectors[&id]
    }
}

/// `None` for a depthwise convolution.
fn layout_of(model: &Blueprint, (id, format, groups): Key) -> Option<Layout> {
    match model.shape_of(id) {
        &[outputs, 1, _] if outputs == groups => None,
        shape => Some(Layout::new(shape, groups, format)),
    }
}

/// Those of the matrices that have an identity, or none at all.
fn from_cache(
    cpu: &Cpu,
    model: &Blueprint,
    keys: &[Key],
    weights: &dyn Weights,
) -> Result<HashMap<Key, Block>> {
    let (mut parts, mut places, mut index_of, mut name) =
        (Vec::new(), Vec::new(), HashMap::new(), String::new());
    for &key @ (id, format, groups) in keys {
        let Some((identity, layout)) = weights.identity(id).zip(layout_of(model, key)) else {
            continue;
        };
        let index = index_of
            .entry(format!("{identity} {format:?} {groups}\n"))
            .or_insert_with_key(|line| {
                name += line;
                parts.push((id, layout, groups * layout.bytes()));
                parts.len() - 1
            });
        places.push((key, *index));
    }
    let lens = Vec::from_iter(parts.iter().map(|&(_, _, len)| len));
    let Some(cache) = weights
        .cache()
        .filter(|_| lens.iter().sum::<usize>() >= LEAST_CACHED_BYTES)
    else {
        return Ok(HashMap::new());
    };
    let pack = |index: usize, out: &mut [u8]| {
        let (id, layout, _) = parts[index];
        weights.get(id).map(|weight| layout.pack(cpu, &weight, out))
    };
    let Some(file) = cache::get_or_make(cache, &name, &lens, Access::Streamed, &pack)? else {
        return Ok(HashMap::new());
    };
    let block = |index: usize| {
        let start: usize = lens[..index].iter().sum();
        file.part(start..start + lens[index])
    };
    Ok(places
        .into_iter()
        .map(|(key, index)| (key, block(index)))
        .collect())
}

/// A copy of a large stored table, made a few rows at a time. The checkpoint's own file may be overwritten while it is
/// served, so that is not mapped.
fn table_from_cache(
    id: WeightId,
    shape: &[usize],
    weights: &dyn Weights,
) -> Result<Option<Tensor>> {
    const PART_BYTES: usize = 64 << 10;
    let Some((cache, identity)) = weights.cache().zip(weights.identity(id)) else {
        return Ok(None);
    };
    let Some(first_row) = weights.stored_rows(id, 0..1).transpose()? else {
        return Ok(None);
    };
    let row_bytes = first_row.bytes().len();
    if shape[0] * row_bytes < LEAST_CACHED_BYTES {
        return Ok(None);
    }
    let part_rows = PART_BYTES.div_ceil(row_bytes);
    let parts = Vec::from_iter(
        (0..shape[0])
            .step_by(part_rows)
            .map(|start| start..shape[0].min(start + part_rows)),
    );
    let lens = Vec::from_iter(parts.iter().map(|rows| rows.len() * row_bytes));
    let copy = |index: usize, out: &mut [u8]| {
        let rows = weights
            .stored_rows(id, parts[index].clone())
            .expect("the first row was stored")?;
        out.copy_from_slice(rows.bytes());
        Ok(())
    };
    let block = cache::get_or_make(
        cache,
        &format!("table {identity}"),
        &lens,
        Access::Sparse,
        &copy,
    )?;
    Ok(block.map(|block| Tensor::new(shape.into(), first_row.dtype, block)))
}
