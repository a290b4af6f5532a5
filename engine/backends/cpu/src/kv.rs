//! The storage behind a KV cache's pages, and attention over it.

use descant_backend::{PAGE_POSITIONS, PageTable};
use plugin_api::blueprint::Cache;
use plugin_api::op::Attention;

use crate::{Cpu, math};

/// How a key or a value is held.
pub trait Stored: Copy + Default + Send + Sync {
    fn store(value: f32) -> Self;
    fn load(self) -> f32;
}

impl Stored for f32 {
    #[inline(always)]
    fn store(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load(self) -> f32 {
        self
    }
}

impl Stored for half::bf16 {
    #[inline(always)]
    fn store(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn load(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// One sequence's part in an attention op.
pub struct Span<'a> {
    pub table: &'a PageTable,
    pub start: usize,
    pub rows: usize,
}

/// Queries, keys and values, packed across the spans.
pub type Projections<'a> = [&'a [f32]; 3];

pub trait Store: Send {
    /// Writes the new keys and values into `layer`, then attends. New keys are read back as stored, so the result
    /// does not depend on which call brought them.
    fn attend(&mut self, cpu: &Cpu, op: &Attention, layer: usize, spans: &[Span], inputs: Projections, out: &mut [f32]);

    fn copy_page(&mut self, from: usize, to: usize);
}

pub fn store(cache: Cache, exact: bool) -> Box<dyn Store> {
    if exact {
        Box::new(Pages::<f32> { cache, pages: Vec::new() })
    } else {
        Box::new(Pages::<half::bf16> { cache, pages: Vec::new() })
    }
}

/// A page is `[layer][head][keys, values][position][channel]`, and is allocated when first written.
struct Pages<T> {
    cache: Cache,
    pages: Vec<Vec<T>>,
}

const KEYS: usize = 0;
const VALUES: usize = 1;

impl<T: Stored> Pages<T> {
    #[inline(always)]
    fn offset(&self, layer: usize, head: usize, part: usize, position: usize) -> usize {
        (((layer * self.cache.heads + head) * 2 + part) * PAGE_POSITIONS + position % PAGE_POSITIONS)
            * self.cache.head_size
    }

    #[inline(always)]
    fn write(&mut self, layer: usize, table: &PageTable, position: usize, part: usize, row: &[f32]) {
        let (page, size) = (table.page_of(position), self.cache.head_size);
        if page >= self.pages.len() {
            self.pages.resize(page + 1, Vec::new());
        }
        let page_len = self.offset(self.cache.layers, 0, 0, 0);
        self.pages[page].resize(page_len, T::default());
        for (head, values) in row.chunks_exact(size).enumerate() {
            let at = self.offset(layer, head, part, position);
            self.pages[page][at..at + size].iter_mut().zip(values).for_each(|(slot, &value)| *slot = T::store(value));
        }
    }

    #[inline(always)]
    fn read(&self, layer: usize, table: &PageTable, position: usize, part: usize, head: usize) -> &[T] {
        &self.pages[table.page_of(position)][self.offset(layer, head, part, position)..][..self.cache.head_size]
    }
}

impl<T: Stored> Store for Pages<T> {
    fn copy_page(&mut self, from: usize, to: usize) {
        self.pages.resize(self.pages.len().max(from.max(to) + 1), Vec::new());
        self.pages[to] = self.pages[from].clone();
    }

    fn attend(
        &mut self,
        cpu: &Cpu,
        op: &Attention,
        layer: usize,
        spans: &[Span],
        inputs: Projections,
        out: &mut [f32],
    ) {
        let [queries, keys, values] = inputs;
        let (heads, size) = (self.cache.heads, self.cache.head_size);
        let rows = spans.iter().flat_map(|span| (span.start..span.start + span.rows).map(move |at| (span, at)));
        let rows: Vec<_> = rows.collect();
        cpu.isa.vectorised(
            #[inline(always)]
            || {
                for (part, new) in [(KEYS, keys), (VALUES, values)] {
                    for (&(span, position), row) in rows.iter().zip(new.chunks_exact(heads * size)) {
                        self.write(layer, span.table, position, part, row);
                    }
                }
            },
        );

        let visible = |&(span, position): &(&Span, usize)| op.sight.keys(position, span.start + span.rows);
        let mean_keys = rows.iter().map(|row| visible(row).len()).sum::<usize>() / rows.len();
        // A unit is the query heads that share one key head, in one row.
        let unit = queries.len() / rows.len() / heads;
        let pages = &*self;
        cpu.split(
            out,
            unit,
            mean_keys * unit / 2,
            #[inline(always)]
            |first, out| {
                let mut weights = Vec::new();
                for (index, out) in (first..).zip(out.chunks_exact_mut(unit)) {
                    let (row, head) = (&rows[index / heads], index % heads);
                    let (table, visible) = (row.0.table, visible(row));
                    weights.resize(visible.len(), 0.0);
                    for (query, out) in queries[index * unit..].chunks_exact(size).zip(out.chunks_exact_mut(size)) {
                        for (weight, position) in weights.iter_mut().zip(visible.clone()) {
                            let key = pages.read(layer, table, position, KEYS, head);
                            *weight = op.scale * math::sum_pairs(query, key, |query, key| query * key.load());
                        }
                        softmax(&mut weights);
                        out.fill(0.0);
                        for (weight, position) in weights.iter().zip(visible.clone()) {
                            let value = pages.read(layer, table, position, VALUES, head);
                            out.iter_mut().zip(value).for_each(|(out, value)| *out += weight * value.load());
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn softmax(scores: &mut [f32]) {
    /// Smaller weights change nothing, and would make the products denormal, which is slow.
    const FLOOR: f32 = -60.0;
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for score in scores.iter_mut() {
        *score = math::exp((*score - top).clamp(FLOOR, 0.0));
    }
    let inverse = math::sum(scores).recip();
    scores.iter_mut().for_each(|score| *score *= inverse);
}
