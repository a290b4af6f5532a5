//! Cases for elementwise ops, norms and reductions.

use plugin_api::op::{Axis, Binary, Norm, Op, Reduction, Unary};

use super::builders::{case, single, snake, weight};
use crate::selftest::case::Case;

pub(super) fn cases() -> Vec<Case> {
    use Unary::*;
    let affine = Affine {
        scale: 2.0,
        shift: -1.0,
    };
    let clamp = Clamp {
        min: -0.5,
        max: 1.0,
    };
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
            let gain = Some(weight(g, &[width]));
            let bias = centred.then(|| weight(g, &[width]));
            g.op(
                Op::Norm(Norm {
                    centred,
                    width,
                    eps: 1e-2,
                    weight: gain,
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
