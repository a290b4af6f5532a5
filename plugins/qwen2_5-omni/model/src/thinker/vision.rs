//! The vision encoder. Most of it attends within small windows, and a few layers across a whole
//! frame.
//!
//! There are no masks, so it is cut at each of those layers: between them every window is a
//! sequence of its own.

use std::ops::Range;

use plugin_api::blueprint::Traits;
use plugin_api::chat::{ImageInputSpec, Media, VideoInputSpec};
use plugin_api::layers::{linear, rms_norm, stacked_linear};
use plugin_api::op::{Attention, AttentionMask, Axis, Extent, Op, Regroup, RopeStyle, Unary};
use plugin_api::{
    Blueprint, Fields, Graph, Io, Kind, Program, Result, Rows, Scope, StageId, Value, WeightFormat,
};

use crate::MODEL_FILE;
use crate::config::{Preprocessor, VisionConfig};

const EPS: f32 = 1e-6;
/// Red, green and blue.
const COLOURS: usize = 3;

/// Turns an image or a video into rows of the thinker's input.
pub struct VisionEncoder {
    config: VisionConfig,
    preprocessor: Preprocessor,
    max_pixels: usize,
    segments: Vec<Segment>,
}

plugin_api::operands! {
    /// One sequence of patches: a window, or a whole frame.
    struct SegmentInputs, SegmentInputValues {
        /// The pixels for the first segment, and the previous segment's output for the others.
        x: Rows,
        /// Each patch's row and column.
        places: Rows,
    }
}

/// Consecutive layers whose attention has the same extent.
struct Segment {
    program: Program<SegmentInputs, Rows>,
    sees_whole_frame: bool,
}

/// The size of an image or a video, in tokens.
#[derive(Clone, Copy, Default)]
pub struct Grid {
    /// Groups of `temporal_patch_size` frames.
    pub times: usize,
    /// The height.
    pub rows: usize,
    /// The width.
    pub columns: usize,
}

/// A frame's tokens, window after window.
struct Windows {
    /// Each token's row and column.
    tokens: Vec<[usize; 2]>,
    /// Each window's patches.
    spans: Vec<Range<usize>>,
}

impl VisionEncoder {
    /// Declares a program for each segment. `outputs` is the thinker's width.
    pub fn load(
        config: &VisionConfig,
        preprocessor: Preprocessor,
        outputs: usize,
        options: &Fields,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("thinker.visual");
        // The cuts count halves of blocks: attention, and then the MLP.
        let mut cuts = vec![0];
        for block in 0..config.depth {
            if config.fullatt_block_indexes.contains(&block) {
                cuts.extend([2 * block, 2 * block + 1]);
            }
        }
        cuts.push(2 * config.depth);
        let traits = Traits {
            lowest_format: WeightFormat::Bf16,
            sliceable: false,
            batch_rows: 256,
        };
        let mut segments = Vec::new();
        for (index, ends) in cuts.windows(2).enumerate() {
            let program =
                Program::declare(blueprint, stage, &format!("see {index}"), traits, |g| {
                    let width = if index == 0 {
                        patch_width(config)
                    } else {
                        config.hidden_size
                    };
                    let input = g.input(Kind::Floats, width, Extent::Steps);
                    let mut x = input;
                    if index == 0 {
                        x = embed(g, &scope, config, x);
                    }
                    let places = g.input(Kind::Ids, 2, Extent::Steps);
                    let angles = angles(g, config, places);
                    for half in ends[0]..ends[1] {
                        let block = scope.at("blocks").at(half / 2);
                        let branch = if half % 2 == 0 {
                            attend(g, &block, config, x, angles)
                        } else {
                            mlp(g, &block, config, x)
                        };
                        x = g.add(x, branch);
                    }
                    if index == cuts.len() - 2 {
                        x = merge(g, &scope.at("merger"), config, x, outputs);
                    }
                    (SegmentInputValues { x: input, places }, x)
                });
            segments.push(Segment {
                program,
                sees_whole_frame: index % 2 == 1,
            });
        }
        Self {
            config: config.clone(),
            preprocessor,
            max_pixels: options.count("max_pixels").unwrap_or(usize::MAX),
            segments,
        }
    }

    fn token_side(&self) -> usize {
        self.config.patch_size * self.config.spatial_merge_size
    }

