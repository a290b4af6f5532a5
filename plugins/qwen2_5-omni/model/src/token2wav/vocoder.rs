//! BigVGAN. It is not causal, so each of its stages is a program that runs on overlapping windows: a row is kept once
//! the window holds all that it depends on. That gives the samples of one pass, however the mel arrives.

use std::f32::consts::LN_10;

use plugin_api::blueprint::Traits;
use plugin_api::layers::by_phase;
use plugin_api::op::{Conv1d, Extent, Op, Unary};
use plugin_api::{
    Blueprint, Graph, Io, Kind, ProgramId, Result, Rows, Scope, StageId, Value, WeightFormat,
    WeightId,
};

use super::snake::{self, smooth_snake};
use crate::MODEL_FILE;
use crate::config::VocoderConfig;

/// Of the first convolution and the last.
const OUTER_TAPS: usize = 7;
/// A batch is not interrupted, so no call takes more new frames than these.
const PIECE_FRAMES: usize = 256;

pub struct Vocoder {
    parts: Vec<Part>,
}

struct Part {
    program: ProgramId,
    channels: usize,
    /// The rows of its input that an output depends on, to either side.
    reach: usize,
    /// Its output's values for each row of its input.
    values_per_row: usize,
}

pub struct Stream<'a> {
    /// For each part, the input that it still needs, and how many of those rows it has already answered.
    windows: Vec<(&'a Part, Vec<f32>, usize)>,
}

impl Vocoder {
    pub fn load(
        config: &VocoderConfig,
        bands: usize,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let (scope, last) = (
            Scope::file(MODEL_FILE).at("token2wav.code2wav_bigvgan_model"),
            config.upsample_rates.len() - 1,
        );
        let blocks = || {
            config
                .resblock_kernel_sizes
                .iter()
                .zip(&config.resblock_dilation_sizes)
        };
        let block_reach = |(taps, dilations): (&usize, &Vec<usize>)| {
            dilations
                .iter()
                .map(|dilation| taps / 2 * (dilation + 1) + 2 * snake::REACH)
                .sum()
        };
        let inner_reach: usize = blocks().map(block_reach).max().unwrap_or(0);
        let (mut parts, mut channels, mut rows_per_frame) = (Vec::new(), bands, 1);
        for (index, (&rate, &taps)) in config
            .upsample_rates
            .iter()
            .zip(&config.upsample_kernel_sizes)
            .enumerate()
        {
            let width = config.upsample_initial_channel >> (index + 1);
            let traits = Traits {
                lowest_format: WeightFormat::F16,
                sliceable: false,
                batch_rows: PIECE_FRAMES * rows_per_frame,
            };
            let program = blueprint.program(stage, &format!("vocode {index}"), traits, |g| {
                let mut x = g.input(Kind::Floats, channels, Extent::Steps);
                if index == 0 {
                    x = from_mel(g, &scope, x, config.upsample_initial_channel);
                }
                let x = upsample(g, &scope.at("ups").at(index).at(0), x, width, rate, taps);
                let first_block = index * config.resblock_kernel_sizes.len();
                let mut sum = None;
                for (number, (&taps, dilations)) in (first_block..).zip(blocks()) {
                    let y =
                        residual_block(g, &scope.at("resblocks").at(number), x, taps, dilations);
                    sum = Some(sum.map_or(y, |sum| g.add(sum, y)));
                }
                let mean = g.unary(
                    Unary::Affine {
                        scale: (blocks().count() as f32).recip(),
                        shift: 0.0,
                    },
                    sum.unwrap_or(x),
                );
                vec![if index == last {
                    to_samples(g, &scope, mean)
                } else {
                    mean
                }]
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
            (channels, rows_per_frame) = (width, rows_per_frame * rate);
        }
        Self { parts }
    }

    /// The most of a mel to push at once.
    pub fn piece_values(&self) -> usize {
        PIECE_FRAMES * self.parts[0].channels
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream {
            windows: self
                .parts
                .iter()
                .map(|part| (part, Vec::new(), 0))
                .collect(),
        }
    }
}

impl Stream<'_> {
    /// Gives the samples that are now certain.
    pub async fn push(&mut self, io: &Io, mel: &[f32], is_last: bool) -> Result<Vec<f32>> {
        let mut values = mel.to_vec();
        for (part, window, answered) in &mut self.windows {
            window.append(&mut values);
            let rows = window.len() / part.channels;
            let end = if is_last {
                rows
            } else {
                rows.saturating_sub(part.reach)
            };
            if end > *answered {
                let made = io
                    .call(
                        part.program,
                        &io.lane(),
                        vec![Rows::floats(part.channels, window.clone())],
                    )
                    .await;
                values = made[0].as_floats()?
                    [*answered * part.values_per_row..end * part.values_per_row]
                    .into();
                *answered = end.min(part.reach);
                window.drain(..(end - *answered) * part.channels);
            }
        }
        Ok(values)
    }
}

fn conv(
    g: &mut Graph,
    x: Value,
    (weight, bias): (WeightId, Option<WeightId>),
    dilation: usize,
    padding: usize,
) -> Value {
    let padded = g.pad_rows(x, padding, padding);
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

/// `shape` is its outputs and its taps.
fn centred(
    g: &mut Graph,
    scope: &Scope,
    x: Value,
    shape: [usize; 2],
    dilation: usize,
    is_biased: bool,
) -> Value {
    let ([outputs, taps], inputs) = (shape, g.channels(x));
    let weights = (
        g.model.stored(scope, "weight", &[outputs, inputs, taps]),
        is_biased.then(|| g.model.stored(scope, "bias", &[outputs])),
    );
    conv(g, x, weights, dilation, taps / 2 * dilation)
}

/// From natural logarithms to decibels, of which -95 to 20 become -1 to 1.
fn from_mel(g: &mut Graph, scope: &Scope, mel: Value, width: usize) -> Value {
    g.label(mel, "mel");
    let levels = g.unary(
        Unary::Affine {
            scale: 40.0 / (115.0 * LN_10),
            shift: 75.0 / 115.0,
        },
        mel,
    );
    let levels = g.unary(
        Unary::Clamp {
            min: -1.0,
            max: 1.0,
        },
        levels,
    );
    centred(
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
    centred(g, &scope.at("conv_post"), x, [1, OUTER_TAPS], 1, false)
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
    let (inputs, overlap, cut) = (g.channels(x), taps.div_ceil(rate), (taps - rate) / 2);
    let mut weight = g.model.stored(scope, "weight", &[inputs, outputs, taps]);
    if overlap * rate > taps {
        let some = g.model.narrowed(weight, 2, 0..overlap * rate - taps);
        let zeros = g
            .model
            .computed(&[inputs, outputs, overlap * rate - taps], |g| {
                let some = g.constant(some);
                g.unary(
                    Unary::Affine {
                        scale: 0.0,
                        shift: 0.0,
                    },
                    some,
                )
            });
        weight = g.model.joined(&[weight, zeros], 2);
    }
    let bias = g.model.stored(scope, "bias", &[outputs]);
    let (weight, bias) = by_phase(g, weight, bias, rate);
    let wide = conv(g, x, (weight, Some(bias)), 1, overlap - 1);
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
        let y = centred(g, &scope.at("convs1").at(unit), y, shape, dilation, true);
        let y = smooth_snake(g, &scope.at("activations").at(2 * unit + 1), y);
        let y = centred(g, &scope.at("convs2").at(unit), y, shape, 1, true);
        x = g.add(x, y);
    }
    x
}
