//! The audio encoder. It is Whisper's, over chunks of two seconds that do not see each other.

use plugin_api::blueprint::Traits;
use plugin_api::chat::AudioInputSpec;
use plugin_api::layers::{layer_norm, linear};
use plugin_api::mel::Mel;
use plugin_api::op::{Attention, AttentionMask, Conv1d, Extent, Op, Unary};
use plugin_api::{
    Blueprint, Graph, Io, Kind, Program, Result, Rows, Scope, StageId, Value, WeightFormat,
};

use crate::MODEL_FILE;
use crate::config::{AudioConfig, Preprocessor};

const EPS: f32 = 1e-5;
/// A convolution halves the rate, and so does the pooling.
const FRAMES_PER_TOKEN: usize = 4;
const MAX_SECONDS: f32 = 300.0;

/// Turns a sound into rows of the thinker's input.
pub struct AudioEncoder {
    mel: Mel,
    max_samples: usize,
    chunk_frames: usize,
    /// From a chunk's frames to half as many rows.
    encode: Program<Rows, Rows>,
    /// From two such rows, side by side, to a token's.
    pool: Program<Vec<f32>, Vec<f32>>,
}

impl AudioEncoder {
    /// Declares the encoder's programs. `outputs` is the thinker's width.
    pub fn load(
        config: &AudioConfig,
        features: Preprocessor,
        outputs: usize,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("thinker.audio_tower");
        let width = config.d_model;
        let traits = Traits {
            lowest_format: WeightFormat::Bf16,
            sliceable: false,
            batch_rows: 200,
        };
        let encode = Program::declare(blueprint, stage, "hear", traits, |g| {
            let frames = g.input(Kind::Floats, config.num_mel_bins, Extent::Steps);
            g.label(frames, "audio_features");
            let x = conv_gelu(g, &scope.at("conv1"), frames, width, 1);
            let x = conv_gelu(g, &scope.at("conv2"), x, width, 2);
            let mut x = add_positions(g, x);
            for index in 0..config.encoder_layers {
                x = layer(g, &scope.at("layers").at(index), config, x);
            }
            (frames, x)
        });
        let traits = Traits {
            sliceable: true,
            ..traits
        };
        let pool = Program::declare(blueprint, stage, "pool", traits, |g| {
            let pairs = g.input(Kind::Floats, 2 * width, Extent::Steps);
            let first = g.slice(pairs, 0..width);
            let second = g.slice(pairs, width..2 * width);
            let sum = g.add(first, second);
            let mean = g.affine(sum, 0.5, 0.0);
            let normed = layer_norm(g, &scope.at("ln_post"), mean, EPS);
            (pairs, linear(g, &scope.at("proj"), normed, outputs, true))
        });
        let Preprocessor {
            sampling_rate: sample_rate,
            n_fft: window,
            hop_length: hop,
            ..
        } = features;
        let mel = Mel {
            sample_rate,
            window,
            hop,
            padding: window / 2,
            bands: config.num_mel_bins,
            top_hz: 8000.0,
        };
        Self {
            mel,
            max_samples: features.n_samples,
            chunk_frames: 2 * config.n_window,
            encode,
            pool,
        }
    }

    /// The sounds that the host may accept.
    pub fn offer(&self) -> AudioInputSpec {
        AudioInputSpec {
            sample_rate: self.mel.sample_rate,
            max_seconds: MAX_SECONDS,
            samples_per_token: FRAMES_PER_TOKEN * self.mel.hop,
        }
    }

    fn frames(&self, samples: usize) -> usize {
        samples
            .div_ceil(self.mel.hop)
            .min(self.max_samples / self.mel.hop)
    }

    /// How many tokens a sound of so many samples takes.
    pub fn tokens(&self, samples: usize) -> usize {
        self.frames(samples).div_ceil(2) / 2
    }

    /// Encodes a sound, and gives a row for each of its tokens.
    pub async fn encode(&self, io: &Io, samples: &[f32]) -> Result<Vec<f32>> {
        let analyse = || {
            // The publisher pads to the longest clip. Only the frames that still touch this one can
            // be its loudest.
            let mut padded = samples.to_vec();
            padded.resize(
                self.max_samples
                    .min(samples.len() + 2 * self.mel.window + self.mel.hop),
                0.0,
            );
            self.mel.whisper(&padded)
        };
        let features = io.blocking(analyse).await?;
        let frames = self.frames(samples.len());
        let starts = (0..frames).step_by(self.chunk_frames);
        let lanes: Vec<_> = starts.clone().map(|_| io.lane()).collect();
        let chunks =
            starts.map(|start| features.slice(start..frames.min(start + self.chunk_frames)));
        let sequences = lanes.iter().zip(chunks).collect();
        let outputs = self.encode.call_each(io, sequences).await?;
        let mut values = Vec::new();
        for output in &outputs {
            values.extend_from_slice(output.as_floats()?);
        }
        // Pooling drops a last row that has no partner.
        let pair_width = 2 * outputs[0].channels;
        values.truncate(values.len() / pair_width * pair_width);
        self.pool.call(io, &lanes[0], values).await
    }
}

fn conv_gelu(g: &mut Graph, scope: &Scope, x: Value, outputs: usize, stride: usize) -> Value {
    let shape = [outputs, g.channels(x), 3];
    let weight = g.model.stored(scope, "weight", &shape);
    let bias = Some(g.model.stored(scope, "bias", &[outputs]));
    let padded = g.pad_rows(x, 1, 1);
    let conv = Conv1d {
        weight,
        bias,
        stride,
        dilation: 1,
        groups: 1,
        history: None,
    };
    let y = g.op(Op::Conv1d(conv), &[padded]);
    g.unary(Unary::Gelu, y)
}

/// Adds Whisper's sinusoidal position embeddings.
fn add_positions(g: &mut Graph, x: Value) -> Value {
    let half = g.channels(x) / 2;
    let frequency = |index: usize| 1e4f64.powf(-(index as f64) / (half - 1) as f64) as f32;
    let frequencies = g.model.literal((0..half).map(frequency).collect());
    let positions = g.op(Op::Positions { cache: None }, &[x]);
    let waves = g.op(
        Op::Angles {
            frequencies,
            columns: vec![0; half],
        },
        &[positions],
    );
    let [cosines, sines] = [0, half].map(|start| g.slice(waves, start..start + half));
    let waves = g.concat(&[sines, cosines]);
    g.add(x, waves)
}

fn layer(g: &mut Graph, scope: &Scope, config: &AudioConfig, x: Value) -> Value {
    let width = config.d_model;
    let head_size = config.d_model / config.encoder_attention_heads;
    let normed = layer_norm(g, &scope.at("self_attn_layer_norm"), x, EPS);
    let projected = ["q", "k", "v"].map(|name| {
        linear(
            g,
            &scope.at(format!("self_attn.{name}_proj")),
            normed,
            width,
            name != "k",
        )
    });
    let attention = Attention {
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        mask: AttentionMask::FULL,
        cache: None,
    };
    let mixed = g.op(Op::Attention(attention), &projected);
    let branch = linear(g, &scope.at("self_attn.out_proj"), mixed, width, true);
    let x = g.add(x, branch);
    let normed = layer_norm(g, &scope.at("final_layer_norm"), x, EPS);
    let wide = linear(g, &scope.at("fc1"), normed, config.encoder_ffn_dim, true);
    let wide = g.unary(Unary::Gelu, wide);
    let branch = linear(g, &scope.at("fc2"), wide, width, true);
    g.add(x, branch)
}
