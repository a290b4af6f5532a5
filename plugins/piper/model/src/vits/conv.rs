//! The convolutions that VITS is built from, and how each is added to a graph.

use plugin_api::op::{Conv1d, Op};
use plugin_api::{Blueprint, Graph, Value, WeightId};

/// A convolution that pads its input with zeros, so that it gives as many rows as it takes.
#[derive(Clone, Copy)]
pub struct Conv {
    /// `[outputs, inputs / groups, taps]`.
    pub weight: WeightId,
    /// One value for each output channel. The decoder's last convolution has none.
    pub bias: Option<WeightId>,
    /// The number of output channels.
    pub outputs: usize,
    /// The kernel size, which is odd.
    pub taps: usize,
    /// The distance in rows between two taps.
    pub dilation: usize,
    /// 1, or the number of channels in a depthwise convolution.
    pub groups: usize,
}

/// A transposed convolution that makes `stride` rows of each row.
pub struct TransposedConv {
    /// `[in, out, taps]`, where `taps` is a multiple of `stride`.
    pub weight: WeightId,
    /// One value for each output channel.
    pub bias: WeightId,
    /// The kernel size.
    pub taps: usize,
    /// The output rows for each input row.
    pub stride: usize,
}

impl Conv {
    /// How many input rows on each side affect an output row.
    pub fn reach(&self) -> usize {
        self.taps / 2 * self.dilation
    }

    /// Pads `x` with zeros, and convolves it.
    pub fn apply(&self, g: &mut Graph, x: Value) -> Value {
        let padded = if self.taps > 1 {
            g.pad_rows(x, self.reach(), self.reach())
        } else {
            x
        };
        let conv = Conv1d {
            weight: self.weight,
            bias: self.bias,
            stride: 1,
            dilation: self.dilation,
            groups: self.groups,
            history: None,
        };
        g.op(Op::Conv1d(conv), &[padded])
    }

    /// As [`Self::apply`], for a convolution with one output, and an input of a multiple of `count`
    /// rows. Backends compute many outputs at once, so this gives `count` rows side by side, each
    /// from its own shifted copy of the weights.
    pub fn apply_side_by_side(&self, g: &mut Graph, x: Value, count: usize) -> Value {
        if count == 1 || self.dilation > 1 {
            return self.apply(g, x);
        }
        let width = g.channels(x);
        let zeros = g.model.literal(vec![0.0; width * (count - 1)]);
        let zeros = g.model.reshaped(zeros, &[1, width, count - 1]);
        let between_zeros = g.model.joined(&[zeros, self.weight, zeros], 2);
        let taps = self.taps + count - 1;
        let mut copies = Vec::new();
        for start in (0..count).rev() {
            copies.push(g.model.narrowed(between_zeros, 2, start..start + taps));
        }
        let weight = g.model.joined(&copies, 0);
        let bias = self.bias.map(|bias| g.model.joined(&vec![bias; count], 0));
        let padded = g.pad_rows(x, self.reach(), self.reach());
        let conv = Conv1d {
            weight,
            bias,
            stride: count,
            dilation: 1,
            groups: 1,
            history: None,
        };
        let side_by_side = g.op(Op::Conv1d(conv), &[padded]);
        g.split_rows(side_by_side, count)
    }

    /// The convolution that gives only the first half of the outputs, and the one that gives the
    /// second half.
    pub fn halves(&self, blueprint: &mut Blueprint) -> [Self; 2] {
        let half = self.outputs / 2;
        [0..half, half..self.outputs].map(|outputs| Self {
            weight: blueprint.narrowed(self.weight, 0, outputs.clone()),
            bias: self
                .bias
                .map(|bias| blueprint.narrowed(bias, 0, outputs.clone())),
            outputs: outputs.len(),
            ..*self
        })
    }
}

/// Adds a projection of the speaker's embedding to every row. A voice with one speaker has neither.
pub fn add_speaker(
    g: &mut Graph,
    x: Value,
    projection: Option<Conv>,
    speaker: Option<Value>,
) -> Value {
    let Some((projection, speaker)) = projection.zip(speaker) else {
        return x;
    };
    let projected = projection.apply(g, speaker);
    g.add(x, projected)
}
