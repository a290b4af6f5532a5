//! Chooses the kernels and tiles among which a matmul's buckets pick.
//!
//! How a sum is split depends only on the op. A bucket chooses the tile, which changes no sum. So a
//! row's result does not depend on its batch.

use plugin_api::WeightFormat;

use super::builder::{Entry, LaunchConfig, WARP_THREADS, WORKGROUP_THREADS};
use crate::device::WORD_BYTES;
use crate::kernel::kernel_file;
use crate::pack::{CHUNK, Matrix, PANEL};
use crate::plan::Grid;

/// A thread loads this many inputs at a time.
pub(super) const INPUTS_PER_LOAD: usize = 8;
/// Enough threads to keep a large GPU's memory busy.
const TARGET_THREADS: usize = 1 << 16;
const WARPS_PER_BLOCK: usize = 8;
/// The tiled kernels take the buckets that have more rows than these.
const FEW_ROWS: usize = 32;
/// With fewer outputs, a tiled kernel would mostly multiply padding.
const MIN_TILED_OUTPUTS: usize = 32;

/// A tile of the CUDA kernel for few rows, which one warp makes.
struct WarpTile {
    rows: usize,
    panels: usize,
    /// The most chunks of 16-bit weights in flight that the registers allow.
    max_depth: usize,
}

#[rustfmt::skip]
const TENSOR_CORE_TILES: [WarpTile; 3] = [
    WarpTile { rows: 8,  panels: 1, max_depth: 8 },
    WarpTile { rows: 16, panels: 2, max_depth: 4 },
    WarpTile { rows: 32, panels: 2, max_depth: 2 },
];

#[rustfmt::skip]
const FMA_TILES: [WarpTile; 3] = [
    WarpTile { rows: 1, panels: 1, max_depth: 8 },
    WarpTile { rows: 4, panels: 1, max_depth: 4 },
    WarpTile { rows: 8, panels: 2, max_depth: 1 },
];

/// A tile of the CUDA kernel for many rows, which one block makes.
struct BlockTile {
    rows: usize,
    columns: usize,
    warp_rows: usize,
    warp_columns: usize,
    /// Up to these rows, a larger tile would leave most of a large GPU without a block.
    max_rows: usize,
}

#[rustfmt::skip]
const SMALL_TILE: BlockTile =
    BlockTile { rows: 64, columns: 64, warp_rows: 32, warp_columns: 32, max_rows: 512 };
#[rustfmt::skip]
const SQUARE_TILE: BlockTile =
    BlockTile { rows: 128, columns: 128, warp_rows: 64, warp_columns: 32, max_rows: usize::MAX };
/// Its sums fill the registers, so it cannot keep a second set for a split sum.
#[rustfmt::skip]
const WIDE_TILE: BlockTile =
    BlockTile { rows: 128, columns: 256, warp_rows: 64, warp_columns: 64, max_rows: usize::MAX };

/// The chunks that are in shared memory, or on their way there.
const CUDA_STAGES: usize = 3;
/// The floats that the tiled kernel adds to each row of results in shared memory.
const RESULT_PADDING: usize = 4;

const WGSL_THREAD_OUTPUTS: usize = 4;
const WGSL_THREAD_ROWS: [usize; 2] = [1, 8];
const WGSL_TILE_ROWS: usize = 32;
const WGSL_TILE_COLUMNS: usize = 64;
/// The pieces that go through workgroup memory together. Every adapter has room for these.
const WGSL_STAGES: usize = 4;

/// What the choice of tiles depends on.
pub(super) struct MatmulShape<'a> {
    pub matrix: &'a Matrix,
    /// The output's rows in the smallest call.
    pub min_rows: usize,
    /// The usual call has enough rows to fill a GPU with no sum split.
    pub has_many_rows: bool,
    /// The inputs can be loaded as whole vectors.
    pub is_aligned: bool,
}

