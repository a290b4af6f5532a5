//! The kernel for 8-bit weights by 8-bit inputs. VNNI multiplies bytes at twice the rate of 16-bit
//! integers.

use std::arch::x86_64::*;

use descant_backend::quantise::BLOCK;

use super::avx512::Avx512;
use super::kernels::{prefetch_share, store_totals};
use super::vectors::map_inline;
use crate::matmul::kernel::{Operands, Sums, Tile};
use crate::matmul::layout::{
    BYTE_BLOCK_WORDS, INPUT_HEADER_WORDS, PANEL, block_bytes, scale_bytes,
};

const BLOCK_BYTES: usize = block_bytes(8, BLOCK);

/// The most rows of a tile of two panels. A block takes so few instructions that storing its sums
/// would cost a sixth of the time, and with more rows the totals would not fit in the registers.
pub(super) const MAX_ROWS: usize = 7;

/// Computes a tile.
///
/// # Safety
/// The conditions are those of a [`Kernel`](crate::matmul::kernel::Kernel).
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub(super) unsafe fn compute_tile<const ROWS: usize, const PANELS: usize>(
    operands: &Operands,
    tile: &Tile,
    sums: &mut Sums,
) {
    let matrix = operands.matrix;
    let mut panels: [_; PANELS] =
        std::array::from_fn(|panel| matrix.panel(tile.panel + panel * tile.panel_step).as_ptr());
    let rows: [_; ROWS] = std::array::from_fn(|row| {
        operands
            .quantised
            .row_address(operands.x.starts[tile.row + row])
    });
    let mut ahead = map_inline(panels, |panel| panel.wrapping_add(tile.prefetch.lead));
    let advance = tile.prefetch.advance(BLOCK_BYTES);
    let mut totals = [[_mm512_setzero_ps(); PANELS]; ROWS];
    for block in 0..matrix.layout.blocks {
        prefetch_share(&mut ahead, advance, BLOCK_BYTES, tile.prefetch.level);
        // SAFETY: each panel and each row has this block.
        unsafe {
            let inputs = map_inline(rows, |row| row.add(block * BYTE_BLOCK_WORDS));
            let exact = exact_sums(panels, inputs);
            for panel in 0..PANELS {
                let scales = _mm512_cvtph_ps(_mm256_loadu_si256(panels[panel].cast()));
                for row in 0..ROWS {
                    let term = _mm512_mul_ps(_mm512_cvtepi32_ps(exact[row][panel]), scales);
                    let scale = _mm512_set1_ps(f32::from_bits(*inputs[row]));
                    totals[row][panel] = _mm512_fmadd_ps(term, scale, totals[row][panel]);
                }
                panels[panel] = panels[panel].add(BLOCK_BYTES);
            }
        }
    }
    let sums = sums.0[..ROWS * PANELS].as_flattened_mut().as_mut_ptr();
    // SAFETY: `sums` has room for the tile.
    unsafe { store_totals::<Avx512<true>, ROWS, PANELS>(totals, sums) };
}

/// The dot products of one block of each panel with one block of each row.
///
/// # Safety
/// The CPU must have VNNI, and the blocks must be readable.
#[inline(always)]
unsafe fn exact_sums<const ROWS: usize, const PANELS: usize>(
    blocks: [*const u8; PANELS],
    inputs: [*const u32; ROWS],
) -> [[__m512i; PANELS]; ROWS] {
    // SAFETY: the caller's promises. A block has eight fours.
    unsafe {
        let mut exact = [[_mm512_setzero_si512(); PANELS]; ROWS];
        for row in 0..ROWS {
            exact[row] = [_mm512_set1_epi32(*inputs[row].add(1) as i32); PANELS];
        }
        for four in 0..BLOCK / 4 {
            let mut weights = [_mm512_setzero_si512(); PANELS];
            for panel in 0..PANELS {
                let at = blocks[panel].add(scale_bytes(8) + four * 4 * PANEL);
                weights[panel] = _mm512_loadu_si512(at.cast());
            }
            for row in 0..ROWS {
                let levels = _mm512_set1_epi32(*inputs[row].add(INPUT_HEADER_WORDS + four) as i32);
                for panel in 0..PANELS {
                    exact[row][panel] =
                        _mm512_dpbusd_epi32(exact[row][panel], weights[panel], levels);
                }
            }
        }
        exact
    }
}
