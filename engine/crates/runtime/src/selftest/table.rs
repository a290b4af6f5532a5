//! The cases. Each builds a graph from one input of normal noise. Most widths are odd on purpose.

use std::sync::Arc;

use plugin_api::blueprint::{Cache, Traits};
use plugin_api::layers::Transformer;
use plugin_api::op::*;
use plugin_api::{Blueprint, CacheId, Graph, Kind, Sampling, Scope, WeightFormat, WeightId};

use super::{Calls, Case, LENGTHS};

fn case(
    name: impl std::fmt::Debug,
    channels: usize,
    build: impl FnOnce(&mut Graph, Value) -> Value,
) -> Case {
    let (name, mut model) = (format!("{name:?}").replace('"', ""), Blueprint::default());
    let stage = model.stage("test", &[], &[]);
    model.program(
        stage,
        &name,
        Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: true,
            batch_rows: 1,
        },
        |g| {
            let x = g.input(Kind::Floats, channels, Extent::Steps);
            vec![build(g, x)]
        },
    );
    let functions = Arc::new(|_: &str, mut inputs: Vec<_>| Ok(inputs.remove(1)));
    Case {
        name,
        model: Arc::new(model),
        program: 0,
        functions,
        lengths: LENGTHS,
        calls: Calls::Chunked(1),
    }
}

fn single(op: Op, channels: usize) -> Case {
    case(op.clone(), channels, move |g, x| g.op(op, &[x]))
}

impl Case {
    fn whole_only(self) -> Self {
        Self {
            calls: Calls::Whole,
            ..self
        }
    }

    fn in_multiples_of(self, rows: usize) -> Self {
        Self {
            calls: Calls::Chunked(rows),
            ..self
        }
    }
}

fn weight(g: &mut Graph, shape: &[usize]) -> WeightId {
    let name = g.model.weights.len().to_string();
    g.model.stored(&Scope::file("noise"), &name, shape)
}

fn linear(g: &mut Graph, x: Value, out: usize) -> Value {
    let (matrix, bias) = (weight(g, &[out, g.channels(x)]), weight(g, &[out]));
    g.linear(x, matrix, Some(bias))
}

/// `[outputs, taps, stride, dilation, groups]`.
fn conv(
    g: &mut Graph,
    x: Value,
    [out, taps, stride, dilation, groups]: [usize; 5],
    causal: bool,
) -> Value {
    let width = g.channels(x);
    let history = causal.then(|| g.model.history((taps - 1) * dilation + 1 - stride, width));
    let (weight, bias) = (
        weight(g, &[out, width / groups, taps]),
        Some(weight(g, &[out])),
    );
    g.op(
        Op::Conv1d(Conv1d {
            weight,
            bias,
            stride,
            dilation,
            groups,
            history,
        }),
        &[x],
    )
}

fn snake(g: &mut Graph, x: Value) -> Value {
    let [frequency, gain] = [(); 2].map(|()| weight(g, &[g.channels(x)]));
    g.op(Op::Snake(Snake { frequency, gain }), &[x])
}

pub fn cases() -> Vec<Case> {
    [
        essentials(),
        products(),
        fusions(),
        arithmetic(),
        attention(),
        sampling(),
        layout(),
    ]
    .concat()
}

/// What a talker and a vocoder spend their time in.
pub(super) fn essentials() -> Vec<Case> {
    let settings = Sampling {
        temperature: 0.9,
        top_k: 50,
        top_p: 0.95,
        repetition_penalty: 1.3,
    };
    vec![
        case("a transformer, twice over one cache", 64, |g, x| {
            let cache = g.model.cache(STACK.cache(true));
            let states = transformer(g, x, cache);
            let last = g.last_row(states);
            transformer(g, last, cache)
        })
        .whole_only(),
        case("a transformer, streamed", 64, |g, x| {
            let cache = g.model.cache(STACK.cache(false));
            transformer(g, x, cache)
        }),
        case("snake and upsampling", 40, |g, x| {
            let y = snake(g, x);
            let y = conv(g, y, [48, 2, 1, 1, 1], true);
            g.split_rows(y, 4)
        }),
        sampler("sample with every setting", 300, settings, None),
    ]
}

