//! The codec's decoder. It is causal and carries its state in the lane, so every chunking gives the
//! same samples and no frame is decoded twice.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, Transformer, layer_norm, linear, upsample};
use plugin_api::op::{AttentionMask, Binary, Extent, Op, Unary};
use plugin_api::{
    Blueprint, Error, Finish, Graph, Io, Kind, Next, Program, Result, Rows, Scope, StageId, Value,
    WeightFormat, WeightId,
};

use crate::config::DecoderConfig;
use crate::snake::{SnakeConv, residual_unit, snake};
use crate::{CODEC_FILE, Qwen3Tts};

const TAPS: usize = 7;
const DILATIONS: [usize; 3] = [1, 3, 9];

/// The programs of the `code2wav` stage.
pub struct Decoder {
    /// Frames of codes in, one sample to a row out.
    decode: Program<Rows, Vec<f32>>,
    /// Only the steps at the frame rate, for a reference's frames that nobody will hear.
    prime: Option<Program<Rows, ()>>,
    /// How many earlier frames the upsampling convolutions remember.
    context_frames: usize,
}

impl Qwen3Tts {
    /// `primed_key` is the cache's key for the state after a reference, if the speech goes on from
    /// one.
    pub(crate) async fn decode(&self, io: Io, primed_key: Option<String>) -> Result<Finish> {
        let decoder = &self.decoder;
        let lane = io.lane();
        if let Some(key) = primed_key
            && let Some(prime) = &decoder.prime
            && !io.recall_state(&key, [&lane]).await
        {
            let Next::Data(codes) = self.reference.receive(&io).await? else {
                return Err(Error::failed("the reference's codes did not come"));
            };
            let primed_frames = codes.len().saturating_sub(decoder.context_frames);
            if primed_frames > 0 {
                prime
                    .call(&io, &lane, codes.slice(0..primed_frames))
                    .await?;
            }
            let context = codes.slice(primed_frames..codes.len());
            decoder.decode.call(&io, &lane, context).await?;
            io.keep_state(&key, [&lane]).await;
        }
        loop {
            let codes = match self.codes.in_rows().receive(&io).await? {
                Next::Data(codes) => codes,
                Next::End(finish) => return Ok(finish),
            };
            let mut samples = decoder.decode.call(&io, &lane, codes).await?;
            // Clamped here and not in the graph, where it would hide an infinite sample from the
            // host's check.
            for sample in &mut samples {
                *sample = sample.clamp(-1.0, 1.0);
            }
            self.audio.send(&io, samples).await;
        }
    }
}

impl Decoder {
    /// Declares the programs. A checkpoint that `clones` voices also gets `prime`.
    pub fn new(
        blueprint: &mut Blueprint,
        stage: StageId,
        config: &DecoderConfig,
        clones: bool,
    ) -> Self {
        let scope = Scope::file(CODEC_FILE).at("decoder");
        let mask = AttentionMask::window(config.sliding_window);
        let stack = Transformer {
            mask,
            head_norms: false,
            layer_scales: true,
            ..config.stack.transformer()
        };
        // The two programs share this state.
        let cache = blueprint.cache(stack.cache(false));
        let conv = CausalConv::new(config.latent_dim, 3).declare(
            blueprint,
            &scope.at("pre_conv.conv"),
            config.codebook_dim,
        );
        let codes_input = |g: &mut Graph| g.input(Kind::Ids, config.num_quantizers, Extent::Steps);
        let latents = |g: &mut Graph, codes: Value| {
            g.label(codes, "codes");
            let first = dequantise(g, &scope.at("quantizer.rvq_first"), config, codes, 0..1);
            let rest = dequantise(
                g,
                &scope.at("quantizer.rvq_rest"),
                config,
                codes,
                1..config.num_quantizers,
            );
            let x = g.add(first, rest);
            let x = g.op(Op::Conv1d(conv), &[x]);
            g.label(x, "dec_conv");
            let scope = scope.at("pre_transformer");
            let x = linear(
                g,
                &scope.at("input_proj"),
                x,
                config.stack.hidden_size,
                true,
            );
            let x = stack.apply(g, &scope, x, cache);
            let x = linear(g, &scope.at("output_proj"), x, config.latent_dim, true);
            g.label(x, "dec_transformer")
        };
        let traits = Traits {
            lowest_format: WeightFormat::F16,
            sliceable: true,
            batch_rows: 8,
        };
        let decode = Program::declare(blueprint, stage, "decode", traits, |g| {
            let codes = codes_input(g);
            let x = latents(g, codes);
            (codes, samples(g, &scope, config, x))
        });
        let traits = Traits {
            batch_rows: 64,
            ..traits
        };
        let prime = clones.then(|| {
            Program::declare(blueprint, stage, "prime", traits, |g| {
                let codes = codes_input(g);
                latents(g, codes);
                (codes, ())
            })
        });
        Self {
            decode,
            prime,
            context_frames: context_frames(config),
        }
    }
}

