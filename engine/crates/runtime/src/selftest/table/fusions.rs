//! Cases for chains of ops that a backend may fuse, and for chains that it must not.

use plugin_api::op::{Axis, Norm, Op, Reduction, Unary};

use super::builders::{case, conv, linear, snake, weight};
use crate::selftest::case::Case;

pub(super) fn cases() -> Vec<Case> {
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
            let y = linear(g, x, 19);
            let context = linear(g, mean, 19);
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
