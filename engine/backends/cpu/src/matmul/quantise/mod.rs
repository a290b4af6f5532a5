//! The inputs of an integer matmul, as 16-bit integers with a scale for each block of a row.
//!
//! Sixteen bits leave an outlier's neighbours their precision, so beside 8-bit weights they add no
//! error that counts. Beside 16-bit weights, a block's sum must still fit in 32 bits. A dot product
//! is at most the product of the two norms, so the scales bound the norms. That leaves some 80 dB,
//! where bounding each term would leave 65.
//!
//! A matrix may allow 8-bit inputs instead, which `bytes` makes.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod block;
mod bytes;

use std::cell::RefCell;
use std::ops::Range;

use block::BlockColumn;
pub(super) use block::{LARGEST_NORM, LARGEST_WIDE_LEVEL};

use super::input::Input;
use super::layout::Encoding;
use super::matrix::Matrix;
use crate::isa::Isa;
use crate::workers::Workers;

/// Rows are quantised in batches of about this many values, which stay in the L1 cache.
const BATCH_VALUES: usize = 2048;

thread_local! {
    /// One batch of the rows that [`Input::write`] computes.
    static COMPUTED_ROWS: RefCell<Vec<f32>> = RefCell::default();
}

/// Some rows of a matmul's input. A row is a run of blocks. A block is its header, and then its
/// levels.
#[derive(Default)]
pub(crate) struct Quantised {
    words: Vec<u32>,
    row_words: usize,
    rows: Range<usize>,
}

impl Quantised {
    /// Replaces the contents with these rows of `x`, on this thread.
    pub(super) fn fill(&mut self, isa: Isa, x: Input, matrix: &Matrix, rows: Range<usize>) {
        let first_row = rows.start;
        quantise_rows(isa, x, matrix, first_row, self.resize(matrix, rows));
    }

    /// As [`Self::fill`], but the threads share the rows.
    pub(super) fn fill_on_all_threads(
        &mut self,
        workers: &Workers,
        x: Input,
        matrix: &Matrix,
        rows: Range<usize>,
    ) {
        let layout = &matrix.layout;
        let first_row = rows.start;
        let cycles_per_value = if x.write.is_some() { 3 } else { 1 };
        workers.split(
            self.resize(matrix, rows),
            layout.input_row_words(),
            layout.width * cycles_per_value,
            |offset, words| quantise_rows(workers.isa, x, matrix, first_row + offset, words),
        );
    }

    /// Returns the words that will hold these rows. The allocation never shrinks.
    fn resize(&mut self, matrix: &Matrix, rows: Range<usize>) -> &mut [u32] {
        self.row_words = matrix.layout.input_row_words();
        let len = rows.len() * self.row_words;
        self.rows = rows;
        if self.words.len() < len {
            self.words.resize(len, 0);
        }
        &mut self.words[..len]
    }

    #[inline(always)]
    pub(super) fn row_words(&self) -> usize {
        self.row_words
    }

    /// Where a row would begin. The address may be read only if the row was filled.
    #[inline(always)]
    pub(super) fn row_address(&self, row: usize) -> *const u32 {
        self.words
            .as_ptr()
            .wrapping_add((row - self.rows.start) * self.row_words)
    }

    /// The words from the start of a row to the end of the last row.
    #[inline(always)]
    pub(super) fn rows_from(&self, row: usize) -> &[u32] {
        &self.words[(row - self.rows.start) * self.row_words..]
    }
}

/// Fills `words` with the rows of `x` from `first_row` on.
fn quantise_rows(isa: Isa, x: Input, matrix: &Matrix, first_row: usize, words: &mut [u32]) {
    let row_words = matrix.layout.input_row_words();
    let batch_rows = BATCH_VALUES.div_ceil(x.row_len);
    for (batch, words) in words.chunks_mut(batch_rows * row_words).enumerate() {
        let first_row = first_row + batch * batch_rows;
        let Some(write) = x.write else {
            let values = &x.values[first_row * x.row_len..];
            quantise_batch(isa, values, x.row_len, matrix, words);
            continue;
        };
        COMPUTED_ROWS.with_borrow_mut(|computed| {
            let len = words.len() / row_words * x.row_len;
            if computed.len() < len {
                computed.resize(len, 0.0);
            }
            write(first_row, &mut computed[..len]);
            quantise_batch(isa, computed, x.row_len, matrix, words);
        });
    }
}

/// Takes the same block of every row in turn, so that a CPU can overlap the work on several rows.
fn quantise_batch(isa: Isa, values: &[f32], row_len: usize, matrix: &Matrix, words: &mut [u32]) {
    let layout = &matrix.layout;
    if layout.encoding == Encoding::Q8ByQ8 {
        for (row, words) in words.chunks_exact_mut(layout.input_row_words()).enumerate() {
            bytes::quantise_row(isa, &values[row * row_len..][..layout.width], words);
        }
        return;
    }
    let block_words = layout.input_block_words();
    for index in 0..layout.blocks {
        let channels = index * layout.block_len..layout.width.min((index + 1) * layout.block_len);
        let column = BlockColumn {
            values: &values[channels.start..],
            row_len,
            len: channels.len(),
            gains: (layout.encoding == Encoding::Q16).then(|| &matrix.gains()[channels]),
            row_words: layout.input_row_words(),
            words: index * block_words..(index + 1) * block_words,
        };
        #[cfg(target_arch = "x86_64")]
        if column.len == layout.block_len && isa.has_avx2() {
            avx2::quantise(isa, &column, words);
            continue;
        }
        isa.vectorised(
            #[inline(always)]
            || column.quantise(words),
        );
    }
    #[cfg(target_arch = "x86_64")]
    if isa.is_for_zen_5() {
        super::simd::winograd::write_corrections(isa, words, block_words);
    }
}
