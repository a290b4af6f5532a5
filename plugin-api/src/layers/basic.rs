//! Linear layers, norms, rotary angles and Snake: the small layers that larger ones are made of.

use crate::op::{Binary, Norm, Op, Snake, Unary};
use crate::{Blueprint, CacheId, Graph, Scope, Value, WeightId};

/// A linear layer with `out` outputs. Reads `weight` under `scope`, and `bias` if `biased`.
pub fn linear(g: &mut Graph, scope: &Scope, x: Value, out: usize, biased: bool) -> Value {
    stacked_linear(g, &[(scope.clone(), out)], x, biased)
}

/// Several linear layers on one input as one matmul, their outputs side by side.
pub fn stacked_linear(g: &mut Graph, parts: &[(Scope, usize)], x: Value, biased: bool) -> Value {
    let width = g.channels(x);
    let weight = stack(g.model, parts, "weight", &[width]);
    let bias = biased.then(|| stack(g.model, parts, "bias", &[]));
    g.linear(x, weight, bias)
}

/// Joins each part's tensor `name` along the outputs. `inner_axes` are the axes after the outputs.
fn stack(
    model: &mut Blueprint,
    parts: &[(Scope, usize)],
    name: &str,
    inner_axes: &[usize],
) -> WeightId {
    let mut weights = Vec::new();
    for (scope, out) in parts {
        let shape = [&[*out], inner_axes].concat();
        weights.push(model.stored(scope, name, &shape));
    }
    match weights[..] {
        [only] => only,
        _ => model.joined(&weights, 0),
    }
}

/// A convolution's weight and bias under PyTorch's `weight_norm`: `g × v / ‖v‖` for each output.
pub fn weight_normed(
    model: &mut Blueprint,
    scope: &Scope,
    shape: [usize; 3],
) -> (WeightId, WeightId) {
    let out = shape[0];
    let width = shape[1] * shape[2];
    let gains = model.stored(scope, "parametrizations.weight.original0", &[out, 1, 1]);
    let directions = model.stored(scope, "parametrizations.weight.original1", &shape);
    let directions = model.reshaped(directions, &[out, width]);
    let weight = model.computed(&shape, |g| {
        let directions = g.constant(directions);
        let gains = g.constant(gains);
        let unit_rms = g.op(
            Op::Norm(Norm {
                centred: false,
                width,
                eps: 0.0,
                weight: None,
                bias: None,
            }),
            &[directions],
        );
        let gains = g.affine(gains, (width as f32).sqrt().recip(), 0.0);
        g.binary(Binary::Mul, unit_rms, gains)
    });
    (weight, model.stored(scope, "bias", &[out]))
}

/// RMSNorm over each run of `width` channels.
pub fn rms_norm(g: &mut Graph, scope: &Scope, x: Value, width: usize, eps: f32) -> Value {
    let weight = Some(g.model.stored(scope, "weight", &[width]));
    g.op(
        Op::Norm(Norm {
            centred: false,
            width,
            eps,
            weight,
            bias: None,
        }),
        &[x],
    )
}

/// LayerNorm over all the channels, with `weight` and `bias`.
pub fn layer_norm(g: &mut Graph, scope: &Scope, x: Value, eps: f32) -> Value {
    let width = g.channels(x);
    let [weight, bias] = ["weight", "bias"].map(|name| Some(g.model.stored(scope, name, &[width])));
    g.op(
        Op::Norm(Norm {
            centred: true,
            width,
            eps,
            weight,
            bias,
        }),
        &[x],
    )
}

/// The usual rotary angles for the rows of `x`, whose positions go on from what the cache holds.
pub fn angles(
    g: &mut Graph,
    x: Value,
    cache: Option<CacheId>,
    head_size: usize,
    base: f64,
) -> Value {
    let pairs = head_size / 2;
    let frequencies = g.model.literal(
        (0..pairs)
            .map(|pair| base.powf(-(pair as f64) / pairs as f64) as f32)
            .collect(),
    );
    let positions = g.op(Op::Positions { cache }, &[x]);
    g.op(
        Op::Angles {
            frequencies,
            columns: vec![0; pairs],
        },
        &[positions],
    )
}

/// SnakeBeta, whose `alpha` and `beta` are the logarithms of the frequency and of the divisor.
pub fn snake_beta(model: &mut Blueprint, scope: &Scope, width: usize) -> Snake {
    let [alpha, beta] = ["alpha", "beta"].map(|name| model.stored(scope, name, &[width]));
    let frequency = model.computed(&[width], |g| {
        let alpha = g.constant(alpha);
        g.unary(Unary::Exp, alpha)
    });
    let gain = model.computed(&[width], |g| {
        let beta = g.constant(beta);
        let divisor = g.unary(Unary::Exp, beta);
        let divisor = g.affine(divisor, 1.0, 1e-9);
        let ones = g.affine(beta, 0.0, 1.0);
        g.binary(Binary::Div, ones, divisor)
    });
    Snake { frequency, gain }
}
