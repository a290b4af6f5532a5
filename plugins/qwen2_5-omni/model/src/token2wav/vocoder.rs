//! BigVGAN. It is not causal, so each of its stages is a program that runs on overlapping windows:
//! a row is kept once the window holds all that it depends on. That gives the samples of one pass,
//! however the mel arrives.

use std::f32::consts::LN_10;

use plugin_api::blueprint::Traits;
use plugin_api::layers::by_phase;
use plugin_api::op::{Conv1d, Extent, Op, Unary};
use plugin_api::windows::WindowBuffer;
use plugin_api::{
    Blueprint, Graph, Io, Kind, Program, Result, Rows, Scope, StageId, Value, WeightFormat,
    WeightId,
};

use super::snake::{self, smooth_snake};
use crate::MODEL_FILE;
use crate::config::VocoderConfig;

/// The kernel size of the first convolution and of the last.
const OUTER_TAPS: usize = 7;
/// A batch is not interrupted, so no call takes more new frames than these.
const PIECE_FRAMES: usize = 256;

/// Turns mel frames into samples.
pub struct Vocoder {
    parts: Vec<Part>,
}

/// One upsampling and its residual blocks.
struct Part {
    program: Program<Rows, Vec<f32>>,
    channels: usize,
    /// The rows of its input that an output depends on, to either side.
    reach: usize,
    /// Its output's values for each row of its input.
    values_per_row: usize,
}

/// One request's progress through the vocoder.
pub struct Stream<'a> {
    parts: &'a [Part],
    /// For each part, the input that it still needs.
    buffers: Vec<WindowBuffer>,
}

impl Vocoder {
    /// Declares a program for each upsampling. `bands` is the mel's width.
    pub fn load(
        config: &VocoderConfig,
        bands: usize,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("token2wav.code2wav_bigvgan_model");
        let last = config.upsample_rates.len() - 1;
        let inner_reach = blocks_reach(config);
        let mut parts = Vec::new();
        let mut channels = bands;
        let mut rows_per_frame = 1;
        for (index, &rate) in config.upsample_rates.iter().enumerate() {
            let taps = config.upsample_kernel_sizes[index];
            let width = config.upsample_initial_channel >> (index + 1);
            let traits = Traits {
                lowest_format: WeightFormat::F16,
                sliceable: false,
                batch_rows: PIECE_FRAMES * rows_per_frame,
            };
            let name = format!("vocode {index}");
            let program = Program::declare(blueprint, stage, &name, traits, |g| {
                let input = g.input(Kind::Floats, channels, Extent::Steps);
                let mut x = input;
                if index == 0 {
                    x = from_mel(g, &scope, x, config.upsample_initial_channel);
                }
                let x = upsample(g, &scope.at("ups").at(index).at(0), x, width, rate, taps);
                let mut x = mean_of_blocks(g, &scope.at("resblocks"), config, index, x);
                if index == last {
                    x = to_samples(g, &scope, x);
                }
                (input, x)
            });
            let after = if index == last {
                snake::REACH + OUTER_TAPS / 2
            } else {
                0
            };
            let before = if index == 0 { OUTER_TAPS / 2 } else { 0 };
            let reach = before + (inner_reach + after + (taps - rate) / 2).div_ceil(rate);
            parts.push(Part {
                program,
                channels,
                reach,
                values_per_row: rate * if index == last { 1 } else { width },
            });
            channels = width;
            rows_per_frame *= rate;
        }
        Self { parts }
    }

    /// The most mel values that one [`Stream::push`] should take.
    pub fn piece_values(&self) -> usize {
        PIECE_FRAMES * self.parts[0].channels
    }

    /// The state before a request's first frame.
    pub fn stream(&self) -> Stream<'_> {
        let buffer = |part: &Part| WindowBuffer::new(part.channels, part.reach);
        Stream {
            parts: &self.parts,
            buffers: self.parts.iter().map(buffer).collect(),
        }
    }
}

impl Stream<'_> {
    /// Takes more mel frames, and gives the samples that no later frame can change.
    pub async fn push(&mut self, io: &Io, mel: &[f32], is_last: bool) -> Result<Vec<f32>> {
        let mut values = mel.to_vec();
        for (part, buffer) in self.parts.iter().zip(&mut self.buffers) {
            let Some((window, input)) = buffer.push(&values, is_last) else {
                values.clear();
                continue;
            };
            let output = part.program.call(io, &io.lane(), input).await?;
            values = output[window.kept_outputs(part.values_per_row)].into();
        }
        Ok(values)
    }
}