const STACK: Transformer = Transformer {
    layers: 1,
    heads: 4,
    key_heads: 2,
    head_size: 32,
    mlp_width: 96,
    rope_base: 1e4,
    eps: 1e-6,
    sight: AttentionMask::CAUSAL,
    attention_bias: false,
    output_bias: false,
    head_norms: true,
    layer_scales: false,
    classic: false,
};

/// The input is faint, or the residual would drown the branches' errors.
fn transformer(g: &mut Graph, x: Value, cache: CacheId) -> Value {
    let faint = g.unary(
        Unary::Affine {
            scale: 0.1,
            shift: 0.0,
        },
        x,
    );
    STACK.apply(g, &Scope::file("noise"), faint, cache)
}

/// The likeliest id is penalised, and a random range is forbidden. Logits above `ceiling` tie.
fn sampler(name: &str, vocabulary: usize, settings: Sampling, ceiling: Option<f32>) -> Case {
    let build = |g: &mut Graph, x| {
        let x = g.last_row(x);
        let logits = ceiling.map_or(x, |max| g.unary(Unary::Clamp { min: -9.0, max }, x));
        let Sampling {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
        } = settings;
        let settings = g
            .model
            .literal(vec![temperature, top_k as f32, top_p, repetition_penalty]);
        let (settings, first) = (g.constant(settings), g.slice(x, 0..1));
        let draw = g.unary(Unary::Sigmoid, first);
        let [start, end, likeliest] =
            [1..vocabulary / 4, vocabulary / 4..vocabulary, 0..vocabulary]
                .map(|part| arg_max(g, x, part));
        let forbidden = g.concat(&[start, end]);
        let inputs = [logits, settings, draw, likeliest, forbidden];
        let id = g.op(
            Op::Sample,
            &inputs[..if repetition_penalty == 1.0 { 3 } else { 5 }],
        );
        // A NaN that a driver's clamp has hidden still fails the sequence here.
        let check = ceiling.map(|_| g.op(Op::Sample, &[x, settings, draw]));
        g.concat(&Vec::from_iter([id].into_iter().chain(check)))
    };
    Case {
        calls: Calls::Steps,
        lengths: if vocabulary > 9999 {
            &[1, 2]
        } else {
            &LENGTHS[..5]
        },
        ..case(name, vocabulary, build)
    }
}

fn sampling() -> Vec<Case> {
    let plain = Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        repetition_penalty: 1.0,
    };
    let penalising = Sampling {
        repetition_penalty: 2.0,
        ..plain
    };
    vec![
        sampler("sample from all ids", 70, plain, None),
        sampler(
            "sample greedily",
            700,
            Sampling {
                temperature: 0.0,
                ..penalising
            },
            None,
        ),
        sampler(
            "sample greedily among ties",
            700,
            Sampling {
                temperature: 0.0,
                ..plain
            },
            Some(1.0),
        ),
        sampler(
            "sample with ties at top-k",
            700,
            Sampling {
                top_k: 5,
                ..penalising
            },
            Some(2.0),
        ),
        sampler(
            "sample with ties at top-p",
            300,
            Sampling {
                temperature: 0.5,
                top_p: 0.3,
                ..plain
            },
            Some(1.0),
        ),
        sampler(
            "sample with a top-k beyond the ids allowed",
            40,
            Sampling {
                top_k: 39,
                ..penalising
            },
            None,
        ),
        sampler(
            "sample from a text vocabulary",
            151_936,
            Sampling {
                top_k: 40,
                top_p: 0.8,
                ..penalising
            },
            None,
        ),
    ]
}

fn arg_max(g: &mut Graph, x: Value, channels: std::ops::Range<usize>) -> Value {
    let part = g.slice(x, channels);
    g.op(
        Op::Reduce {
            how: Reduction::ArgMax,
            over: Axis::Channels,
        },
        &[part],
    )
}

