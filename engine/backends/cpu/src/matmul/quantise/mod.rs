//! The inputs of an integer product, as 16-bit integers with a scale for each block of a row.
//!
//! Sixteen bits leave an outlier's neighbours their precision, so beside 8-bit weights they add no error that counts.
//! Beside 16-bit weights, a block's sum must still fit in 32 bits. A dot product is at most the product of the two
//! norms, so those are what the scales bound. That leaves some 80 dB, where bounding each term would leave 65.

#[cfg(target_arch = "x86_64")]
mod avx2;

use super::layout::{Cells, QUAD, WIDE_BLOCK};
use super::{Matrix, Windows};
use crate::{Cpu, math};

/// The most that both bytes of a level can hold when each is signed, which is how NEON multiplies them.
const LARGEST_LEVEL: f32 = 127.0 * 257.0;
/// A block with less has squares that have lost their precision, and counts as silence.
const LEAST_ENERGY: f32 = 1e-34;
const INPUT_NORM: f32 = 32_700.0;
pub(super) const WEIGHT_NORM: f32 = 65_000.0;
// Rounding adds less than 6 to a norm.
const _: () = assert!(WIDE_BLOCK <= 4 * 6 * 6 && (INPUT_NORM + 6.0) * (WEIGHT_NORM + 6.0) < i32::MAX as f32);

/// A row is a run of blocks. A block is its scale's bits, then its levels, two to a word.
#[derive(Default)]
pub struct Quantised {
    words: Vec<u32>,
    row_words: usize,
}

impl Quantised {
    /// Each row is quantised once, however many windows hold it.
    pub(super) fn fill(&mut self, cpu: &Cpu, x: Windows, matrix: &Matrix) {
        let (layout, gains) = (&matrix.layout, matrix.gains());
        let (block_words, rows) = (1 + layout.block_len / 2, x.values.len().div_ceil(x.row_len));
        let row_words = layout.blocks * block_words;
        self.row_words = row_words;
        self.words.resize(self.words.len().max(rows * row_words), 0);
        cpu.split(
            &mut self.words[..rows * row_words],
            row_words,
            layout.width,
            #[inline(always)]
            |first, rows| {
                for (index, row) in (first..).zip(rows.chunks_exact_mut(row_words)) {
                    let values = &x.values[index * x.row_len..][..layout.width];
                    for (at, block) in (0..).step_by(layout.block_len).zip(row.chunks_exact_mut(block_words)) {
                        let values = &values[at..layout.width.min(at + layout.block_len)];
                        let gains = (layout.cells == Cells::Q16).then(|| &gains[at..][..values.len()]);
                        #[cfg(target_arch = "x86_64")]
                        if values.len() == layout.block_len && avx2::set(cpu.isa, values, gains, block) {
                            continue;
                        }
                        set(values, gains, block);
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &[u32] {
        &self.words[row * self.row_words..][..self.row_words]
    }
}

/// With `gains` the scale bounds the norm, and otherwise the largest level. A value that is not finite makes the scale
/// so, and with it every sum.
#[inline(always)]
fn set(values: &[f32], gains: Option<&[f32]>, block: &mut [u32]) {
    let mut weighted = [0.0; WIDE_BLOCK];
    let (values, scale) = match gains {
        None => (values, scale_by_largest(math::largest_magnitude(values))),
        Some(gains) => {
            weighted.iter_mut().zip(values).zip(gains).for_each(|((weighted, value), gain)| *weighted = value * gain);
            let mut lanes = [0.0; QUAD];
            for quad in weighted[..values.len().next_multiple_of(QUAD)].as_chunks::<QUAD>().0 {
                lanes = std::array::from_fn(|lane| lanes[lane] + quad[lane] * quad[lane]);
            }
            let [a, b, c, d] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
            (&weighted[..values.len()], scale_by_energy((a + c) + (b + d)))
        }
    };
    block[0] = scale.to_bits();
    let (levels, padding) = bytemuck::cast_slice_mut(&mut block[1..]).split_at_mut(values.len());
    let inverse = math::inverse_or_zero(scale);
    levels
        .iter_mut()
        .zip(values)
        .for_each(|(level, value)| *level = (value * inverse + math::ROUNDER).to_bits() as i16);
    padding.fill(0);
}

#[inline(always)]
fn scale_by_largest(largest: f32) -> f32 {
    largest * LARGEST_LEVEL.recip()
}

#[inline(always)]
fn scale_by_energy(energy: f32) -> f32 {
    if energy < LEAST_ENERGY { 0.0 } else { energy.sqrt() * INPUT_NORM.recip() }
}
