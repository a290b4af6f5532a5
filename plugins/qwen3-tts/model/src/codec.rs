//! The codec's decoder. It is causal and carries its state in the lane, so every chunking gives the same samples and
//! no frame is decoded twice.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, Transformer, layer_norm, linear, upsample};
use plugin_api::op::{Binary, Extent, Sight, Unary};
use plugin_api::{
    Blueprint, Error, Finish, Graph, Io, Kind, ProgramId, Received, Result, Rows, Scope, StageId, Value, WeightFormat,
    WeightId,
};

use crate::config::DecoderConfig;
use crate::snake::{snake, snake_conv};
use crate::{CODEC_FILE, Qwen3Tts};

impl Qwen3Tts {
    pub(crate) async fn decode(&self, io: Io) -> Result<Finish> {
        let lane = io.lane();
        loop {
            let codes = match io.receive(self.codes).await? {
                Received::Rows(codes) => codes,
                Received::End(finish) => return Ok(finish),
                Received::Text(_) => return Err(Error::failed("expected codes, got text")),
            };
            let wave = io.call(self.decode, &lane, vec![codes]).await.remove(0);
            // Clamped here and not in the graph, where it would hide an infinite sample from the host's check.
            let samples = wave.as_floats()?.iter().map(|sample| sample.clamp(-1.0, 1.0)).collect();
            io.send(self.audio, Rows::floats(1, samples)).await;
        }
    }
}

/// Frames of codes in, one sample to a row out.
pub fn program(blueprint: &mut Blueprint, stage: StageId, config: &DecoderConfig) -> ProgramId {
    let traits = Traits { lowest_format: WeightFormat::F16, sliceable: true, batch_rows: 8 };
    blueprint.program(stage, "decode", traits, |g| {
        let scope = Scope::file(CODEC_FILE).at("decoder");
        let codes = g.input(Kind::Ids, config.num_quantizers, Extent::Steps);
        g.label(codes, "codes");
        let first = dequantise(g, &scope.at("quantizer.rvq_first"), config, codes, 0..1);
        let rest = dequantise(g, &scope.at("quantizer.rvq_rest"), config, codes, 1..config.num_quantizers);
        let mut x = g.add(first, rest);

        x = CausalConv::new(config.latent_dim, 3).apply(g, &scope.at("pre_conv.conv"), x);
        g.label(x, "dec_conv");
        x = transformer(g, &scope.at("pre_transformer"), config, x);
        g.label(x, "dec_transformer");
        for (index, &stride) in config.upsampling_ratios.iter().enumerate() {
            let scope = scope.at("upsample").at(index);
            x = upsample(g, &scope.at("0.conv"), x, config.latent_dim, stride, 1);
            x = conv_next(g, &scope.at(1), x);
        }
        g.label(x, "dec_upsampled");

        let scope = scope.at("decoder");
        x = CausalConv::new(config.decoder_dim, 7).apply(g, &scope.at("0.conv"), x);
        for (index, &stride) in config.upsample_rates.iter().enumerate() {
            x = block(g, &scope.at(index + 1).at("block"), x, stride);
            if index == 0 {
                g.label(x, "dec_block");
            }
        }
        let last = config.upsample_rates.len() + 1;
        vec![snake_conv(g, &scope.at(last), &scope.at(last + 1), CausalConv::new(1, 7), x, None)]
    })
}

fn dequantise(
    g: &mut Graph,
    scope: &Scope,
    config: &DecoderConfig,
    codes: Value,
    groups: std::ops::Range<usize>,
) -> Value {
    let shape = [config.codebook_size, config.codebook_dim / 2];
    let tables: Vec<_> = (0..groups.len()).map(|layer| codebook(g, &scope.at("vq.layers").at(layer), shape)).collect();
    let codes = g.slice(codes, groups);
    let words = g.gather(&tables, codes);
    let projection = g.model.stored(scope, "output_proj.weight", &[config.codebook_dim, shape[1], 1]);
    let projection = g.model.reshaped(projection, &[config.codebook_dim, shape[1]]);
    g.linear(words, projection, None)
}

fn codebook(g: &mut Graph, scope: &Scope, shape: [usize; 2]) -> WeightId {
    let sums = g.model.stored(scope, "_codebook.embedding_sum", &shape);
    let usage = g.model.stored(scope, "_codebook.cluster_usage", &shape[..1]);
    let usage = g.model.reshaped(usage, &[shape[0], 1]);
    g.model.computed(&shape, |g| {
        let (sums, usage) = (g.constant(sums), g.constant(usage));
        let usage = g.unary(Unary::Clamp { min: 1e-5, max: f32::MAX }, usage);
        g.binary(Binary::Div, sums, usage)
    })
}

fn transformer(g: &mut Graph, scope: &Scope, config: &DecoderConfig, x: Value) -> Value {
    let sight = Sight::window(config.sliding_window);
    let stack = Transformer { sight, head_norms: false, layer_scales: true, ..config.stack.transformer() };
    let cache = g.model.cache(stack.cache(false));
    let x = linear(g, &scope.at("input_proj"), x, config.stack.hidden_size, true);
    let x = stack.apply(g, scope, x, cache);
    linear(g, &scope.at("output_proj"), x, config.latent_dim, true)
}

fn conv_next(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let width = g.channels(x);
    let y = CausalConv { groups: width, ..CausalConv::new(width, 7) }.apply(g, &scope.at("dwconv.conv"), x);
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
    for (unit, dilation) in [(2, 1), (3, 3), (4, 9)] {
        let (unit, wide) = (scope.at(unit), CausalConv { dilation, ..CausalConv::new(width, 7) });
        let y = snake_conv(g, &unit.at("act1"), &unit.at("conv1"), wide, x, None);
        x = snake_conv(g, &unit.at("act2"), &unit.at("conv2"), CausalConv::new(width, 1), y, Some(x));
    }
    x
}
