//! The HiFi-GAN decoder, from frames to samples.
//!
//! The decoder is two programs. The front looks ten frames to each side, but has few rows. The back
//! has most of the work and of the memory, and looks only a frame or two aside, so it can run in
//! short windows at little extra cost.

use plugin_api::layers::by_phase;
use plugin_api::op::{Conv1d, Op, Unary};
use plugin_api::{Blueprint, Graph, Result, Value, WeightId, require};

use super::conv::{Conv, TransposedConv, add_speaker};
use super::file::Reader;

const ACTIVATION: Unary = Unary::LeakyRelu(0.1);
const LAST_ACTIVATION: Unary = Unary::LeakyRelu(0.01);
/// The most samples that the last convolution gives in one row. A CPU's kernels compute 16 outputs
/// for the price of one.
const SAMPLES_SIDE_BY_SIDE: usize = 16;

/// The weights of the module `dec`.
pub struct Decoder {
    input: Conv,
    speaker_projection: Option<Conv>,
    /// The first level is in the front, and the other levels are in the back.
    levels: Vec<Level>,
    output: Conv,
}

/// Raises the rate, and sums several residual blocks.
///
/// The network takes their mean. The division is folded into the next convolution's weights, which
/// a leaky ReLU allows.
struct Level {
    upsample: TransposedConv,
    blocks: Vec<ResidualBlock>,
}

/// A sequence of residual units. A unit has two convolutions in `high` voices, and otherwise one.
struct ResidualBlock {
    units: Vec<Vec<Conv>>,
}

/// How a part of the decoder relates its output's rows to its input's.
pub struct Geometry {
    /// The output rows for each input row.
    pub upsampling: usize,
    /// The input rows on each side that affect one row's outputs.
    pub reach: usize,
}

impl Decoder {
    /// Declares the weights, and counts the levels and blocks from the file.
    pub fn read(reader: &mut Reader) -> Result<Self> {
        let level_count = reader.count(|index| format!("dec.ups.{index}.bias"));
        let mut blocks = Vec::new();
        while let Some(block) =
            ResidualBlock::read(reader, &format!("dec.resblocks.{}", blocks.len()))?
        {
            blocks.push(block);
        }
        let is_even =
            level_count > 0 && !blocks.is_empty() && blocks.len().is_multiple_of(level_count);
        require!(
            is_even,
            "its decoder has {} residual blocks for {level_count} rates",
            blocks.len()
        );
        let blocks_per_level = blocks.len() / level_count;

        let mut levels = Vec::new();
        for index in 0..level_count {
            let mut upsample = reader.transposed_conv(&format!("dec.ups.{index}"))?;
            if index > 0 {
                upsample.weight = divided(reader.blueprint, upsample.weight, blocks_per_level);
            }
            levels.push(Level {
                upsample,
                blocks: blocks.drain(..blocks_per_level).collect(),
            });
        }
        let mut output = reader.conv("dec.conv_post")?;
        require!(
            output.outputs == 1,
            "its decoder gives {} channels",
            output.outputs
        );
        output.weight = divided(reader.blueprint, output.weight, blocks_per_level);
        Ok(Self {
            input: reader.conv("dec.conv_pre")?,
            speaker_projection: reader.optional_conv("dec.cond")?,
            levels,
            output,
        })
    }

    /// The input convolution and the first level.
    pub fn front(&self, g: &mut Graph, frames: Value, speaker: Option<Value>) -> Value {
        let x = self.input.apply(g, frames);
        let x = add_speaker(g, x, self.speaker_projection, speaker);
        self.levels[0].apply(g, x)
    }

    /// The channels that the front gives and the back takes.
    pub fn middle_width(&self) -> usize {
        self.levels[0].blocks[0].units[0][0].outputs
    }

    /// The remaining levels and the output convolution, which gives samples.
    pub fn back(&self, g: &mut Graph, mut x: Value) -> Value {
        for level in &self.levels[1..] {
            x = level.apply(g, x);
        }
        let x = g.unary(LAST_ACTIVATION, x);
        // The largest power of two that divides every window's number of samples.
        let count = 1 << self.back_geometry().upsampling.trailing_zeros();
        let x = self
            .output
            .apply_side_by_side(g, x, SAMPLES_SIDE_BY_SIDE.min(count));
        g.unary(Unary::Tanh, x)
    }

