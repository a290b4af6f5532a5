//! Turns a program into the steps that a fast backend runs.
//!
//! A product (a linear layer or a convolution) absorbs the snake, activation or norm before it, and then any padding
//! with zeros. After it, it absorbs the activation or gate, the scale and the residuals, in that order. Attention
//! absorbs the norms and rope of its queries and keys.
//! Nothing is absorbed that another op reads.

use plugin_api::op::{Axis, Binary, Conv1d, Edge, Extent, Norm, Op, RopeStyle, Snake, Unary};
use plugin_api::{Blueprint, Value, WeightId};

use crate::Program;

/// The fusions that not every backend has.
#[derive(Clone, Debug, Default)]
pub struct Fusions {
    /// A snake or an activation, and padding with zeros, before a product.
    pub prologue: bool,
    /// A second sum after a product's residual, as where the outputs of residual blocks are added up.
    pub second_residual: bool,
    /// A whole row's RMSNorm, before a linear layer.
    pub norm: bool,
    pub gate: bool,
    pub rope: bool,
    /// Those of [`Program::customs`] that run as their kernels.
    pub kernels: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// The node whose op it runs.
    pub node: usize,
    /// One of [`Program::customs`], which it runs instead.
    pub kernel: Option<usize>,
    pub inputs: Vec<Value>,
    pub output: Value,
    pub snake: Option<Snake>,
    /// A function of each input of a product. A step has either this or a snake.
    pub input_activation: Option<Unary>,
    /// The rows of zeros before and after each sequence's input, once it has been activated.
    pub padding: [usize; 2],
    pub norm: Option<Norm>,
    pub activation: Option<Unary>,
    /// The activation is of the first half of the outputs, and multiplies the second half.
    pub gated: bool,
    pub scale: Option<WeightId>,
    pub residual: Option<Value>,
    /// Added after `residual`.
    pub second_residual: Option<Value>,
    pub rope: Option<Rope>,
}

/// What attention does to every head of its queries and keys.
#[derive(Clone, Copy, Debug)]
pub struct Rope {
    /// RMSNorms, before the turn: the queries', then the keys'.
    pub norms: [Option<Norm>; 2],
    pub pairing: RopeStyle,
    pub angles: Value,
}

impl Step {
    fn plain(node: usize, inputs: &[Value]) -> Self {
        Self {
            node,
            kernel: None,
            inputs: inputs.into(),
            output: Value(node),
            snake: None,
            input_activation: None,
            padding: [0; 2],
            norm: None,
            activation: None,
            gated: false,
            scale: None,
            residual: None,
            second_residual: None,
            rope: None,
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = Value> {
        let residuals = self.residual.into_iter().chain(self.second_residual);
        self.inputs
            .iter()
            .copied()
            .chain(residuals)
            .chain(self.rope.map(|rope| rope.angles))
    }
}

pub fn steps(model: &Blueprint, program: &Program, fusions: &Fusions) -> Vec<Step> {
    let mut steps: Vec<_> = program
        .nodes
        .iter()
        .enumerate()
        .map(|(at, node)| Some(Step::plain(at, &node.inputs)))
        .collect();
    for &index in &fusions.kernels {
        let custom = &program.customs[index];
        steps[custom.body.clone()].fill(None);
        steps[custom.output.0] = Some(Step {
            kernel: Some(index),
            ..Step::plain(custom.output.0, &custom.inputs)
        });
    }
    let mut readers = vec![0; steps.len()];
    steps
        .iter()
        .flatten()
        .flat_map(|step| &step.inputs)
        .chain(&program.outputs)
        .for_each(|value| readers[value.0] += 1);

    let mut fuser = Fuser {
        model,
        program,
        fusions,
        steps,
        readers,
        classes: row_classes(model, program),
    };
    for index in 0..program.nodes.len() {
        let plain = fuser.steps[index]
            .clone()
            .filter(|step| step.kernel.is_none());
        if let Some(fused) = plain.and_then(|step| fuser.fuse(step)) {
            fuser.steps[index] = Some(fused);
        }
    }
    drop_unread(program, fuser.steps)
}

struct Fuser<'a> {
    model: &'a Blueprint,
    program: &'a Program,
    fusions: &'a Fusions,
    /// The one that gives each value, if it was not absorbed.
    steps: Vec<Option<Step>>,
    readers: Vec<usize>,
    classes: Vec<usize>,
}

impl<'a> Fuser<'a> {
    /// The op and the step that give a value, if its reader may absorb them.
    fn source(&self, value: Value) -> Option<(&'a Op, &Step)> {
        let step = self.steps[value.0]
            .as_ref()
            .filter(|step| self.readers[value.0] == 1 && step.kernel.is_none())?;
        Some((&self.program.nodes[step.node].op, step))
    }

