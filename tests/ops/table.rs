//! The cases. Each builds a graph from one input of normal noise. Widths are odd on purpose.

use plugin_api::blueprint::Cache;
use plugin_api::op::*;
use plugin_api::random::Stream;
use plugin_api::{Graph, Kind, WeightId};

type Build = dyn Fn(&mut Graph, Value) -> Value;

pub struct Case {
    pub name: String,
    pub channels: usize,
    pub build: Box<Build>,
    /// Any chunking, in multiples of `row_multiple`, gives the same result.
    pub streams: bool,
    pub row_multiple: usize,
}

fn case(name: impl std::fmt::Debug, channels: usize, build: impl Fn(&mut Graph, Value) -> Value + 'static) -> Case {
    Case { name: format!("{name:?}"), channels, build: Box::new(build), streams: true, row_multiple: 1 }
}

fn single(op: Op, channels: usize) -> Case {
    case(op.clone(), channels, move |g, x| g.op(op.clone(), &[x]))
}

impl Case {
    fn whole_only(self) -> Self {
        Self { streams: false, ..self }
    }
}

fn weight(g: &mut Graph, shape: &[usize]) -> WeightId {
    let stream = Stream::seeded(g.model.weights.len() as i64, "weight");
    let scale = (shape[1..].iter().product::<usize>() as f32).sqrt().recip();
    let values =
        g.model.literal((0..shape.iter().product()).map(|at| scale * (2.0 * stream.uniform(at) - 1.0)).collect());
    g.model.reshaped(values, shape)
}

fn linear(g: &mut Graph, x: Value, out: usize) -> Value {
    let (matrix, bias) = (weight(g, &[out, g.channels(x)]), weight(g, &[out]));
    g.linear(x, matrix, Some(bias))
}

/// `[outputs, taps, stride, dilation, groups]`.
fn conv(g: &mut Graph, x: Value, [out, taps, stride, dilation, groups]: [usize; 5], causal: bool) -> Value {
    let width = g.channels(x);
    let history = causal.then(|| g.model.history((taps - 1) * dilation + 1 - stride, width));
    let (weight, bias) = (weight(g, &[out, width / groups, taps]), Some(weight(g, &[out])));
    g.op(Op::Conv1d(Conv1d { weight, bias, stride, dilation, groups, history }), &[x])
}

fn snake(g: &mut Graph, x: Value) -> Value {
    let [frequency, gain] = [(); 2].map(|()| weight(g, &[g.channels(x)]));
    g.op(Op::Snake(Snake { frequency, gain }), &[x])
}

pub fn cases() -> Vec<Case> {
    [products(), fusions(), arithmetic(), attention(), layout()].into_iter().flatten().collect()
}

fn products() -> Vec<Case> {
    let sizes = [(1, 1), (7, 5), (32, 16), (45, 131), (300, 270)];
    let mut cases =
        Vec::from(sizes.map(|(width, out)| case(("linear", width, out), width, move |g, x| linear(g, x, out))));
    for shape in
        [[33, 7, 1, 1, 1], [1, 3, 1, 9, 1], [18, 4, 2, 1, 1], [21, 5, 1, 2, 3], [30, 7, 1, 1, 30], [60, 1, 1, 1, 30]]
    {
        cases.push(Case { row_multiple: shape[2], ..case(("causal", shape), 30, move |g, x| conv(g, x, shape, true)) });
        cases.push(case(("unpadded", shape), 30, move |g, x| conv(g, x, shape, false)).whole_only());
    }
    cases
}

fn fusions() -> Vec<Case> {
    vec![
        case("snake, convolution, activation, scale and residual", 19, |g, x| {
            let y = g.custom("unit", &[x], |g, inputs| {
                let y = snake(g, inputs[0]);
                conv(g, y, [19, 3, 1, 2, 1], true)
            });
            let y = g.unary(Unary::Gelu, y);
            let scale = weight(g, &[19]);
            let y = g.scale(y, scale);
            g.add(x, y)
        }),
        case("in an order that must not fuse", 19, |g, x| {
            let y = linear(g, x, 19);
            let y = g.add(y, x);
            let scale = weight(g, &[19]);
            let y = g.scale(y, scale);
            g.unary(Unary::Tanh, y)
        }),
        case("values with two readers", 19, |g, x| {
            let shared = snake(g, x);
            let y = linear(g, shared, 19);
            let twice = g.add(y, y);
            g.add(twice, shared)
        }),
        case("a residual of one row", 19, |g, x| {
            let mean = g.op(Op::Reduce { how: Reduction::Mean, over: Axis::Rows }, &[x]);
            let (y, context) = (linear(g, x, 19), linear(g, mean, 19));
            g.add(y, context)
        })
        .whole_only(),
        case("a tail that runs once", 19, |g, x| {
            let y = conv(g, x, [20, 3, 1, 1, 1], true);
            let last = g.last_row(y);
            linear(g, last, 200)
        }),
    ]
}