/// How many frames back the convolutions of [`samples`] see.
fn context_frames(config: &DecoderConfig) -> usize {
    let units: usize = DILATIONS.iter().map(|dilation| (TAPS - 1) * dilation).sum();
    // From the last sample back to the frames, in each step's own rows.
    let mut rows = TAPS - 1;
    for &stride in config.upsample_rates.iter().rev() {
        rows = (rows + units).div_ceil(stride) + 1;
    }
    rows += TAPS - 1;
    for &stride in config.upsampling_ratios.iter().rev() {
        rows = (rows + TAPS - 1).div_ceil(stride);
    }
    rows
}

/// Upsamples the transformer's output from one row for each frame to one for each sample.
fn samples(g: &mut Graph, scope: &Scope, config: &DecoderConfig, mut x: Value) -> Value {
    for (index, &stride) in config.upsampling_ratios.iter().enumerate() {
        let scope = scope.at("upsample").at(index);
        x = upsample(g, &scope.at("0.conv"), x, config.latent_dim, stride, 1);
        x = convnext_block(g, &scope.at(1), x);
    }
    g.label(x, "dec_upsampled");

    let scope = scope.at("decoder");
    x = CausalConv::new(config.decoder_dim, TAPS).apply(g, &scope.at("0.conv"), x);
    for (index, &stride) in config.upsample_rates.iter().enumerate() {
        x = block(g, &scope.at(index + 1).at("block"), x, stride);
        if index == 0 {
            g.label(x, "dec_block");
        }
    }
    let last = config.upsample_rates.len() + 1;
    let width = g.channels(x);
    let to_samples = SnakeConv::declare(
        g.model,
        &scope.at(last),
        &scope.at(last + 1),
        CausalConv::new(1, TAPS),
        width,
    );
    to_samples.apply(g, x, None)
}

/// Sums the codewords of the codebooks in `groups`, and projects the sum.
fn dequantise(
    g: &mut Graph,
    scope: &Scope,
    config: &DecoderConfig,
    codes: Value,
    groups: std::ops::Range<usize>,
) -> Value {
    let shape = [config.codebook_size, config.codebook_dim / 2];
    let tables: Vec<_> = (0..groups.len())
        .map(|layer| {
            codebook(
                g,
                &scope.at("vq.layers").at(layer).at("_codebook"),
                "embedding_sum",
                shape,
            )
        })
        .collect();
    let codes = g.slice(codes, groups);
    let words = g.gather(&tables, codes);
    let projection = g.model.stored(
        scope,
        "output_proj.weight",
        &[config.codebook_dim, shape[1], 1],
    );
    let projection = g
        .model
        .reshaped(projection, &[config.codebook_dim, shape[1]]);
    g.linear(words, projection, None)
}

/// A table of codewords. The checkpoint holds each word times its usage, under the name `sums`.
pub fn codebook(g: &mut Graph, scope: &Scope, sums: &str, shape: [usize; 2]) -> WeightId {
    let sums = g.model.stored(scope, sums, &shape);
    let usage = g.model.stored(scope, "cluster_usage", &shape[..1]);
    let usage = g.model.reshaped(usage, &[shape[0], 1]);
    g.model.computed(&shape, |g| {
        let sums = g.constant(sums);
        let usage = g.constant(usage);
        let usage = g.unary(
            Unary::Clamp {
                min: 1e-5,
                max: f32::MAX,
            },
            usage,
        );
        g.binary(Binary::Div, sums, usage)
    })
}

fn convnext_block(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let width = g.channels(x);
    let depthwise = CausalConv {
        groups: width,
        ..CausalConv::new(width, TAPS)
    };
    let y = depthwise.apply(g, &scope.at("dwconv.conv"), x);
    let y = layer_norm(g, &scope.at("norm"), y, 1e-6);
    let y = linear(g, &scope.at("pwconv1"), y, 4 * width, true);
    let y = g.unary(Unary::Gelu, y);
    let y = linear(g, &scope.at("pwconv2"), y, width, true);
    let gamma = g.model.stored(scope, "gamma", &[width]);
    let y = g.scale(y, gamma);
    g.add(x, y)
}

/// Multiplies the rate by `stride` and halves the channels.
fn block(g: &mut Graph, scope: &Scope, x: Value, stride: usize) -> Value {
    let width = g.channels(x) / 2;
    let x = snake(g, &scope.at(0), x);
    let mut x = upsample(g, &scope.at("1.conv"), x, width, stride, 2);
    for (unit, dilation) in (2..).zip(DILATIONS) {
        let wide = CausalConv {
            dilation,
            ..CausalConv::new(width, TAPS)
        };
        x = residual_unit(g, &scope.at(unit), wide, x);
    }
    x
}
