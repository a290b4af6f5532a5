//! Runs the steps that read or write a KV cache.

use descant_backend::fuse::Step;
use descant_backend::{PAGE_POSITIONS, PageTable};
use plugin_api::CacheId;
use plugin_api::blueprint::Cache;
use plugin_api::op::{Attention, CrossAttention};

use super::{Call, State};
use crate::attention::{Queries, RelativeTables, Span, kv_cache};
use crate::buffer::Buffer;

impl Call<'_> {
    pub(super) fn attention(
        &self,
        op: &Attention,
        relative: Option<RelativeTables>,
        step: &Step,
        buffers: &[Buffer],
        state: &mut State,
        out: &mut [f32],
    ) {
        let [queries, keys, values] = [0, 1, 2].map(|input| self.view(step.inputs[input], buffers));
        let queries = Queries {
            values: queries.values,
            channels: queries.shape.channels,
            relative,
        };
        if let Some((id, layer)) = op.cache {
            let spans = self.spans(step, self.page_tables(id));
            let cache = &mut state.caches[id.0];
            cache.append(self.workers, layer, &spans, keys.values, values.values);
            cache.attend(self.workers, op, layer, &spans, queries, out);
            return;
        }

        // With no cache, the keys live in pages of their own for the length of the op.
        let tables = self.temporary_page_tables(step);
        let spans = self.spans(step, &tables);
        let heads = keys.shape.channels / op.head_size;
        let shape = Cache {
            layers: 1,
            heads,
            head_size: op.head_size,
            call_local: true,
        };
        let cache = state
            .temporary_caches
            .entry((heads, op.head_size))
            .or_insert_with(|| kv_cache(shape, true));
        cache.append(self.workers, 0, &spans, keys.values, values.values);
        cache.attend(self.workers, op, 0, &spans, queries, out);
    }

    pub(super) fn write_cache(
        &self,
        cache: CacheId,
        layer: usize,
        step: &Step,
        buffers: &[Buffer],
        state: &mut State,
        out: &mut [f32],
    ) {
        let keys = self.view(step.inputs[0], buffers).values;
        let values = self.view(step.inputs[1], buffers).values;
        let spans = self.spans(step, self.page_tables(cache));
        state.caches[cache.0].append(self.workers, layer, &spans, keys, values);
        out.copy_from_slice(keys);
    }

    pub(super) fn cross_attention(
        &self,
        op: &CrossAttention,
        step: &Step,
        buffers: &[Buffer],
        state: &State,
        out: &mut [f32],
    ) {
        let queries = self.view(step.inputs[0], buffers);
        let queries = Queries {
            values: queries.values,
            channels: queries.shape.channels,
            relative: None,
        };
        let mut spans = self.spans(step, self.page_tables(op.cache));
        for span in &mut spans {
            // The queries add no positions to the cache.
            span.end = span.start;
        }
        let attention = op.as_attention();
        state.caches[op.cache.0].attend(self.workers, &attention, op.layer, &spans, queries, out);
    }

    /// Each sequence's table for one KV cache.
    fn page_tables(&self, cache: CacheId) -> impl Iterator<Item = &PageTable> {
        self.batch
            .iter()
            .map(move |sequence| &sequence.pages[cache.0])
    }

    /// The positions that each sequence's rows of this step take in a KV cache.
    fn spans<'b>(
        &self,
        step: &Step,
        tables: impl IntoIterator<Item = &'b PageTable>,
    ) -> Vec<Span<'b>> {
        let mut spans = Vec::with_capacity(self.batch.len());
        for (sequence, table) in self.batch.iter().zip(tables) {
            let start = sequence.extents.start(step.node);
            let rows = sequence.extents.rows(step.node);
            spans.push(Span {
                table,
                start,
                rows,
                end: start + rows,
            });
        }
        spans
    }

    /// Gives each sequence its own run of pages, long enough for its rows of this step.
    fn temporary_page_tables(&self, step: &Step) -> Vec<PageTable> {
        let mut tables = Vec::with_capacity(self.batch.len());
        let mut first_page = 0;
        for sequence in self.batch {
            let count = sequence.extents.rows(step.node).div_ceil(PAGE_POSITIONS);
            tables.push(PageTable {
                dropped: 0,
                pages: (first_page..first_page + count).collect(),
            });
            first_page += count;
        }
        tables
    }
}