    fn sizing(&self, min_tokens: usize, max_tokens: usize) -> ImageInputSpec {
        let token_side = self.token_side();
        let area = token_side.pow(2);
        ImageInputSpec {
            token_side,
            min_pixels: min_tokens * area,
            max_pixels: self.max_pixels.min(max_tokens * area),
        }
    }

    /// How the host is to resize an image. The bounds are the publisher's.
    pub fn image_spec(&self) -> ImageInputSpec {
        self.sizing(4, 16_384)
    }

    /// How the host is to sample and resize a video. The bounds are the publisher's.
    pub fn video_spec(&self) -> VideoInputSpec {
        VideoInputSpec {
            sizing: self.sizing(128, 768),
            frames_a_second: 2.0,
            frames_per_token: self.config.temporal_patch_size,
            min_frames: 4,
            max_frames: 768,
            total_pixels: 230_400 * self.token_side().pow(2),
        }
    }

    /// The tokens that an image or a video takes.
    pub fn grid(&self, media: &Media) -> Grid {
        Grid {
            times: media.frames.div_ceil(self.config.temporal_patch_size),
            rows: media.height / self.token_side(),
            columns: media.width / self.token_side(),
        }
    }

    /// Encodes an image or a video, and gives a row for each token, in the grid's order.
    pub async fn encode(&self, io: &Io, media: &Media) -> Result<Vec<f32>> {
        let Grid {
            times,
            rows,
            columns,
        } = self.grid(media);
        let windows = self.windows(rows, columns);
        let places = self.patch_places(&windows).flatten().map(|at| at as i32);
        let places = Rows::ids(2, places.collect());
        let lanes: Vec<_> = windows.spans.iter().map(|_| io.lane()).collect();
        let whole_frame = 0..places.len();
        let mut encoded = Vec::new();
        for time in 0..times {
            let mut x = io.blocking(|| self.patches(media, time, &windows)).await;
            for segment in &self.segments {
                let spans = if segment.sees_whole_frame {
                    std::slice::from_ref(&whole_frame)
                } else {
                    &windows.spans
                };
                let inputs = spans.iter().map(|span| SegmentInputs {
                    x: x.slice(span.clone()),
                    places: places.slice(span.clone()),
                });
                let sequences = lanes.iter().zip(inputs).collect();
                let outputs = segment.program.call_each(io, sequences).await?;
                let values = outputs
                    .iter()
                    .map(Rows::as_floats)
                    .collect::<Result<Vec<_>>>()?;
                x = Rows::floats(outputs[0].channels, values.concat());
            }
            let first = encoded.len();
            let width = x.channels;
            encoded.resize(first + rows * columns * width, 0.0);
            for ([row, column], values) in windows.tokens.iter().zip(x.as_floats()?.chunks(width)) {
                let start = first + (row * columns + column) * width;
                encoded[start..start + width].copy_from_slice(values);
            }
        }
        Ok(encoded)
    }

    fn windows(&self, rows: usize, columns: usize) -> Windows {
        let side = self.config.window_size / self.token_side();
        let patches_per_token = self.config.spatial_merge_size.pow(2);
        let mut tokens = Vec::new();
        let mut spans = Vec::new();
        for top in (0..rows).step_by(side) {
            for left in (0..columns).step_by(side) {
                let first = tokens.len();
                for row in top..rows.min(top + side) {
                    for column in left..columns.min(left + side) {
                        tokens.push([row, column]);
                    }
                }
                spans.push(first * patches_per_token..tokens.len() * patches_per_token);
            }
        }
        Windows { tokens, spans }
    }

    /// Each patch's row and column, window after window.
    fn patch_places(&self, windows: &Windows) -> impl Iterator<Item = [usize; 2]> {
        let side = self.config.spatial_merge_size;
        windows.tokens.iter().flat_map(move |&[row, column]| {
            (0..side * side).map(move |at| [row * side + at / side, column * side + at % side])
        })
    }

