//! The kernels for AVX2. A panel is two vectors wide, and a tile's sums stay in registers.

#![allow(unsafe_code)]
// The indices of these fixed loops name registers.
#![allow(clippy::needless_range_loop)]

use std::arch::x86_64::*;

use plugin_api::WeightFormat;

use super::{BLOCK, Element, Matrix, PANEL, Quantised, Sums, Tile, Windows, block_bytes};
use crate::Isa;

/// How far a lone pass prefetches ahead of itself.
const LOOK_AHEAD: usize = 1024;

/// Where to prefetch from, relative to the panel, and how far to move each time the kernel consumes `bytes`.
/// Several passes over a panel each fetch a share of the next one, which spreads the traffic over all their work.
#[inline(always)]
fn prefetch_plan(matrix: &Matrix, tile: Tile, bytes: usize) -> (usize, usize) {
    match tile.pass {
        (_, 1) => (LOOK_AHEAD, bytes),
        (pass, passes) => (matrix.panel_bytes + matrix.panel_bytes * pass / passes, bytes.div_ceil(passes)),
    }
}

#[inline(always)]
fn panels_of<const PANELS: usize>(matrix: &Matrix, tile: Tile) -> [*const u8; PANELS] {
    std::array::from_fn(|panel| matrix.panel(tile.panel + panel * tile.panel_step).as_ptr())
}

/// `multiply` has checked that every window is inside `x`.
pub fn floats<E: Element>(isa: Isa, matrix: &Matrix, x: Windows, tile: Tile, sums: &mut Sums) {
    assert!(isa.has_avx2() && matrix.format == E::FORMAT);
    let kernel = match (tile.rows, tile.panels) {
        (1, 4) => float_tile::<E, 1, 4>,
        (2, 2) => float_tile::<E, 2, 2>,
        (1, 1) => float_tile::<E, 1, 1>,
        (2, 1) => float_tile::<E, 2, 1>,
        (3, 1) => float_tile::<E, 3, 1>,
        (4, 1) => float_tile::<E, 4, 1>,
        (5, 1) => float_tile::<E, 5, 1>,
        (6, 1) => float_tile::<E, 6, 1>,
        shape => unreachable!("no kernel for a tile of {shape:?}"),
    };
    // SAFETY: the CPU has the features, the panels hold `E`, and the windows are inside `x`.
    unsafe { kernel(matrix, x, tile, sums) }
}

pub fn integers<const BITS: usize>(isa: Isa, matrix: &Matrix, x: &Quantised, tile: Tile, sums: &mut Sums) {
    assert!(isa.has_avx2() && matrix.panel_bytes == x.row(tile.row).len() * block_bytes(BITS));
    let kernel = match (tile.rows, tile.panels) {
        (1, 4) => integer_tile::<BITS, 1, 4>,
        (2, 2) => integer_tile::<BITS, 2, 2>,
        (1, 1) => integer_tile::<BITS, 1, 1>,
        (2, 1) => integer_tile::<BITS, 2, 1>,
        (3, 1) => integer_tile::<BITS, 3, 1>,
        (4, 1) => integer_tile::<BITS, 4, 1>,
        shape => unreachable!("no kernel for a tile of {shape:?}"),
    };
    // SAFETY: the CPU has the features, and a panel has as many blocks as a row.
    unsafe { kernel(matrix, x, tile, sums) }
}