    /// How the output of [`Self::front`] relates to frames.
    pub fn front_geometry(&self) -> Geometry {
        geometry(self.input.reach(), &self.levels[..1], 0)
    }

    /// How samples relate to the input rows of [`Self::back`].
    pub fn back_geometry(&self) -> Geometry {
        geometry(0, &self.levels[1..], self.output.reach())
    }
}

/// The geometry of some levels between two convolutions that have the given reaches.
fn geometry(reach_before: usize, levels: &[Level], reach_after: usize) -> Geometry {
    let mut upsampling = 1;
    // In rows of the current rate.
    let mut reach = reach_before;
    for level in levels {
        upsampling *= level.upsample.stride;
        reach = reach * level.upsample.stride + level.reach();
    }
    Geometry {
        upsampling,
        reach: (reach + reach_after).div_ceil(upsampling),
    }
}

/// A convolution's weight divided by `divisor`, computed at load.
fn divided(blueprint: &mut Blueprint, weight: WeightId, divisor: usize) -> WeightId {
    let shape = blueprint.shape_of(weight).to_vec();
    let matrix = blueprint.reshaped(weight, &[shape[0], shape[1] * shape[2]]);
    blueprint.computed(&shape, |g| {
        let values = g.constant(matrix);
        g.affine(values, (divisor as f32).recip(), 0.0)
    })
}

impl Level {
    /// The rows that the transposed convolution drops at each end.
    fn trimmed_rows(&self) -> usize {
        (self.upsample.taps - self.upsample.stride) / 2
    }

    /// The level's reach, in rows of its output.
    fn reach(&self) -> usize {
        let block_reach = self.blocks.iter().map(ResidualBlock::reach).max();
        self.trimmed_rows() + block_reach.unwrap_or(0)
    }

    fn apply(&self, g: &mut Graph, x: Value) -> Value {
        let x = self.upsampled(g, x);
        let mut sum = self.blocks[0].apply(g, x);
        for block in &self.blocks[1..] {
            let y = block.apply(g, x);
            sum = g.add(sum, y);
        }
        sum
    }

    /// The transposed convolution runs as an ordinary one that gives `stride` rows side by side.
    fn upsampled(&self, g: &mut Graph, x: Value) -> Value {
        let TransposedConv {
            weight,
            bias,
            taps,
            stride,
        } = self.upsample;
        let (weight, bias) = by_phase(g, weight, bias, stride);
        let padding = taps / stride - 1;
        let x = g.unary(ACTIVATION, x);
        let x = g.pad_rows(x, padding, padding);
        let conv = Conv1d {
            weight,
            bias: Some(bias),
            stride: 1,
            dilation: 1,
            groups: 1,
            history: None,
        };
        let side_by_side = g.op(Op::Conv1d(conv), &[x]);
        let rows = g.split_rows(side_by_side, stride);
        g.trim_rows(rows, self.trimmed_rows(), self.trimmed_rows())
    }
}

impl ResidualBlock {
    /// `None` if the file has no such block.
    fn read(reader: &mut Reader, module: &str) -> Result<Option<Self>> {
        let has_pairs = reader.has(&format!("{module}.convs1.0.bias"));
        let lists: &[&str] = if has_pairs {
            &["convs1", "convs2"]
        } else {
            &["convs"]
        };
        let count = reader.count(|index| format!("{module}.{}.{index}.bias", lists[0]));
        if count == 0 {
            return Ok(None);
        }
        let mut units = Vec::new();
        for index in 0..count {
            let mut unit = Vec::new();
            for list in lists {
                unit.push(reader.conv(&format!("{module}.{list}.{index}"))?);
            }
            units.push(unit);
        }
        Ok(Some(Self { units }))
    }

    fn reach(&self) -> usize {
        self.units.iter().flatten().map(Conv::reach).sum()
    }

    fn apply(&self, g: &mut Graph, mut x: Value) -> Value {
        for unit in &self.units {
            let mut y = x;
            for conv in unit {
                y = g.unary(ACTIVATION, y);
                y = conv.apply(g, y);
            }
            x = g.add(x, y);
        }
        x
    }
}
