//! A plugin's graph, checked, with its custom ops' bodies inlined.

use std::ops::Range;

use plugin_api::blueprint::Traits;
use plugin_api::kernel::Kernel;
use plugin_api::op::{Attention, Axis, Body, Extent, Input, Node, Op, Subgraph};
use plugin_api::shape::{Shape, infer_all};
use plugin_api::{Blueprint, Result, Rows, Value, require};

const MAX_CACHE_LAYERS: usize = 1 << 16;
/// That a value may have for each row of the inputs, so that counting a call's rows cannot overflow.
const MAX_ROWS: usize = i32::MAX as usize;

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
        for cache in &model.caches {
            require!(
                cache.layers <= MAX_CACHE_LAYERS,
                "a cache has {} layers, which is too many",
                cache.layers
            );
        }
        infer_all(model, graph)?;
        let (mut nodes, mut customs) = (Vec::new(), Vec::new());
        let outputs = inline(graph, None, &mut nodes, &mut customs);
        for Custom {
            name, output, body, ..
        } in &customs
        {
            let has_cache =
                |node: &Node| matches!(node.op, Op::Attention(Attention { cache: Some(_), .. }));
            require!(
                !nodes[body.clone()].iter().any(has_cache),
                "`{name}` has a kernel, which cannot write a cache"
            );
            require!(
                body.contains(&output.0),
                "`{name}` has a kernel, but its body computes nothing"
            );
        }
        let flat = Subgraph { nodes, outputs };
        let shapes = infer_all(model, &flat)?;
        check_rows(model, &flat)?;
        let inputs = flat
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(index, node)| match node.op {
                Op::Input(input) => Some((Value(index), input)),
                _ => None,
            });
        Ok(Self {
            traits,
            inputs: inputs.collect(),
            nodes: flat.nodes,
            shapes,
            outputs: flat.outputs,
            customs,
        })
    }

    /// Appends every labelled value to the outputs, and returns their labels.
    pub fn expose_labelled(&mut self) -> Vec<String> {
        let labelled = self
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(at, node)| Some((Value(at), node.label.clone()?)));
        let (values, labels): (Vec<_>, _) = labelled.unzip();
        self.outputs.extend(values);
        labels
    }

    /// Checks one sequence's inputs, and returns how many steps they hold: 1 if none has steps.
    pub fn steps(&self, inputs: &[Rows]) -> Result<usize> {
        require!(
            inputs.len() == self.inputs.len(),
            "it takes {} inputs, not {}",
            self.inputs.len(),
            inputs.len()
        );
        let mut steps = None;
        for (index, (given, (_, input))) in inputs.iter().zip(&self.inputs).enumerate() {
            given
                .check(input.kind, input.channels)
                .map_err(|error| error.within(format!("input {index}")))?;
            let wanted = match input.extent {
                Extent::Steps => *steps.get_or_insert(given.len()),
                Extent::One => 1,
                Extent::List => given.len(),
            };
            require!(
                given.len() == wanted,
                "input {index} has {} rows, not {wanted}",
                given.len()
            );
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

fn check_rows(model: &Blueprint, graph: &Subgraph) -> Result<()> {
    let mut most_rows: Vec<usize> = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        let first = node.inputs.first().map_or(1, |input| most_rows[input.0]);
        let rows = match node.op {
            Op::Constant(weight) => model.shape_of(weight).iter().rev().skip(1).product(),
            Op::PadRows { before, after, .. } => before + first + after,
            Op::Regroup(regroup) if regroup.to == Axis::Rows => first * regroup.factor,
            Op::Regroup(regroup) => first.div_ceil(regroup.factor),
            Op::Conv1d(conv) => first.div_ceil(conv.stride),
            _ => first,
        };
        require!(
            rows <= MAX_ROWS,
            "value {index} has {rows} rows for one row of input, which is too many"
        );
        most_rows.push(rows);
    }
    Ok(())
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
        } else if let Op::Custom {
            body: Body::Graph(body),
            ..
        } = &node.op
        {
            inline(body, Some(&inputs), nodes, customs)[0]
        } else {
            nodes.push(Node {
                op: node.op.clone(),
                inputs: inputs.clone(),
                label: None,
                kernel: None,
            });
            Value(nodes.len() - 1)
        };
        if let (Op::Custom { name, .. }, Some(kernel)) = (&node.op, &node.kernel) {
            customs.retain(|inner| inner.body.start < first);
            let (name, kernel) = (name.clone(), (**kernel).clone());
            customs.push(Custom {
                name,
                kernel,
                inputs,
                output: value,
                body: first..nodes.len(),
            });
        }
        if node.label.is_some() {
            nodes[value.0].label.clone_from(&node.label);
        }
        moved.push(value);
    }
    graph.outputs.iter().map(|output| moved[output.0]).collect()
}

