//! The kernels in plain Rust: the fallback, and the definition of what the SIMD kernels compute.

use descant_backend::quantise::BLOCK;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::kernel::{Kernel, Operands, Sums, Tile};
use super::layout::{
    BYTE_BLOCK_WORDS, Encoding, INPUT_HEADER_WORDS, PANEL, block_bytes, scale_bytes,
};

const MAX_TILE_ROWS: usize = 6;

/// Each output's weights for a pair of inputs.
type Pair<T> = [[T; 2]; PANEL];

/// The most rows of a tile, and its panels, in a matmul of this many rows.
pub(crate) fn tile_shape(rows: usize) -> (usize, usize) {
    (rows.min(MAX_TILE_ROWS), 1)
}

/// The kernel for a tile of one panel and any number of rows.
pub(crate) fn kernel(encoding: Encoding) -> Kernel {
    match encoding {
        Encoding::Q4 => integers::<4>,
        Encoding::Q8 => integers::<8>,
        Encoding::Q8ByQ8 => bytes_by_bytes,
        Encoding::Q16 => integers::<16>,
        Encoding::Bf16 => |operands, tile, sums| floats(operands, tile, sums, widen_bf16),
        Encoding::F32 => |operands, tile, sums| floats(operands, tile, sums, |weight: f32| weight),
    }
}

#[inline(always)]
fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

fn floats<E: bytemuck::Pod>(
    operands: &Operands,
    tile: &Tile,
    sums: &mut Sums,
    widen: impl Fn(E) -> f32,
) {
    let Operands { matrix, x, .. } = operands;
    let panel: &[[E; PANEL]] = bytemuck::cast_slice(matrix.panel(tile.panel));
    for (sums, start) in sums.0.iter_mut().zip(&x.starts[tile.row..][..tile.rows]) {
        let mut totals = [0.0; PANEL];
        for (tap, columns) in panel.chunks_exact(matrix.layout.width).enumerate() {
            let inputs = &x.values[(start + tap * x.dilation) * x.row_len..];
            for (weights, input) in columns.iter().zip(inputs) {
                for (total, &weight) in totals.iter_mut().zip(weights) {
                    *total += input * widen(weight);
                }
            }
        }
        *sums = totals;
    }
}

fn integers<const BITS: usize>(operands: &Operands, tile: &Tile, sums: &mut Sums) {
    let Operands {
        matrix,
        x,
        quantised,
    } = operands;
    let layout = &matrix.layout;
    let block_words = layout.input_block_words();
    sums.0[..tile.rows].fill([0.0; PANEL]);
    let blocks = matrix
        .panel(tile.panel)
        .chunks_exact(block_bytes(BITS, layout.block_len));
    for (index, block) in blocks.enumerate() {
        let tap = index / layout.blocks;
        let first_word = index % layout.blocks * block_words;
        let (packed_scales, weights) = block.split_at(scale_bytes(BITS));
        let mut scales = [0.0; PANEL];
        if BITS == 16 {
            scales.copy_from_slice(bytemuck::cast_slice(packed_scales));
        } else {
            bytemuck::cast_slice::<_, f16>(packed_scales).convert_to_f32_slice(&mut scales);
        }
        let unpacked = (BITS == 4).then(|| unpack_q4(bytemuck::cast_slice(weights)));
        for (sums, start) in sums.0.iter_mut().zip(&x.starts[tile.row..][..tile.rows]) {
            let input = &quantised.rows_from(start + tap * x.dilation)[first_word..][..block_words];
            let input_scale = f32::from_bits(input[0]);
            let levels = &input[INPUT_HEADER_WORDS..];
            let exact = match &unpacked {
                Some(pairs) => exact_sums(pairs, levels),
                None if BITS == 8 => exact_sums::<i8>(bytemuck::cast_slice(weights), levels),
                None => exact_sums::<i16>(bytemuck::cast_slice(weights), levels),
            };
            for ((sum, exact), scale) in sums.iter_mut().zip(exact).zip(scales) {
                *sum += exact as f32 * scale * input_scale;
            }
        }
    }
}

fn bytes_by_bytes(operands: &Operands, tile: &Tile, sums: &mut Sums) {
    let blocks = operands
        .matrix
        .panel(tile.panel)
        .chunks_exact(block_bytes(8, BLOCK));
    for (sums, &start) in sums
        .0
        .iter_mut()
        .zip(&operands.x.starts[tile.row..][..tile.rows])
    {
        *sums = [0.0; PANEL];
        let inputs = operands
            .quantised
            .rows_from(start)
            .chunks_exact(BYTE_BLOCK_WORDS);
        for (block, input) in blocks.clone().zip(inputs) {
            let (scales, weights) = block.split_at(scale_bytes(8));
            let levels: &[i8] = bytemuck::cast_slice(&input[INPUT_HEADER_WORDS..]);
            for (output, scale) in bytemuck::cast_slice::<_, f16>(scales).iter().enumerate() {
                let mut exact = input[1] as i32;
                for (index, &level) in levels.iter().enumerate() {
                    let weight = weights[(index / 4 * PANEL + output) * 4 + index % 4];
                    exact += i32::from(weight) * i32::from(level);
                }
                sums[output] += exact as f32 * scale.to_f32() * f32::from_bits(input[0]);
            }
        }
    }
}

/// Each output's dot product with one block of input levels.
#[inline(always)]
fn exact_sums<T: Copy + Into<i32>>(pairs: &[Pair<T>], levels: &[u32]) -> [i32; PANEL] {
    let levels: &[[i16; 2]] = bytemuck::cast_slice(levels);
    let mut exact = [0; PANEL];
    for (weights, &[a, b]) in pairs.iter().zip(levels) {
        for (sum, &[first, second]) in exact.iter_mut().zip(weights) {
            *sum += first.into() * i32::from(a) + second.into() * i32::from(b);
        }
    }
    exact
}

/// Gives each weight of a 4-bit block a byte of its own.
fn unpack_q4(quads: &[Pair<i16>]) -> [Pair<i8>; BLOCK / 2] {
    std::array::from_fn(|pair| {
        // Shifting a nibble to the top of its word and back extends its sign.
        let to_top = 12 - 4 * (pair % 4);
        let nibble = |word: i16| ((word << to_top) >> 12) as i8;
        quads[pair / 4].map(|words| words.map(nibble))
    })
}