    fn absorb_product(&mut self, value: Value, accepts: impl Fn(&Step) -> bool) -> Option<Step> {
        let (op, step) = self.source(value)?;
        let accepted = matches!(op, Op::Linear { .. } | Op::Conv1d(_))
            && step.residual.is_none()
            && accepts(step);
        self.steps[value.0].take_if(|_| accepted)
    }

    /// The step that gives `product + other`, if `product` is one that can take another residual.
    fn absorb_sum(&mut self, product: Value, other: Value, output: Value) -> Option<Step> {
        if let Some(step) = self.absorb_product(product, |_| true) {
            return Some(Step {
                output,
                residual: Some(other),
                ..step
            });
        }
        let (_, step) = self.source(product)?;
        let has_room = self.fusions.second_residual
            && step.residual.is_some()
            && step.second_residual.is_none();
        let step = self.steps[product.0].take_if(|_| has_room)?;
        Some(Step {
            output,
            second_residual: Some(other),
            ..step
        })
    }

    /// Gives the input of the step that made the value.
    fn absorb(&mut self, value: Value) -> Value {
        self.steps[value.0]
            .take()
            .map_or(value, |step| step.inputs[0])
    }

    fn rms_norm(&self, value: Value, width: usize) -> Option<Norm> {
        match self.source(value)?.0 {
            Op::Norm(norm) if !norm.centred && norm.bias.is_none() && norm.width == width => {
                Some(*norm)
            }
            _ => None,
        }
    }

    fn absorb_prologue(&mut self, mut product: Step) -> Step {
        let may_pad = matches!(
            self.program.nodes[product.node].op,
            Op::Conv1d(Conv1d { history: None, .. })
        );
        if may_pad
            && let Some((
                &Op::PadRows {
                    before,
                    after,
                    edge: Edge::Zeros,
                },
                _,
            )) = self.source(product.inputs[0])
        {
            product.padding = [before, after];
            product.inputs[0] = self.absorb(product.inputs[0]);
        }
        match self.source(product.inputs[0]) {
            Some((&Op::Snake(snake), _)) => product.snake = Some(snake),
            Some((&Op::Unary(function), _)) => product.input_activation = Some(function),
            _ => return product,
        }
        product.inputs[0] = self.absorb(product.inputs[0]);
        product
    }

    fn fuse(&mut self, step: Step) -> Option<Step> {
        let (program, output) = (self.program, step.output);
        let is_bare = |step: &Step| step.scale.is_none() && step.activation.is_none();
        match (&program.nodes[step.node].op, &step.inputs[..]) {
            (Op::Linear { .. } | Op::Conv1d(_), _) if self.fusions.prologue => {
                Some(self.absorb_prologue(step))
            }
            (Op::Linear { .. }, &[x]) if self.fusions.norm => {
                let norm = Some(self.rms_norm(x, program.shapes[x.0].channels)?);
                Some(Step {
                    inputs: vec![self.absorb(x)],
                    norm,
                    ..step
                })
            }
            (Op::Unary(function), &[x]) => Some(Step {
                output,
                activation: Some(*function),
                ..self.absorb_product(x, is_bare)?
            }),
            (Op::Glu(function), &[x]) if self.fusions.gate => {
                let is_linear =
                    |step: &Step| matches!(program.nodes[step.node].op, Op::Linear { .. });
                let product = self.absorb_product(x, |step| is_bare(step) && is_linear(step))?;
                Some(Step {
                    output,
                    activation: Some(*function),
                    gated: true,
                    ..product
                })
            }
            (Op::Binary(Binary::Mul), &[x, factors]) => match program.nodes[factors.0].op {
                Op::Constant(weight)
                    if self.model.shape_of(weight) == [program.shapes[output.0].channels] =>
                {
                    Some(Step {
                        output,
                        scale: Some(weight),
                        ..self.absorb_product(x, |step| step.scale.is_none())?
                    })
                }
                _ => None,
            },
            (Op::Binary(Binary::Add), &[a, b])
                if self.classes[a.0] == self.classes[b.0]
                    && program.shapes[a.0] == program.shapes[b.0] =>
            {
                self.absorb_sum(b, a, output)
                    .or_else(|| self.absorb_sum(a, b, output))
            }
            (Op::Attention(attention), &[q, k, v]) if self.fusions.rope => {
                let size = attention.head_size;
                let (pairing, angles) = self
                    .turn(q, size)
                    .filter(|turn| self.turn(k, size) == Some(*turn))?;
                let [(q, q_norm), (k, k_norm)] = [q, k].map(|turned| {
                    let heads = self.absorb(turned);
                    self.rms_norm(heads, size)
                        .map_or((heads, None), |norm| (self.absorb(heads), Some(norm)))
                });
                Some(Step {
                    inputs: vec![q, k, v],
                    rope: Some(Rope {
                        norms: [q_norm, k_norm],
                        pairing,
                        angles,
                    }),
                    ..step
                })
            }
            _ => None,
        }
    }