fn products() -> Vec<Case> {
    let sizes = [(1, 1), (7, 5), (32, 16), (45, 131), (300, 270)];
    let mut cases =
        Vec::from(sizes.map(|(width, out)| {
            case(("linear", width, out), width, move |g, x| linear(g, x, out))
        }));
    for shape in [
        [33, 7, 1, 1, 1],
        [1, 3, 1, 9, 1],
        [18, 4, 2, 1, 1],
        [21, 5, 1, 2, 3],
        [30, 7, 1, 1, 30],
        [60, 1, 1, 1, 30],
    ] {
        cases.push(
            case(("causal", shape), 30, move |g, x| conv(g, x, shape, true))
                .in_multiples_of(shape[2]),
        );
        cases.push(
            case(("unpadded", shape), 30, move |g, x| {
                conv(g, x, shape, false)
            })
            .whole_only(),
        );
    }
    cases
}

fn fusions() -> Vec<Case> {
    vec![
        case(
            "snake, convolution, activation, scale and residual",
            19,
            |g, x| {
                let y = g.custom("unit", &[x], |g, inputs| {
                    let y = snake(g, inputs[0]);
                    conv(g, y, [19, 3, 1, 2, 1], true)
                });
                let y = g.unary(Unary::Gelu, y);
                let scale = weight(g, &[19]);
                let y = g.scale(y, scale);
                g.add(x, y)
            },
        ),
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
            let mean = g.op(
                Op::Reduce {
                    how: Reduction::Mean,
                    over: Axis::Rows,
                },
                &[x],
            );
            let (y, context) = (linear(g, x, 19), linear(g, mean, 19));
            g.add(y, context)
        })
        .whole_only(),
        case("norm, product with a bias, and gate", 45, |g, x| {
            let gain = Some(weight(g, &[45]));
            let y = g.op(
                Op::Norm(Norm {
                    centred: false,
                    width: 45,
                    eps: 1e-2,
                    weight: gain,
                    bias: None,
                }),
                &[x],
            );
            let y = linear(g, y, 70);
            g.op(Op::Glu(Unary::Gelu), &[y])
        }),
        case(
            "a depthwise convolution with an activation and a residual",
            19,
            |g, x| {
                let y = conv(g, x, [19, 3, 1, 1, 19], true);
                let y = g.unary(Unary::Elu, y);
                g.add(x, y)
            },
        ),
        case(
            "activation, padding, convolution and residual",
            40,
            |g, x| {
                let y = g.unary(Unary::LeakyRelu(0.1), x);
                let y = g.pad_rows(y, 9, 3);
                let y = conv(g, y, [40, 5, 1, 3, 1], false);
                g.add(x, y)
            },
        )
        .whole_only(),
        case(
            "snake and padding before a strided convolution in groups",
            30,
            |g, x| {
                let y = snake(g, x);
                let y = g.pad_rows(y, 2, 1);
                conv(g, y, [21, 4, 2, 1, 3], false)
            },
        )
        .whole_only(),
        case("the sum of three residual blocks", 32, |g, x| {
            let [first, second, third] = [1, 2, 3].map(|dilation| {
                let y = conv(g, x, [32, 3, 1, dilation, 1], true);
                g.add(x, y)
            });
            let sum = g.add(first, second);
            g.add(third, sum)
        }),
        case("an activation before a causal convolution", 19, |g, x| {
            let y = g.unary(Unary::Sigmoid, x);
            conv(g, y, [19, 3, 1, 2, 1], true)
        }),
        case("a tail that runs once", 19, |g, x| {
            let y = conv(g, x, [20, 3, 1, 1, 1], true);
            let last = g.last_row(y);
            linear(g, last, 200)
        }),
    ]
}

