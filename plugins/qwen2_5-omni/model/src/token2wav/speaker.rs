//! The speaker encoder, an ECAPA-TDNN. The voices are fixed, so it runs once for each, at load, and is not kept.

use plugin_api::op::{Axis, Binary, Conv1d, Edge, Op, Reduction, Unary};
use plugin_api::{Blueprint, Graph, Scope, Value, WeightId};

use crate::VOICES_FILE;
use crate::config::DitConfig;
use crate::voices::{Voice, Voices};

const RELU: Unary = Unary::LeakyRelu(0.0);

/// A row for each voice, and a last one for silence: the embedding of its mel, and then its vector.
pub fn table(
    model: &mut Blueprint,
    scope: &Scope,
    config: &DitConfig,
    voices: &Voices,
) -> WeightId {
    let row = |(voice, gain): (&Voice, f32)| {
        let shapes = [
            ("ref_mel", vec![1, voice.mel_frames, config.mel_dim]),
            ("cond", vec![1, config.enc_emb_dim]),
        ];
        let stored = shapes.map(|(name, shape)| {
            model.stored(
                &Scope::file(VOICES_FILE),
                &format!("{}/{name}", voice.name),
                &shape,
            )
        });
        model.computed(&[1, config.enc_dim + config.enc_emb_dim], |g| {
            let [mel, vector] = stored.map(|weight| {
                let values = g.constant(weight);
                g.unary(
                    Unary::Affine {
                        scale: gain,
                        shift: 0.0,
                    },
                    values,
                )
            });
            let embedding = embed(g, scope, config, mel);
            g.concat(&[embedding, vector])
        })
    };
    let rows: Vec<_> = voices
        .0
        .iter()
        .map(|voice| (voice, 1.0))
        .chain([(&voices.0[0], 0.0)])
        .map(row)
        .collect();
    model.joined(&rows, 0)
}

/// A convolution's outputs, taps and dilation.
#[derive(Clone, Copy)]
struct Layer(usize, usize, usize);

impl Layer {
    fn pointwise(outputs: usize) -> Self {
        Self(outputs, 1, 1)
    }

    fn apply(self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let Self(outputs, taps, dilation) = self;
        let (shape, reach) = ([outputs, g.channels(x), taps], dilation * (taps - 1) / 2);
        let (weight, bias) = (
            g.model.stored(scope, "weight", &shape),
            Some(g.model.stored(scope, "bias", &[outputs])),
        );
        let padded = g.op(
            Op::PadRows {
                before: reach,
                after: reach,
                edge: Edge::Reflect,
            },
            &[x],
        );
        g.op(
            Op::Conv1d(Conv1d {
                weight,
                bias,
                stride: 1,
                dilation,
                groups: 1,
                history: None,
            }),
            &[padded],
        )
    }

    fn tdnn(self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let y = self.apply(g, &scope.at("conv"), x);
        g.unary(RELU, y)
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

fn embed(g: &mut Graph, scope: &Scope, config: &DitConfig, mel: Value) -> Value {
    let layer = |index: usize| {
        Layer(
            config.enc_channels[index],
            config.enc_kernel_sizes[index],
            config.enc_dilations[index],
        )
    };
    let (last, mut x, mut outputs) = (
        config.enc_channels.len() - 1,
        layer(0).tdnn(g, &scope.at("blocks.0"), mel),
        Vec::new(),
    );
    for index in 1..last {
        x = block(g, &scope.at("blocks").at(index), config, layer(index), x);
        outputs.push(x);
    }
    let joined = g.concat(&outputs);
    let x = layer(last).tdnn(g, &scope.at("mfa"), joined);

    let plain = statistics(g, x, None);
    let context = g.concat(&[x, plain]);
    let hidden =
        Layer::pointwise(config.enc_attention_channels).tdnn(g, &scope.at("asp.tdnn"), context);
    let hidden = g.unary(Unary::Tanh, hidden);
    let scores =
        Layer::pointwise(config.enc_channels[last]).apply(g, &scope.at("asp.conv"), hidden);
    let top = over_time(g, Reduction::Max, scores);
    let below = g.binary(Binary::Sub, scores, top);
    let masses = g.unary(Unary::Exp, below);
    let total = over_time(g, Reduction::Sum, masses);
    let weights = g.binary(Binary::Div, masses, total);
    let attended = statistics(g, x, Some(weights));
    Layer::pointwise(config.enc_dim).apply(g, &scope.at("fc"), attended)
}

fn block(
    g: &mut Graph,
    scope: &Scope,
    config: &DitConfig,
    Layer(width, taps, dilation): Layer,
    x: Value,
) -> Value {
    let (y, each) = (
        Layer::pointwise(width).tdnn(g, &scope.at("tdnn1"), x),
        width / config.enc_res2net_scale,
    );
    let mut parts = vec![g.slice(y, 0..each)];
    for index in 1..config.enc_res2net_scale {
        let own = g.slice(y, index * each..(index + 1) * each);
        let part = if index > 1 {
            g.add(own, parts[index - 1])
        } else {
            own
        };
        parts.push(Layer(each, taps, dilation).tdnn(
            g,
            &scope.at("res2net_block.blocks").at(index - 1),
            part,
        ));
    }
    let joined = g.concat(&parts);
    let y = Layer::pointwise(width).tdnn(g, &scope.at("tdnn2"), joined);
    let mean = over_time(g, Reduction::Mean, y);
    let narrow =
        Layer::pointwise(config.enc_se_channels).apply(g, &scope.at("se_block.conv1"), mean);
    let narrow = g.unary(RELU, narrow);
    let gate = Layer::pointwise(width).apply(g, &scope.at("se_block.conv2"), narrow);
    let gate = g.unary(Unary::Sigmoid, gate);
    let gated = g.binary(Binary::Mul, y, gate);
    g.add(x, gated)
}

/// Each channel's mean over time, and then each one's deviation.
fn statistics(g: &mut Graph, x: Value, weights: Option<Value>) -> Value {
    let average = |g: &mut Graph, values| match weights {
        Some(weights) => {
            let weighted = g.binary(Binary::Mul, values, weights);
            over_time(g, Reduction::Sum, weighted)
        }
        None => over_time(g, Reduction::Mean, values),
    };
    let mean = average(g, x);
    let centred = g.binary(Binary::Sub, x, mean);
    let squares = g.binary(Binary::Mul, centred, centred);
    let variance = average(g, squares);
    let variance = g.unary(
        Unary::Clamp {
            min: 1e-12,
            max: f32::MAX,
        },
        variance,
    );
    let deviation = g.unary(Unary::Sqrt, variance);
    g.concat(&[mean, deviation])
}