/// # Safety
/// `at` must point to eight elements.
#[inline]
#[target_feature(enable = "avx2,f16c")]
unsafe fn load<E: Element>(at: *const E) -> __m256 {
    // SAFETY: each arm reads eight elements of its own type.
    unsafe {
        match E::FORMAT {
            WeightFormat::F16 => _mm256_cvtph_ps(_mm_loadu_si128(at.cast())),
            WeightFormat::Bf16 => {
                _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast()))))
            }
            _ => _mm256_loadu_ps(at.cast()),
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn float_tile<E: Element, const ROWS: usize, const PANELS: usize>(
    matrix: &Matrix,
    x: Windows,
    tile: Tile,
    sums: &mut Sums,
) {
    let starts = &x.starts[tile.row..][..ROWS];
    let mut panels = panels_of::<PANELS>(matrix, tile);
    let step_bytes = PANEL * size_of::<E>();
    let (distance, advance) = prefetch_plan(matrix, tile, step_bytes);
    let mut ahead = panels.map(|panel| panel.wrapping_add(distance));
    let mut totals = [[[_mm256_setzero_ps(); 2]; PANELS]; ROWS];
    // SAFETY: a panel holds `taps × width` steps, and each window `width` values at each tap. A prefetch may name any
    // address.
    unsafe {
        for tap in 0..matrix.taps {
            let rows: [_; ROWS] = std::array::from_fn(|row| x.values.as_ptr().add(starts[row] + tap * x.tap_stride));
            for input in 0..matrix.width {
                for panel in 0..PANELS {
                    _mm_prefetch::<_MM_HINT_T0>(ahead[panel].cast());
                    ahead[panel] = ahead[panel].wrapping_add(advance);
                    let weights = [load(panels[panel].cast::<E>()), load(panels[panel].cast::<E>().add(8))];
                    panels[panel] = panels[panel].add(step_bytes);
                    for row in 0..ROWS {
                        let value = _mm256_set1_ps(*rows[row].add(input));
                        for half in 0..2 {
                            totals[row][panel][half] = _mm256_fmadd_ps(value, weights[half], totals[row][panel][half]);
                        }
                    }
                }
            }
        }
        for row in 0..ROWS {
            for panel in 0..PANELS {
                for half in 0..2 {
                    _mm256_storeu_ps(sums[row * PANELS + panel][8 * half..].as_mut_ptr(), totals[row][panel][half]);
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn integer_tile<const BITS: usize, const ROWS: usize, const PANELS: usize>(
    matrix: &Matrix,
    x: &Quantised,
    tile: Tile,
    sums: &mut Sums,
) {
    let rows: [_; ROWS] = std::array::from_fn(|row| x.row(tile.row + row).as_ptr());
    let panels = panels_of::<PANELS>(matrix, tile);
    let (mut ahead, advance) = prefetch_plan(matrix, tile, block_bytes(BITS));
    // One prefetch for each cache line of a block.
    let lines = if tile.pass.1 == 1 { block_bytes(BITS).div_ceil(64) } else { advance.div_ceil(64) };
    *sums = Sums::default();
    // SAFETY: every read is inside block `index` of a panel or a row. A prefetch may name any address.
    unsafe {
        for index in 0..matrix.panel_bytes / block_bytes(BITS) {
            for panel in 0..PANELS {
                for line in 0..lines {
                    _mm_prefetch::<_MM_HINT_T0>(panels[panel].wrapping_add(ahead + 64 * line).cast());
                }
                let block = panels[panel].add(index * block_bytes(BITS));
                // 32 products of 8 by 16 bits cannot overflow.
                let mut exact = [[_mm256_setzero_si256(); 2]; ROWS];
                // By fours, so that the inner loop is unrolled, and 4-bit weights are shifted by constants.
                for quad in 0..BLOCK / 8 {
                    for place in 0..4 {
                        let (pair, weights) = (4 * quad + place, pair_of_weights::<BITS>(block, quad, place));
                        for row in 0..ROWS {
                            let inputs = _mm256_set1_epi32(
                                (*rows[row].add(index)).levels.as_ptr().cast::<i32>().add(pair).read(),
                            );
                            for half in 0..2 {
                                exact[row][half] =
                                    accumulate(exact[row][half], _mm256_madd_epi16(weights[half], inputs));
                            }
                        }
                    }
                }
                for half in 0..2 {
                    let scales = load(block.cast::<half::f16>().add(8 * half));
                    for row in 0..ROWS {
                        let scales = _mm256_mul_ps(scales, _mm256_set1_ps((*rows[row].add(index)).scale));
                        let sum = sums[row * PANELS + panel][8 * half..].as_mut_ptr();
                        let exact = _mm256_cvtepi32_ps(exact[row][half]);
                        _mm256_storeu_ps(sum, _mm256_fmadd_ps(exact, scales, _mm256_loadu_ps(sum)));
                    }
                }
            }
            ahead += advance;
        }
    }
}

/// Each output's two weights for the pair of inputs `4 × quad + place`, as 16-bit integers.
///
/// # Safety
/// `block` must point to a whole block, which has this pair.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn pair_of_weights<const BITS: usize>(block: *const u8, quad: usize, place: usize) -> [__m256i; 2] {
    // SAFETY: the reads are inside the block.
    unsafe {
        let weights = block.add(2 * PANEL);
        if BITS == 8 {
            let at = weights.add((4 * quad + place) * 2 * PANEL).cast::<__m128i>();
            return [_mm256_cvtepi8_epi16(_mm_loadu_si128(at)), _mm256_cvtepi8_epi16(_mm_loadu_si128(at.add(1)))];
        }
        let at = weights.add(quad * 4 * PANEL).cast::<__m256i>();
        let to_top = _mm_cvtsi32_si128(12 - 4 * place as i32);
        [
            _mm256_srai_epi16::<12>(_mm256_sll_epi16(_mm256_loadu_si256(at), to_top)),
            _mm256_srai_epi16::<12>(_mm256_sll_epi16(_mm256_loadu_si256(at.add(1)), to_top)),
        ]
    }
}

/// An integer addition that the compiler cannot reorder. Left free, it makes all of a block's products first and spills
/// them to the stack.
#[inline]
#[target_feature(enable = "avx2")]
fn accumulate(mut sum: __m256i, term: __m256i) -> __m256i {
    // SAFETY: it touches only its operands.
    unsafe {
        std::arch::asm!("vpaddd {0}, {0}, {1}", inout(ymm_reg) sum, in(ymm_reg) term, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}
