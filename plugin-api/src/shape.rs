//! The kind and width of each op's output. The builder and the host's checks share these rules.

use crate::blueprint::HistoryId;
use crate::kernel::Kernel;
use crate::op::{
    Attention, Axis, Body, Conv1d, Op, Reduction, RelativeAttention, RowSelection, Subgraph,
};
use crate::{Blueprint, Error, Kind, Result, Sampling, WeightId, require};

/// So that a product of two sizes cannot overflow. A larger one is usually a subtraction that wrapped around.
const MAX_SIZE: usize = i32::MAX as usize;

/// What is known of a value at load. Its number of rows differs from call to call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// Floats or ids.
    pub kind: Kind,
    /// The width of each row.
    pub channels: usize,
}

impl Shape {
    /// Rows of so many floats.
    pub const fn floats(channels: usize) -> Self {
        Self {
            kind: Kind::Floats,
            channels,
        }
    }

    /// Rows of so many ids.
    pub const fn ids(channels: usize) -> Self {
        Self {
            kind: Kind::Ids,
            channels,
        }
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "{} {}",
            self.channels,
            if self.kind == Kind::Ids {
                "ids"
            } else {
                "floats"
            }
        )
    }
}

/// The shape of an op's output. It fails if the inputs, the weights or the state do not fit the op.
pub fn infer(model: &Blueprint, op: &Op, inputs: &[Shape]) -> Result<Shape> {
    require!(
        op.weights()
            .iter()
            .all(|weight| weight.0 < model.weights.len()),
        "it names an undeclared weight"
    );
    sizes_fit(model, op)?;
    let first = inputs.first().copied().unwrap_or(Shape::floats(0));
    let floats = Shape::floats(first.channels);
    let (wanted, output) = match op {
        Op::Input(input) => (
            vec![],
            Shape {
                kind: input.kind,
                channels: input.channels,
            },
        ),
        Op::Constant(weight) => (
            vec![],
            Shape::floats(model.shape_of(*weight).last().copied().unwrap_or(1)),
        ),
        Op::Gather { tables } => {
            let widths: Vec<_> = tables
                .iter()
                .map(|&t| Ok(dims::<2>(model, t)?[1]))
                .collect::<Result<_>>()?;
            require!(
                !widths.is_empty() && widths.iter().all(|&w| w == widths[0]),
                "its tables are {widths:?} wide"
            );
            (vec![Shape::ids(tables.len())], Shape::floats(widths[0]))
        }
        Op::Linear { weight, bias } => {
            let [out, width] = dims(model, *weight)?;
            vectors(model, [*bias], out)?;
            (vec![Shape::floats(width)], Shape::floats(out))
        }
        Op::Conv1d(conv) => convolution(model, conv)?,
        Op::Norm(norm) => {
            divides(norm.width, first.channels)?;
            vectors(model, [norm.weight, norm.bias], norm.width)?;
            (vec![floats], floats)
        }
        Op::Glu(_) => (vec![floats], Shape::floats(divides(2, first.channels)?)),
        Op::Snake(snake) => {
            vectors(
                model,
                [Some(snake.frequency), Some(snake.gain)],
                first.channels,
            )?;
            (vec![floats], floats)
        }
        Op::Unary(_) => (vec![floats], floats),
        Op::Binary(_) if inputs.get(1) == Some(&Shape::floats(1)) => {
            (vec![floats, Shape::floats(1)], floats)
        }
        Op::Binary(_) => (vec![floats; 2], floats),
        Op::Positions { cache } => {
            require!(
                cache.is_none_or(|cache| cache.0 < model.caches.len()),
                "it names an undeclared cache"
            );
            (vec![first], Shape::ids(1))
        }
        Op::Angles {
            frequencies,
            columns,
        } => {
            vectors(model, [Some(*frequencies)], columns.len())?;
            require!(
                columns.iter().all(|&column| column < first.channels),
                "it names a missing column of positions"
            );
            (
                vec![Shape::ids(first.channels)],
                Shape::floats(2 * columns.len()),
            )
        }
        Op::Rope { heads, .. } => {
            let head_size = inputs.get(1).map_or(0, |angles| angles.channels);
            divides(2, head_size)?;
            require!(
                heads * head_size <= first.channels,
                "{heads} heads of {head_size} do not fit in {first}"
            );
            (vec![floats, Shape::floats(head_size)], floats)
        }
        Op::Attention(attention) => {
            let keys = Shape::floats(inputs.get(1).map_or(0, |keys| keys.channels));
            attention_fits(model, attention, first.channels, keys.channels)?;
            (vec![floats, keys, keys], floats)
        }
        Op::RelativeAttention(attention) => {
            let keys = Shape::floats(inputs.get(1).map_or(0, |keys| keys.channels));
            attention_fits(
                model,
                &attention.without_tables(),
                first.channels,
                keys.channels,
            )?;
            relative_tables_fit(model, attention)?;
            (vec![floats, keys, keys], floats)
        }
        Op::Reduce { how, over } => {
            let channels = if *over == Axis::Channels {
                1
            } else {
                first.channels
            };
            (
                vec![floats],
                if *how == Reduction::ArgMax {
                    Shape::ids(channels)
                } else {
                    Shape::floats(channels)
                },
            )
        }
        Op::Slice { start, len } => {
            require!(
                start + len <= first.channels,
                "channels {start}..{} are outside {first}",
                start + len
            );
            (
                vec![first],
                Shape {
                    channels: *len,
                    ..first
                },
            )
        }
        Op::Concat => (
            inputs
                .iter()
                .map(|input| Shape {
                    kind: first.kind,
                    ..*input
                })
                .collect(),
            Shape {
                channels: inputs.iter().map(|input| input.channels).sum(),
                ..first
            },
        ),
        Op::PadRows { .. } => (vec![floats], floats),
        Op::TakeRows(_) => (vec![first], first),
        Op::Delay(history) => (
            vec![Shape::floats(history_of(model, *history)?.channels)],
            floats,
        ),
        Op::Regroup(regroup) => match regroup.to {
            Axis::Rows => (
                vec![first],
                Shape {
                    channels: divides(regroup.factor, first.channels)?,
                    ..first
                },
            ),
            Axis::Channels => (
                vec![first],
                Shape {
                    channels: regroup.factor * first.channels,
                    ..first
                },
            ),
        },
        Op::Sample => {
            let all = [
                floats,
                Shape::floats(Sampling::CHANNELS),
                Shape::floats(1),
                Shape::ids(1),
                Shape::ids(2),
            ];
            (
                all[..if inputs.len() > 3 { 5 } else { 3 }].to_vec(),
                Shape::ids(1),
            )
        }
        Op::Custom {
            body: Body::Function { kind, channels },
            ..
        } => {
            require!(!inputs.is_empty(), "it has no input");
            (
                inputs.to_vec(),
                Shape {
                    kind: *kind,
                    channels: *channels,
                },
            )
        }
        Op::Custom {
            body: Body::Graph(body),
            ..
        } => signature(model, body)?,
    };
    let list = |shapes: &[Shape]| {
        shapes
            .iter()
            .map(Shape::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    };
    require!(
        inputs == wanted,
        "it takes [{}] but is given [{}]",
        list(&wanted),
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

/// The shape of every value. An error names the nearest thing that the plugin named.
pub fn infer_all(model: &Blueprint, graph: &Subgraph) -> Result<Vec<Shape>> {
    let mut shapes = Vec::with_capacity(graph.nodes.len());
    for (index, node) in graph.nodes.iter().enumerate() {
        let inputs: Option<Vec<Shape>> = node
            .inputs
            .iter()
            .map(|input| shapes.get(input.0).copied())
            .collect();
        let inputs = inputs.ok_or_else(|| Error::failed("it reads a value that comes later"));
        let shape = inputs.and_then(|inputs| {
            node.kernel
                .iter()
                .try_for_each(|kernel| kernel_fits(model, kernel, &node.op, &inputs))?;
            infer(model, &node.op, &inputs)
        });
        let shape = shape.map_err(|error| {
            let op: String = format!("{:?}", node.op)
                .chars()
                .take_while(|c| c.is_alphanumeric())
                .collect();
            let next_label = graph.nodes[index..]
                .iter()
                .find_map(|node| node.label.as_ref());
            let place = if node.label.is_some() {
                "named"
            } else {
                "before"
            };
            let name = next_label.map_or(String::new(), |label| format!(" {place} `{label}`"));
            error.within(format!("value {index} ({op}){name}"))
        })?;
        shapes.push(shape);
    }
    require!(
        graph.outputs.iter().all(|output| output.0 < shapes.len()),
        "an output is not in the graph"
    );
    Ok(shapes)
}

fn sizes_fit(model: &Blueprint, op: &Op) -> Result<()> {
    let sizes = match *op {
        Op::Conv1d(conv) => vec![conv.stride, conv.dilation, conv.groups],
        Op::Rope { heads, .. } => vec![heads],
        Op::Slice { start, len } => vec![start, len],
        Op::PadRows { before, after, .. } => vec![before, after],
        Op::TakeRows(RowSelection::Trim { start, end }) => vec![start, end],
        Op::Regroup(regroup) => vec![regroup.factor],
        _ => Vec::new(),
    };
    require!(
        sizes.iter().all(|&size| size <= MAX_SIZE),
        "one of its sizes, {sizes:?}, is too large"
    );
    for shape in op
        .weights()
        .into_iter()
        .map(|weight| model.shape_of(weight))
    {
        let count = shape
            .iter()
            .try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
        let fits = count.is_some() && shape.iter().all(|&size| size <= MAX_SIZE);
        require!(fits, "its weight is {shape:?}, which is too large");
    }
    Ok(())
}

fn signature(model: &Blueprint, body: &Subgraph) -> Result<(Vec<Shape>, Shape)> {
    let shapes = infer_all(model, body)?;
    require!(body.outputs.len() == 1, "its body must have one output");
    let inputs = body
        .nodes
        .iter()
        .zip(&shapes)
        .filter(|(node, _)| matches!(node.op, Op::Input(_)));
    Ok((
        inputs.map(|(_, shape)| *shape).collect(),
        shapes[body.outputs[0].0],
    ))
}

fn kernel_fits(model: &Blueprint, kernel: &Kernel, op: &Op, inputs: &[Shape]) -> Result<()> {
    require!(
        matches!(op, Op::Custom { .. }) && !inputs.is_empty(),
        "only a custom op with inputs can have a kernel"
    );
    require!(
        kernel.inputs.len() == inputs.len(),
        "its kernel names {} of {} inputs",
        kernel.inputs.len(),
        inputs.len()
    );
    let mut weights = kernel
        .vectors
        .iter()
        .map(|(_, weight)| weight)
        .chain(&kernel.matrix);
    require!(
        weights.all(|weight| weight.0 < model.weights.len()),
        "its kernel names an undeclared weight"
    );
    if let Some(shape) = kernel.matrix.map(|matrix| model.shape_of(matrix)) {
        require!(
            matches!(shape.len(), 2 | 3) && !shape.contains(&0),
            "its kernel's matrix is {shape:?}"
        );
    }
    if let Some(history) = kernel.history {
        let fits = Shape::floats(history_of(model, history)?.channels) == inputs[0];
        require!(
            fits,
            "its kernel's history is not as wide as its first input"
        );
    }
    for shader in kernel.cuda.iter().chain(&kernel.wgsl) {
        let fits = (1..=1024).contains(&shader.threads)
            && shader.tile_rows > 0
            && shader.tile_channels > 0;
        require!(
            fits,
            "its kernel needs 1 to 1024 threads, and tiles that are not empty"
        );
    }
    Ok(())
}

fn convolution(model: &Blueprint, conv: &Conv1d) -> Result<(Vec<Shape>, Shape)> {
    let [out, group_width, taps] = dims(model, conv.weight)?;
    require!(
        conv.stride > 0 && conv.dilation > 0 && taps > 0,
        "its stride, dilation and taps must be positive"
    );
    divides(conv.groups, out)?;
    vectors(model, [conv.bias], out)?;
    let width = group_width * conv.groups;
    if let Some(history) = conv.history {
        let history = history_of(model, history)?;
        let fits = history.channels == width
            && history.rows + conv.stride == (taps - 1) * conv.dilation + 1;
        require!(fits, "its history is of the wrong size");
    }
    Ok((vec![Shape::floats(width)], Shape::floats(out)))
}

fn attention_fits(
    model: &Blueprint,
    attention: &Attention,
    queries: usize,
    keys: usize,
) -> Result<()> {
    let key_heads = divides(attention.head_size, keys)?;
    divides(keys, queries)?;
    require!(attention.sight.block > 0, "its blocks are empty");
    if let Some((cache, layer)) = attention.cache {
        let fits = model.caches.get(cache.0).is_some_and(|cache| {
            layer < cache.layers
                && cache.heads == key_heads
                && cache.head_size == attention.head_size
        });
        require!(
            fits,
            "its cache has no layer {layer} with {key_heads} heads of {}",
            attention.head_size
        );
    }
    Ok(())
}

fn relative_tables_fit(model: &Blueprint, attention: &RelativeAttention) -> Result<()> {
    let keys @ [rows, width] = dims(model, attention.keys)?;
    let values = dims(model, attention.values)?;
    let fits = keys == values && rows % 2 == 1 && width == attention.head_size;
    require!(
        fits,
        "its tables are {keys:?} and {values:?}, and must be an odd number of rows as wide as a head"
    );
    Ok(())
}

fn history_of(model: &Blueprint, id: HistoryId) -> Result<crate::blueprint::History> {
    let history = *model
        .histories
        .get(id.0)
        .ok_or_else(|| Error::failed("it names an undeclared history"))?;
    require!(
        history.rows <= MAX_SIZE,
        "its history of {} rows is too large",
        history.rows
    );
    Ok(history)
}

fn dims<const RANK: usize>(model: &Blueprint, weight: WeightId) -> Result<[usize; RANK]> {
    let shape = model.shape_of(weight);
    shape.try_into().map_err(|_| {
        Error::failed(format!(
            "its weight is {shape:?}, and must have {RANK} axes"
        ))
    })
}

fn vectors<const N: usize>(
    model: &Blueprint,
    weights: [Option<WeightId>; N],
    len: usize,
) -> Result<()> {
    for shape in weights
        .into_iter()
        .flatten()
        .map(|weight| model.shape_of(weight))
    {
        require!(
            shape.iter().product::<usize>() == len,
            "its weight is {shape:?}, and must hold {len} values"
        );
    }
    Ok(())
}

fn divides(part: usize, whole: usize) -> Result<usize> {
    require!(
        part > 0 && whole.is_multiple_of(part),
        "{whole} channels do not divide by {part}"
    );
    Ok(whole / part)
}
