//! Builds a straight-line graph. Mistakes in it are reported by the host at load, so model code
//! needs no `?`.

use std::ops::Range;

use crate::blueprint::{Blueprint, Program, ProgramId, StageId, Traits};
use crate::kernel::Kernel;
use crate::op::{
    Axis, Binary, Body, Conv1d, Edge, Extent, Input, Node, Op, Regroup, RowSelection, Subgraph,
    Unary,
};
use crate::shape::{Shape, infer};
use crate::weights::{Recipe, WeightFormat, WeightId};
use crate::{Kind, Value};

/// A graph being built, as [`Blueprint::program`] hands it out.
///
/// Each method adds a node and gives its `[rows, channels]` value, which means nothing in another
/// graph. [`Op`] defines what each node computes.
pub struct Graph<'a> {
    /// For declaring weights and state as they are needed.
    pub model: &'a mut Blueprint,
    nodes: Vec<Node>,
    shapes: Vec<Shape>,
}

impl<'a> Graph<'a> {
    pub(crate) fn new(model: &'a mut Blueprint) -> Self {
        Self {
            model,
            nodes: Vec::new(),
            shapes: Vec::new(),
        }
    }

    pub(crate) fn into_subgraph(self, outputs: Vec<Value>) -> Subgraph {
        Subgraph {
            nodes: self.nodes,
            outputs,
        }
    }

    /// Any op. The methods below abbreviate the common ones.
    pub fn op(&mut self, op: Op, inputs: &[Value]) -> Value {
        let shapes: Vec<_> = inputs.iter().map(|input| self.shapes[input.0]).collect();
        // The host infers the shapes again at load, and reports any mistake with its place.
        let shape = infer(self.model, &op, &shapes).unwrap_or(Shape::floats(1));
        self.shapes.push(shape);
        self.nodes.push(Node {
            op,
            inputs: inputs.into(),
            label: None,
            kernel: None,
        });
        Value(self.nodes.len() - 1)
    }

    /// The width of a value. That of an ill-formed one reads as 1, and the host reports the mistake
    /// at load.
    pub fn channels(&self, value: Value) -> usize {
        self.shapes[value.0].channels
    }

    /// Names a value. Values that share a name are dumped one after the other.
    pub fn label(&mut self, value: Value, name: &str) -> Value {
        self.nodes[value.0].label = Some(name.into());
        value
    }

    /// The next input. A call gives its inputs in the order in which they were declared.
    pub fn input(&mut self, kind: Kind, channels: usize, extent: Extent) -> Value {
        self.op(
            Op::Input(Input {
                kind,
                channels,
                extent,
            }),
            &[],
        )
    }

    /// A weight as a value. Its last axis is the channels, so a vector is one row.
    pub fn constant(&mut self, weight: WeightId) -> Value {
        self.op(Op::Constant(weight), &[])
    }

    /// Looks up embeddings. `ids` has a column for each `[entries, width]` table, and the rows
    /// found are summed.
    pub fn gather(&mut self, tables: &[WeightId], ids: Value) -> Value {
        self.op(
            Op::Gather {
                tables: tables.into(),
            },
            &[ids],
        )
    }

    /// `x × weightᵀ + bias`, where the weight is `[out, in]` and the bias `[out]`.
    pub fn linear(&mut self, x: Value, weight: WeightId, bias: Option<WeightId>) -> Value {
        self.op(Op::Linear { weight, bias }, &[x])
    }

    /// Applies a function to each float.
    pub fn unary(&mut self, function: Unary, x: Value) -> Value {
        self.op(Op::Unary(function), &[x])
    }

    /// Combines floats one by one. `b` may have one row, one channel or both, and is then repeated.
    pub fn binary(&mut self, function: Binary, a: Value, b: Value) -> Value {
        self.op(Op::Binary(function), &[a, b])
    }

