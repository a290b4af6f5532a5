//! Turns a program into the steps that a fast backend runs, and gives each value a buffer.
//!
//! A product (a linear layer or a convolution) absorbs the snake before it and the activation, scale and residual
//! after it, in that order, where nothing else reads the values in between.

use plugin_api::op::{Axis, Binary, Extent, Op, Snake, Unary};
use plugin_api::{Blueprint, Value, WeightId};

use crate::Program;

#[derive(Clone, Debug)]
pub struct Step {
    /// The node whose op it runs.
    pub node: usize,
    pub inputs: Vec<Value>,
    pub output: Value,
    pub snake: Option<Snake>,
    pub activation: Option<Unary>,
    pub scale: Option<WeightId>,
    pub residual: Option<Value>,
}

impl Step {
    fn reads(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().copied().chain(self.residual)
    }
}

pub struct Plan {
    pub steps: Vec<Step>,
    /// For each value that a step gives. A step never writes a buffer that it reads.
    pub buffer_of: Vec<usize>,
    pub buffers: usize,
}

impl Plan {
    pub fn new(model: &Blueprint, program: &Program) -> Self {
        let steps = drop_unread(program, fuse(model, program));
        let mut last_read = vec![None; program.nodes.len()];
        for (at, step) in steps.iter().enumerate() {
            step.reads().for_each(|value| last_read[value.0] = Some(at));
        }
        program.outputs.iter().for_each(|output| last_read[output.0] = None);

        let (mut buffer_of, mut buffers, mut free) = (vec![usize::MAX; program.nodes.len()], 0, Vec::new());
        for (at, step) in steps.iter().enumerate() {
            // The buffer freed last is the one most likely to be in cache.
            buffer_of[step.output.0] = free.pop().unwrap_or_else(|| {
                buffers += 1;
                buffers - 1
            });
            for value in step.reads() {
                if last_read[value.0].take_if(|last| *last == at).is_some() {
                    free.push(buffer_of[value.0]);
                }
            }
        }
        Self { steps, buffer_of, buffers }
    }
}

/// The step that gives each value, if it was not absorbed.
fn fuse(model: &Blueprint, program: &Program) -> Vec<Option<Step>> {
    let mut readers = vec![0; program.nodes.len()];
    program.nodes.iter().flat_map(|node| &node.inputs).chain(&program.outputs).for_each(|value| readers[value.0] += 1);
    let row_class = row_classes(model, program);
    let is_product = |node: usize| matches!(program.nodes[node].op, Op::Linear { .. } | Op::Conv1d(_));

    let mut steps: Vec<Option<Step>> = Vec::new();
    for (index, node) in program.nodes.iter().enumerate() {
        let output = Value(index);
        let inputs = node.inputs.clone();
        let plain = Step { node: index, inputs, output, snake: None, activation: None, scale: None, residual: None };
        let mut absorb = |value: Value, accepts: &dyn Fn(&Step) -> bool| {
            steps[value.0].take_if(|step| readers[value.0] == 1 && accepts(step))
        };
        let takes_residual = |step: &Step| is_product(step.node) && step.residual.is_none();
        let takes_scale = |step: &Step| takes_residual(step) && step.scale.is_none();
        let fused = match (&node.op, &node.inputs[..]) {
            (Op::Linear { .. } | Op::Conv1d(_), &[x]) => match program.nodes[x.0].op {
                Op::Snake(snake) => absorb(x, &|_| true).map(|before| Step {
                    inputs: before.inputs,
                    snake: Some(snake),
                    ..plain.clone()
                }),
                _ => None,
            },
            (Op::Unary(function), &[x]) => absorb(x, &|step| takes_scale(step) && step.activation.is_none())
                .map(|step| Step { output, activation: Some(*function), ..step }),
            (Op::Binary(Binary::Mul), &[x, factors]) => match program.nodes[factors.0].op {
                Op::Constant(weight) if model.shape_of(weight) == [program.shapes[index].channels] => {
                    absorb(x, &takes_scale).map(|step| Step { output, scale: Some(weight), ..step })
                }
                _ => None,
            },
            (Op::Binary(Binary::Add), &[a, b])
                if row_class[a.0] == row_class[b.0] && program.shapes[a.0] == program.shapes[b.0] =>
            {
                [(b, a), (a, b)].into_iter().find_map(|(product, other)| {
                    absorb(product, &takes_residual).map(|step| Step { output, residual: Some(other), ..step })
                })
            }
            _ => None,
        };
        steps.push(Some(fused.unwrap_or(plain)));
    }
    steps
}

/// Values of one class have equally many rows in every call.
fn row_classes(model: &Blueprint, program: &Program) -> Vec<usize> {
    let mut classes: Vec<usize> = Vec::new();
    let mut steps_class = None;
    for (index, node) in program.nodes.iter().enumerate() {
        classes.push(match &node.op {
            Op::Input(input) if input.extent == Extent::Steps => *steps_class.get_or_insert(index),
            Op::Conv1d(conv) if conv.stride == 1 && (conv.history.is_some() || model.shape_of(conv.weight)[2] == 1) => {
                classes[node.inputs[0].0]
            }
            Op::Input(_)
            | Op::Constant(_)
            | Op::Reduce { over: Axis::Rows, .. }
            | Op::PadRows { .. }
            | Op::Regroup(_)
            | Op::TakeRows(_)
            | Op::Conv1d(_) => index,
            _ => classes[node.inputs[0].0],
        });
    }
    classes
}

/// Keeps what the outputs need, and what writes to a lane.
fn drop_unread(program: &Program, steps: Vec<Option<Step>>) -> Vec<Step> {
    let mut needed = vec![false; steps.len()];
    program.outputs.iter().for_each(|output| needed[output.0] = true);
    let mut kept = Vec::new();
    for step in steps.into_iter().rev().flatten() {
        let has_state = matches!(program.nodes[step.node].op, Op::Attention(_) | Op::Conv1d(_) | Op::Delay(_));
        if needed[step.output.0] || has_state {
            step.reads().for_each(|value| needed[value.0] = true);
            kept.push(step);
        }
    }
    kept.reverse();
    kept
}
