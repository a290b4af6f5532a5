//! Lowers a program's fused steps to a [`Plan`].
//!
//! [`Lowering`] collects the plan. This module chooses what each step becomes, and each family of
//! ops has a module that describes its launches with a [`builder::LaunchBuilder`].

mod attention;
mod builder;
mod custom;
mod layout;
mod lowering;
mod matmul;
mod matmul_tiles;
mod rowwise;

use std::sync::Arc;

use descant_backend::fuse::{self, Fusions, Step};
use descant_backend::{Program, Setup, Weights};
use plugin_api::Result;
use plugin_api::op::Op;

use crate::device::DeviceProperties;
use crate::plan::{Base, Command, HostCall, Plan, Storage, View};
pub(crate) use lowering::AUTO_FORMAT;
use lowering::Lowering;

pub(crate) fn lower(
    device: &DeviceProperties,
    setup: &Setup,
    program: Arc<Program>,
    weights: &dyn Weights,
) -> Result<Plan> {
    let kernels = if setup.gpu.plugin_kernels {
        custom::ops_with_usable_kernels(&program, device.language)
    } else {
        Vec::new()
    };
    // Snake is not fused, since it would be recomputed for each tap and each tile of outputs.
    let fusions = Fusions {
        norm: true,
        gate: true,
        rope: true,
        kernels,
        ..Fusions::default()
    };
    let mut lowering = Lowering::new(device, setup, &program, weights);
    for step in &fuse::steps(&setup.model, &program, &fusions) {
        lowering.step(step)?;
    }
    for (index, &output) in program.outputs.iter().enumerate() {
        let view = lowering.view(output);
        let destination = View {
            storage: Storage::Readback,
            start: Base::Output(index).into(),
            stride: view.shape.channels,
            ..view
        };
        // Concatenating a single value copies it.
        lowering.concat(&[view], &destination);
    }
    lowering.finish()
}

impl Lowering<'_> {
    fn step(&mut self, step: &Step) -> Result<()> {
        let inputs: Vec<_> = step.inputs.iter().map(|&input| self.view(input)).collect();
        let view = match self.view_without_launch(step, &inputs) {
            Some(view) => view,
            None => {
                let value = step.output.0;
                let out = self.temporary(self.classes[value], self.program.shapes[value]);
                self.compute(step, &inputs, &out)?;
                out
            }
        };
        self.views.insert(step.output, view);
        Ok(())
    }

    /// The result of a step that only looks at existing memory in another way.
    fn view_without_launch(&self, step: &Step, inputs: &[View]) -> Option<View> {
        if step.kernel.is_some() {
            return None;
        }
        let program = self.program;
        let class = self.classes[step.node];
        let shape = program.shapes[step.node];
        match &program.nodes[step.node].op {
            Op::Input(_) => {
                let index = program
                    .inputs
                    .partition_point(|(value, _)| value.0 < step.node);
                Some(View {
                    storage: Storage::Table,
                    start: Base::Input(index).into(),
                    stride: shape.channels,
                    class,
                    shape,
                })
            }
            Op::Slice { start, len } => Some(inputs[0].narrow(*start, *len)),
            Op::Regroup(regroup) => {
                let is_contiguous = inputs[0].stride == inputs[0].shape.channels;
                if regroup.channel_major || !is_contiguous {
                    return None;
                }
                Some(View {
                    stride: shape.channels,
                    class,
                    shape,
                    ..inputs[0].clone()
                })
            }
            _ => None,
        }
    }

    /// Adds the commands that write a step's result to `out`.
    fn compute(&mut self, step: &Step, inputs: &[View], out: &View) -> Result<()> {
        if let Some(index) = step.kernel {
            return self.custom(&self.program.customs[index], inputs, out);
        }
        let op = &self.program.nodes[step.node].op;
        match op {
            Op::Linear { .. } | Op::Conv1d(_) => self.linear_or_conv(op, step, &inputs[0], out),
            Op::Attention(attention) => self.attention(attention, None, step, inputs, out)?,
            Op::RelativeAttention(relative) => {
                let attention = relative.without_tables();
                self.attention(&attention, Some(relative), step, inputs, out)?;
            }
            &Op::WriteCache { cache, layer } => {
                self.write_cache(cache, layer, step, inputs, out)?
            }
            Op::CrossAttention(attention) => self.cross_attention(attention, step, inputs, out)?,
            Op::Gather { tables } => self.gather(tables, &inputs[0], out)?,
            Op::Concat => self.concat(inputs, out),
            Op::Constant(_)
            | Op::PadRows { .. }
            | Op::Delay(_)
            | Op::Regroup(_)
            | Op::TakeRows(_) => {
                self.rearrange(op, step.node, inputs.first(), out);
            }
            Op::Glu(_) | Op::Snake(_) | Op::Unary(_) | Op::Binary(_) => {
                self.elementwise(op, inputs, out);
            }
            Op::Norm(norm) => self.norm(norm, step, &inputs[0], out),
            Op::Reduce { how, over } => self.reduce(*how, *over, &inputs[0], out),
            Op::Positions { .. } => self.positions(step.node, out),
            Op::Angles {
                frequencies,
                columns,
            } => {
                let columns = self.add_vector(columns.iter().map(|&column| column as f32));
                self.angles(*frequencies, columns, &inputs[0], out);
            }
            Op::Rope { heads, style } => self.rope(*heads, *style, &inputs[0], &inputs[1], out),
            Op::Sample => self.sample(inputs, out),
            Op::Custom { name, .. } => self.commands.push(Command::HostCall(HostCall {
                name: name.clone(),
                inputs: inputs.into(),
                output: out.clone(),
            })),
            Op::Input(_) | Op::Slice { .. } => unreachable!("inputs and slices need no launch"),
        }
        Ok(())
    }
}
