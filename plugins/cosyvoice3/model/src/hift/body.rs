//! HiFT's body, from the mel and the source to samples.
//!
//! A signal has one STFT frame more than it has hops. A piece's opening call takes that frame, so
//! that every later call has whole strides.

use std::f64::consts::TAU;

use plugin_api::blueprint::HistoryId;
use plugin_api::layers::CausalConv;
use plugin_api::op::{Conv1d, Edge, Extent, Op, Unary};
use plugin_api::{Blueprint, Graph, Kind, Scope, Value};

use super::istft;
use super::layers::{ResBlock, causal, looking_ahead, upsampling};
use crate::config::{HiftConfig, Stft};

plugin_api::operands! {
    /// What the body turns into samples.
    pub struct BodyInputs, BodyInputValues {
        /// Mel frames, followed by their look-ahead.
        pub mel: Vec<f32>,
        /// The harmonic source's samples, which the graph reads in rows of one hop.
        pub source: Vec<f32>,
    }
}

/// The body's layers, whose histories the opening program and the later one share.
pub struct Body<'a> {
    config: &'a HiftConfig,
    stft: Conv1d,
    first: Conv1d,
    levels: Vec<Level>,
    last: Conv1d,
    overlap: HistoryId,
}

/// One upsampling, after which the source is mixed in.
struct Level {
    rate: usize,
    up: Conv1d,
    source_down: Conv1d,
    source_block: ResBlock,
    /// Parallel blocks, whose outputs are averaged.
    blocks: Vec<ResBlock>,
}

impl Level {
    fn declare(model: &mut Blueprint, scope: &Scope, config: &HiftConfig, index: usize) -> Self {
        let rate = config.upsample_rates[index];
        let input_width = config.base_channels >> index;
        let width = config.base_channels >> (index + 1);
        let conv = CausalConv::new(width, config.upsample_kernel_sizes[index]);
        let up = upsampling(model, &scope.at("ups").at(index), input_width, conv, rate);

        let stride = config.upsample_rates[index + 1..].iter().product();
        let taps = if stride == 1 { 1 } else { 2 * stride };
        let down = CausalConv {
            stride,
            ..CausalConv::new(width, taps)
        };
        let spectrum = config.istft_params.n_fft + 2;
        let source_down = down.declare(model, &scope.at("source_downs").at(index), spectrum);
        let source_block = ResBlock::declare(
            model,
            &scope.at("source_resblocks").at(index),
            width,
            config.source_resblock_kernel_sizes[index],
            &config.source_resblock_dilation_sizes[index],
        );

        let blocks_per_level = config.resblock_kernel_sizes.len();
        let mut blocks = Vec::new();
        for (block, &taps) in config.resblock_kernel_sizes.iter().enumerate() {
            let scope = scope.at("resblocks").at(index * blocks_per_level + block);
            let dilations = &config.resblock_dilation_sizes[block];
            blocks.push(ResBlock::declare(model, &scope, width, taps, dilations));
        }
        Self {
            rate,
            up,
            source_down,
            source_block,
            blocks,
        }
    }

    fn average_blocks(&self, g: &mut Graph, x: Value) -> Value {
        let mut sum = self.blocks[0].apply(g, x);
        for block in &self.blocks[1..] {
            let output = block.apply(g, x);
            sum = g.add(sum, output);
        }
        g.affine(sum, (self.blocks.len() as f32).recip(), 0.0)
    }
}

impl<'a> Body<'a> {
    pub fn declare(model: &mut Blueprint, scope: &Scope, config: &'a HiftConfig) -> Self {
        let spectrum = config.istft_params.n_fft + 2;
        let rates = &config.upsample_rates;
        let first = looking_ahead(
            model,
            &scope.at("conv_pre"),
            config.in_channels,
            config.base_channels,
            config.conv_pre_look_right,
        );
        let levels = (0..rates.len())
            .map(|index| Level::declare(model, scope, config, index))
            .collect();
        let last = causal(
            model,
            &scope.at("conv_post"),
            config.base_channels >> rates.len(),
            CausalConv::new(spectrum, 7),
        );
        let stft = stft(model, config.istft_params);
        let overlap = istft::overlap(model, config.istft_params);
        Self {
            config,
            stft,
            first,
            levels,
            last,
            overlap,
        }
    }

    /// Builds the body's graph, and gives its inputs and its samples.
    pub fn graph(&self, g: &mut Graph, is_opening: bool) -> (BodyInputValues, Value) {
        let config = self.config;
        let mel = g.input(Kind::Floats, config.in_channels, Extent::Steps);
        let source = g.input(Kind::Floats, config.istft_params.hop_len, Extent::List);
        let spectrum = g.op(Op::Conv1d(self.stft), &[source]);
        let mut x = g.op(Op::Conv1d(self.first), &[mel]);
        for (index, level) in self.levels.iter().enumerate() {
            let activated = g.unary(Unary::LeakyRelu(config.lrelu_slope), x);
            let wide = g.op(Op::Conv1d(level.up), &[activated]);
            x = g.split_rows(wide, level.rate);
            let is_last = index + 1 == self.levels.len();
            if is_opening && is_last {
                x = g.op(
                    Op::PadRows {
                        before: 1,
                        after: 0,
                        edge: Edge::Reflect,
                    },
                    &[x],
                );
            }
            let source = if is_opening && !is_last {
                // The extra frame ends a stride of its own, which only fills the history.
                let padded = g.pad_rows(spectrum, level.source_down.stride - 1, 0);
                let down = g.op(Op::Conv1d(level.source_down), &[padded]);
                g.trim_rows(down, 1, 0)
            } else {
                g.op(Op::Conv1d(level.source_down), &[spectrum])
            };
            let source = level.source_block.apply(g, source);
            x = g.add(x, source);
            x = level.average_blocks(g, x);
        }
        let activated = g.unary(Unary::LeakyRelu(0.01), x);
        let frames = g.op(Op::Conv1d(self.last), &[activated]);
        let samples = istft::apply(g, frames, config.istft_params, self.overlap);
        let limit = Unary::Clamp {
            min: -config.audio_limit,
            max: config.audio_limit,
        };
        (BodyInputValues { mel, source }, g.unary(limit, samples))
    }
}

/// The STFT as a convolution over rows of one hop. It gives the real parts, then the imaginary
/// ones.
fn stft(model: &mut Blueprint, stft: Stft) -> Conv1d {
    let Stft { n_fft, hop_len } = stft;
    let window = istft::hann(n_fft);
    let bins = n_fft / 2 + 1;
    let taps = n_fft / hop_len;
    let mut weight = Vec::new();
    for channel in 0..2 * bins {
        for offset in 0..hop_len {
            for tap in 0..taps {
                let sample = tap * hop_len + offset;
                let angle = TAU * (channel % bins * sample) as f64 / n_fft as f64;
                let wave = if channel < bins {
                    angle.cos()
                } else {
                    -angle.sin()
                };
                weight.push(window[sample] * wave as f32);
            }
        }
    }
    let weight = model.literal(weight);
    let weight = model.reshaped(weight, &[2 * bins, hop_len, taps]);
    Conv1d {
        weight,
        bias: None,
        stride: 1,
        dilation: 1,
        groups: 1,
        history: None,
    }
}
