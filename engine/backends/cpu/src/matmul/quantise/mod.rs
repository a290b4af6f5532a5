//! The inputs of an integer product, as 16-bit integers with a scale for each block of a row.
//!
//! Sixteen bits leave an outlier's neighbours their precision, so beside 8-bit weights they add no error that counts.
//! Beside 16-bit weights, a block's sum must still fit in 32 bits. A dot product is at most the product of the two
//! norms, so those are what the scales bound. That leaves some 80 dB, where bounding each term would leave 65.

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::cell::RefCell;
use std::ops::Range;

use super::layout::{Cells, QUAD, WIDE_BLOCK};
use super::{Matrix, Windows};
use crate::{Cpu, Isa, math};

/// The most that both bytes of a level can hold when each is signed, which is how NEON multiplies them.
const LARGEST_LEVEL: f32 = 127.0 * 257.0;
/// A block with less has squares that have lost their precision, and counts as silence.
const LEAST_ENERGY: f32 = 1e-34;
const INPUT_NORM: f32 = 32_700.0;
pub(super) const WEIGHT_NORM: f32 = 65_000.0;
// Rounding adds less than 6 to a norm.
const _: () =
    assert!(WIDE_BLOCK <= 4 * 6 * 6 && (INPUT_NORM + 6.0) * (WEIGHT_NORM + 6.0) < i32::MAX as f32);

/// Rows are quantised in batches of about this many values, which stay in the L1 cache.
const BATCH_VALUES: usize = 2048;

thread_local! {
    static COMPUTED_ROWS: RefCell<Vec<f32>> = RefCell::default();
}

/// Some rows of a product's input. A row is a run of blocks. A block is its scale's bits, then its levels, two to a word.
#[derive(Default)]
pub struct Quantised {
    words: Vec<u32>,
    row_words: usize,
    rows: Range<usize>,
}

impl Quantised {
    pub(super) fn fill(&mut self, isa: Isa, x: Windows, matrix: &Matrix, rows: Range<usize>) {
        let first_row = rows.start;
        quantise_rows(isa, x, matrix, first_row, self.make_room(matrix, rows));
    }

    pub(super) fn fill_on_all_threads(
        &mut self,
        cpu: &Cpu,
        x: Windows,
        matrix: &Matrix,
        rows: Range<usize>,
    ) {
        let first_row = rows.start;
        let cost = matrix.layout.width * if x.write.is_some() { 3 } else { 1 };
        cpu.split(
            self.make_room(matrix, rows),
            row_words(matrix),
            cost,
            |offset, words| {
                quantise_rows(cpu.isa, x, matrix, first_row + offset, words);
            },
        );
    }

    fn make_room(&mut self, matrix: &Matrix, rows: Range<usize>) -> &mut [u32] {
        self.row_words = row_words(matrix);
        let len = rows.len() * self.row_words;
        self.rows = rows;
        self.words.resize(self.words.len().max(len), 0);
        &mut self.words[..len]
    }

    #[inline(always)]
    pub(super) fn row_words(&self) -> usize {
        self.row_words
    }

    /// Where a row would begin. It may be read only if the row is among those that were filled.
    #[inline(always)]
    pub(super) fn row_address(&self, row: usize) -> *const u32 {
        self.words
            .as_ptr()
            .wrapping_add((row - self.rows.start) * self.row_words)
    }

    /// The words from one row to the last.
    #[inline(always)]
    pub(super) fn rows_from(&self, row: usize) -> &[u32] {
        &self.words[(row - self.rows.start) * self.row_words..]
    }
}

fn row_words(matrix: &Matrix) -> usize {
    matrix.layout.blocks * (1 + matrix.layout.block_len / 2)
}

fn quantise_rows(isa: Isa, x: Windows, matrix: &Matrix, first_row: usize, words: &mut [u32]) {
    let batch_rows = BATCH_VALUES.div_ceil(x.row_len);
    for (batch, words) in words.chunks_mut(batch_rows * row_words(matrix)).enumerate() {
        let first_row = first_row + batch * batch_rows;
        let Some(write) = x.write else {
            quantise_values(
                isa,
                &x.values[first_row * x.row_len..],
                x.row_len,
                matrix,
                words,
            );
            continue;
        };
        COMPUTED_ROWS.with_borrow_mut(|computed| {
            let len = words.len() / row_words(matrix) * x.row_len;
            computed.resize(computed.len().max(len), 0.0);
            write(first_row, &mut computed[..len]);
            quantise_values(isa, computed, x.row_len, matrix, words);
        });
    }
}

/// Takes the same block of every row in turn, so that a CPU can overlap the work on several rows.
fn quantise_values(isa: Isa, values: &[f32], row_len: usize, matrix: &Matrix, words: &mut [u32]) {
    let layout = &matrix.layout;
    let block_words = 1 + layout.block_len / 2;
    for index in 0..layout.blocks {
        let channels = index * layout.block_len..layout.width.min((index + 1) * layout.block_len);
        let column = Column {
            values: &values[channels.start..],
            row_len,
            len: channels.len(),
            gains: (layout.cells == Cells::Q16).then(|| &matrix.gains()[channels]),
            row_words: row_words(matrix),
            words: index * block_words..(index + 1) * block_words,
        };
        #[cfg(target_arch = "x86_64")]
        if column.len == layout.block_len && avx2::set(isa, &column, words) {
            continue;
        }
        isa.vectorised(
            #[inline(always)]
            || {
                for (row, words) in words.chunks_exact_mut(column.row_words).enumerate() {
                    set(
                        column.block(row),
                        column.gains,
                        &mut words[column.words.clone()],
                    );
                }
            },
        );
    }
}

/// The same block of each of some rows.
struct Column<'a> {
    /// From the block of the first row on.
    values: &'a [f32],
    row_len: usize,
    /// The values of one block.
    len: usize,
    gains: Option<&'a [f32]>,
    row_words: usize,
    /// Where the block goes in a quantised row.
    words: Range<usize>,
}

impl Column<'_> {
    #[inline(always)]
    fn block(&self, row: usize) -> &[f32] {
        &self.values[row * self.row_len..][..self.len]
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
            weighted
                .iter_mut()
                .zip(values)
                .zip(gains)
                .for_each(|((weighted, value), gain)| *weighted = value * gain);
            let mut lanes = [0.0; QUAD];
            for quad in weighted[..values.len().next_multiple_of(QUAD)]
                .as_chunks::<QUAD>()
                .0
            {
                lanes = std::array::from_fn(|lane| lanes[lane] + quad[lane] * quad[lane]);
            }
            let [a, b, c, d] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
            (
                &weighted[..values.len()],
                scale_by_energy((a + c) + (b + d)),
            )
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
    if energy < LEAST_ENERGY {
        0.0
    } else {
        energy.sqrt() * INPUT_NORM.recip()
    }
}
