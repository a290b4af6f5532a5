//! HiFT's body, from the mel and the source to samples.
//!
//! A signal has one STFT frame more than it has hops. A piece's opening call takes that frame, so that every later call
//! has whole strides.

use std::f64::consts::TAU;

use plugin_api::blueprint::HistoryId;
use plugin_api::layers::CausalConv;
use plugin_api::op::{Conv1d, Edge, Extent, Op, Unary};
use plugin_api::{Blueprint, Graph, Kind, Scope, Value};

use super::istft;
use super::layers::{ResBlock, causal, looking_ahead, upsampling};
use crate::config::{HiftConfig, Stft};

pub struct Body<'a> {
    config: &'a HiftConfig,
    stft: Conv1d,
    first: Conv1d,
    levels: Vec<Level>,
    last: Conv1d,
    overlap: HistoryId,
}

struct Level {
    rate: usize,
    up: Conv1d,
    source_down: Conv1d,
    source_block: ResBlock,
    /// Their outputs are averaged.
    blocks: Vec<ResBlock>,
}

impl<'a> Body<'a> {
    pub fn declare(model: &mut Blueprint, scope: &Scope, config: &'a HiftConfig) -> Self {
        let (spectrum, rates) = (config.istft_params.n_fft + 2, &config.upsample_rates);
        let first = looking_ahead(
            model,
            &scope.at("conv_pre"),
            config.in_channels,
            config.base_channels,
            config.conv_pre_look_right,
        );
        let level = |(index, &rate): (usize, &usize)| {
            let (width, stride) = (
                config.base_channels >> (index + 1),
                rates[index + 1..].iter().product(),
            );
            let up = CausalConv::new(width, config.upsample_kernel_sizes[index]);
            let down = CausalConv {
                stride,
                ..CausalConv::new(width, if stride == 1 { 1 } else { 2 * stride })
            };
            let (taps, dilations) = (
                config.source_resblock_kernel_sizes[index],
                &config.source_resblock_dilation_sizes[index],
            );
            let kinds = config
                .resblock_kernel_sizes
                .iter()
                .zip(&config.resblock_dilation_sizes);
            Level {
                rate,
                up: upsampling(
                    model,
                    &scope.at("ups").at(index),
                    config.base_channels >> index,
                    up,
                    rate,
                ),
                source_down: down.declare(model, &scope.at("source_downs").at(index), spectrum),
                source_block: ResBlock::declare(
                    model,
                    &scope.at("source_resblocks").at(index),
                    width,
                    taps,
                    dilations,
                ),
                blocks: (index * kinds.len()..)
                    .zip(kinds)
                    .map(|(at, (&taps, dilations))| {
                        ResBlock::declare(
                            model,
                            &scope.at("resblocks").at(at),
                            width,
                            taps,
                            dilations,
                        )
                    })
                    .collect(),
            }
        };
        let levels = rates.iter().enumerate().map(level).collect();
        let last = causal(
            model,
            &scope.at("conv_post"),
            config.base_channels >> rates.len(),
            CausalConv::new(spectrum, 7),
        );
        let (stft, overlap) = (
            stft(model, config.istft_params),
            istft::overlap(model, config.istft_params),
        );
        Self {
            config,
            stft,
            first,
            levels,
            last,
            overlap,
        }
    }

    /// It takes the mel with its look-ahead, and the source in rows of one hop.
    pub fn graph(&self, g: &mut Graph, is_opening: bool) -> Value {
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
            let first = level.blocks[0].apply(g, x);
            let sum = level.blocks[1..].iter().fold(first, |sum, block| {
                let output = block.apply(g, x);
                g.add(sum, output)
            });
            x = g.unary(
                Unary::Affine {
                    scale: (level.blocks.len() as f32).recip(),
                    shift: 0.0,
                },
                sum,
            );
        }
        let activated = g.unary(Unary::LeakyRelu(0.01), x);
        let frames = g.op(Op::Conv1d(self.last), &[activated]);
        let samples = istft::apply(g, frames, config.istft_params, self.overlap);
        g.unary(
            Unary::Clamp {
                min: -config.audio_limit,
                max: config.audio_limit,
            },
            samples,
        )
    }
}

/// A convolution over rows of one hop, which gives the real parts and then the imaginary ones.
fn stft(model: &mut Blueprint, stft: Stft) -> Conv1d {
    let (Stft { n_fft, hop_len }, window) = (stft, istft::hann(stft.n_fft));
    let (bins, taps) = (n_fft / 2 + 1, n_fft / hop_len);
    let weight = |at: usize| {
        let (channel, sample) = (at / n_fft, at % taps * hop_len + at / taps % hop_len);
        let angle = TAU * (channel % bins * sample) as f64 / n_fft as f64;
        window[sample]
            * if channel < bins {
                angle.cos()
            } else {
                -angle.sin()
            } as f32
    };
    let weight = model.literal((0..2 * bins * n_fft).map(weight).collect());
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