    /// The pairing and the angles, if the value is a rope of whole heads, and of all of them.
    fn turn(&self, value: Value, head_size: usize) -> Option<(RopeStyle, Value)> {
        let (Op::Rope { heads, pairing }, step) = self.source(value)? else {
            return None;
        };
        let channels = |value: Value| self.program.shapes[value.0].channels;
        let is_whole =
            channels(step.inputs[1]) == head_size && heads * head_size == channels(value);
        is_whole.then_some((*pairing, step.inputs[1]))
    }
}

/// For each value, the first that has equally many rows in every call.
pub fn row_classes(model: &Blueprint, program: &Program) -> Vec<usize> {
    let mut classes: Vec<usize> = Vec::new();
    let mut steps_class = None;
    for (index, node) in program.nodes.iter().enumerate() {
        classes.push(match &node.op {
            Op::Input(input) if input.extent == Extent::Steps => *steps_class.get_or_insert(index),
            Op::Conv1d(conv)
                if conv.stride == 1
                    && (conv.history.is_some() || model.shape_of(conv.weight)[2] == 1) =>
            {
                classes[node.inputs[0].0]
            }
            Op::Conv1d(conv)
                if uses_up_padding(model, conv, &program.nodes[node.inputs[0].0].op) =>
            {
                let padding = &program.nodes[node.inputs[0].0];
                classes[padding.inputs[0].0]
            }
            Op::Input(_)
            | Op::Constant(_)
            | Op::Reduce {
                over: Axis::Rows, ..
            }
            | Op::PadRows { .. }
            | Op::Regroup(_)
            | Op::TakeRows(_)
            | Op::Conv1d(_) => index,
            _ => classes[node.inputs[0].0],
        });
    }
    classes
}

/// Whether `source` pads a convolution's input with just the rows that the convolution takes away.
fn uses_up_padding(model: &Blueprint, conv: &Conv1d, source: &Op) -> bool {
    let lost_rows = (model.shape_of(conv.weight)[2] - 1) * conv.dilation;
    conv.stride == 1
        && matches!(source, Op::PadRows { before, after, .. } if before + after == lost_rows)
}

/// Keeps what the outputs need, and what writes to a lane.
fn drop_unread(program: &Program, steps: Vec<Option<Step>>) -> Vec<Step> {
    let mut needed = vec![false; steps.len()];
    program
        .outputs
        .iter()
        .for_each(|output| needed[output.0] = true);
    let mut kept = Vec::new();
    for step in steps.into_iter().rev().flatten() {
        let has_state = matches!(
            program.nodes[step.node].op,
            Op::Attention(_) | Op::Conv1d(_) | Op::Delay(_)
        );
        if needed[step.output.0] || has_state || step.kernel.is_some() {
            step.reads().for_each(|value| needed[value.0] = true);
            kept.push(step);
        }
    }
    kept.reverse();
    kept
}
