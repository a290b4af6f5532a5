//! Turns a program into the steps that a fast backend runs.
//!
//! A matmul (a linear layer or a convolution) absorbs the snake, activation or norm before it, and
//! then any padding with zeros. Of the ops after it, a matmul absorbs the activation or gate, the
//! scale, each sequence's factors and the residuals, in that order. A norm absorbs each sequence's
//! factors and shifts, which is how a diffusion transformer modulates it. Attention absorbs the
//! norms and RoPE of its queries and keys. An op is never absorbed if another op reads its output
//! too.

mod step;

use plugin_api::op::{Binary, Conv1d, Edge, Extent, Norm, Op, RopeStyle, RowSelection, Unary};
use plugin_api::{Blueprint, Value};
pub use step::{Rope, Step};

use crate::{Program, rows};

/// The fusions that not every backend has.
#[derive(Clone, Debug, Default)]
pub struct Fusions {
    /// A snake or an activation, and padding with zeros, before a matmul.
    pub prologue: bool,
    /// A second sum after a matmul's residual, as where the outputs of residual blocks are added.
    pub second_residual: bool,
    /// A whole row's RMSNorm, before a linear layer.
    pub norm: bool,
    /// A gated linear unit, after a linear layer.
    pub gate: bool,
    /// The norms and RoPE of the queries and keys, before attention.
    pub rope: bool,
    /// The indices of the [`Program::customs`] that run as their kernels.
    pub kernels: Vec<usize>,
}

/// The steps that compute a program's outputs and advance its state, in order.
pub fn steps(model: &Blueprint, program: &Program, fusions: &Fusions) -> Vec<Step> {
    let mut fuser = Fuser::new(model, program, fusions);
    for index in 0..program.nodes.len() {
        if let Some(step) = fuser.steps[index].clone()
            && step.kernel.is_none()
            && let Some(fused) = fuser.fuse(step)
        {
            fuser.steps[index] = Some(fused);
        }
    }
    drop_unread(program, fuser.steps)
}

/// For each value, the index of the first value that has equally many rows in every call.
pub fn row_classes(model: &Blueprint, program: &Program) -> Vec<usize> {
    rows::row_classes(model, &program.nodes)
}

struct Fuser<'a> {
    model: &'a Blueprint,
    program: &'a Program,
    fusions: &'a Fusions,
    /// The step that gives each value. `None` once another step has absorbed it.
    steps: Vec<Option<Step>>,
    /// How often each value is read. Being an output of the program counts as a read.
    readers: Vec<usize>,
    row_classes: Vec<usize>,
}

impl<'a> Fuser<'a> {
    /// Starts with one step for each node, apart from the nodes that a kernel replaces.
    fn new(model: &'a Blueprint, program: &'a Program, fusions: &'a Fusions) -> Self {
        let mut steps = Vec::new();
        for (index, node) in program.nodes.iter().enumerate() {
            steps.push(Some(Step::unfused(index, &node.inputs)));
        }
        for &index in &fusions.kernels {
            let custom = &program.customs[index];
            let mut step = Step::unfused(custom.output.0, &custom.inputs);
            step.kernel = Some(index);
            steps[custom.body.clone()].fill(None);
            steps[custom.output.0] = Some(step);
        }

        let mut readers = vec![0; steps.len()];
        let step_inputs = steps.iter().flatten().flat_map(|step| &step.inputs);
        for value in step_inputs.chain(&program.outputs) {
            readers[value.0] += 1;
        }
        Self {
            model,
            program,
            fusions,
            steps,
            readers,
            row_classes: row_classes(model, program),
        }
    }

    /// Returns what replaces a step, after removing the steps that were fused with it. `None`
    /// leaves all steps as they are.
    fn fuse(&mut self, step: Step) -> Option<Step> {
        let output = step.output;
        let mut fused = match (self.op_of(&step), &step.inputs[..]) {
            (Op::Linear { .. } | Op::Conv1d(_), _) if self.fusions.prologue => {
                self.fuse_prologue(step)
            }
            (Op::Linear { .. }, _) if self.fusions.norm => self.fuse_norm(step)?,
            (&Op::Unary(function), &[x]) => self.fuse_activation(x, function)?,
            (&Op::Glu(function), &[x]) if self.fusions.gate => self.fuse_gate(x, function)?,
            (Op::Binary(Binary::Mul), &[x, factors]) => self
                .fuse_scale(x, factors)
                .or_else(|| self.fuse_factors(x, factors))?,
            (Op::Binary(Binary::Add), &[a, b]) if self.have_same_size(a, b) => self
                .fuse_residual(b, a)
                .or_else(|| self.fuse_residual(a, b))?,
            (Op::Binary(Binary::Add), &[x, shifts]) => self.fuse_shifts(x, shifts)?,
            (Op::Attention(attention), _) if self.fusions.rope => {
                self.fuse_rope(step, attention.head_size)?
            }
            _ => return None,
        };
        fused.output = output;
        Some(fused)
    }

