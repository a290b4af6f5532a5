//! Plans a program for the CPU: its fused steps, its buffers and the format of its matrices.

use std::sync::Arc;

use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Program, Setup, Slots};
use plugin_api::WeightFormat;

use crate::isa::Isa;

/// The format of matrices at the precision `auto`.
pub(crate) const AUTO_FORMAT: WeightFormat = WeightFormat::Q8;

/// A program, as the CPU runs it.
pub(crate) struct Compiled {
    pub program: Arc<Program>,
    pub steps: Vec<Step>,
    pub slots: Slots,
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
        let format = setup
            .precision
            .format(AUTO_FORMAT, program.traits.lowest_format);
        Self {
            program,
            steps,
            slots,
            format,
            multiplies_bytes: isa.multiplies_bytes(),
        }
    }
}

fn values_used(step: &Step) -> Vec<usize> {
    step.reads()
        .chain([step.output])
        .map(|value| value.0)
        .collect()
}
