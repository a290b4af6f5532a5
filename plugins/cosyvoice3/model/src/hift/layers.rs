//! HiFT's layers. They are declared apart from any graph, so that two programs can share their histories.

use plugin_api::layers::{CausalConv, weight_normed};
use plugin_api::op::{Binary, Conv1d, Op, Snake, Unary};
use plugin_api::{Blueprint, Graph, Scope, Value};

pub fn causal(model: &mut Blueprint, scope: &Scope, width: usize, conv: CausalConv) -> Conv1d {
    let (weight, bias) = weight_normed(model, scope, [conv.out, width, conv.taps]);
    conv.with_weights(model, width, weight, bias)
}

/// It has no history: its input brings the `ahead` later rows.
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

/// Repeating each row `rate` times and then convolving, as one convolution that gives the `rate` rows side by side.
/// Taps that fall on copies of one row are summed, which leaves a quarter of the work.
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
    let row_under = |phase: usize, tap: usize| ((rows - 1) * rate + phase + tap + 1 - taps) / rate;
    let falls_on =
        |at: usize| f32::from(row_under(at / (rows * taps), at % taps) == at / taps % rows);
    let sums = model.literal((0..rate * rows * taps).map(falls_on).collect());
    let sums = model.reshaped(sums, &[rate * rows, taps]);
    let folded = model.computed(&[out, width, rate, rows], |g| {
        let taps = g.constant(weight);
        g.linear(taps, sums, None)
    });
    let by_phase = model.permuted(folded, &[2, 0, 1, 3]);
    let (weight, bias) = (
        model.reshaped(by_phase, &[rate * out, width, rows]),
        model.joined(&vec![bias; rate], 0),
    );
    CausalConv::new(rate * out, rows).with_weights(model, width, weight, bias)
}

/// For each dilation, two snakes and convolutions that are added to their input.
pub struct ResBlock(Vec<[(Snake, Conv1d); 2]>);

impl ResBlock {
    pub fn declare(
        model: &mut Blueprint,
        scope: &Scope,
        width: usize,
        taps: usize,
        dilations: &[usize],
    ) -> Self {
        let unit = |(index, &dilation): (usize, &usize)| {
            [(1, dilation), (2, 1)].map(|(side, dilation)| {
                let conv = CausalConv {
                    dilation,
                    ..CausalConv::new(width, taps)
                };
                let snake = snake(
                    model,
                    &scope.at(format!("activations{side}.{index}")),
                    width,
                );
                (
                    snake,
                    causal(
                        model,
                        &scope.at(format!("convs{side}.{index}")),
                        width,
                        conv,
                    ),
                )
            })
        };
        Self(dilations.iter().enumerate().map(unit).collect())
    }

    pub fn apply(&self, g: &mut Graph, x: Value) -> Value {
        self.0.iter().fold(x, |x, unit| {
            let branch = unit.iter().fold(x, |x, &(snake, conv)| {
                let activated = g.op(Op::Snake(snake), &[x]);
                g.op(Op::Conv1d(conv), &[activated])
            });
            g.add(x, branch)
        })
    }
}

fn snake(model: &mut Blueprint, scope: &Scope, width: usize) -> Snake {
    let frequency = model.stored(scope, "alpha", &[width]);
    let gain = model.computed(&[width], |g| {
        let alpha = g.constant(frequency);
        let [ones, divisor] = [(0.0, 1.0), (1.0, 1e-9)]
            .map(|(scale, shift)| g.unary(Unary::Affine { scale, shift }, alpha));
        g.binary(Binary::Div, ones, divisor)
    });
    Snake { frequency, gain }
}