    fn fuse_prologue(&mut self, mut matmul: Step) -> Step {
        let may_pad = matches!(
            self.op_of(&matmul),
            Op::Conv1d(Conv1d { history: None, .. })
        );
        if may_pad
            && let Some(&Op::PadRows {
                before,
                after,
                edge,
            }) = self.source_op(matmul.inputs[0])
            && edge == Edge::Zeros
        {
            matmul.padding = [before, after];
            matmul.inputs[0] = self.absorb(matmul.inputs[0]);
        }
        match self.source_op(matmul.inputs[0]) {
            Some(&Op::Snake(snake)) => matmul.snake = Some(snake),
            Some(&Op::Unary(function)) => matmul.input_activation = Some(function),
            _ => return matmul,
        }
        matmul.inputs[0] = self.absorb(matmul.inputs[0]);
        matmul
    }

    fn fuse_norm(&mut self, mut linear: Step) -> Option<Step> {
        let x = linear.inputs[0];
        linear.norm = Some(self.source_rms_norm(x, self.channels(x))?);
        linear.inputs[0] = self.absorb(x);
        Some(linear)
    }

    fn fuse_activation(&mut self, x: Value, function: Unary) -> Option<Step> {
        let source = self.source_matmul(x)?;
        if source.activation.is_some() || source.scale.is_some() || has_late_fusions(source) {
            return None;
        }
        let mut matmul = self.steps[x.0].take()?;
        matmul.activation = Some(function);
        Some(matmul)
    }

    fn fuse_gate(&mut self, x: Value, function: Unary) -> Option<Step> {
        if !matches!(self.source_op(x)?, Op::Linear { .. }) {
            return None;
        }
        let mut linear = self.fuse_activation(x, function)?;
        linear.gated = true;
        Some(linear)
    }

    fn fuse_scale(&mut self, x: Value, factors: Value) -> Option<Step> {
        let Op::Constant(weight) = self.program.nodes[factors.0].op else {
            return None;
        };
        let source = self.source_matmul(x)?;
        let is_by_channel = self.model.shape_of(weight) == [self.channels(x)];
        if !is_by_channel || source.scale.is_some() || has_late_fusions(source) {
            return None;
        }
        let mut matmul = self.steps[x.0].take()?;
        matmul.scale = Some(weight);
        Some(matmul)
    }

    fn fuse_factors(&mut self, x: Value, factors: Value) -> Option<Step> {
        let source = self.source(x)?;
        let takes_factors = matches!(
            self.op_of(source),
            Op::Linear { .. } | Op::Conv1d(_) | Op::Norm(_)
        );
        if !takes_factors || has_late_fusions(source) || !self.is_one_row_of(factors, x) {
            return None;
        }
        let mut step = self.steps[x.0].take()?;
        step.factors = Some(factors);
        Some(step)
    }

    fn fuse_shifts(&mut self, x: Value, shifts: Value) -> Option<Step> {
        let source = self.source(x)?;
        let is_scaled_norm = matches!(self.op_of(source), Op::Norm(_)) && source.factors.is_some();
        if !is_scaled_norm || source.shifts.is_some() || !self.is_one_row_of(shifts, x) {
            return None;
        }
        let mut norm = self.steps[x.0].take()?;
        norm.shifts = Some(shifts);
        Some(norm)
    }

    /// The step that gives `x + residual`, if a matmul gives `x` and can take another residual.
    fn fuse_residual(&mut self, x: Value, residual: Value) -> Option<Step> {
        let source = self.source_matmul(x)?;
        let has_room = source.residual.is_none()
            || (self.fusions.second_residual && source.second_residual.is_none());
        if !has_room {
            return None;
        }
        let mut matmul = self.steps[x.0].take()?;
        if matmul.residual.is_none() {
            matmul.residual = Some(residual);
        } else {
            matmul.second_residual = Some(residual);
        }
        Some(matmul)
    }