    /// `a + b`, with `b` repeated as in [`Self::binary`].
    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Add, a, b)
    }

    /// `scale × x + shift`, for each float.
    pub fn affine(&mut self, x: Value, scale: f32, shift: f32) -> Value {
        self.unary(Unary::Affine { scale, shift }, x)
    }

    /// Multiplies each channel by its entry in `weight`.
    pub fn scale(&mut self, x: Value, weight: WeightId) -> Value {
        let factors = self.constant(weight);
        self.binary(Binary::Mul, x, factors)
    }

    /// Some channels of every row.
    pub fn slice(&mut self, x: Value, channels: Range<usize>) -> Value {
        self.op(
            Op::Slice {
                start: channels.start,
                len: channels.len(),
            },
            &[x],
        )
    }

    /// Joins the channels of values of one kind. Any but the first may have one row, which is then
    /// repeated.
    pub fn concat(&mut self, parts: &[Value]) -> Value {
        self.op(Op::Concat, parts)
    }

    /// Cuts each row into `factor` rows.
    pub fn split_rows(&mut self, x: Value, factor: usize) -> Value {
        self.op(
            Op::Regroup(Regroup {
                factor,
                to: Axis::Rows,
                channel_major: false,
            }),
            &[x],
        )
    }

    /// Each sequence's last row. In a sliced call only the final slice has one, so what follows
    /// runs once.
    pub fn last_row(&mut self, x: Value) -> Value {
        self.op(Op::TakeRows(RowSelection::Last), &[x])
    }

    /// Adds rows of zeros.
    pub fn pad_rows(&mut self, x: Value, before: usize, after: usize) -> Value {
        self.op(
            Op::PadRows {
                before,
                after,
                edge: Edge::Zeros,
            },
            &[x],
        )
    }

    /// Drops `start` rows from the start of each sequence, and `end` rows from its end.
    pub fn trim_rows(&mut self, x: Value, start: usize, end: usize) -> Value {
        self.op(Op::TakeRows(RowSelection::Trim { start, end }), &[x])
    }

    /// Groups standard ops under a name, as one custom op.
    pub fn custom(
        &mut self,
        name: &str,
        inputs: &[Value],
        body: impl FnOnce(&mut Graph, &[Value]) -> Value,
    ) -> Value {
        let mut inner = Graph::new(self.model);
        let shapes = inputs.iter().map(|input| self.shapes[input.0]);
        let arguments: Vec<_> = shapes
            .map(|shape| inner.input(shape.kind, shape.channels, Extent::List))
            .collect();
        let output = body(&mut inner, &arguments);
        let body = Body::Graph(inner.into_subgraph(vec![output]));
        self.op(
            Op::Custom {
                name: name.into(),
                body,
            },
            inputs,
        )
    }

    /// A custom op whose body is [`Model::custom_op`](crate::Model::custom_op).
    pub fn function(&mut self, name: &str, inputs: &[Value], kind: Kind, channels: usize) -> Value {
        self.op(
            Op::Custom {
                name: name.into(),
                body: Body::Function { kind, channels },
            },
            inputs,
        )
    }

    /// Keeps the matrices of the products that `build` adds in this format or a finer one, whatever
    /// the precision.
    pub fn at_least<T>(&mut self, format: WeightFormat, build: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.nodes.len();
        let built = build(self);
        for node in &self.nodes[first..] {
            if let Op::Linear { weight, .. } | Op::Conv1d(Conv1d { weight, .. }) = node.op {
                let lowest = &mut self.model.weights[weight.0].lowest_format;
                *lowest = (*lowest).max(Some(format));
            }
        }
        built
    }

    /// Lets the linear layers that `build` adds round their inputs to 8 bits, in blocks of 32,
    /// wherever their weights have 8 bits and that doubles the CPU's rate.
    ///
    /// The error is about that of the weights' own rounding. It suits layers that get many rows at
    /// once, and whose inputs have no extreme outliers.
    pub fn with_8_bit_inputs<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.nodes.len();
        let built = build(self);
        for node in &self.nodes[first..] {
            if let Op::Linear { weight, .. } = node.op {
                self.model.weights[weight.0].takes_8_bit_inputs = true;
            }
        }
        built
    }

    /// Gives the custom op that made `value` its GPU source.
    pub fn with_kernel(&mut self, value: Value, kernel: Kernel) -> Value {
        self.nodes[value.0].kernel = Some(Box::new(kernel));
        value
    }
}

impl Blueprint {
    /// Adds a program whose inputs and outputs are known only by their order, as in
    /// [`Description::examples`](crate::Description::examples). For a program that a task calls,
    /// use [`Program::declare`](crate::Program::declare).
    pub fn program(
        &mut self,
        stage: StageId,
        name: &str,
        traits: Traits,
        build: impl FnOnce(&mut Graph) -> Vec<Value>,
    ) -> ProgramId {
        let mut graph = Graph::new(self);
        let outputs = build(&mut graph);
        let graph = graph.into_subgraph(outputs);
        self.add_program(stage, name, traits, graph)
    }

    pub(crate) fn add_program(
        &mut self,
        stage: StageId,
        name: &str,
        traits: Traits,
        graph: Subgraph,
    ) -> ProgramId {
        self.programs.push(Program {
            name: name.into(),
            stage,
            traits,
            graph,
        });
        ProgramId(self.programs.len() - 1)
    }

    /// A weight that `build` computes from others: a codebook, a folded weight norm, a table of
    /// modulations.
    pub fn computed(
        &mut self,
        shape: &[usize],
        build: impl FnOnce(&mut Graph) -> Value,
    ) -> WeightId {
        let mut graph = Graph::new(self);
        let output = build(&mut graph);
        let subgraph = graph.into_subgraph(vec![output]);
        self.declare(shape.into(), Recipe::Computed(subgraph))
    }
}
