//! Quantises one block of each of some rows, in plain Rust. This defines the scales and levels.

use std::ops::Range;

use crate::math;
use crate::matmul::layout::{INPUT_HEADER_WORDS, QUAD, WIDE_BLOCK};

/// The most that both bytes of a level can hold when each is signed, which is how NEON multiplies
/// them.
const LARGEST_LEVEL: f32 = 127.0 * 257.0;
/// A block with less energy has squares that have lost their precision, and counts as silence.
const LEAST_ENERGY: f32 = 1e-34;
/// The largest norm of a block of 16-bit weights, and of a block of input levels beside them.
pub(crate) const LARGEST_NORM: f32 = 46_300.0;
/// The largest 16-bit weight, and the largest input level beside one. Winograd's inner product adds
/// the two, and their sum must fit in an i16.
pub(crate) const LARGEST_WIDE_LEVEL: f32 = 16_380.0;

// Rounding adds less than 6 to a norm, and the product of the two norms must still fit in an i32.
const _: () = assert!(WIDE_BLOCK <= 4 * 6 * 6);
const _: () = assert!((LARGEST_NORM + 6.0) * (LARGEST_NORM + 6.0) < i32::MAX as f32);

/// The same block of each of some rows.
pub(crate) struct BlockColumn<'a> {
    /// The rows, from the first row's block on.
    pub values: &'a [f32],
    pub row_len: usize,
    /// The values of one block.
    pub len: usize,
    /// A factor for each of a block's values. Only 16-bit weights have these.
    pub gains: Option<&'a [f32]>,
    pub row_words: usize,
    /// Where the block goes in a quantised row.
    pub words: Range<usize>,
}

impl BlockColumn<'_> {
    #[inline(always)]
    pub(crate) fn block(&self, row: usize) -> &[f32] {
        &self.values[row * self.row_len..][..self.len]
    }

    /// Writes the block into each of the quantised rows in `words`.
    #[inline(always)]
    pub(crate) fn quantise(&self, words: &mut [u32]) {
        for (row, words) in words.chunks_exact_mut(self.row_words).enumerate() {
            quantise_block(self.block(row), self.gains, &mut words[self.words.clone()]);
        }
    }
}

/// The scale bounds the largest level, and with `gains` the norm too. A value that is not
/// finite gives a scale that is not finite, which spreads to every sum.
#[inline(always)]
fn quantise_block(values: &[f32], gains: Option<&[f32]>, block: &mut [u32]) {
    let Some(gains) = gains else {
        let scale = scale_by_largest(math::largest_magnitude(values));
        write_block(values, scale, block);
        return;
    };
    let mut weighted = [0.0; WIDE_BLOCK];
    for ((weighted, value), gain) in weighted.iter_mut().zip(values).zip(gains) {
        *weighted = value * gain;
    }
    let (quads, _) = weighted[..values.len().next_multiple_of(QUAD)].as_chunks();
    let largest = math::largest_magnitude(quads.as_flattened());
    let scale = scale_by_energy(energy(quads), largest * largest);
    write_block(&weighted[..values.len()], scale, block);
}

/// The sum of the squares. The AVX2 code adds them in the same order.
#[inline(always)]
fn energy(quads: &[[f32; QUAD]]) -> f32 {
    let mut lanes = [0.0; QUAD];
    for quad in quads {
        lanes = std::array::from_fn(|lane| lanes[lane] + quad[lane] * quad[lane]);
    }
    let [a, b, c, d] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    (a + c) + (b + d)
}

#[inline(always)]
fn write_block(values: &[f32], scale: f32, block: &mut [u32]) {
    block[0] = scale.to_bits();
    let all_levels: &mut [i16] = bytemuck::cast_slice_mut(&mut block[INPUT_HEADER_WORDS..]);
    let (levels, padding) = all_levels.split_at_mut(values.len());
    let inverse = math::inverse_or_zero(scale);
    for (level, value) in levels.iter_mut().zip(values) {
        *level = (value * inverse + math::ROUNDER).to_bits() as i16;
    }
    padding.fill(0);
}

/// The scale that turns the largest magnitude into the largest level.
#[inline(always)]
pub(crate) fn scale_by_largest(largest: f32) -> f32 {
    largest * LARGEST_LEVEL.recip()
}

/// The least scale that keeps the levels within [`LARGEST_NORM`] and [`LARGEST_WIDE_LEVEL`].
#[inline(always)]
pub(crate) fn scale_by_energy(energy: f32, largest_square: f32) -> f32 {
    const NORM_TO_LEVEL: f32 = LARGEST_NORM / LARGEST_WIDE_LEVEL;
    let least_energy = largest_square * (NORM_TO_LEVEL * NORM_TO_LEVEL);
    // `max` would drop an energy that is NaN.
    let energy = if least_energy > energy {
        least_energy
    } else {
        energy
    };
    if energy < LEAST_ENERGY {
        0.0
    } else {
        energy.sqrt() * LARGEST_NORM.recip()
    }
}
