//! The kernels in plain Rust: the fallback, and the definition of what the others compute.

use half::f16;

use super::{BLOCK, Element, Matrix, PANEL, Quantised, Sums, Tile, Windows, block_bytes};

pub fn floats<E: Element>(matrix: &Matrix, x: Windows, tile: Tile, sums: &mut Sums) {
    /// Widening weights in runs amortises its cost.
    const RUN: usize = 32;
    *sums = Sums::default();
    let mut wide = [[0.0; PANEL]; RUN];
    for panel in 0..tile.panels {
        let packed: &[E] = bytemuck::cast_slice(matrix.panel(tile.panel + panel * tile.panel_step));
        for (tap, packed) in packed.chunks_exact(matrix.width * PANEL).enumerate() {
            for (run, packed) in packed.chunks(RUN * PANEL).enumerate() {
                let wide = &mut wide[..packed.len() / PANEL];
                E::widen(packed, wide.as_flattened_mut());
                for row in 0..tile.rows {
                    let inputs = &x.values[x.starts[tile.row + row] + tap * x.tap_stride + run * RUN..];
                    let mut partial = sums[row * tile.panels + panel];
                    for (weights, input) in wide.iter().zip(inputs) {
                        partial.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += input * weight);
                    }
                    sums[row * tile.panels + panel] = partial;
                }
            }
        }
    }
}

pub fn integers<const BITS: usize>(matrix: &Matrix, x: &Quantised, tile: Tile, sums: &mut Sums) {
    *sums = Sums::default();
    for panel in 0..tile.panels {
        let blocks = matrix.panel(tile.panel + panel * tile.panel_step).chunks_exact(block_bytes(BITS));
        for (index, block) in blocks.enumerate() {
            let (packed_scales, weights) = block.split_at(2 * PANEL);
            let mut scales = [0.0; PANEL];
            f16::widen(bytemuck::cast_slice(packed_scales), &mut scales);
            let unpacked = (BITS == 4).then(|| nibbles(bytemuck::cast_slice(weights)));
            let pairs: &[Pair] = unpacked.as_ref().map_or_else(|| bytemuck::cast_slice(weights), |pairs| &pairs[..]);
            for row in 0..tile.rows {
                let input = &x.row(tile.row + row)[index];
                let mut exact = [0; PANEL];
                for (weights, &[a, b]) in pairs.iter().zip(input.levels.as_chunks::<2>().0) {
                    for (sum, &[first, second]) in exact.iter_mut().zip(weights) {
                        *sum += i32::from(first) * i32::from(a) + i32::from(second) * i32::from(b);
                    }
                }
                for ((sum, exact), scale) in sums[row * tile.panels + panel].iter_mut().zip(exact).zip(scales) {
                    *sum += exact as f32 * (scale * input.scale);
                }
            }
        }
    }
}

/// Each output's weights for a pair of inputs.
type Pair = [[i8; 2]; PANEL];

fn nibbles(words: &[[[i16; 2]; PANEL]]) -> [Pair; BLOCK / 2] {
    std::array::from_fn(|pair| words[pair / 4].map(|both| both.map(|word| (word << (12 - 4 * (pair % 4)) >> 12) as i8)))
}
