//! The ECAPA-TDNN speaker encoder, with the tensor names of Qwen's checkpoints.
//!
//! [`Ecapa::apply`] is the whole encoder as one graph. The other methods are its parts between the
//! statistics over time, for a plugin that runs a long clip in [windows](crate::windows).

use crate::op::{Axis, Binary, Conv1d, Edge, Op, Reduction, Unary};
use crate::{Graph, Scope, Value};

const RELU: Unary = Unary::LeakyRelu(0.0);
/// Keeps the square root of a variance that rounding made negative from being NaN.
const MIN_VARIANCE: f32 = 1e-12;

/// A convolution that keeps the number of rows, by reflecting its input at both ends.
#[derive(Clone, Copy, Debug)]
pub struct TdnnLayer {
    /// The output's channels.
    pub channels: usize,
    /// The size of the kernel, which must be odd.
    pub taps: usize,
    /// The distance between taps, in rows.
    pub dilation: usize,
}

impl TdnnLayer {
    /// The layers that a config's `enc_channels`, `enc_kernel_sizes` and `enc_dilations` describe.
    /// There are as many as the shortest list has.
    pub fn from_lists(channels: &[usize], taps: &[usize], dilations: &[usize]) -> Vec<Self> {
        let mut layers = Vec::new();
        for ((&channels, &taps), &dilation) in channels.iter().zip(taps).zip(dilations) {
            layers.push(Self {
                channels,
                taps,
                dilation,
            });
        }
        layers
    }

    fn pointwise(channels: usize) -> Self {
        Self {
            channels,
            taps: 1,
            dilation: 1,
        }
    }

    /// The rows that the layer reads on each side of an output row.
    pub fn context(self) -> usize {
        self.dilation * (self.taps - 1) / 2
    }

    fn conv(self, g: &mut Graph, scope: &Scope, mut x: Value) -> Value {
        let shape = [self.channels, g.channels(x), self.taps];
        let conv = Conv1d {
            weight: g.model.stored(scope, "weight", &shape),
            bias: Some(g.model.stored(scope, "bias", &[self.channels])),
            stride: 1,
            dilation: self.dilation,
            groups: 1,
            history: None,
        };
        let context = self.context();
        if context > 0 {
            let pad = Op::PadRows {
                before: context,
                after: context,
                edge: Edge::Reflect,
            };
            x = g.op(pad, &[x]);
        }
        g.op(Op::Conv1d(conv), &[x])
    }

    fn conv_relu(self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let y = self.conv(g, &scope.at("conv"), x);
        g.unary(RELU, y)
    }
}

/// The sizes and tensor names of an ECAPA-TDNN.
#[derive(Clone, Debug)]
pub struct Ecapa {
    /// Holds `blocks`, `mfa`, `asp` and `fc`.
    pub scope: Scope,
    /// The stem, then each SE-Res2Net block, then the layer that merges the blocks' outputs. There
    /// must be at least three, and all but the last must have the same channels.
    pub layers: Vec<TdnnLayer>,
    /// The number of groups into which Res2Net splits the channels. At least 1.
    pub res2net_scale: usize,
    /// The channels inside a squeeze-and-excitation gate.
    pub se_channels: usize,
    /// The channels inside the attention of the pooling.
    pub attention_channels: usize,
    /// The channels of the result.
    pub embedding_size: usize,
}

impl Ecapa {
    /// The whole encoder: from mel frames to one row, the embedding.
    pub fn apply(&self, g: &mut Graph, mel: Value) -> Value {
        let mut x = self.stem(g, mel);
        let mut block_outputs = Vec::new();
        for block in self.blocks() {
            let y = self.res2net(g, block, x);
            let mean = over_time(g, Reduction::Mean, y);
            let gate = self.gate(g, block, mean);
            let gated = g.binary(Binary::Mul, y, gate);
            x = g.add(x, gated);
            block_outputs.push(x);
        }
        let joined = g.concat(&block_outputs);
        let x = self.merge(g, joined);

        let unweighted = statistics(g, x, None);
        let scores = self.attention_scores(g, x, unweighted);
        let weights = softmax_over_time(g, scores);
        let weighted = statistics(g, x, Some(weights));
        self.project(g, weighted)
    }

    /// The indices in `layers` of the SE-Res2Net blocks.
    pub fn blocks(&self) -> std::ops::Range<usize> {
        1..self.layers.len() - 1
    }

    /// The first layer, which reads the mel frames.
    pub fn stem(&self, g: &mut Graph, mel: Value) -> Value {
        self.layers[0].conv_relu(g, &self.scope.at("blocks.0"), mel)
    }

