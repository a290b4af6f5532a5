//! From a window's samples to the keys and values that the decoder attends to.

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::mel::Mel;
use plugin_api::op::{AttentionMask, Conv1d, Extent, Op, Unary};
use plugin_api::{
    Blueprint, CacheId, Graph, Io, Kind, Lane, Program, Result, Rows, Scope, StageId, Value,
    WeightFormat,
};

use super::layers::{
    alignment_slices, decoder_scope, encoder_scope, feed_forward, norm, self_attention,
};
use crate::config::{Config, FRAME_SAMPLES, SAMPLE_RATE};

const FFT_SIZE: usize = 400;
const CONVOLUTION_TAPS: usize = 3;

/// A window that the encoder has heard.
pub struct Window {
    /// Holds the keys and values of the audio, and no text.
    pub lane: Lane,
    /// Each alignment head's keys, with a row for each position. Empty unless they were asked for.
    pub alignment_keys: Vec<Rows>,
}

pub struct Encoder {
    mel: Mel,
    window_samples: usize,
    /// The convolutions, and then each layer. A call cannot be sliced, since every position attends
    /// to every other. One call for each layer lets a stream on the same device run in between.
    parts: Vec<Program<Vec<f32>, Vec<f32>>>,
    /// Writes the decoder's keys and values into the lane.
    store: Program<Vec<f32>, Vec<Rows>>,
    /// The same, and gives the alignment heads' keys.
    store_for_alignment: Program<Vec<f32>, Vec<Rows>>,
}

impl Encoder {
    pub fn declare(
        config: &Config,
        alignment_heads: &[(usize, usize)],
        audio_cache: CacheId,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let traits = Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: false,
            batch_rows: config.max_source_positions,
        };
        let mut parts = vec![Program::declare(blueprint, stage, "embed", traits, |g| {
            let frames = g.input(Kind::Floats, config.num_mel_bins, Extent::Steps);
            (frames, embed(g, config, frames))
        })];
        for index in 0..config.encoder_layers {
            let name = format!("encode {index}");
            parts.push(Program::declare(blueprint, stage, &name, traits, |g| {
                let input = g.input(Kind::Floats, config.d_model, Extent::Steps);
                let layer = encoder_scope().at("layers").at(index);
                let heads = config.encoder_attention_heads;
                let output = g.with_8_bit_inputs(|g| {
                    let x = self_attention(g, &layer, input, heads, AttentionMask::FULL, None);
                    feed_forward(g, &layer, x, config.encoder_ffn_dim)
                });
                (input, output)
            }));
        }
        let mut declare_store = |name, heads| {
            Program::declare(blueprint, stage, name, traits, |g| {
                let states = g.input(Kind::Floats, config.d_model, Extent::Steps);
                (states, store(g, config, states, audio_cache, heads))
            })
        };
        Self {
            mel: Mel {
                sample_rate: SAMPLE_RATE as u32,
                window: FFT_SIZE,
                hop: FRAME_SAMPLES,
                padding: FFT_SIZE / 2,
                bands: config.num_mel_bins,
                top_hz: SAMPLE_RATE as f64 / 2.0,
            },
            window_samples: config.window_samples(),
            parts,
            store: declare_store("store", &[]),
            store_for_alignment: declare_store("store for alignment", alignment_heads),
        }
    }

    /// Hears up to a window of samples, followed by silence.
    pub async fn encode(&self, io: &Io, samples: &[f32], for_alignment: bool) -> Result<Window> {
        let mut states = io.blocking(|| self.features(samples)).await?;
        let lane = io.lane();
        for part in &self.parts {
            states = part.call(io, &lane, states).await?;
        }
        let store = if for_alignment {
            &self.store_for_alignment
        } else {
            &self.store
        };
        let alignment_keys = store.call(io, &lane, states).await?;
        Ok(Window {
            lane,
            alignment_keys,
        })
    }

    /// The spectrogram of a whole window. Every frame of the silence at its end is the same, so only
    /// the first few of those are computed.
    fn features(&self, samples: &[f32]) -> Result<Vec<f32>> {
        let mut padded = samples.to_vec();
        padded.resize(self.window_samples.min(samples.len() + 2 * FFT_SIZE), 0.0);
        let mut features = self.mel.whisper(&padded)?.into_floats()?;
        let bands = self.mel.bands;
        let length = self.window_samples / FRAME_SAMPLES * bands;
        while features.len() < length {
            features.extend_from_within(features.len() - bands..);
        }
        Ok(features)
    }
}

/// From a window's frames to half as many positions.
fn embed(g: &mut Graph, config: &Config, frames: Value) -> Value {
    let scope = encoder_scope();
    let x = convolution(g, &scope.at("conv1"), frames, config.d_model, 1);
    let x = convolution(g, &scope.at("conv2"), x, config.d_model, 2);
    let shape = [config.max_source_positions, config.d_model];
    let table = g.model.stored(&scope, "embed_positions.weight", &shape);
    let positions = g.op(Op::Positions { cache: None }, &[x]);
    let positions = g.gather(&[table], positions);
    g.add(x, positions)
}

fn convolution(g: &mut Graph, scope: &Scope, x: Value, out: usize, stride: usize) -> Value {
    let shape = [out, g.channels(x), CONVOLUTION_TAPS];
    let conv = Conv1d {
        weight: g.model.stored(scope, "weight", &shape),
        bias: Some(g.model.stored(scope, "bias", &[out])),
        stride,
        dilation: 1,
        groups: 1,
        history: None,
    };
    let padded = g.pad_rows(x, 1, 1);
    let y = g.op(Op::Conv1d(conv), &[padded]);
    g.unary(Unary::Gelu, y)
}

/// Writes every decoder layer's keys and values, and returns the keys of `alignment_heads`.
fn store(
    g: &mut Graph,
    config: &Config,
    states: Value,
    cache: CacheId,
    alignment_heads: &[(usize, usize)],
) -> Vec<Value> {
    let states = norm(g, &encoder_scope().at("layer_norm"), states);
    let head_size = config.decoder_head_size();
    let mut alignment_keys = Vec::new();
    for layer in 0..config.decoder_layers {
        let scope = decoder_scope().at("layers").at(layer).at("encoder_attn");
        let keys = linear(g, &scope.at("k_proj"), states, config.d_model, false);
        let values = linear(g, &scope.at("v_proj"), states, config.d_model, true);
        g.op(Op::WriteCache { cache, layer }, &[keys, values]);
        alignment_keys.extend(alignment_slices(g, keys, layer, alignment_heads, head_size));
    }
    alignment_keys
}