fn arithmetic() -> Vec<Case> {
    use Unary::*;
    let (affine, clamp) = (Affine { scale: 2.0, shift: -1.0 }, Clamp { min: -0.5, max: 1.0 });
    let functions = [Silu, Gelu, GeluTanh, LeakyRelu(0.1), Elu, Mish, Tanh, Sigmoid, Exp, Sin, affine, clamp];
    let mut cases = Vec::from(functions.map(|function| single(Op::Unary(function), 37)));
    cases.push(single(Op::Glu(Silu), 38));
    cases.push(case("snake", 37, snake));
    for (function, width) in [(Binary::Add, 37), (Binary::Sub, 1), (Binary::Mul, 37), (Binary::Div, 1)] {
        cases.push(case(function, 37, move |g, x| {
            let other = g.slice(x, 0..width);
            let other = g.unary(Exp, other);
            let other = g.unary(Sqrt, other);
            g.binary(function, x, other)
        }));
    }
    for (centred, width) in [(false, 42), (false, 14), (true, 42)] {
        cases.push(case(("norm", centred, width), 42, move |g, x| {
            let (weight, bias) = (Some(weight(g, &[width])), centred.then(|| weight(g, &[width])));
            g.op(Op::Norm(Norm { centred, width, eps: 1e-2, weight, bias }), &[x])
        }));
    }
    for how in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::ArgMax] {
        cases.push(single(Op::Reduce { how, over: Axis::Channels }, 21));
        cases.push(single(Op::Reduce { how, over: Axis::Rows }, 21).whole_only());
    }
    cases
}

/// Four query heads and two key heads of ten channels. The first three query heads are turned.
fn attend(g: &mut Graph, x: Value, sight: Sight, pairing: Pairing, call_local: Option<bool>) -> Value {
    let cache = call_local.map(|call_local| g.model.cache(Cache { layers: 1, heads: 2, head_size: 10, call_local }));
    let positions = g.op(Op::Positions { cache }, &[x]);
    let frequencies = g.model.literal(vec![1.0, 0.3, 0.1, 0.03, 0.01]);
    let angles = g.op(Op::Angles { frequencies, columns: vec![0; 5] }, &[positions]);
    let [q, k, v] = [0..40, 40..60, 60..80].map(|channels| g.slice(x, channels));
    let (q, k) =
        (g.op(Op::Rope { heads: 3, pairing }, &[q, angles]), g.op(Op::Rope { heads: 2, pairing }, &[k, angles]));
    g.op(
        Op::Attention(Attention { head_size: 10, scale: 0.3, sight, cache: cache.map(|cache| (cache, 0)) }),
        &[q, k, v],
    )
}

fn attention() -> Vec<Case> {
    let build =
        |sight, pairing, local| case((sight, pairing, local), 80, move |g, x| attend(g, x, sight, pairing, local));
    vec![
        build(Sight::CAUSAL, Pairing::Halves, Some(false)),
        build(Sight::window(21), Pairing::Adjacent, Some(false)),
        build(Sight::window(1), Pairing::Halves, Some(false)),
        Case {
            row_multiple: 2,
            ..build(Sight { block: 2, back: Some(9), ahead: Some(0) }, Pairing::Halves, Some(false))
        },
        build(Sight::CAUSAL, Pairing::Halves, Some(true)).whole_only(),
        build(Sight::FULL, Pairing::Adjacent, None).whole_only(),
        build(Sight { block: 3, back: Some(0), ahead: Some(1) }, Pairing::Halves, None).whole_only(),
    ]
}

fn layout() -> Vec<Case> {
    let mut cases = vec![
        single(Op::Slice { start: 3, len: 5 }, 9),
        single(Op::TakeRows(Take::Last), 9),
        single(Op::TakeRows(Take::Trim { start: 5, end: 4 }), 9).whole_only(),
        case("delay", 9, |g, x| {
            let history = g.model.history(5, 9);
            g.op(Op::Delay(history), &[x])
        }),
        case("concat with a constant row", 9, |g, x| {
            let row = weight(g, &[4]);
            let row = g.constant(row);
            g.concat(&[x, row, x])
        }),
        case("gather, and angles from several columns", 9, |g, x| {
            let pick = |channels| {
                let part = g.slice(x, channels);
                g.op(Op::Reduce { how: Reduction::ArgMax, over: Axis::Channels }, &[part])
            };
            let columns = [0..9, 2..7].map(pick);
            let ids = g.concat(&columns);
            let (tables, frequencies) = ([weight(g, &[9, 6]), weight(g, &[5, 6])], weight(g, &[3]));
            let (rows, angles) =
                (g.gather(&tables, ids), g.op(Op::Angles { frequencies, columns: vec![1, 0, 1] }, &[ids]));
            g.add(rows, angles)
        }),
        case("a plugin's function, which gives its second input", 9, |g, x| {
            let second = g.slice(x, 1..4);
            g.op(
                Op::Custom { name: "second".into(), body: Body::Function { kind: Kind::Floats, channels: 3 } },
                &[x, second],
            )
        }),
    ];
    for edge in [Edge::Zeros, Edge::Reflect, Edge::Replicate] {
        cases.push(single(Op::PadRows { before: 7, after: 2, edge }, 9).whole_only());
    }
    for channel_major in [false, true] {
        cases.push(single(Op::Regroup(Regroup { factor: 3, to: Axis::Rows, channel_major }), 12));
        cases.push(Case {
            row_multiple: 2,
            ..single(Op::Regroup(Regroup { factor: 2, to: Axis::Channels, channel_major }), 9)
        });
    }
    cases
}