    /// The convolutions of one block, before its gate and its residual connection.
    pub fn res2net(&self, g: &mut Graph, block: usize, x: Value) -> Value {
        let scope = self.scope.at("blocks").at(block);
        let layer = self.layers[block];
        let pointwise = TdnnLayer::pointwise(layer.channels);
        let width = layer.channels / self.res2net_scale;
        let group_layer = TdnnLayer {
            channels: width,
            ..layer
        };

        let x = pointwise.conv_relu(g, &scope.at("tdnn1"), x);
        let mut groups = vec![g.slice(x, 0..width)];
        for index in 1..self.res2net_scale {
            let mut group = g.slice(x, index * width..(index + 1) * width);
            if index > 1 {
                group = g.add(group, groups[index - 1]);
            }
            let group_scope = scope.at("res2net_block.blocks").at(index - 1);
            groups.push(group_layer.conv_relu(g, &group_scope, group));
        }
        let joined = g.concat(&groups);
        pointwise.conv_relu(g, &scope.at("tdnn2"), joined)
    }

    /// The rows that [`Self::res2net`] reads on each side of an output row.
    pub fn res2net_context(&self, block: usize) -> usize {
        (self.res2net_scale - 1) * self.layers[block].context()
    }

    /// A block's factor for each channel, from the mean over time of its [`Self::res2net`].
    pub fn gate(&self, g: &mut Graph, block: usize, mean: Value) -> Value {
        let scope = self.scope.at("blocks").at(block).at("se_block");
        let hidden = TdnnLayer::pointwise(self.se_channels).conv(g, &scope.at("conv1"), mean);
        let hidden = g.unary(RELU, hidden);
        let gate =
            TdnnLayer::pointwise(self.layers[block].channels).conv(g, &scope.at("conv2"), hidden);
        g.unary(Unary::Sigmoid, gate)
    }

    /// The layer that [`Self::merge`] applies.
    pub fn merge_layer(&self) -> TdnnLayer {
        self.layers[self.layers.len() - 1]
    }

    /// Mixes the outputs of all the blocks, which are side by side in `joined`.
    pub fn merge(&self, g: &mut Graph, joined: Value) -> Value {
        self.merge_layer()
            .conv_relu(g, &self.scope.at("mfa"), joined)
    }

    /// The logits that weight each row of each channel of `x`. `statistics` is one row: each
    /// channel's mean over time, and then each channel's standard deviation.
    pub fn attention_scores(&self, g: &mut Graph, x: Value, statistics: Value) -> Value {
        let scope = self.scope.at("asp");
        let joined = g.concat(&[x, statistics]);
        let hidden =
            TdnnLayer::pointwise(self.attention_channels).conv_relu(g, &scope.at("tdnn"), joined);
        let hidden = g.unary(Unary::Tanh, hidden);
        TdnnLayer::pointwise(self.merge_layer().channels).conv(g, &scope.at("conv"), hidden)
    }

    /// The embedding, from the means and standard deviations that the attention has weighted.
    pub fn project(&self, g: &mut Graph, statistics: Value) -> Value {
        TdnnLayer::pointwise(self.embedding_size).conv(g, &self.scope.at("fc"), statistics)
    }
}

fn over_time(g: &mut Graph, how: Reduction, x: Value) -> Value {
    g.op(
        Op::Reduce {
            how,
            over: Axis::Rows,
        },
        &[x],
    )
}

fn softmax_over_time(g: &mut Graph, scores: Value) -> Value {
    let max = over_time(g, Reduction::Max, scores);
    let shifted = g.binary(Binary::Sub, scores, max);
    let masses = g.unary(Unary::Exp, shifted);
    let total = over_time(g, Reduction::Sum, masses);
    g.binary(Binary::Div, masses, total)
}

fn average(g: &mut Graph, x: Value, weights: Option<Value>) -> Value {
    let Some(weights) = weights else {
        return over_time(g, Reduction::Mean, x);
    };
    let weighted = g.binary(Binary::Mul, x, weights);
    over_time(g, Reduction::Sum, weighted)
}

/// Each channel's mean over time, and then each channel's standard deviation.
fn statistics(g: &mut Graph, x: Value, weights: Option<Value>) -> Value {
    let mean = average(g, x, weights);
    let centred = g.binary(Binary::Sub, x, mean);
    let squares = g.binary(Binary::Mul, centred, centred);
    let variance = average(g, squares, weights);
    let variance = g.unary(
        Unary::Clamp {
            min: MIN_VARIANCE,
            max: f32::MAX,
        },
        variance,
    );
    let deviation = g.unary(Unary::Sqrt, variance);
    g.concat(&[mean, deviation])
}
