//! The vision encoder. Most of it attends within small windows, and a few layers across a whole frame.
//!
//! There are no masks, so it is cut at each of those layers: between them every window is a sequence of its own.

use std::ops::Range;

use plugin_api::blueprint::Traits;
use plugin_api::chat::{ImageInputSpec, Media, VideoInputSpec};
use plugin_api::layers::{linear, rms_norm, stacked_linear};
use plugin_api::op::{Attention, AttentionMask, Axis, Extent, Op, Regroup, RopeStyle, Unary};
use plugin_api::{
    Blueprint, Fields, Graph, Io, Kind, ProgramId, Result, Rows, Scope, StageId, Value,
    WeightFormat,
};

use crate::MODEL_FILE;
use crate::config::{Preprocessor, VisionConfig};

const EPS: f32 = 1e-6;

pub struct VisionEncoder {
    config: VisionConfig,
    colours: Preprocessor,
    max_pixels: usize,
    /// Each takes rows and their places. Those at odd indices are for a whole frame.
    programs: Vec<ProgramId>,
}

/// A frame's tokens, window after window.
struct Windows {
    /// Each token's row and column.
    tokens: Vec<[usize; 2]>,
    /// Each window's patches.
    spans: Vec<Range<usize>>,
}

impl VisionEncoder {
    pub fn load(
        config: &VisionConfig,
        colours: Preprocessor,
        outputs: usize,
        options: &Fields,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("thinker.visual");
        // In halves of blocks: attention, and then the MLP.
        let full = (0..config.depth).filter(|block| config.fullatt_block_indexes.contains(block));
        let cuts = Vec::from_iter(
            [0].into_iter()
                .chain(full.flat_map(|block| [2 * block, 2 * block + 1]))
                .chain([2 * config.depth]),
        );
        let traits = Traits {
            lowest_format: WeightFormat::Bf16,
            sliceable: false,
            batch_rows: 256,
        };
        let program = |(index, ends): (usize, &[usize])| {
            blueprint.program(stage, &format!("see {index}"), traits, |g| {
                let mut x = if index == 0 {
                    embed(g, &scope, config)
                } else {
                    g.input(Kind::Floats, config.hidden_size, Extent::Steps)
                };
                let angles = angles(g, config);
                for half in ends[0]..ends[1] {
                    let block = scope.at("blocks").at(half / 2);
                    let branch = if half % 2 == 0 {
                        attend(g, &block, config, x, angles)
                    } else {
                        mlp(g, &block, config, x)
                    };
                    x = g.add(x, branch);
                }
                vec![if index == cuts.len() - 2 {
                    merge(g, &scope.at("merger"), config, x, outputs)
                } else {
                    x
                }]
            })
        };
        let programs = cuts.windows(2).enumerate().map(program).collect();
        Self {
            config: config.clone(),
            colours,
            max_pixels: options.count("max_pixels").unwrap_or(usize::MAX),
            programs,
        }
    }

    fn token_side(&self) -> usize {
        self.config.patch_size * self.config.spatial_merge_size
    }

    /// The bounds are the publisher's, in tokens.
    pub fn offer(&self) -> (ImageInputSpec, VideoInputSpec) {
        let (token_side, area) = (self.token_side(), self.token_side().pow(2));
        let sizing = |least: usize, most: usize| ImageInputSpec {
            token_side,
            min_pixels: least * area,
            max_pixels: self.max_pixels.min(most * area),
        };
        let filming = VideoInputSpec {
            sizing: sizing(128, 768),
            frames_a_second: 2.0,
            frames_per_token: self.config.temporal_patch_size,
            min_frames: 4,
            max_frames: 768,
            total_pixels: 230_400 * area,
        };
        (sizing(4, 16_384), filming)
    }

    /// In tokens: times, rows and columns.
    pub fn grid(&self, media: &Media) -> [usize; 3] {
        [
            media.frames.div_ceil(self.config.temporal_patch_size),
            media.height / self.token_side(),
            media.width / self.token_side(),
        ]
    }

