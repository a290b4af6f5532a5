//! Attention over a paged KV cache, as two matrix products: queries by keys, and weights by values.
//!
//! A score sums its channels in order, and an output its positions, where a key that the query does not see adds an
//! exact zero. So a query's result does not depend on which others share its tile.

mod pages;
mod relative;
mod tile;

use std::ops::Range;

use descant_backend::{PAGE_POSITIONS, PageTable};
use pages::Pages;
use plugin_api::blueprint::Cache;
use plugin_api::op::Attention;
pub use relative::RelativeTables;
use tile::{Stored, TILE_ROWS, WIDTH};

use crate::pool::Disjoint;
use crate::{Cpu, Isa, WORK_PER_TASK, math};

/// The queries that share one pass over the keys. Their scores stay in the L2 cache.
const BLOCK_QUERIES: usize = 5 * TILE_ROWS;

/// One sequence's part in an attention op.
pub struct Span<'a> {
    pub table: &'a PageTable,
    pub start: usize,
    pub rows: usize,
}

/// What an attention op reads. The queries, keys and values are packed across the spans.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    /// Only where every query sees every key.
    pub relative: Option<RelativeTables<'a>>,
}

pub trait Store: Send {
    /// Writes the new keys and values into `layer`, then attends. New keys are read back as stored, so the result
    /// does not depend on which call brought them.
    fn attend(
        &mut self,
        cpu: &Cpu,
        op: &Attention,
        layer: usize,
        spans: &[Span],
        inputs: Inputs,
        out: &mut [f32],
    );

    fn copy_page(&mut self, from: usize, to: usize);

    fn retain_pages(&mut self, is_held: &dyn Fn(usize) -> bool);
}

pub fn store(cache: Cache, exact: bool) -> Box<dyn Store> {
    if exact {
        Box::new(Pages::<f32>::new(cache))
    } else {
        Box::new(Pages::<half::bf16>::new(cache))
    }
}

/// Some of the queries that read one key head of one sequence. They are counted by row, and then by head.
struct Block<'a> {
    span: &'a Span<'a>,
    /// The span's, in the batch.
    first_row: usize,
    head: usize,
    queries: Range<usize>,
}

struct Pass<'a, T> {
    pages: &'a Pages<T>,
    isa: Isa,
    op: &'a Attention,
    layer: usize,
    /// The query heads of one key head.
    group: usize,
    queries: &'a [f32],
    relative: Option<RelativeTables<'a>>,
    out: Disjoint<'a, f32>,
}

impl<T: Stored> Store for Pages<T> {
    fn copy_page(&mut self, from: usize, to: usize) {
        self.copy(from, to);
    }

    fn retain_pages(&mut self, is_held: &dyn Fn(usize) -> bool) {
        self.retain(is_held);
    }

    fn attend(
        &mut self,
        cpu: &Cpu,
        op: &Attention,
        layer: usize,
        spans: &[Span],
        inputs: Inputs,
        out: &mut [f32],
    ) {
        let Inputs {
            queries,
            keys,
            values,
            relative,
        } = inputs;
        let heads = self.cache.heads;
        let (group, width) = (queries.len() / keys.len(), heads * op.head_size);
        let (mut blocks, mut first_row, mut multiplications) = (Vec::new(), 0, 0);
        for span in spans.iter().filter(|span| span.rows > 0) {
            let rows = first_row * width..(first_row + span.rows) * width;
            cpu.isa.vectorised(
                #[inline(always)]
                || self.write(layer, span, &keys[rows.clone()], &values[rows.clone()]),
            );
            for head in 0..heads {
                let parts = even_parts(span.rows * group, BLOCK_QUERIES);
                blocks.extend(parts.map(|queries| Block {
                    span,
                    first_row,
                    head,
                    queries,
                }));
            }
            let seen = op
                .sight
                .keys(span.start + span.rows / 2, span.start + span.rows)
                .len();
            multiplications += 2 * rows.len() * group * seen.max(WIDTH);
            first_row += span.rows;
        }

        let pass = Pass {
            pages: self,
            isa: cpu.isa,
            op,
            layer,
            group,
            queries,
            relative,
            out: Disjoint::new(out),
        };
        let tasks = (multiplications / 4 / WORK_PER_TASK)
            .min(blocks.len())
            .clamp(1, 16 * cpu.pool.threads());
        cpu.pool.run(tasks, &|task| {
            let mut scores = Vec::new();
            for block in &blocks[blocks.len() * task / tasks..blocks.len() * (task + 1) / tasks] {
                cpu.isa.vectorised(
                    #[inline(always)]
                    || pass.attend(block, &mut scores),
                );
            }
        });
    }
}