/// The rows to either side that an output of [`mean_of_blocks`] depends on.
fn blocks_reach(config: &VocoderConfig) -> usize {
    let mut longest = 0;
    for (taps, dilations) in config.residual_blocks() {
        let unit_reach = |dilation: &usize| taps / 2 * (dilation + 1) + 2 * snake::REACH;
        longest = longest.max(dilations.iter().map(unit_reach).sum());
    }
    longest
}

/// The mean of the residual blocks that follow upsampling number `index`.
fn mean_of_blocks(
    g: &mut Graph,
    scope: &Scope,
    config: &VocoderConfig,
    index: usize,
    x: Value,
) -> Value {
    let count = config.resblock_kernel_sizes.len();
    let mut sum = None;
    for (block, (&taps, dilations)) in config.residual_blocks().enumerate() {
        let y = residual_block(g, &scope.at(index * count + block), x, taps, dilations);
        sum = match sum {
            Some(sum) => Some(g.add(sum, y)),
            None => Some(y),
        };
    }
    g.affine(sum.unwrap_or(x), (count as f32).recip(), 0.0)
}

fn conv(
    g: &mut Graph,
    x: Value,
    weight: WeightId,
    bias: Option<WeightId>,
    dilation: usize,
    padding: usize,
) -> Value {
    let padded = g.pad_rows(x, padding, padding);
    let conv = Conv1d {
        weight,
        bias,
        stride: 1,
        dilation,
        groups: 1,
        history: None,
    };
    g.op(Op::Conv1d(conv), &[padded])
}

/// A convolution that keeps the number of rows. `shape` is its output channels and its taps.
fn centred_conv(
    g: &mut Graph,
    scope: &Scope,
    x: Value,
    shape: [usize; 2],
    dilation: usize,
    is_biased: bool,
) -> Value {
    let [outputs, taps] = shape;
    let inputs = g.channels(x);
    let weight = g.model.stored(scope, "weight", &[outputs, inputs, taps]);
    let bias = is_biased.then(|| g.model.stored(scope, "bias", &[outputs]));
    conv(g, x, weight, bias, dilation, taps / 2 * dilation)
}

/// From natural logarithms to decibels, of which -95 to 20 become -1 to 1.
fn from_mel(g: &mut Graph, scope: &Scope, mel: Value, width: usize) -> Value {
    g.label(mel, "mel");
    let levels = g.affine(mel, 40.0 / (115.0 * LN_10), 75.0 / 115.0);
    let levels = g.unary(
        Unary::Clamp {
            min: -1.0,
            max: 1.0,
        },
        levels,
    );
    centred_conv(
        g,
        &scope.at("conv_pre"),
        levels,
        [width, OUTER_TAPS],
        1,
        true,
    )
}

fn to_samples(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    let x = smooth_snake(g, &scope.at("activation_post"), x);
    centred_conv(g, &scope.at("conv_post"), x, [1, OUTER_TAPS], 1, false)
}

/// A transposed convolution, whose kernel is filled with zeros to a multiple of its rate.
fn upsample(
    g: &mut Graph,
    scope: &Scope,
    x: Value,
    outputs: usize,
    rate: usize,
    taps: usize,
) -> Value {
    let inputs = g.channels(x);
    let overlap = taps.div_ceil(rate);
    let cut = (taps - rate) / 2;
    let mut weight = g.model.stored(scope, "weight", &[inputs, outputs, taps]);
    if overlap * rate > taps {
        let some = g.model.narrowed(weight, 2, 0..overlap * rate - taps);
        let zeros = g
            .model
            .computed(&[inputs, outputs, overlap * rate - taps], |g| {
                let some = g.constant(some);
                g.affine(some, 0.0, 0.0)
            });
        weight = g.model.joined(&[weight, zeros], 2);
    }
    let bias = g.model.stored(scope, "bias", &[outputs]);
    let (weight, bias) = by_phase(g, weight, bias, rate);
    let wide = conv(g, x, weight, Some(bias), 1, overlap - 1);
    let all = g.split_rows(wide, rate);
    g.trim_rows(all, cut, (overlap - 1) * rate - cut)
}

fn residual_block(
    g: &mut Graph,
    scope: &Scope,
    mut x: Value,
    taps: usize,
    dilations: &[usize],
) -> Value {
    let shape = [g.channels(x), taps];
    for (unit, &dilation) in dilations.iter().enumerate() {
        let y = smooth_snake(g, &scope.at("activations").at(2 * unit), x);
        let y = centred_conv(g, &scope.at("convs1").at(unit), y, shape, dilation, true);
        let y = smooth_snake(g, &scope.at("activations").at(2 * unit + 1), y);
        let y = centred_conv(g, &scope.at("convs2").at(unit), y, shape, 1, true);
        x = g.add(x, y);
    }
    x
}
