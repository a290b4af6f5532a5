//! What a matmul does to its input before it multiplies: an activation, and a history or zeros
//! around each sequence.
//!
//! The result is computed a few rows at a time, when they are wanted. So an integer matmul
//! quantises each row while it is in the L1 cache, and the whole result is never stored.

use plugin_api::op::Unary;

use crate::isa::{Isa, prefetch_slice};
use crate::math;

/// What is applied to each row of the input.
#[derive(Clone, Copy)]
pub(crate) enum Activation<'a> {
    Snake {
        frequency: &'a [f32],
        gain: &'a [f32],
    },
    Unary(Unary),
}

/// A run of rows of the result.
pub(crate) enum Part<'a> {
    Zeros,
    /// Rows of an earlier call, which are already activated.
    History(&'a [f32]),
    /// Rows of this call, which are activated as they are read.
    Input(&'a [f32]),
}

/// The rows that a matmul reads, described as parts that follow each other.
pub(crate) struct Prologue<'a> {
    isa: Isa,
    width: usize,
    activation: Option<Activation<'a>>,
    /// Each part, with its first row in the result.
    parts: Vec<(usize, Part<'a>)>,
    rows: usize,
}

impl<'a> Prologue<'a> {
    pub(crate) fn new(isa: Isa, width: usize, activation: Option<Activation<'a>>) -> Self {
        Self {
            isa,
            width,
            activation,
            parts: Vec::new(),
            rows: 0,
        }
    }

    /// Appends the first `rows` rows of a part.
    pub(crate) fn push(&mut self, rows: usize, part: Part<'a>) {
        if rows > 0 {
            self.parts.push((self.rows, part));
            self.rows += rows;
        }
    }

    /// The rows of all the parts so far.
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// Fills `out` with the rows of the result from `first_row` on.
    pub(crate) fn write(&self, first_row: usize, mut out: &mut [f32]) {
        let mut row = first_row;
        while !out.is_empty() {
            let next = self.parts.partition_point(|(start, _)| *start <= row);
            let (start, part) = &self.parts[next - 1];
            let end = self.parts.get(next).map_or(self.rows, |(start, _)| *start);
            assert!(row < end, "the rows are beyond the end");
            let (piece, rest) = out.split_at_mut(out.len().min((end - row) * self.width));
            let offset = (row - start) * self.width;
            match part {
                Part::Zeros => piece.fill(0.0),
                Part::History(values) => piece.copy_from_slice(&values[offset..][..piece.len()]),
                Part::Input(values) => self.activate(&values[offset..][..piece.len()], piece),
            }
            out = rest;
            row = end;
        }
    }

    fn activate(&self, values: &[f32], out: &mut [f32]) {
        self.isa.vectorised(
            #[inline(always)]
            || match self.activation {
                None => out.copy_from_slice(values),
                Some(Activation::Unary(function)) => math::unary_into(function, values, out),
                Some(Activation::Snake { frequency, gain }) => {
                    let rows = values.chunks_exact(self.width);
                    for (row, out) in rows.zip(out.chunks_exact_mut(self.width)) {
                        // The rows are asked for in small batches, and the hardware stops
                        // prefetching between them. So each row prefetches its place in the next batch.
                        prefetch_slice(row, size_of_val(values));
                        math::snake(self.isa, frequency, gain, row, out);
                    }
                }
            },
        );
    }
}