/// The fewest parts of `0..count` that are at most `most` long.
#[inline(always)]
fn even_parts(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = count.div_ceil(most);
    (0..parts).map(move |part| count * part / parts..count * (part + 1) / parts)
}

impl<T: Stored> Pass<'_, T> {
    #[inline(always)]
    fn attend(&self, block: &Block, scores: &mut Vec<f32>) {
        let Block { span, head, .. } = *block;
        let (size, count, group) = (self.op.head_size, block.queries.len(), self.group);
        let (mut starts, mut sights) = ([0; BLOCK_QUERIES], [const { 0..0 }; BLOCK_QUERIES]);
        for (index, query) in block.queries.clone().enumerate() {
            let (row, member) = (query / group, query % group);
            starts[index] =
                (((block.first_row + row) * self.pages.cache.heads + head) * group + member) * size;
            sights[index] = self.op.sight.keys(span.start + row, span.start + span.rows);
        }
        let pages =
            sights[0].start / PAGE_POSITIONS..sights[count - 1].end.div_ceil(PAGE_POSITIONS);
        let (origin, stride) = (pages.start * PAGE_POSITIONS, pages.len() * PAGE_POSITIONS);
        let tiles: Vec<_> = even_parts(count, TILE_ROWS).collect();
        let heads: Vec<_> = pages
            .map(|page| self.pages.head(self.layer, span.table, page, head))
            .collect();
        let mut sums = [[0.0; WIDTH]; TILE_ROWS];

        scores.resize(scores.len().max(count * stride), 0.0);
        for (page, stored) in heads.iter().enumerate() {
            // Pages are scattered, and the values follow the keys.
            tile::prefetch(heads.get(page + 1).copied().unwrap_or_default());
            for rows in &tiles {
                tile::multiply(
                    self.isa,
                    self.queries,
                    &starts[rows.clone()],
                    &[&stored[..size]],
                    &mut sums,
                );
                for (row, sums) in rows.clone().zip(&sums) {
                    scores[row * stride + page * WIDTH..][..WIDTH].copy_from_slice(sums);
                }
            }
        }

        if let Some(relative) = self.relative {
            for (index, query) in block.queries.clone().enumerate() {
                let scores = &mut scores[index * stride..][..span.rows];
                relative.add_to_scores(
                    &self.queries[starts[index]..][..size],
                    query / group,
                    scores,
                );
            }
        }

        let mut totals = [0.0; BLOCK_QUERIES];
        for ((total, sight), scores) in totals
            .iter_mut()
            .zip(&sights[..count])
            .zip(scores.chunks_exact_mut(stride))
        {
            scores[..sight.start - origin].fill(0.0);
            *total = exponentiate(
                &mut scores[sight.start - origin..sight.end - origin],
                self.op.scale,
            );
            scores[sight.end - origin..].fill(0.0);
        }

        // Only the positions that this sequence has written: the rest of a page may hold anything.
        let seen = sights[0].start - origin..sights[count - 1].end - origin;
        let weights: [_; BLOCK_QUERIES] = std::array::from_fn(|row| row * stride + seen.start);
        let mut panels = Vec::with_capacity(heads.len());
        for channel in (0..size).step_by(WIDTH) {
            panels.clear();
            panels.extend(heads.iter().zip((0..).step_by(PAGE_POSITIONS)).map(
                |(stored, first)| {
                    &stored[size + channel..]
                        [seen.start.saturating_sub(first)..PAGE_POSITIONS.min(seen.end - first)]
                },
            ));
            for rows in &tiles {
                tile::multiply(self.isa, scores, &weights[rows.clone()], &panels, &mut sums);
                for (row, sums) in rows.clone().zip(&sums) {
                    #[allow(unsafe_code)]
                    // SAFETY: each query is in one block, which one thread has.
                    let out = unsafe {
                        self.out
                            .range(starts[row] + channel..starts[row] + size.min(channel + WIDTH))
                    };
                    out.iter_mut()
                        .zip(sums)
                        .for_each(|(out, sum)| *out = sum / totals[row]);
                }
            }
        }

        if let Some(relative) = self.relative {
            for (index, query) in block.queries.clone().enumerate() {
                #[allow(unsafe_code)]
                // SAFETY: each query is in one block, which one thread has.
                let out = unsafe { self.out.range(starts[index]..starts[index] + size) };
                relative.add_to_output(
                    &scores[index * stride..][..span.rows],
                    totals[index],
                    query / group,
                    out,
                );
            }
        }
    }
}

/// Turns scores into weights, and gives their sum.
#[inline(always)]
fn exponentiate(scores: &mut [f32], scale: f32) -> f32 {
    /// Smaller weights change nothing, and would make the products denormal, which is slow.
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
