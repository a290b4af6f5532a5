//! The kernels in plain Rust: the fallback, and the definition of what the others compute.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::layout::{Cells, PANEL, block_bytes, scale_bytes};
use super::{Kernel, Operands, Sums, Tile};

pub fn kernel(cells: Cells) -> Kernel {
    match cells {
        Cells::Q4 => integers::<4>,
        Cells::Q8 => integers::<8>,
        Cells::Q16 => integers::<16>,
        Cells::Bf16 => |of, tile, sums| {
            floats(of, tile, sums, |bits: u16| {
                f32::from_bits(u32::from(bits) << 16)
            })
        },
        Cells::F32 => |of, tile, sums| floats(of, tile, sums, |weight: f32| weight),
    }
}

fn floats<E: bytemuck::Pod>(of: &Operands, tile: &Tile, sums: &mut Sums, widen: impl Fn(E) -> f32) {
    let (Operands { matrix, x, .. }, width) = (of, of.matrix.layout.width);
    let packed: &[[E; PANEL]] = bytemuck::cast_slice(matrix.panel(tile.panel));
    for (sums, start) in sums.0.iter_mut().zip(&x.starts[tile.row..][..tile.rows]) {
        let mut partial = [0.0; PANEL];
        for (tap, packed) in packed.chunks_exact(width).enumerate() {
            for (weights, input) in packed
                .iter()
                .zip(&x.values[(start + tap * x.dilation) * x.row_len..])
            {
                partial
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(sum, &weight)| *sum += input * widen(weight));
            }
        }
        *sums = partial;
    }
}

fn integers<const BITS: usize>(of: &Operands, tile: &Tile, sums: &mut Sums) {
    let (
        Operands {
            matrix,
            x,
            quantised,
        },
        layout,
    ) = (of, &of.matrix.layout);
    let block_words = 1 + layout.block_len / 2;
    sums.0[..tile.rows].fill([0.0; PANEL]);
    for (index, block) in matrix
        .panel(tile.panel)
        .chunks_exact(block_bytes(BITS, layout.block_len))
        .enumerate()
    {
        let (packed_scales, weights) = block.split_at(scale_bytes(BITS));
        let mut scales = [0.0; PANEL];
        match BITS {
            16 => scales.copy_from_slice(bytemuck::cast_slice(packed_scales)),
            _ => bytemuck::cast_slice::<_, f16>(packed_scales).convert_to_f32_slice(&mut scales),
        }
        let unpacked = (BITS == 4).then(|| nibbles(bytemuck::cast_slice(weights)));
        for (sums, start) in sums.0.iter_mut().zip(&x.starts[tile.row..][..tile.rows]) {
            let row = quantised.rows_from(start + index / layout.blocks * x.dilation);
            let input = &row[index % layout.blocks * block_words..][..block_words];
            let exact = match &unpacked {
                Some(pairs) => exact_sums(pairs, &input[1..]),
                None if BITS == 8 => exact_sums::<i8>(bytemuck::cast_slice(weights), &input[1..]),
                None => exact_sums::<i16>(bytemuck::cast_slice(weights), &input[1..]),
            };
            for ((sum, exact), scale) in sums.iter_mut().zip(exact).zip(scales) {
                *sum += exact as f32 * scale * f32::from_bits(input[0]);
            }
        }
    }
}

/// Each output's weights for a pair of inputs.
type Pair<T> = [[T; 2]; PANEL];

#[inline(always)]
fn exact_sums<T: Copy + Into<i32>>(pairs: &[Pair<T>], levels: &[u32]) -> [i32; PANEL] {
    let mut exact = [0; PANEL];
    for (weights, &[a, b]) in pairs
        .iter()
        .zip(bytemuck::cast_slice::<_, [i16; 2]>(levels))
    {
        for (sum, &[first, second]) in exact.iter_mut().zip(weights) {
            *sum += first.into() * i32::from(a) + second.into() * i32::from(b);
        }
    }
    exact
}

fn nibbles(words: &[Pair<i16>]) -> [Pair<i8>; descant_backend::quantise::BLOCK / 2] {
    std::array::from_fn(|pair| {
        words[pair / 4].map(|both| both.map(|word| (word << (12 - 4 * (pair % 4)) >> 12) as i8))
    })
}
