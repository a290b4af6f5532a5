//! Batch sizes, rounded up so that many batches share one recording.

use std::ops::RangeInclusive;

use descant_backend::Program;
use plugin_api::Blueprint;
use plugin_api::op::{Axis, Extent, Op, RowSelection};

/// An input that is a list grows as a request goes on. Room for this many words for each sequence
/// keeps most requests in one bucket.
const LIST_WORDS: usize = 1024;

/// The most that a batch may hold to use one recording.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Bucket {
    pub sequences: usize,
    input_rows: Vec<usize>,
}

impl Bucket {
    /// The smallest bucket for a batch, where `rows_of_input` counts over all its sequences.
    ///
    /// Counts are rounded up to one of `sizes`, and beyond the largest to a power of two.
    pub fn for_batch(
        program: &Program,
        sizes: &[usize],
        sequences: usize,
        rows_of_input: impl Fn(usize) -> usize,
    ) -> Self {
        let sequences = round_up(sequences, sizes);
        let mut input_rows = Vec::with_capacity(program.inputs.len());
        for (index, (_, input)) in program.inputs.iter().enumerate() {
            input_rows.push(match input.extent {
                Extent::Steps => round_up(rows_of_input(index), sizes),
                Extent::One => sequences,
                Extent::List => {
                    let least = sequences * LIST_WORDS.div_ceil(input.channels);
                    rows_of_input(index).next_power_of_two().max(least)
                }
            });
        }
        Self {
            sequences,
            input_rows,
        }
    }

    /// Every bucket that batches of up to so many sequences and steps can have, if their lists are
    /// short. The last is the largest.
    pub fn all_up_to(
        program: &Program,
        sizes: &[usize],
        most_sequences: usize,
        most_steps: usize,
    ) -> Vec<Self> {
        let mut buckets = Vec::new();
        for sequences in rounded_counts(1..=most_sequences.min(most_steps), sizes) {
            for steps in rounded_counts(sequences..=most_steps.max(sequences), sizes) {
                let rows_of_input = |input: usize| match program.inputs[input].1.extent {
                    Extent::Steps => steps,
                    Extent::One | Extent::List => 0,
                };
                buckets.push(Self::for_batch(program, sizes, sequences, rows_of_input));
            }
        }
        buckets.dedup();
        buckets
    }

    /// The most rows that each of the program's values can have.
    pub fn capacities(
        &self,
        model: &Blueprint,
        program: &Program,
        classes: &[usize],
    ) -> Vec<usize> {
        let mut input_rows = self.input_rows.iter();
        let mut capacities: Vec<usize> = Vec::with_capacity(classes.len());
        for (index, node) in program.nodes.iter().enumerate() {
            let rows_in = node.inputs.first().map_or(0, |input| capacities[input.0]);
            let rows = match &node.op {
                Op::Input(_) => input_rows.next().copied().unwrap_or(0),
                _ if classes[index] != index => capacities[classes[index]],
                Op::Constant(weight) => {
                    let row_axes = model.shape_of(*weight).iter().rev().skip(1);
                    self.sequences * row_axes.product::<usize>()
                }
                Op::Reduce { .. } | Op::TakeRows(RowSelection::Last) => self.sequences,
                Op::PadRows { before, after, .. } => rows_in + self.sequences * (before + after),
                Op::Regroup(regroup) if regroup.to == Axis::Rows => rows_in * regroup.factor,
                Op::Regroup(regroup) => rows_in / regroup.factor,
                Op::Conv1d(conv) => rows_in.min(rows_in / conv.stride + self.sequences),
                _ => rows_in,
            };
            capacities.push(rows);
        }
        capacities
    }
}

fn round_up(count: usize, sizes: &[usize]) -> usize {
    let listed = sizes.iter().copied().find(|&size| size >= count);
    listed.unwrap_or(count.next_power_of_two())
}

/// The sizes to which the counts in a range are rounded up, ascending.
fn rounded_counts(counts: RangeInclusive<usize>, sizes: &[usize]) -> Vec<usize> {
    let mut rounded = vec![round_up(*counts.start(), sizes)];
    while let Some(&last) = rounded.last()
        && last < *counts.end()
    {
        rounded.push(round_up(last + 1, sizes));
    }
    rounded
}
