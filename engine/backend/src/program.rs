//! A plugin's graph, checked, with its custom ops' bodies inlined.

use std::ops::Range;

use plugin_api::blueprint::Traits;
use plugin_api::kernel::Kernel;
use plugin_api::op::{Attention, Body, Extent, Input, Node, Op, Subgraph};
use plugin_api::shape::{Shape, infer_all};
use plugin_api::{Blueprint, Result, Rows, Value, require};

pub struct Program {
    pub traits: Traits,
    pub nodes: Vec<Node>,
    pub shapes: Vec<Shape>,
    /// In the order in which calls give them.
    pub inputs: Vec<(Value, Input)>,
    pub outputs: Vec<Value>,
    /// The custom ops that have GPU source, in order. They do not nest: the outermost is kept.
    pub customs: Vec<Custom>,
}

pub struct Custom {
    pub name: String,
    pub kernel: Kernel,
    pub inputs: Vec<Value>,
    pub output: Value,
    /// The nodes that the kernel replaces. They still say how many rows it gives.
    pub body: Range<usize>,
}

impl Program {
    pub fn new(model: &Blueprint, graph: &Subgraph, traits: Traits) -> Result<Self> {
        infer_all(model, graph)?;
        let (mut nodes, mut customs) = (Vec::new(), Vec::new());
        let outputs = inline(graph, None, &mut nodes, &mut customs);
        for Custom { name, output, body, .. } in &customs {
            let has_cache = |node: &Node| matches!(node.op, Op::Attention(Attention { cache: Some(_), .. }));
            require!(!nodes[body.clone()].iter().any(has_cache), "`{name}` has a kernel, which cannot write a cache");
            require!(body.contains(&output.0), "`{name}` has a kernel, but its body computes nothing");
        }
        let flat = Subgraph { nodes, outputs };
        let shapes = infer_all(model, &flat)?;
        let inputs = flat.nodes.iter().enumerate().filter_map(|(index, node)| match node.op {
            Op::Input(input) => Some((Value(index), input)),
            _ => None,
        });
        Ok(Self { traits, inputs: inputs.collect(), nodes: flat.nodes, shapes, outputs: flat.outputs, customs })
    }

    /// Appends every labelled value to the outputs, and returns their labels.
    pub fn expose_labelled(&mut self) -> Vec<String> {
        let labelled = self.nodes.iter().enumerate().filter_map(|(at, node)| Some((Value(at), node.label.clone()?)));
        let (values, labels): (Vec<_>, _) = labelled.unzip();
        self.outputs.extend(values);
        labels
    }

    /// Checks one sequence's inputs, and returns how many steps they hold: 1 if none has steps.
    pub fn steps(&self, inputs: &[Rows]) -> Result<usize> {
        require!(inputs.len() == self.inputs.len(), "it takes {} inputs, not {}", self.inputs.len(), inputs.len());
        let mut steps = None;
        for (index, (given, (_, input))) in inputs.iter().zip(&self.inputs).enumerate() {
            given.check(input.kind, input.channels).map_err(|error| error.within(format!("input {index}")))?;
            let wanted = match input.extent {
                Extent::Steps => *steps.get_or_insert(given.len()),
                Extent::One => 1,
                Extent::List => given.len(),
            };
            require!(given.len() == wanted, "input {index} has {} rows, not {wanted}", given.len());
        }
        Ok(steps.unwrap_or(1))
    }

    /// The inputs for some of a call's steps.
    pub fn slice_inputs(&self, inputs: &[Rows], steps: Range<usize>) -> Vec<Rows> {
        let slice = |(given, (_, input)): (&Rows, &(Value, Input))| match input.extent {
            Extent::Steps => given.slice(steps.clone()),
            Extent::One | Extent::List => given.clone(),
        };
        inputs.iter().zip(&self.inputs).map(slice).collect()
    }
}

/// Copies `graph` to the end of `nodes` and returns its outputs. A body's inputs stand for `arguments`.
fn inline(
    graph: &Subgraph,
    arguments: Option<&[Value]>,
    nodes: &mut Vec<Node>,
    customs: &mut Vec<Custom>,
) -> Vec<Value> {
    let mut arguments = arguments.into_iter().flatten();
    let mut moved: Vec<Value> = Vec::new();
    for node in &graph.nodes {
        let inputs: Vec<_> = node.inputs.iter().map(|input| moved[input.0]).collect();
        let first = nodes.len();
        let value = if let Op::Input(_) = node.op
            && let Some(&argument) = arguments.next()
        {
            argument
        } else if let Op::Custom { body: Body::Graph(body), .. } = &node.op {
            inline(body, Some(&inputs), nodes, customs)[0]
        } else {
            nodes.push(Node { op: node.op.clone(), inputs: inputs.clone(), label: None, kernel: None });
            Value(nodes.len() - 1)
        };
        if let (Op::Custom { name, .. }, Some(kernel)) = (&node.op, &node.kernel) {
            customs.retain(|inner| inner.body.start < first);
            let (name, kernel) = (name.clone(), (**kernel).clone());
            customs.push(Custom { name, kernel, inputs, output: value, body: first..nodes.len() });
        }
        if node.label.is_some() {
            nodes[value.0].label.clone_from(&node.label);
        }
        moved.push(value);
    }
    graph.outputs.iter().map(|output| moved[output.0]).collect()
}
