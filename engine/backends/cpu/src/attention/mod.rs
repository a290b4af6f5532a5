//! Attention over a paged KV cache, as two matmuls: queries by keys, and weights by values.
//!
//! A score sums its channels in order, and an output sums its positions in order. A key that the
//! query does not see adds an exact zero. So a query's result does not depend on which other
//! queries share its tile.

mod pages;
mod pass;
mod relative;
mod tile;

use pages::Pages;
pub(crate) use pages::Span;
use pass::{BLOCK_QUERIES, Pass, QueryBlock, even_parts};
use plugin_api::blueprint::Cache;
use plugin_api::op::Attention;
pub(crate) use relative::RelativeTables;
use tile::{Element, WIDTH};

use crate::disjoint::Disjoint;
use crate::workers::{WORK_PER_TASK, Workers};

const MAX_TASKS_PER_THREAD: usize = 16;
/// A rough figure, for deciding how many tasks are worth making.
const MULTIPLICATIONS_PER_CYCLE: usize = 4;

/// What attends to a KV cache.
#[derive(Clone, Copy)]
pub(crate) struct Queries<'a> {
    /// Each span's rows in turn.
    pub values: &'a [f32],
    /// The width of a row.
    pub channels: usize,
    /// Tables of relative positions. These need every query to see every key.
    pub relative: Option<RelativeTables<'a>>,
}

/// The pages of one KV cache, whatever the type of its elements.
pub(crate) trait KvCache: Send {
    /// Writes each span's new keys and values into `layer`.
    fn append(
        &mut self,
        workers: &Workers,
        layer: usize,
        spans: &[Span],
        keys: &[f32],
        values: &[f32],
    );

    /// Attends to `layer`. New keys too are read as they were stored, so the result does not depend
    /// on which call brought them.
    fn attend(
        &self,
        workers: &Workers,
        op: &Attention,
        layer: usize,
        spans: &[Span],
        queries: Queries,
        out: &mut [f32],
    );

    fn copy_page(&mut self, from: usize, to: usize);

    /// Frees the pages that nobody holds.
    fn retain_pages(&mut self, is_held: &dyn Fn(usize) -> bool);
}

/// Makes an empty cache of f32, or else of bf16.
pub(crate) fn kv_cache(shape: Cache, holds_f32: bool) -> Box<dyn KvCache> {
    if holds_f32 {
        Box::new(Pages::<f32>::new(shape))
    } else {
        Box::new(Pages::<half::bf16>::new(shape))
    }
}

impl<T: Element> KvCache for Pages<T> {
    fn append(
        &mut self,
        workers: &Workers,
        layer: usize,
        spans: &[Span],
        keys: &[f32],
        values: &[f32],
    ) {
        self.write(workers, layer, spans, keys, values);
    }

    fn attend(
        &self,
        workers: &Workers,
        op: &Attention,
        layer: usize,
        spans: &[Span],
        queries: Queries,
        out: &mut [f32],
    ) {
        let heads = self.shape.heads;
        let group = queries.channels / (heads * op.head_size);
        let mut blocks = Vec::new();
        let mut first_row = 0;
        let mut multiplications = 0;
        for span in spans.iter().filter(|span| span.rows > 0) {
            for head in 0..heads {
                for queries in even_parts(span.rows * group, BLOCK_QUERIES) {
                    blocks.push(QueryBlock {
                        span,
                        first_row,
                        head,
                        queries,
                    });
                }
            }
            // The middle query stands for all of the span's queries.
            let keys_seen = op.mask.keys(span.start + span.rows / 2, span.end).len();
            multiplications += 2 * span.rows * queries.channels * keys_seen.max(WIDTH);
            first_row += span.rows;
        }

        let pass = Pass {
            pages: self,
            isa: workers.isa,
            op,
            layer,
            group,
            queries: queries.values,
            relative: queries.relative,
            out: Disjoint::new(out),
        };
        let tasks = (multiplications / MULTIPLICATIONS_PER_CYCLE / WORK_PER_TASK)
            .min(blocks.len())
            .clamp(1, MAX_TASKS_PER_THREAD * workers.pool.threads());
        workers.pool.run(tasks, &|task| {
            let mut scores = Vec::new();
            for block in &blocks[blocks.len() * task / tasks..blocks.len() * (task + 1) / tasks] {
                pass.attend(block, &mut scores);
            }
        });
    }

    fn copy_page(&mut self, from: usize, to: usize) {
        self.copy(from, to);
    }

    fn retain_pages(&mut self, is_held: &dyn Fn(usize) -> bool) {
        self.retain(is_held);
    }
}