fn arithmetic() -> Vec<Case> {
    use Unary::*;
    let (affine, clamp) = (
        Affine {
            scale: 2.0,
            shift: -1.0,
        },
        Clamp {
            min: -0.5,
            max: 1.0,
        },
    );
    let functions = [
        Silu,
        Gelu,
        GeluTanh,
        LeakyRelu(0.1),
        Elu,
        Mish,
        Tanh,
        Sigmoid,
        Exp,
        Sin,
        affine,
        clamp,
    ];
    let mut cases = Vec::from(functions.map(|function| single(Op::Unary(function), 37)));
    cases.push(single(Op::Glu(Silu), 38));
    cases.push(case("snake", 37, snake));
    for (function, width) in [
        (Binary::Add, 37),
        (Binary::Sub, 1),
        (Binary::Mul, 37),
        (Binary::Div, 1),
    ] {
        cases.push(case(function, 37, move |g, x| {
            let other = g.slice(x, 0..width);
            let other = g.unary(Exp, other);
            let other = g.unary(Sqrt, other);
            g.binary(function, x, other)
        }));
    }
    for (centred, width) in [(false, 42), (false, 14), (true, 42)] {
        cases.push(case(("norm", centred, width), 42, move |g, x| {
            let (weight, bias) = (
                Some(weight(g, &[width])),
                centred.then(|| weight(g, &[width])),
            );
            g.op(
                Op::Norm(Norm {
                    centred,
                    width,
                    eps: 1e-2,
                    weight,
                    bias,
                }),
                &[x],
            )
        }));
    }
    for how in [
        Reduction::Sum,
        Reduction::Mean,
        Reduction::Max,
        Reduction::ArgMax,
    ] {
        cases.push(single(
            Op::Reduce {
                how,
                over: Axis::Channels,
            },
            21,
        ));
        cases.push(
            single(
                Op::Reduce {
                    how,
                    over: Axis::Rows,
                },
                21,
            )
            .whole_only(),
        );
    }
    cases
}

/// Four query heads and two key heads of ten channels. The first three query heads are turned.
fn attend(
    g: &mut Graph,
    x: Value,
    sight: AttentionMask,
    pairing: RopeStyle,
    call_local: Option<bool>,
) -> Value {
    let cache = call_local.map(|call_local| {
        g.model.cache(Cache {
            layers: 1,
            heads: 2,
            head_size: 10,
            call_local,
        })
    });
    let positions = g.op(Op::Positions { cache }, &[x]);
    let frequencies = g.model.literal(vec![1.0, 0.3, 0.1, 0.03, 0.01]);
    let angles = g.op(
        Op::Angles {
            frequencies,
            columns: vec![0; 5],
        },
        &[positions],
    );
    let [q, k, v] = [0..40, 40..60, 60..80].map(|channels| g.slice(x, channels));
    let (q, k) = (
        g.op(Op::Rope { heads: 3, pairing }, &[q, angles]),
        g.op(Op::Rope { heads: 2, pairing }, &[k, angles]),
    );
    g.op(
        Op::Attention(Attention {
            head_size: 10,
            scale: 0.3,
            sight,
            cache: cache.map(|cache| (cache, 0)),
        }),
        &[q, k, v],
    )
}

