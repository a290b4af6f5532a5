//! Causal convolutions. They carry their last inputs in the lane, so any chunking equals one pass.

use crate::op::{Conv1d, Op};
use crate::{Blueprint, Graph, Scope, Value, WeightId};

/// A convolution that sees only the past, with a bias. A call's rows must be a multiple of the
/// stride.
#[derive(Clone, Copy, Debug)]
pub struct CausalConv {
    /// The output's channels.
    pub out: usize,
    /// The size of the kernel.
    pub taps: usize,
    /// Input rows for each output row.
    pub stride: usize,
    /// The distance between taps, in rows.
    pub dilation: usize,
    /// 1 mixes all the channels, and the number of channels is depthwise.
    pub groups: usize,
}

impl CausalConv {
    /// With a stride, a dilation and groups of 1.
    pub fn new(out: usize, taps: usize) -> Self {
        Self {
            out,
            taps,
            stride: 1,
            dilation: 1,
            groups: 1,
        }
    }

    /// Reads `weight`, which is `[out, in / groups, taps]`, and `bias` under `scope`. Each use has
    /// its own history.
    pub fn apply(self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let conv = self.declare(g.model, scope, g.channels(x));
        g.op(Op::Conv1d(conv), &[x])
    }

    /// Declares its weights and its history, for an input of `width` channels.
    pub fn declare(self, model: &mut Blueprint, scope: &Scope, width: usize) -> Conv1d {
        let weight = model.stored(scope, "weight", &[self.out, width / self.groups, self.taps]);
        let bias = model.stored(scope, "bias", &[self.out]);
        self.with_weights(model, width, weight, bias)
    }

    /// Declares only its history.
    pub fn with_weights(
        self,
        model: &mut Blueprint,
        width: usize,
        weight: WeightId,
        bias: WeightId,
    ) -> Conv1d {
        let Self {
            taps,
            stride,
            dilation,
            groups,
            ..
        } = self;
        let rows = (taps.saturating_sub(1) * dilation + 1).saturating_sub(stride);
        let history = (rows > 0).then(|| model.history(rows, width));
        Conv1d {
            weight,
            bias: Some(bias),
            stride,
            dilation,
            groups,
            history,
        }
    }
}

/// A transposed convolution whose kernel is `overlap × stride` long, trimmed so that each row
/// becomes `stride` rows. It runs as an ordinary convolution that gives all of those rows side by
/// side.
pub fn upsample(
    g: &mut Graph,
    scope: &Scope,
    x: Value,
    out: usize,
    stride: usize,
    overlap: usize,
) -> Value {
    let width = g.channels(x);
    let stored = g
        .model
        .stored(scope, "weight", &[width, out, overlap * stride]);
    let bias = g.model.stored(scope, "bias", &[out]);
    let (weight, bias) = by_phase(g, stored, bias, stride);
    let conv = CausalConv::new(stride * out, overlap).with_weights(g.model, width, weight, bias);
    let wide = g.op(Op::Conv1d(conv), &[x]);
    g.split_rows(wide, stride)
}

/// From a transposed convolution's weight and bias to those of the ordinary one. Its taps are a
/// multiple of `stride`.
pub fn by_phase(
    g: &mut Graph,
    weight: WeightId,
    bias: WeightId,
    stride: usize,
) -> (WeightId, WeightId) {
    let shape = g.model.shape_of(weight);
    let width = shape[0];
    let out = shape[1];
    let overlap = shape[2] / stride;
    let split = g.model.reshaped(weight, &[width, out, overlap, stride]);
    // The kernel's first `stride` taps apply to the newest row, which is a convolution's last.
    let taps: Vec<_> = (0..overlap)
        .rev()
        .map(|tap| g.model.narrowed(split, 2, tap..tap + 1))
        .collect();
    let oldest_first = g.model.joined(&taps, 2);
    let by_output = g.model.permuted(oldest_first, &[3, 1, 0, 2]);
    (
        g.model.reshaped(by_output, &[stride * out, width, overlap]),
        g.model.joined(&vec![bias; stride], 0),
    )
}
