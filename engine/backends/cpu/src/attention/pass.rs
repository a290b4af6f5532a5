//! Attends with one block of queries: scores, softmax, and the weighted sum of the values.

use std::ops::Range;

use descant_backend::PAGE_POSITIONS;
use plugin_api::op::Attention;

use super::pages::{Pages, Span};
use super::relative::RelativeTables;
use super::tile::{self, Element, TILE_ROWS, Vector, WIDTH};
use crate::disjoint::Disjoint;
use crate::isa::{Isa, prefetch_slice};
use crate::math;

/// The queries that share one pass over the keys. Their scores stay in the L2 cache.
pub(crate) const BLOCK_QUERIES: usize = 5 * TILE_ROWS;

/// Some of the queries that read one key head of one sequence.
pub(crate) struct QueryBlock<'a> {
    pub span: &'a Span<'a>,
    /// Where the span's rows begin in the batch.
    pub first_row: usize,
    /// The key head.
    pub head: usize,
    /// Numbered by row, and then by query head within the key head's group.
    pub queries: Range<usize>,
}

/// What all the blocks of one attention op share.
pub(crate) struct Pass<'a, T> {
    pub pages: &'a Pages<T>,
    pub isa: Isa,
    pub op: &'a Attention,
    pub layer: usize,
    /// The query heads that share one key head.
    pub group: usize,
    pub queries: &'a [f32],
    pub relative: Option<RelativeTables<'a>>,
    /// Has the shape of `queries`. No two blocks of a pass have a query in common.
    pub out: Disjoint<'a, f32>,
}

/// Where one block's queries, keys and scores are.
struct BlockLayout<'a, T> {
    /// For each query, its offset in the queries and in the output.
    offsets: &'a [usize],
    /// For each query, the positions that it sees.
    visible: &'a [Range<usize>],
    /// The queries of each tile.
    tiles: Vec<Range<usize>>,
    /// The key head in each page that any of the queries sees.
    pages: Vec<&'a [Vector<T>]>,
    /// The first position of the first of those pages, which is that of each query's first score.
    origin: usize,
    /// The scores of one query.
    stride: usize,
}

/// The fewest parts of `0..count` that are at most `most` long, of nearly equal lengths.
#[inline(always)]
pub(crate) fn even_parts(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = count.div_ceil(most);
    (0..parts).map(move |part| count * part / parts..count * (part + 1) / parts)
}

