//! Plans a program for the CPU: its fused steps, its buffers and the format of its matrices.

use std::sync::Arc;

use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Program, Setup, Slots};
use plugin_api::WeightFormat;
use plugin_api::op::Op;

use crate::isa::Isa;

/// The format of matrices at the precision `auto`.
pub(crate) const AUTO_FORMAT: WeightFormat = WeightFormat::Q8;

/// A program, as the CPU runs it.
pub(crate) struct Compiled {
    pub program: Arc<Program>,
    pub steps: Vec<Step>,
    pub slots: Slots,
    /// For each node, whether it is a row-by-row op that can ignore where a sequence ends. The
    /// threads then share the rows of a batch of single steps.
    pub takes_whole_batch: Vec<bool>,
    /// The format of the matrices, apart from those for which the model asks for more precision.
    pub format: WeightFormat,
    /// Whether the matrices that allow 8-bit inputs get them.
    pub multiplies_bytes: bool,
}

impl Compiled {
    pub(crate) fn new(setup: &Setup, isa: Isa, program: Arc<Program>) -> Self {
        let fusions = Fusions {
            prologue: true,
            second_residual: true,
            ..Fusions::default()
        };
        let steps = fuse::steps(&setup.model, &program, &fusions);
        let uses: Vec<_> = steps.iter().map(values_used).collect();
        let outputs = program.outputs.iter().map(|output| output.0);
        let slots = Slots::assign(program.nodes.len(), &uses, outputs);
        let row_classes = fuse::row_classes(&setup.model, &program);
        let mut takes_whole_batch = vec![false; program.nodes.len()];
        for step in &steps {
            takes_whole_batch[step.node] = is_row_by_row(&program, step, &row_classes);
        }
        let format = setup
            .precision
            .format(AUTO_FORMAT, program.traits.lowest_format);
        Self {
            program,
            steps,
            slots,
            takes_whole_batch,
            format,
            multiplies_bytes: isa.multiplies_bytes(),
        }
    }
}

/// Whether each row of a step's output comes from the same row of all that the step reads.
fn is_row_by_row(program: &Program, step: &Step, row_classes: &[usize]) -> bool {
    let is_row_op = matches!(
        program.nodes[step.node].op,
        Op::Norm(_)
            | Op::Glu(_)
            | Op::Snake(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Rope { .. }
            | Op::Slice { .. }
    );
    let has_same_rows = step
        .reads()
        .all(|value| row_classes[value.0] == row_classes[step.output.0]);
    is_row_op && has_same_rows && step.factors.is_none()
}

fn values_used(step: &Step) -> Vec<usize> {
    step.reads()
        .chain([step.output])
        .map(|value| value.0)
        .collect()
}