    /// A row of normalised pixels for each patch, ordered by colour, frame, row and column. An
    /// image's one frame is repeated.
    fn patches(&self, media: &Media, time: usize, windows: &Windows) -> Rows {
        let side = self.config.patch_size;
        let depth = self.config.temporal_patch_size;
        let mut values = Vec::new();
        for [row, column] in self.patch_places(windows) {
            for colour in 0..COLOURS {
                let mean = self.preprocessor.image_mean[colour];
                let deviation = self.preprocessor.image_std[colour];
                for line in 0..depth * side {
                    let frame = (time * depth + line / side).min(media.frames - 1);
                    let y = frame * media.height + row * side + line % side;
                    let first = y * media.width + column * side;
                    let pixels = &media.pixels[COLOURS * first..][..COLOURS * side];
                    let levels = pixels.iter().skip(colour).step_by(COLOURS);
                    values
                        .extend(levels.map(|&level| (f32::from(level) / 255.0 - mean) / deviation));
                }
            }
        }
        Rows::floats(patch_width(&self.config), values)
    }
}

/// The number of values in one patch.
fn patch_width(config: &VisionConfig) -> usize {
    COLOURS * config.temporal_patch_size * config.patch_size.pow(2)
}

fn embed(g: &mut Graph, scope: &Scope, config: &VisionConfig, patches: Value) -> Value {
    let shape = [
        config.hidden_size,
        COLOURS,
        config.temporal_patch_size,
        config.patch_size,
        config.patch_size,
    ];

    g.label(patches, "patches");
    let weight = g.model.stored(scope, "patch_embed.proj.weight", &shape);
    let weight = g
        .model
        .reshaped(weight, &[config.hidden_size, patch_width(config)]);
    g.linear(patches, weight, None)
}

/// Half of the pairs turn by the patch's row, and half by its column.
fn angles(g: &mut Graph, config: &VisionConfig, places: Value) -> Value {
    let pairs_per_axis = config.hidden_size / config.num_heads / 4;
    let mut frequencies = Vec::new();
    let mut columns = Vec::new();
    for axis in 0..2 {
        for pair in 0..pairs_per_axis {
            frequencies.push(1e4f64.powf(-(pair as f64) / pairs_per_axis as f64) as f32);
            columns.push(axis);
        }
    }
    let frequencies = g.model.literal(frequencies);
    g.op(
        Op::Angles {
            frequencies,
            columns,
        },
        &[places],
    )
}

fn attend(g: &mut Graph, block: &Scope, config: &VisionConfig, x: Value, angles: Value) -> Value {
    let width = config.hidden_size;
    let heads = config.num_heads;
    let normed = rms_norm(g, &block.at("norm1"), x, width, EPS);
    let projected = stacked_linear(
        g,
        &["q", "k", "v"].map(|name| (block.at("attn").at(name), width)),
        normed,
        true,
    );
    let [q, k, v] = [0, 1, 2].map(|part| g.slice(projected, part * width..(part + 1) * width));
    let [q, k] = [q, k].map(|part| {
        g.op(
            Op::Rope {
                heads,
                style: RopeStyle::Halves,
            },
            &[part, angles],
        )
    });
    let head_size = width / heads;
    let attention = Attention {
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        mask: AttentionMask::FULL,
        cache: None,
    };
    let mixed = g.op(Op::Attention(attention), &[q, k, v]);
    linear(g, &block.at("attn.proj"), mixed, width, true)
}

fn mlp(g: &mut Graph, block: &Scope, config: &VisionConfig, x: Value) -> Value {
    let normed = rms_norm(g, &block.at("norm2"), x, config.hidden_size, EPS);
    let parts =
        ["mlp.gate_proj", "mlp.up_proj"].map(|name| (block.at(name), config.intermediate_size));
    let both = stacked_linear(g, &parts, normed, true);
    let gated = g.op(Op::Glu(Unary::Silu), &[both]);
    linear(
        g,
        &block.at("mlp.down_proj"),
        gated,
        config.hidden_size,
        true,
    )
}

/// Joins the patches of each token, and projects them to the thinker's width.
fn merge(g: &mut Graph, scope: &Scope, config: &VisionConfig, x: Value, outputs: usize) -> Value {
    let normed = rms_norm(g, &scope.at("ln_q"), x, config.hidden_size, EPS);
    let factor = config.spatial_merge_size.pow(2);
    let joined = g.op(
        Op::Regroup(Regroup {
            factor,
            to: Axis::Channels,
            channel_major: false,
        }),
        &[normed],
    );
    let wide = linear(
        g,
        &scope.at("mlp.0"),
        joined,
        factor * config.hidden_size,
        true,
    );
    let wide = g.unary(Unary::Gelu, wide);
    linear(g, &scope.at("mlp.2"), wide, outputs, true)
}
