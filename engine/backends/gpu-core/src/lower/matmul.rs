//! Linear layers and convolutions.
//!
//! How the inputs are split among a tile's threads depends only on the op. A bucket chooses the
//! tile's size, which changes no sum. So a row's result does not depend on its batch.

use descant_backend::fuse::Step;
use plugin_api::WeightFormat;
use plugin_api::op::{Conv1d, Op};

use super::builder::{LaunchBuilder, LaunchConfig, WARP_THREADS, WORKGROUP_THREADS};
use super::lowering::Lowering;
use crate::device::{Language, VECTOR_WORDS};
use crate::formula::unary_formula;
use crate::kernel::{Access, Element, kernel_file};
use crate::pack::{Matrix, PANEL};
use crate::plan::{Grid, View};

/// Enough threads to keep a large GPU's memory busy.
const TARGET_THREADS: usize = 1 << 16;
/// A thread loads this many inputs at a time.
const INPUTS_PER_LOAD: usize = 8;
const WARPS_PER_BLOCK: usize = 8;
const WGSL_TILE_OUTPUTS: usize = 4;
const WGSL_TILE_ROWS: [usize; 2] = [1, 8];

/// A tile of the CUDA kernel.
struct Tile {
    rows: usize,
    panels: usize,
    /// The most chunks of 16-bit weights in flight that the registers allow.
    max_depth: usize,
}

#[rustfmt::skip]
const TENSOR_CORE_TILES: [Tile; 3] = [
    Tile { rows: 8,  panels: 1, max_depth: 8 },
    Tile { rows: 16, panels: 2, max_depth: 4 },
    Tile { rows: 32, panels: 2, max_depth: 2 },
];

#[rustfmt::skip]
const FMA_TILES: [Tile; 3] = [
    Tile { rows: 1, panels: 1, max_depth: 8 },
    Tile { rows: 4, panels: 1, max_depth: 4 },
    Tile { rows: 8, panels: 2, max_depth: 1 },
];

/// A convolution, with the ops that are fused before and after it.
struct FusedConv<'a> {
    step: &'a Step,
    conv: Conv1d,
    x: &'a View,
    out: &'a View,
    residual: Option<View>,
}

impl FusedConv<'_> {
    /// Declares what `matmul` and `depthwise` share, for `channels` outputs from `first` on.
    fn bind<'a, 'b>(
        &self,
        kernel: LaunchBuilder<'a, 'b>,
        first: usize,
        channels: usize,
    ) -> LaunchBuilder<'a, 'b> {
        let mut formula = self.step.activation.map_or("x".into(), unary_formula);
        if self.step.gated {
            formula += " * y";
        }
        let residual = self
            .residual
            .as_ref()
            .map(|residual| residual.narrow(first, channels));
        kernel
            .output(&self.out.narrow(first, channels))
            .history(self.conv.history, self.step.node, self.x, Access::Read)
            .constant("STRIDE", self.conv.stride)
            .constant("DILATION", self.conv.dilation)
            .vector_from("bias", self.conv.bias, first)
            .formula(formula)
            .vector_from("scale", self.step.scale, first)
            .optional_input("residual", residual.as_ref(), Element::F32)
    }
}

