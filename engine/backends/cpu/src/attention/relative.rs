//! The terms that relative positions add to attention. A window is a few rows wide, so they need no
//! matmul kernel.

use crate::math;

/// The tables of a [`plugin_api::op::RelativeAttention`].
#[derive(Clone, Copy)]
pub(crate) struct RelativeTables<'a> {
    pub keys: &'a [f32],
    pub values: &'a [f32],
}

impl RelativeTables<'_> {
    /// `scores` has one score for each position of the query's sequence.
    #[inline(always)]
    pub(crate) fn add_to_scores(&self, query: &[f32], position: usize, scores: &mut [f32]) {
        for (key, row) in window(self.keys, query.len(), position, scores.len()) {
            scores[key] += math::sum_pairs(query, row, |a, b| a * b);
        }
    }

    /// `weights` has one weight for each position of the query's sequence, and `total` is their
    /// sum.
    #[inline(always)]
    pub(crate) fn add_to_output(
        &self,
        weights: &[f32],
        total: f32,
        position: usize,
        out: &mut [f32],
    ) {
        for (key, row) in window(self.values, out.len(), position, weights.len()) {
            let share = weights[key] / total;
            for (out, value) in out.iter_mut().zip(row) {
                *out += share * value;
            }
        }
    }
}

/// The positions around `position` that a table covers and the sequence has, each with its row of
/// the table.
#[inline(always)]
fn window(
    table: &[f32],
    head_size: usize,
    position: usize,
    length: usize,
) -> impl Iterator<Item = (usize, &[f32])> {
    let reach = table.len() / head_size / 2;
    let rows = table
        .chunks_exact(head_size)
        .skip(reach.saturating_sub(position));
    (position.saturating_sub(reach)..length).zip(rows)
}
