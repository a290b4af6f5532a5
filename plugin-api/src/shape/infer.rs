//! The shape rule of each op, and its use on a whole graph.

use super::checks::{
    MAX_SIZE, cache_width, check_attention, check_convolution, check_kernel, check_relative_tables,
    check_sizes, check_vectors, dims, divide, history_of,
};
use super::value_shape::Shape;
use crate::op::{Axis, Body, Node, Op, Reduction, Subgraph};
use crate::{Blueprint, Error, Result, Sampling, require};

/// What one use of an op must be given, and what it then gives.
struct OpShapes {
    inputs: Vec<Shape>,
    output: Shape,
}

impl OpShapes {
    fn new(inputs: &[Shape], output: Shape) -> Self {
        Self {
            inputs: inputs.into(),
            output,
        }
    }
}

/// The shape of an op's output. Fails if the inputs, the weights or the state do not fit the op.
pub fn infer(model: &Blueprint, op: &Op, inputs: &[Shape]) -> Result<Shape> {
    let is_declared = op
        .weights()
        .iter()
        .all(|weight| weight.0 < model.weights.len());
    require!(is_declared, "it names an undeclared weight");
    check_sizes(model, op)?;
    let OpShapes {
        inputs: expected,
        output,
    } = op_shapes(model, op, inputs)?;
    require!(
        inputs == expected,
        "it takes [{}] but is given [{}]",
        list(&expected),
        list(inputs)
    );
    require!(output.channels > 0, "it gives no channels");
    require!(
        output.channels <= MAX_SIZE,
        "it gives {} channels, which is too many",
        output.channels
    );
    Ok(output)
}

fn list(shapes: &[Shape]) -> String {
    let shapes: Vec<_> = shapes.iter().map(Shape::to_string).collect();
    shapes.join(", ")
}

/// An op that takes any width gets its expected widths from the `given` inputs.
fn op_shapes(model: &Blueprint, op: &Op, given: &[Shape]) -> Result<OpShapes> {
    let first = given.first().copied().unwrap_or(Shape::floats(0));
    let floats = Shape::floats(first.channels);
    let second_floats = Shape::floats(given.get(1).map_or(0, |second| second.channels));
    Ok(match op {
        Op::Input(input) => {
            let output = Shape {
                kind: input.kind,
                channels: input.channels,
            };
            OpShapes::new(&[], output)
        }
        Op::Constant(weight) => {
            let channels = model.shape_of(*weight).last().copied().unwrap_or(1);
            OpShapes::new(&[], Shape::floats(channels))
        }
        Op::Gather { tables } => {
            let mut widths = Vec::new();
            for &table in tables {
                let [_, width] = dims(model, table)?;
                widths.push(width);
            }
            let are_equal = widths.iter().all(|&width| width == widths[0]);
            require!(
                !widths.is_empty() && are_equal,
                "its tables are {widths:?} wide"
            );
            OpShapes::new(&[Shape::ids(tables.len())], Shape::floats(widths[0]))
        }
        Op::Linear { weight, bias } => {
            let [out, width] = dims(model, *weight)?;
            check_vectors(model, [*bias], out)?;
            OpShapes::new(&[Shape::floats(width)], Shape::floats(out))
        }
        Op::Conv1d(conv) => {
            let (width, out) = check_convolution(model, conv)?;
            OpShapes::new(&[Shape::floats(width)], Shape::floats(out))
        }
        Op::Norm(norm) => {
            divide(norm.width, first.channels)?;
            check_vectors(model, [norm.weight, norm.bias], norm.width)?;
            OpShapes::new(&[floats], floats)
        }
        Op::Glu(_) => OpShapes::new(&[floats], Shape::floats(divide(2, first.channels)?)),
        Op::Snake(snake) => {
            let weights = [Some(snake.frequency), Some(snake.gain)];
            check_vectors(model, weights, first.channels)?;
            OpShapes::new(&[floats], floats)
        }
        Op::Unary(_) | Op::PadRows { .. } => OpShapes::new(&[floats], floats),
        Op::Binary(_) if given.get(1) == Some(&Shape::floats(1)) => {
            OpShapes::new(&[floats, Shape::floats(1)], floats)
        }
        Op::Binary(_) => OpShapes::new(&[floats, floats], floats),
        Op::Positions { cache } => {
            let is_declared = cache.is_none_or(|cache| cache.0 < model.caches.len());
            require!(is_declared, "it names an undeclared cache");
            OpShapes::new(&[first], Shape::ids(1))
        }
        Op::Angles {
            frequencies,
            columns,
        } => {
            check_vectors(model, [Some(*frequencies)], columns.len())?;
            let columns_exist = columns.iter().all(|&column| column < first.channels);
            require!(columns_exist, "it names a missing column of positions");
            let output = Shape::floats(2 * columns.len());
            OpShapes::new(&[Shape::ids(first.channels)], output)
        }
        Op::Rope { heads, .. } => {
            let head_size = second_floats.channels;
            divide(2, head_size)?;
            require!(
                heads * head_size <= first.channels,
                "{heads} heads of {head_size} do not fit in {first}"
            );
            OpShapes::new(&[floats, second_floats], floats)
        }
        Op::Attention(attention) => {
            check_attention(model, attention, first.channels, second_floats.channels)?;
            OpShapes::new(&[floats, second_floats, second_floats], floats)
        }
        Op::RelativeAttention(attention) => {
            let plain = attention.without_tables();
            check_attention(model, &plain, first.channels, second_floats.channels)?;
            check_relative_tables(model, attention)?;
            OpShapes::new(&[floats, second_floats, second_floats], floats)
        }
        Op::WriteCache { cache, layer } => {
            let keys = Shape::floats(cache_width(model, *cache, *layer)?);
            OpShapes::new(&[keys, keys], keys)
        }
        Op::CrossAttention(attention) => {
            let keys = cache_width(model, attention.cache, attention.layer)?;
            check_attention(model, &attention.as_attention(), first.channels, keys)?;
            OpShapes::new(&[floats], floats)
        }
        Op::Reduce { how, over } => {
            let channels = match over {
                Axis::Channels => 1,
                Axis::Rows => first.channels,
            };
            let output = match how {
                Reduction::ArgMax => Shape::ids(channels),
                _ => Shape::floats(channels),
            };
            OpShapes::new(&[floats], output)
        }
        Op::Slice { start, len } => {
            let end = start + len;
            require!(
                end <= first.channels,
                "channels {start}..{end} are outside {first}"
            );
            OpShapes::new(&[first], first.with_channels(*len))
        }
        Op::Concat => {
            let widths = given.iter().map(|input| input.channels);
            OpShapes {
                output: first.with_channels(widths.clone().sum()),
                inputs: widths.map(|width| first.with_channels(width)).collect(),
            }
        }
        Op::TakeRows(_) => OpShapes::new(&[first], first),
        Op::Delay(history) => {
            let channels = history_of(model, *history)?.channels;
            OpShapes::new(&[Shape::floats(channels)], floats)
        }
        Op::Regroup(regroup) => {
            let channels = match regroup.to {
                Axis::Rows => divide(regroup.factor, first.channels)?,
                Axis::Channels => regroup.factor * first.channels,
            };
            OpShapes::new(&[first], first.with_channels(channels))
        }
        Op::Sample => {
            let settings = Shape::floats(Sampling::CHANNELS);
            let draw = Shape::floats(1);
            let mut inputs = vec![floats, settings, draw];
            if given.len() > inputs.len() {
                // The ids to penalise, and the ranges to forbid.
                inputs.extend([Shape::ids(1), Shape::ids(2)]);
            }
            OpShapes {
                inputs,
                output: Shape::ids(1),
            }
        }
        Op::Custom { body, .. } => match *body {
            Body::Function { kind, channels } => {
                require!(!given.is_empty(), "it has no input");
                OpShapes::new(given, Shape { kind, channels })
            }
            Body::Graph(ref graph) => body_shapes(model, graph)?,
        },
    })
}