    /// A row for each token, in the grid's order.
    pub async fn encode(&self, io: &Io, media: &Media) -> Result<Vec<f32>> {
        let [times, rows, columns] = self.grid(media);
        let (windows, mut encoded) = (self.windows(rows, columns), Vec::new());
        let places = Rows::ids(
            2,
            self.patch_places(&windows)
                .flatten()
                .map(|at| at as i32)
                .collect(),
        );
        let (lanes, whole) = (
            Vec::from_iter(windows.spans.iter().map(|_| io.lane())),
            0..places.len(),
        );
        for time in 0..times {
            let mut x = io.blocking(|| self.patches(media, time, &windows)).await;
            for (index, &program) in self.programs.iter().enumerate() {
                let spans = if index % 2 == 1 {
                    std::slice::from_ref(&whole)
                } else {
                    &windows.spans
                };
                let inputs = spans
                    .iter()
                    .map(|span| vec![x.slice(span.clone()), places.slice(span.clone())]);
                let outputs = io
                    .call_each(program, lanes.iter().zip(inputs).collect())
                    .await;
                let values = outputs
                    .iter()
                    .map(|output| output[0].as_floats())
                    .collect::<Result<Vec<_>>>()?;
                x = Rows::floats(outputs[0][0].channels, values.concat());
            }
            let (first, width) = (encoded.len(), x.channels);
            encoded.resize(first + rows * columns * width, 0.0);
            for ([row, column], values) in windows.tokens.iter().zip(x.as_floats()?.chunks(width)) {
                encoded[first + (row * columns + column) * width..][..width]
                    .copy_from_slice(values);
            }
        }
        Ok(encoded)
    }

    fn windows(&self, rows: usize, columns: usize) -> Windows {
        let (side, patches) = (
            self.config.window_size / self.token_side(),
            self.config.spatial_merge_size.pow(2),
        );
        let mut windows = Windows {
            tokens: Vec::new(),
            spans: Vec::new(),
        };
        for (top, left) in (0..rows)
            .step_by(side)
            .flat_map(|top| (0..columns).step_by(side).map(move |left| (top, left)))
        {
            let first = windows.tokens.len();
            windows.tokens.extend(
                (top..rows.min(top + side)).flat_map(|row| {
                    (left..columns.min(left + side)).map(move |column| [row, column])
                }),
            );
            windows
                .spans
                .push(first * patches..windows.tokens.len() * patches);
        }
        windows
    }

    fn patch_places(&self, windows: &Windows) -> impl Iterator<Item = [usize; 2]> {
        let side = self.config.spatial_merge_size;
        windows.tokens.iter().flat_map(move |&[row, column]| {
            (0..side * side).map(move |at| [row * side + at / side, column * side + at % side])
        })
    }

    /// Each by colour, frame, row and column. An image's one frame is repeated.
    fn patches(&self, media: &Media, time: usize, windows: &Windows) -> Rows {
        let (side, depth, mut values) = (
            self.config.patch_size,
            self.config.temporal_patch_size,
            Vec::new(),
        );
        for [row, column] in self.patch_places(windows) {
            for (colour, (mean, spread)) in self
                .colours
                .image_mean
                .into_iter()
                .zip(self.colours.image_std)
                .enumerate()
            {
                for line in 0..depth * side {
                    let frame = (time * depth + line / side).min(media.frames - 1);
                    let first = (frame * media.height + row * side + line % side) * media.width
                        + column * side;
                    let pixels = media.pixels[3 * first..][..3 * side]
                        .iter()
                        .skip(colour)
                        .step_by(3);
                    values.extend(pixels.map(|&level| (f32::from(level) / 255.0 - mean) / spread));
                }
            }
        }
        Rows::floats(3 * depth * side * side, values)
    }
}

fn embed(g: &mut Graph, scope: &Scope, config: &VisionConfig) -> Value {
    let shape = [
        config.hidden_size,
        3,
        config.temporal_patch_size,
        config.patch_size,
        config.patch_size,
    ];
    let inputs = shape[1..].iter().product();
    let patches = g.input(Kind::Floats, inputs, Extent::Steps);
    g.label(patches, "patches");
    let weight = g.model.stored(scope, "patch_embed.proj.weight", &shape);
    let weight = g.model.reshaped(weight, &[config.hidden_size, inputs]);
    g.linear(patches, weight, None)
}

/// Half of the pairs turn by the patch's row, and half by its column.
fn angles(g: &mut Graph, config: &VisionConfig) -> Value {
    let (places, each) = (
        g.input(Kind::Ids, 2, Extent::Steps),
        config.hidden_size / config.num_heads / 4,
    );
    let frequencies = g.model.literal(
        (0..2 * each)
            .map(|at| 1e4f64.powf(-((at % each) as f64) / each as f64) as f32)
            .collect(),
    );
    g.op(
        Op::Angles {
            frequencies,
            columns: (0..2 * each).map(|at| at / each).collect(),
        },
        &[places],
    )
}

fn attend(g: &mut Graph, block: &Scope, config: &VisionConfig, x: Value, angles: Value) -> Value {
    let (width, heads) = (config.hidden_size, config.num_heads);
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
                pairing: RopeStyle::Halves,
            },
            &[part, angles],
        )
    });
    let head_size = width / heads;
    let attention = Attention {
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        sight: AttentionMask::FULL,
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
