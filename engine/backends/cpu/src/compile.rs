//! Brings a program's weights into the forms that the kernels read. Ops that name the same weight share it, and so do
//! stages and models.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Backend, Program, Setup, Slots, Tensor, Weights};
use plugin_api::op::Op;
use plugin_api::{Blueprint, Result, WeightFormat, WeightId};

use crate::Cpu;
use crate::arena::Arena;
use crate::matmul::Matrix;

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
            Self::Groups(matrices) => matrices.iter().map(Matrix::bytes).sum(),
            Self::Depthwise(weights) => size_of_val(&weights[..]),
        }
    }
}

#[derive(Default)]
pub struct WeightBank {
    arena: Arena,
    /// By weight, format and number of groups.
    packed: HashMap<(WeightId, WeightFormat, usize), Arc<Packed>>,
    /// Left as they are: gathers touch few rows of a mapped table.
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
        let steps = fuse::steps(&setup.model, &program, &Fusions { snake: true, ..Fusions::default() });
        let uses: Vec<_> =
            steps.iter().map(|step| step.reads().chain([step.output]).map(|value| value.0).collect()).collect();
        let slots = Slots::assign(program.nodes.len(), &uses, program.outputs.iter().map(|output| output.0));
        let format = setup.precision.format(cpu.auto_format(), program.traits.lowest_format);
        for step in &steps {
            self.load_step(cpu, &setup.model, &program.nodes[step.node].op, step, format, weights)?;
        }
        Ok(Compiled { program, steps, slots, format })
    }

    fn load_step(
        &mut self,
        cpu: &Cpu,
        model: &Blueprint,
        op: &Op,
        step: &Step,
        format: WeightFormat,
        weights: &dyn Weights,
    ) -> Result<()> {
        let mut vectors = match op {
            Op::Gather { tables } => {
                for &id in tables {
                    if let Entry::Vacant(entry) = self.tables.entry(id) {
                        entry.insert(weights.get(id)?);
                    }
                }
                Vec::new()
            }
            Op::Linear { weight, bias } => {
                self.pack(cpu, (*weight, model.format_of(*weight, format), 1), weights)?;
                Vec::from_iter(*bias)
            }
            Op::Conv1d(conv) => {
                self.pack(cpu, (conv.weight, model.format_of(conv.weight, format), conv.groups), weights)?;
                Vec::from_iter(conv.bias)
            }
            _ => op.weights(),
        };
        vectors.extend(step.snake.iter().flat_map(|snake| [snake.frequency, snake.gain]).chain(step.scale));
        for id in vectors {
            if let Entry::Vacant(entry) = self.vectors.entry(id) {
                entry.insert(weights.get(id)?.to_floats());
            }
        }
        Ok(())
    }

    fn pack(&mut self, cpu: &Cpu, key: (WeightId, WeightFormat, usize), weights: &dyn Weights) -> Result<()> {
        let Entry::Vacant(entry) = self.packed.entry(key) else { return Ok(()) };
        let (id, format, groups) = key;
        let pack = || {
            let weight = weights.get(id)?;
            Ok(match weight.shape[..] {
                [outputs, 1, taps] if outputs == groups => {
                    let values = weight.to_floats();
                    Packed::Depthwise(
                        (0..taps).flat_map(|tap| values.iter().skip(tap).step_by(taps)).copied().collect(),
                    )
                }
                _ => {
                    let each = weight.shape[0] / groups;
                    let pack =
                        |group| Matrix::pack(cpu, &mut self.arena, &weight, group * each..(group + 1) * each, format);
                    Packed::Groups((0..groups).map(pack).collect::<Result<_>>()?)
                }
            })
        };
        entry.insert(cpu.weights.get_or_pack(weights.identity(id), (format, groups), pack)?);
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