#[cfg(test)]
mod tests {
    use plugin_api::blueprint::Cache;
    use plugin_api::op::{Conv1d, Regroup, RopeStyle};
    use plugin_api::{Graph, Kind, Scope, WeightFormat};

    use super::*;

    const WRAPPED: usize = usize::MAX;

    #[track_caller]
    fn assert_refused(reason: &str, build: impl FnOnce(&mut Graph, Value) -> Value) {
        let mut model = Blueprint::default();
        let stage = model.stage("test", &[], &[]);
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 1,
        };
        model.program(stage, "test", traits, |g| {
            let x = g.input(Kind::Floats, 4, Extent::Steps);
            vec![build(g, x)]
        });
        let Err(error) = Program::new(&model, &model.programs[0].graph, traits) else {
            panic!("accepted")
        };
        assert!(error.to_string().contains(reason), "{error}");
    }

    fn conv(g: &mut Graph, x: Value, dilation: usize, history_rows: usize) -> Value {
        let weight = g.model.stored(&Scope::file("file"), "weight", &[4, 4, 3]);
        let history = Some(g.model.history(history_rows, 4));
        g.op(
            Op::Conv1d(Conv1d {
                weight,
                bias: None,
                stride: 1,
                dilation,
                groups: 1,
                history,
            }),
            &[x],
        )
    }

    #[test]
    fn sizes_that_would_overflow_are_refused() {
        let regroup = |factor| {
            Op::Regroup(Regroup {
                factor,
                to: Axis::Channels,
                channel_major: false,
            })
        };
        assert_refused("is too large", |g, x| {
            g.op(
                Op::Slice {
                    start: 2,
                    len: WRAPPED,
                },
                &[x],
            )
        });
        assert_refused("is too large", |g, x| {
            g.op(
                Op::Rope {
                    heads: 1 << 62,
                    pairing: RopeStyle::Halves,
                },
                &[x, x],
            )
        });
        assert_refused("is too large", |g, x| g.op(regroup(WRAPPED), &[x]));
        assert_refused("is too large", |g, x| g.pad_rows(x, WRAPPED, 0));
        assert_refused("is too large", |g, x| g.trim_rows(x, 1, WRAPPED));
        assert_refused("is too large", |g, x| conv(g, x, 1 << 63, 0));
        assert_refused("is too large", |g, x| conv(g, x, 1, WRAPPED));
        assert_refused("is too large", |g, _| {
            let weight = g
                .model
                .stored(&Scope::file("file"), "weight", &[1 << 30; 4]);
            g.constant(weight)
        });
        assert_refused("channels, which is too many", |g, x| {
            g.op(regroup(1 << 30), &[x])
        });
        assert_refused("rows for one row of input", |g, x| {
            let padded = g.pad_rows(x, 1 << 30, 0);
            g.split_rows(padded, 4)
        });
        assert_refused("layers, which is too many", |g, x| {
            g.model.cache(Cache {
                layers: WRAPPED,
                heads: 1,
                head_size: 4,
                call_local: false,
            });
            x
        });
    }
}