fn body_shapes(model: &Blueprint, body: &Subgraph) -> Result<OpShapes> {
    let shapes = infer_all(model, body)?;
    require!(body.outputs.len() == 1, "its body must have one output");
    let mut inputs = Vec::new();
    for (node, shape) in body.nodes.iter().zip(&shapes) {
        if let Op::Input(_) = node.op {
            inputs.push(*shape);
        }
    }
    Ok(OpShapes {
        inputs,
        output: shapes[body.outputs[0].0],
    })
}

/// The shape of every value. An error names the nearest value that the plugin labelled.
pub fn infer_all(model: &Blueprint, graph: &Subgraph) -> Result<Vec<Shape>> {
    let mut shapes = Vec::with_capacity(graph.nodes.len());
    for (index, node) in graph.nodes.iter().enumerate() {
        let shape = infer_node(model, node, &shapes)
            .map_err(|error| error.within(describe_node(graph, index)))?;
        shapes.push(shape);
    }
    let outputs_exist = graph.outputs.iter().all(|output| output.0 < shapes.len());
    require!(outputs_exist, "an output is not in the graph");
    Ok(shapes)
}

fn infer_node(model: &Blueprint, node: &Node, earlier: &[Shape]) -> Result<Shape> {
    let mut inputs = Vec::with_capacity(node.inputs.len());
    for input in &node.inputs {
        let Some(&shape) = earlier.get(input.0) else {
            return Err(Error::failed("it reads a value that comes later"));
        };
        inputs.push(shape);
    }
    if let Some(kernel) = &node.kernel {
        check_kernel(model, kernel, &node.op, &inputs)?;
    }
    infer(model, &node.op, &inputs)
}

/// Such as ``value 12 (Linear) before `logits` ``.
fn describe_node(graph: &Subgraph, index: usize) -> String {
    let node = &graph.nodes[index];
    let debug = format!("{:?}", node.op);
    let op: String = debug.chars().take_while(|c| c.is_alphanumeric()).collect();
    let next_label = graph.nodes[index..]
        .iter()
        .find_map(|node| node.label.as_ref());
    match next_label {
        Some(label) if node.label.is_some() => format!("value {index} ({op}) named `{label}`"),
        Some(label) => format!("value {index} ({op}) before `{label}`"),
        None => format!("value {index} ({op})"),
    }
}