fn attention() -> Vec<Case> {
    let build = |sight, pairing, local| {
        case(("attention", sight, pairing, local), 80, move |g, x| {
            attend(g, x, sight, pairing, local)
        })
    };
    vec![
        case(
            "attention with wide heads, rope in pairs and no norms",
            8 * 136,
            |g, x| {
                let cache = g.model.cache(Cache {
                    layers: 1,
                    heads: 1,
                    head_size: 136,
                    call_local: false,
                });
                let (positions, frequencies) = (
                    g.op(Op::Positions { cache: Some(cache) }, &[x]),
                    weight(g, &[68]),
                );
                let angles = g.op(
                    Op::Angles {
                        frequencies,
                        columns: vec![0; 68],
                    },
                    &[positions],
                );
                let [q, k, v] =
                    [0..6, 6..7, 7..8].map(|heads| g.slice(x, 136 * heads.start..136 * heads.end));
                let [q, k] = [(q, 6), (k, 1)].map(|(x, heads)| {
                    g.op(
                        Op::Rope {
                            heads,
                            pairing: RopeStyle::Adjacent,
                        },
                        &[x, angles],
                    )
                });
                let attention = Attention {
                    head_size: 136,
                    scale: 0.08,
                    sight: AttentionMask::window(70),
                    cache: Some((cache, 0)),
                };
                g.op(Op::Attention(attention), &[q, k, v])
            },
        ),
        case("attention with relative positions", 80, |g, x| {
            let [q, k, v] = [0..40, 40..60, 60..80].map(|channels| g.slice(x, channels));
            // The window is wider than the shortest sequence.
            let keys = weight(g, &[19, 10]);
            let values = weight(g, &[19, 10]);
            g.op(
                Op::RelativeAttention(RelativeAttention {
                    head_size: 10,
                    scale: 0.3,
                    keys,
                    values,
                }),
                &[q, k, v],
            )
        })
        .whole_only(),
        build(AttentionMask::CAUSAL, RopeStyle::Halves, Some(false)),
        build(AttentionMask::window(21), RopeStyle::Adjacent, Some(false)),
        build(AttentionMask::window(1), RopeStyle::Halves, Some(false)),
        build(
            AttentionMask {
                block: 2,
                back: Some(9),
                ahead: Some(0),
            },
            RopeStyle::Halves,
            Some(false),
        )
        .in_multiples_of(2),
        build(AttentionMask::CAUSAL, RopeStyle::Halves, Some(true)).whole_only(),
        build(AttentionMask::FULL, RopeStyle::Adjacent, None).whole_only(),
        build(
            AttentionMask {
                block: 3,
                back: Some(0),
                ahead: Some(1),
            },
            RopeStyle::Halves,
            None,
        )
        .whole_only(),
    ]
}

fn layout() -> Vec<Case> {
    let mut cases = vec![
        single(Op::Slice { start: 3, len: 5 }, 9),
        single(Op::TakeRows(RowSelection::Last), 9),
        single(Op::TakeRows(RowSelection::Trim { start: 5, end: 4 }), 9).whole_only(),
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
            let columns = [0..9, 2..7].map(|channels| arg_max(g, x, channels));
            let ids = g.concat(&columns);
            let (tables, frequencies) = ([weight(g, &[9, 6]), weight(g, &[5, 6])], weight(g, &[3]));
            let (rows, angles) = (
                g.gather(&tables, ids),
                g.op(
                    Op::Angles {
                        frequencies,
                        columns: vec![1, 0, 1],
                    },
                    &[ids],
                ),
            );
            g.add(rows, angles)
        }),
        case("gather from six tables", 9, |g, x| {
            let columns =
                [0..9, 1..9, 2..9, 3..9, 4..9, 5..9].map(|channels| arg_max(g, x, channels));
            let (ids, tables) = (g.concat(&columns), [(); 6].map(|()| weight(g, &[9, 5])));
            g.gather(&tables, ids)
        }),
        case("regroup a slice", 9, |g, x| {
            let part = g.slice(x, 2..8);
            let narrow = g.split_rows(part, 2);
            let part = g.slice(narrow, 1..3);
            g.op(
                Op::Regroup(Regroup {
                    factor: 2,
                    to: Axis::Channels,
                    channel_major: false,
                }),
                &[part],
            )
        }),
        case(
            "a plugin's function, which gives its second input",
            9,
            |g, x| {
                let second = g.slice(x, 1..4);
                g.op(
                    Op::Custom {
                        name: "second".into(),
                        body: Body::Function {
                            kind: Kind::Floats,
                            channels: 3,
                        },
                    },
                    &[x, second],
                )
            },
        ),
    ];
    for edge in [Edge::Zeros, Edge::Reflect, Edge::Replicate] {
        cases.push(
            single(
                Op::PadRows {
                    before: 7,
                    after: 2,
                    edge,
                },
                9,
            )
            .whole_only(),
        );
    }
    for channel_major in [false, true] {
        cases.push(single(
            Op::Regroup(Regroup {
                factor: 3,
                to: Axis::Rows,
                channel_major,
            }),
            12,
        ));
        cases.push(
            single(
                Op::Regroup(Regroup {
                    factor: 2,
                    to: Axis::Channels,
                    channel_major,
                }),
                9,
            )
            .in_multiples_of(2),
        );
    }
    cases
}
