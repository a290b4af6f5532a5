//! HiFT's layers. They are declared apart from any graph, so that two programs can share their
//! histories.

use plugin_api::layers::{CausalConv, weight_normed};
use plugin_api::op::{Binary, Conv1d, Op, Snake};
use plugin_api::{Blueprint, Graph, Scope, Value};

/// A weight-normed causal convolution over `width` channels.
pub fn causal(model: &mut Blueprint, scope: &Scope, width: usize, conv: CausalConv) -> Conv1d {
    let (weight, bias) = weight_normed(model, scope, [conv.out, width, conv.taps]);
    conv.with_weights(model, width, weight, bias)
}

/// A weight-normed convolution that reads `ahead` later rows. It has no history: its input brings
/// those rows.
pub fn looking_ahead(
    model: &mut Blueprint,
    scope: &Scope,
    width: usize,
    out: usize,
    ahead: usize,
) -> Conv1d {
    let (weight, bias) = weight_normed(model, scope, [out, width, ahead + 1]);
    Conv1d {
        weight,
        bias: Some(bias),
        stride: 1,
        dilation: 1,
        groups: 1,
        history: None,
    }
}

/// Repeating each row `rate` times and then convolving, as one convolution that gives the `rate`
/// rows side by side. Taps that fall on copies of one row are summed, which leaves a quarter of the
/// work.
pub fn upsampling(
    model: &mut Blueprint,
    scope: &Scope,
    width: usize,
    conv: CausalConv,
    rate: usize,
) -> Conv1d {
    let CausalConv { out, taps, .. } = conv;
    let (weight, bias) = weight_normed(model, scope, [out, width, taps]);
    let rows = (taps - 1).div_ceil(rate) + 1;
    // For each output phase and input row, a 1 for each tap that falls on a copy of that row.
    let mut sums = Vec::new();
    for phase in 0..rate {
        for row in 0..rows {
            for tap in 0..taps {
                let row_under_tap = ((rows - 1) * rate + phase + tap + 1 - taps) / rate;
                sums.push(f32::from(row_under_tap == row));
            }
        }
    }
    let sums = model.literal(sums);
    let sums = model.reshaped(sums, &[rate * rows, taps]);
    let folded = model.computed(&[out, width, rate, rows], |g| {
        let taps = g.constant(weight);
        g.linear(taps, sums, None)
    });
    let by_phase = model.permuted(folded, &[2, 0, 1, 3]);
    let weight = model.reshaped(by_phase, &[rate * out, width, rows]);
    let bias = model.joined(&vec![bias; rate], 0);
    CausalConv::new(rate * out, rows).with_weights(model, width, weight, bias)
}

/// A Snake activation, and the convolution after it.
struct SnakeConv {
    snake: Snake,
    conv: Conv1d,
}

impl SnakeConv {
    /// `name` follows `activations` and `convs` in the names of the weights.
    fn declare(model: &mut Blueprint, scope: &Scope, name: &str, conv: CausalConv) -> Self {
        let width = conv.out;
        Self {
            snake: snake(model, &scope.at(format!("activations{name}")), width),
            conv: causal(model, &scope.at(format!("convs{name}")), width, conv),
        }
    }

    fn apply(&self, g: &mut Graph, x: Value) -> Value {
        let activated = g.op(Op::Snake(self.snake), &[x]);
        g.op(Op::Conv1d(self.conv), &[activated])
    }
}

/// HiFi-GAN's residual block: for each dilation, a branch of a dilated and a plain convolution.
pub struct ResBlock {
    branches: Vec<[SnakeConv; 2]>,
}

impl ResBlock {
    pub fn declare(
        model: &mut Blueprint,
        scope: &Scope,
        width: usize,
        taps: usize,
        dilations: &[usize],
    ) -> Self {
        let mut branches = Vec::new();
        for (index, &dilation) in dilations.iter().enumerate() {
            let dilated = CausalConv {
                dilation,
                ..CausalConv::new(width, taps)
            };
            let plain = CausalConv::new(width, taps);
            branches.push([
                SnakeConv::declare(model, scope, &format!("1.{index}"), dilated),
                SnakeConv::declare(model, scope, &format!("2.{index}"), plain),
            ]);
        }
        Self { branches }
    }

    pub fn apply(&self, g: &mut Graph, mut x: Value) -> Value {
        for [dilated, plain] in &self.branches {
            let branch = dilated.apply(g, x);
            let branch = plain.apply(g, branch);
            x = g.add(x, branch);
        }
        x
    }
}

/// A Snake whose frequency is `alpha`, and whose gain is `1 / (alpha + 1e-9)`.
fn snake(model: &mut Blueprint, scope: &Scope, width: usize) -> Snake {
    let frequency = model.stored(scope, "alpha", &[width]);
    let gain = model.computed(&[width], |g| {
        let alpha = g.constant(frequency);
        let ones = g.affine(alpha, 0.0, 1.0);
        let divisor = g.affine(alpha, 1.0, 1e-9);
        g.binary(Binary::Div, ones, divisor)
    });
    Snake { frequency, gain }
}