impl<T: Element> Pass<'_, T> {
    /// Writes one block's outputs. `scores` is only kept to save allocations.
    pub(crate) fn attend(&self, block: &QueryBlock, scores: &mut Vec<f32>) {
        #[cfg(target_arch = "x86_64")]
        if self.isa.has_avx512() {
            return self.isa.vectorised(
                #[inline(always)]
                || self.attend_in_tiles::<{ tile::AVX512_COLUMNS }>(block, scores),
            );
        }
        self.isa.vectorised(
            #[inline(always)]
            || self.attend_in_tiles::<1>(block, scores),
        );
    }

    /// A tile is `COLUMNS` vectors wide.
    #[inline(always)]
    fn attend_in_tiles<const COLUMNS: usize>(&self, block: &QueryBlock, scores: &mut Vec<f32>) {
        let QueryBlock { span, head, .. } = *block;
        let size = self.op.head_size;
        let count = block.queries.len();
        let mut offsets = [0; BLOCK_QUERIES];
        let mut visible = [const { 0..0 }; BLOCK_QUERIES];
        for (index, query) in block.queries.clone().enumerate() {
            let row = query / self.group;
            let key_head = (block.first_row + row) * self.pages.shape.heads + head;
            offsets[index] = (key_head * self.group + query % self.group) * size;
            visible[index] = self.op.mask.keys(span.start + row, span.end);
        }
        let pages =
            visible[0].start / PAGE_POSITIONS..visible[count - 1].end.div_ceil(PAGE_POSITIONS);
        let layout = BlockLayout {
            offsets: &offsets[..count],
            visible: &visible[..count],
            tiles: even_parts(count, TILE_ROWS).collect(),
            origin: pages.start * PAGE_POSITIONS,
            stride: pages.len() * PAGE_POSITIONS,
            pages: pages
                .map(|page| self.pages.head(self.layer, span.table, page, head))
                .collect(),
        };
        if scores.len() < count * layout.stride {
            scores.resize(count * layout.stride, 0.0);
        }

        self.score::<COLUMNS>(&layout, scores);
        if let Some(relative) = self.relative {
            for (index, query) in block.queries.clone().enumerate() {
                let channels = &self.queries[offsets[index]..][..size];
                let scores = &mut scores[index * layout.stride..][..span.rows];
                relative.add_to_scores(channels, query / self.group, scores);
            }
        }
        let totals = self.scores_to_weights(&layout, scores);
        self.sum_values::<COLUMNS>(&layout, scores, &totals);
        if let Some(relative) = self.relative {
            for (index, query) in block.queries.clone().enumerate() {
                let weights = &scores[index * layout.stride..][..span.rows];
                #[allow(unsafe_code)]
                // SAFETY: each query is in one block, which one thread has.
                let out = unsafe { self.out.range(offsets[index]..offsets[index] + size) };
                relative.add_to_output(weights, totals[index], query / self.group, out);
            }
        }
    }

    /// Multiplies every query by every key of the block's pages.
    #[inline(always)]
    fn score<const COLUMNS: usize>(&self, layout: &BlockLayout<T>, scores: &mut [f32]) {
        let mut sums = [[[0.0; WIDTH]; COLUMNS]; TILE_ROWS];
        for (index, pages) in layout.pages.chunks(COLUMNS).enumerate() {
            // Pages are scattered, so the next are prefetched, with the values that follow their
            // keys.
            for next in layout
                .pages
                .iter()
                .skip((index + 1) * COLUMNS)
                .take(COLUMNS)
            {
                prefetch_slice(next, 0);
            }
            // The last page fills the columns that have none.
            let keys = std::array::from_fn(|column| {
                &pages[column.min(pages.len() - 1)][..self.op.head_size]
            });
            for rows in &layout.tiles {
                let offsets = &layout.offsets[rows.clone()];
                tile::multiply(self.isa, self.queries, offsets, &[keys], &mut sums);
                for (row, sums) in rows.clone().zip(&sums) {
                    let scores = &mut scores[row * layout.stride..][..layout.stride];
                    let (scores, _) = scores[index * COLUMNS * WIDTH..].as_chunks_mut();
                    for (scores, sums) in scores.iter_mut().zip(sums) {
                        *scores = *sums;
                    }
                }
            }
        }
    }

    /// Does the softmax up to its division, and returns each query's divisor. A key that a query
    /// does not see gets a weight of 0.
    #[inline(always)]
    fn scores_to_weights(
        &self,
        layout: &BlockLayout<T>,
        scores: &mut [f32],
    ) -> [f32; BLOCK_QUERIES] {
        let mut totals = [0.0; BLOCK_QUERIES];
        for (query, visible) in layout.visible.iter().enumerate() {
            let scores = &mut scores[query * layout.stride..][..layout.stride];
            let start = visible.start - layout.origin;
            let end = visible.end - layout.origin;
            scores[..start].fill(0.0);
            totals[query] = exponentiate(&mut scores[start..end], self.op.scale);
            scores[end..].fill(0.0);
        }
        totals
    }

    /// Writes each query's weighted sum of the values, divided by its total weight.
    #[inline(always)]
    fn sum_values<const COLUMNS: usize>(
        &self,
        layout: &BlockLayout<T>,
        weights: &[f32],
        totals: &[f32; BLOCK_QUERIES],
    ) {
        let size = self.op.head_size;
        // Only the positions that this sequence has written are read: the rest of a page may hold
        // anything.
        let start = layout.visible[0].start - layout.origin;
        let end = layout.visible[layout.visible.len() - 1].end - layout.origin;
        let weight_offsets: [_; BLOCK_QUERIES] =
            std::array::from_fn(|query| query * layout.stride + start);
        let last_run = (size - 1) / WIDTH * WIDTH;
        let mut sums = [[[0.0; WIDTH]; COLUMNS]; TILE_ROWS];
        let mut panels = Vec::with_capacity(layout.pages.len());
        for channel in (0..size).step_by(COLUMNS * WIDTH) {
            panels.clear();
            for (page, stored) in layout.pages.iter().enumerate() {
                let first = page * PAGE_POSITIONS;
                let positions = start.saturating_sub(first)..PAGE_POSITIONS.min(end - first);
                // The last run of channels fills the columns that have none.
                panels.push(std::array::from_fn(|column| {
                    &stored[size + last_run.min(channel + column * WIDTH)..][positions.clone()]
                }));
            }
            let end_channel = size.min(channel + COLUMNS * WIDTH);
            for rows in &layout.tiles {
                let offsets = &weight_offsets[rows.clone()];
                tile::multiply(self.isa, weights, offsets, &panels, &mut sums);
                for (row, sums) in rows.clone().zip(&sums) {
                    let offset = layout.offsets[row];
                    let total = totals[row];
                    #[allow(unsafe_code)]
                    // SAFETY: each query is in one block, which one thread has.
                    let out = unsafe { self.out.range(offset + channel..offset + end_channel) };
                    for (out, sum) in out.iter_mut().zip(sums.as_flattened()) {
                        *out = sum / total;
                    }
                }
            }
        }
    }
}

/// Turns scores into weights of at most 1, and returns their sum.
#[inline(always)]
fn exponentiate(scores: &mut [f32], scale: f32) -> f32 {
    /// The lowest exponent. Smaller weights change nothing, and multiplying by them would give
    /// denormals, which are slow.
    const FLOOR: f32 = -60.0;
    let larger = |top: f32, score: f32| {
        if score * scale > top {
            score * scale
        } else {
            top
        }
    };
    let (runs, rest) = scores.as_chunks::<WIDTH>();
    let mut tops = [rest.iter().copied().fold(f32::NEG_INFINITY, larger); WIDTH];
    for run in runs {
        tops = std::array::from_fn(|lane| larger(tops[lane], run[lane]));
    }
    let top = tops.into_iter().fold(f32::NEG_INFINITY, f32::max);
    for score in scores.iter_mut() {
        *score = math::exp((*score * scale - top).clamp(FLOOR, 0.0));
    }
    math::sum(scores)
}