    fn fuse_rope(&mut self, mut attention: Step, head_size: usize) -> Option<Step> {
        let of_queries = self.source_rope(attention.inputs[0], head_size)?;
        let of_keys = self.source_rope(attention.inputs[1], head_size)?;
        if of_queries != of_keys {
            return None;
        }
        let mut norms = [None; 2];
        for (input, norm) in attention.inputs.iter_mut().zip(&mut norms) {
            *input = self.absorb(*input);
            *norm = self.source_rms_norm(*input, head_size);
            if norm.is_some() {
                *input = self.absorb(*input);
            }
        }
        let (style, angles) = of_queries;
        attention.rope = Some(Rope {
            norms,
            style,
            angles,
        });
        Some(attention)
    }

    /// Removes the step that gives a value, and returns that step's first input.
    fn absorb(&mut self, value: Value) -> Value {
        match self.steps[value.0].take() {
            Some(step) => step.inputs[0],
            None => value,
        }
    }

    /// The step that gives a value, if the value's reader may absorb that step.
    fn source(&self, value: Value) -> Option<&Step> {
        let step = self.steps[value.0].as_ref()?;
        (self.readers[value.0] == 1 && step.kernel.is_none()).then_some(step)
    }

    fn source_op(&self, value: Value) -> Option<&'a Op> {
        self.source(value).map(|step| self.op_of(step))
    }

    fn source_matmul(&self, value: Value) -> Option<&Step> {
        self.source(value)
            .filter(|step| matches!(self.op_of(step), Op::Linear { .. } | Op::Conv1d(_)))
    }

    fn source_rms_norm(&self, value: Value, width: usize) -> Option<Norm> {
        let source = self.source(value).filter(|step| step.factors.is_none())?;
        match self.op_of(source) {
            Op::Norm(norm) if !norm.centred && norm.bias.is_none() && norm.width == width => {
                Some(*norm)
            }
            _ => None,
        }
    }

    /// The style and the angles of a value's RoPE, if it rotates all channels of all heads.
    fn source_rope(&self, value: Value, head_size: usize) -> Option<(RopeStyle, Value)> {
        let step = self.source(value)?;
        let Op::Rope { heads, style } = *self.op_of(step) else {
            return None;
        };
        let angles = step.inputs[1];
        let is_whole =
            self.channels(angles) == head_size && heads * head_size == self.channels(value);
        is_whole.then_some((style, angles))
    }

    fn op_of(&self, step: &Step) -> &'a Op {
        &self.program.nodes[step.node].op
    }

    fn channels(&self, value: Value) -> usize {
        self.program.shapes[value.0].channels
    }

    /// Whether `row` always has one row for each sequence, and is as wide as `value`.
    fn is_one_row_of(&self, row: Value, value: Value) -> bool {
        let is_one_row = match &self.program.nodes[self.row_classes[row.0]].op {
            Op::Input(input) => input.extent == Extent::One,
            // Only the last slice of a call has a last row.
            Op::TakeRows(RowSelection::Last) => !self.program.traits.sliceable,
            _ => false,
        };
        is_one_row && self.channels(row) == self.channels(value)
    }

    /// Whether two values have the same rows and channels in every call.
    fn have_same_size(&self, a: Value, b: Value) -> bool {
        self.row_classes[a.0] == self.row_classes[b.0]
            && self.program.shapes[a.0] == self.program.shapes[b.0]
    }
}

/// Whether a step ends with ops that would have to come after any further activation or factor.
fn has_late_fusions(step: &Step) -> bool {
    step.factors.is_some() || step.residual.is_some()
}

/// Keeps the steps that the outputs need, and those that may write to a lane.
fn drop_unread(program: &Program, steps: Vec<Option<Step>>) -> Vec<Step> {
    let mut needed = vec![false; steps.len()];
    for output in &program.outputs {
        needed[output.0] = true;
    }
    let mut kept = Vec::new();
    for step in steps.into_iter().rev().flatten() {
        let op = &program.nodes[step.node].op;
        let may_have_state = matches!(
            op,
            Op::Attention(_) | Op::WriteCache { .. } | Op::Conv1d(_) | Op::Delay(_)
        );
        if needed[step.output.0] || may_have_state || step.kernel.is_some() {
            for value in step.reads() {
                needed[value.0] = true;
            }
            kept.push(step);
        }
    }
    kept.reverse();
    kept
}
