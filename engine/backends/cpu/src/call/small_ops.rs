//! Runs the steps that are neither matmuls nor attention.

use descant_backend::Sequence;
use descant_backend::fuse::Step;
use plugin_api::op::Op;
use plugin_api::{Error, Result};

use super::Call;
use crate::buffer::Buffer;
use crate::histories::Histories;
use crate::ops::{self, Affine, View};

impl Call<'_> {
    pub(super) fn run_by_sequence(
        &self,
        step: &Step,
        buffers: &[Buffer],
        histories: &mut Histories,
        out: &mut [f32],
        faults: &mut [Option<Error>],
    ) {
        let mut views: Vec<_> = step
            .reads()
            .map(|input| self.sequence_views(input, buffers))
            .collect();
        let channels = self.compiled.program.shapes[step.output.0].channels;
        let mut start = 0;
        for (sequence, fault) in self.batch.iter().zip(faults) {
            let inputs: Vec<_> = views.iter_mut().filter_map(Iterator::next).collect();
            let len = sequence.extents.rows(step.output.0) * channels;
            let out = &mut out[start..][..len];
            start += len;
            if len == 0 {
                continue;
            }
            if let Err(error) = self.run_for_sequence(step, sequence, &inputs, histories, out) {
                // Zeros are harmless as floats and as ids, so the rest of the batch goes on.
                out.fill(0.0);
                fault.get_or_insert(error);
            }
        }
    }

    /// `inputs` are one sequence's rows of all that the step reads.
    fn run_for_sequence(
        &self,
        step: &Step,
        sequence: &Sequence,
        inputs: &[View],
        histories: &mut Histories,
        out: &mut [f32],
    ) -> Result<()> {
        let Self {
            workers, weights, ..
        } = *self;
        let program = &self.compiled.program;
        match &program.nodes[step.node].op {
            Op::Input(_) => {
                let index = program
                    .inputs
                    .partition_point(|(value, _)| value.0 < step.node);
                ops::copy_rows(&sequence.inputs[index], out)?;
            }
            Op::Constant(weight) => out.copy_from_slice(weights.vector(*weight)),
            Op::Gather { tables } => {
                ops::gather(tables.iter().map(|&id| weights.table(id)), inputs[0], out)?
            }
            Op::Positions { .. } => ops::positions(sequence.extents.start(step.node), out),
            Op::Angles {
                frequencies,
                columns,
            } => ops::angles(weights.vector(*frequencies), columns, inputs[0], out),
            Op::Reduce { how, over } => ops::reduce(*how, *over, inputs[0], out),
            Op::Concat => ops::concat(inputs, out),
            Op::PadRows { before, edge, .. } => ops::pad_rows(*before, *edge, inputs[0], out),
            Op::Delay(history) => {
                ops::delay(histories.get(sequence.lane, *history), inputs[0], out)
            }
            Op::Regroup(regroup) => ops::regroup(workers, regroup, inputs[0], out),
            Op::TakeRows(take) => ops::take_rows(workers, *take, inputs[0], out),
            Op::Sample => ops::sample(inputs, out)?,
            Op::Custom { name, .. } => {
                let arguments = inputs.iter().copied().map(View::to_rows).collect();
                let result = (self.setup.functions)(name, arguments)?;
                let shape = program.shapes[step.node];
                let copied = result
                    .check(shape.kind, shape.channels)
                    .and_then(|()| ops::copy_rows(&result, out));
                copied.map_err(|error| error.within(format!("the custom op `{name}`")))?;
            }
            Op::Norm(_)
            | Op::Glu(_)
            | Op::Snake(_)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Rope { .. }
            | Op::Slice { .. } => self.run_row_op(step, inputs, out),
            Op::Linear { .. }
            | Op::Conv1d(_)
            | Op::Attention(_)
            | Op::RelativeAttention(_)
            | Op::WriteCache { .. }
            | Op::CrossAttention(_) => {
                unreachable!("these take the whole batch")
            }
        }
        Ok(())
    }

    /// Runs an op that works row by row, on the rows of one sequence or of the whole batch.
    pub(super) fn run_row_op(&self, step: &Step, inputs: &[View], out: &mut [f32]) {
        let Self {
            workers, weights, ..
        } = *self;
        match &self.compiled.program.nodes[step.node].op {
            Op::Norm(norm) => {
                let own = Affine {
                    factors: norm.weight.map(|id| weights.vector(id)),
                    shifts: norm.bias.map(|id| weights.vector(id)),
                };
                let modulation = Affine {
                    factors: inputs.get(1).map(|view| view.values),
                    shifts: inputs.get(2).map(|view| view.values),
                };
                ops::norm(workers, norm, own, modulation, inputs[0], out);
            }
            Op::Glu(function) => ops::glu(workers, *function, inputs[0], out),
            Op::Snake(snake) => ops::snake(
                workers,
                weights.vector(snake.frequency),
                weights.vector(snake.gain),
                inputs[0].values,
                out,
            ),
            Op::Unary(function) => ops::unary(workers, *function, inputs[0], out),
            Op::Binary(function) => ops::binary(workers, *function, inputs[0], inputs[1], out),
            Op::Rope { heads, style } => {
                ops::rope(workers, *heads, *style, inputs[0], inputs[1], out)
            }
            Op::Slice { start, len } => ops::slice(workers, *start..start + len, inputs[0], out),
            op => unreachable!("{op:?} does not work row by row"),
        }
    }
}