impl Lowering<'_> {
    pub fn linear_or_conv(&mut self, op: &Op, step: &Step, x: &View, out: &View) {
        let conv = match *op {
            Op::Linear { weight, bias } => Conv1d {
                weight,
                bias,
                stride: 1,
                dilation: 1,
                groups: 1,
                history: None,
            },
            Op::Conv1d(conv) => conv,
            _ => unreachable!("the op is neither a linear layer nor a convolution"),
        };
        let mut matrix = Matrix::new(self.model, conv.weight, conv.groups, self.format);
        let residual = step.residual.map(|residual| self.view(residual));
        let fused = FusedConv {
            step,
            conv,
            x,
            out,
            residual,
        };
        if conv.groups > 1 && matrix.width == 1 {
            self.depthwise(&matrix, &fused);
        } else {
            matrix.gated = step.gated;
            for part in matrix.split(self.device.max_buffer) {
                self.matmul(&part, &fused);
            }
        }
        self.update_history(conv.history, step.node, x);
    }

    fn depthwise(&mut self, matrix: &Matrix, fused: &FusedConv) {
        let channels = fused.out.shape.channels;
        let kernel = self
            .kernel("depthwise")
            .file(kernel_file!("depthwise"))
            .input("x", fused.x);
        fused
            .bind(kernel, 0, channels)
            .constant("TAPS", matrix.taps)
            .constant("OUTPUTS_PER_INPUT", matrix.outputs.len())
            .vector("taps", fused.conv.weight)
            .launch_threads(channels);
    }

    fn matmul(&mut self, matrix: &Matrix, fused: &FusedConv) {
        let FusedConv { step, x, out, .. } = *fused;
        let outputs_per_channel = if step.gated { 2 } else { 1 };
        let first = matrix.outputs.start / outputs_per_channel;
        let channels = matrix.groups * matrix.outputs.len() / outputs_per_channel;
        let up_bias = if step.gated { fused.conv.bias } else { None };
        let is_aligned = matrix.width.is_multiple_of(INPUTS_PER_LOAD)
            && x.start.offset.is_multiple_of(VECTOR_WORDS)
            && x.stride.is_multiple_of(VECTOR_WORDS);
        let min_rows = self.min_rows[out.class];
        let configs = match self.device.language {
            Language::Cuda => cuda_configs(matrix, min_rows, self.uses_tensor_cores(matrix)),
            Language::Wgsl => wgsl_configs(matrix, min_rows),
        };
        let element = match self.device.language {
            Language::Cuda => Element::F32,
            Language::Wgsl => Element::F32x4,
        };
        let kernel = self
            .kernel("matmul")
            .matrix(matrix)
            .file(kernel_file!("matmul"))
            .value("x", x, element, Access::Read);
        fused
            .bind(kernel, first, channels)
            .constant("GROUPS", matrix.groups)
            .constant("ALIGNED", is_aligned)
            .constant("NORMED", step.norm.is_some())
            .constant("EPSILON", step.norm.map_or(0.0, |norm| norm.eps))
            .vector("gain", step.norm.and_then(|norm| norm.weight))
            .constant("GATED", step.gated)
            .vector_from("up_bias", up_bias, out.shape.channels + first)
            .launch_one_of(&configs);
    }
}

/// How many ways to split each sum: a power of two, up to `max_split`, that brings `threads` up to
/// [`TARGET_THREADS`] and leaves each way at least two of the `pieces`.
fn split_k(threads: usize, pieces: usize, max_split: usize) -> usize {
    let wanted = TARGET_THREADS.div_ceil(threads.max(1)).next_power_of_two();
    let allowed_by_pieces = 1 << (pieces / 2).max(1).ilog2();
    wanted.min(max_split).min(allowed_by_pieces)
}

fn grid(matrix: &Matrix, tile_rows: usize, tile_outputs: usize, tiles_per_block: usize) -> Grid {
    Grid {
        tile_rows,
        by_sequence: false,
        units_per_tile: matrix.groups * matrix.outputs.len().div_ceil(tile_outputs),
        units_per_block: tiles_per_block,
    }
}

fn cuda_configs(matrix: &Matrix, min_rows: usize, tensor_cores: bool) -> Vec<LaunchConfig> {
    // The estimate is one warp for each panel and each 32 rows.
    let threads = WARP_THREADS * matrix.panels() * min_rows.div_ceil(32);
    let split = split_k(threads, matrix.chunks(), WARPS_PER_BLOCK);
    let chunks_per_warp = matrix.chunks().div_ceil(split);
    let tiles = if tensor_cores {
        TENSOR_CORE_TILES
    } else {
        FMA_TILES
    };
    let mut configs = Vec::new();
    for tile in tiles {
        let max_depth = if matrix.format == WeightFormat::F32 {
            tile.max_depth.div_ceil(2)
        } else {
            tile.max_depth
        };
        let rounds = chunks_per_warp.div_ceil(max_depth);
        configs.push(LaunchConfig {
            threads: WARP_THREADS * WARPS_PER_BLOCK,
            grid: grid(
                matrix,
                tile.rows,
                tile.panels * PANEL,
                WARPS_PER_BLOCK / split,
            ),
            constants: vec![
                ("ROWS", tile.rows.into()),
                ("PANELS", tile.panels.into()),
                ("SPLIT", split.into()),
                ("DEPTH", chunks_per_warp.div_ceil(rounds).into()),
            ],
        });
    }
    configs
}

fn wgsl_configs(matrix: &Matrix, min_rows: usize) -> Vec<LaunchConfig> {
    let [_, tallest] = WGSL_TILE_ROWS;
    let threads = matrix.panels() * PANEL / WGSL_TILE_OUTPUTS * min_rows.div_ceil(tallest);
    let pieces = matrix.taps * matrix.width.div_ceil(INPUTS_PER_LOAD);
    let split = split_k(threads, pieces, WORKGROUP_THREADS);
    let mut configs = Vec::new();
    for rows in WGSL_TILE_ROWS {
        configs.push(LaunchConfig {
            threads: WORKGROUP_THREADS,
            grid: grid(matrix, rows, WGSL_TILE_OUTPUTS, WORKGROUP_THREADS / split),
            constants: vec![("ROWS", rows.into()), ("SPLIT", split.into())],
        });
    }
    configs
}