impl MatmulShape<'_> {
    pub fn cuda_configs(&self, tensor_cores: bool) -> Vec<LaunchConfig> {
        let matrix = self.matrix;
        // The estimate is one warp for each panel and each 32 rows.
        let threads = WARP_THREADS * matrix.panels() * self.min_rows.div_ceil(32);
        let split = self.split(threads, matrix.chunks(), WARPS_PER_BLOCK);
        let warp_tiles = if tensor_cores {
            TENSOR_CORE_TILES
        } else {
            FMA_TILES
        };
        let mut configs = Vec::new();
        for tile in warp_tiles {
            configs.push(self.warp_config(&tile, split));
        }
        let outputs = matrix.outputs.len();
        if !tensor_cores || !self.is_aligned || outputs < MIN_TILED_OUTPUTS {
            return configs;
        }
        configs.push(self.block_config(&SMALL_TILE, split));
        let may_be_tall = self.has_many_rows || self.min_rows >= FEW_ROWS;
        if split == 1 && outputs >= 2 * WIDE_TILE.columns {
            configs.push(self.block_config(&WIDE_TILE, split));
        } else if may_be_tall && outputs > SMALL_TILE.columns {
            configs.push(self.block_config(&SQUARE_TILE, split));
        }
        configs
    }

    fn warp_config(&self, tile: &WarpTile, split: usize) -> LaunchConfig {
        let max_depth = if self.matrix.format == WeightFormat::F32 {
            tile.max_depth.div_ceil(2)
        } else {
            tile.max_depth
        };
        let chunks_per_warp = self.matrix.chunks().div_ceil(split);
        let rounds = chunks_per_warp.div_ceil(max_depth);
        LaunchConfig {
            threads: WARP_THREADS * WARPS_PER_BLOCK,
            grid: self.grid(tile.rows, tile.panels * PANEL, WARPS_PER_BLOCK / split),
            max_rows: tile.rows,
            constants: vec![
                ("ROWS", tile.rows.into()),
                ("PANELS", tile.panels.into()),
                ("SPLIT", split.into()),
                ("DEPTH", chunks_per_warp.div_ceil(rounds).into()),
            ],
            entry: Some(few_rows_entry()),
        }
    }

    fn block_config(&self, tile: &BlockTile, split: usize) -> LaunchConfig {
        let input_bytes = tile.rows * CHUNK * WORD_BYTES;
        let weight_bytes = tile.columns / PANEL * self.matrix.tile_bytes();
        let result_bytes = tile.warp_rows * (tile.columns + RESULT_PADDING) * WORD_BYTES;
        let warps = tile.rows / tile.warp_rows * (tile.columns / tile.warp_columns);
        LaunchConfig {
            threads: WARP_THREADS * warps,
            grid: self.grid(tile.rows, tile.columns, 1),
            max_rows: tile.max_rows,
            constants: vec![
                ("ROWS", tile.rows.into()),
                ("COLUMNS", tile.columns.into()),
                ("WARP_ROWS", tile.warp_rows.into()),
                ("WARP_COLUMNS", tile.warp_columns.into()),
                ("SPLIT", split.into()),
                ("STAGES", CUDA_STAGES.into()),
            ],
            entry: Some(tiled_entry(
                result_bytes.max(CUDA_STAGES * (input_bytes + weight_bytes)),
            )),
        }
    }

    pub fn wgsl_configs(&self) -> Vec<LaunchConfig> {
        let matrix = self.matrix;
        let [_, tallest] = WGSL_THREAD_ROWS;
        let threads =
            matrix.panels() * PANEL / WGSL_THREAD_OUTPUTS * self.min_rows.div_ceil(tallest);
        let pieces = matrix.taps * matrix.width.div_ceil(INPUTS_PER_LOAD);
        let split = self.split(threads, pieces, WORKGROUP_THREADS);
        let mut configs = Vec::new();
        for (rows, max_rows) in WGSL_THREAD_ROWS.into_iter().zip([1, FEW_ROWS]) {
            configs.push(LaunchConfig {
                threads: WORKGROUP_THREADS,
                grid: self.grid(rows, WGSL_THREAD_OUTPUTS, WORKGROUP_THREADS / split),
                max_rows,
                constants: vec![("ROWS", rows.into()), ("SPLIT", split.into())],
                entry: Some(few_rows_entry()),
            });
        }
        if matrix.outputs.len() >= MIN_TILED_OUTPUTS {
            configs.push(LaunchConfig {
                threads: WGSL_TILE_ROWS * WGSL_STAGES,
                grid: self.grid(WGSL_TILE_ROWS, WGSL_TILE_COLUMNS, 1),
                max_rows: usize::MAX,
                constants: vec![
                    ("ROWS", WGSL_TILE_ROWS.into()),
                    ("COLUMNS", WGSL_TILE_COLUMNS.into()),
                    ("SPLIT", split.into()),
                    ("STAGES", WGSL_STAGES.into()),
                ],
                entry: Some(tiled_entry(0)),
            });
        }
        configs
    }

    /// How many ways to split each sum: a power of two, up to `max_split`, that brings `threads` up
    /// to [`TARGET_THREADS`] and leaves each way at least two of the `pieces`.
    fn split(&self, threads: usize, pieces: usize, max_split: usize) -> usize {
        if self.has_many_rows {
            return 1;
        }
        let wanted = TARGET_THREADS.div_ceil(threads.max(1)).next_power_of_two();
        let allowed_by_pieces = 1 << (pieces / 2).max(1).ilog2();
        wanted.min(max_split).min(allowed_by_pieces)
    }

    fn grid(&self, tile_rows: usize, tile_outputs: usize, tiles_per_block: usize) -> Grid {
        Grid {
            tile_rows,
            by_sequence: false,
            units_per_tile: self.matrix.groups * self.matrix.outputs.len().div_ceil(tile_outputs),
            units_per_block: tiles_per_block,
        }
    }
}

fn few_rows_entry() -> Entry {
    Entry {
        name: "matmul",
        files: vec![kernel_file!("matmul")],
        shared_bytes: 0,
    }
}

fn tiled_entry(shared_bytes: usize) -> Entry {
    Entry {
        name: "tiled_matmul",
        files: vec![
            kernel_file!(cuda_header "staging"),
            kernel_file!("tiled_matmul"),
        ],
        shared_bytes,
    }
}
