//! The storage behind a KV cache's pages.

use descant_backend::{PAGE_POSITIONS, PageTable};
use plugin_api::blueprint::Cache;

use super::Span;
use super::tile::{Step, Stored, WIDTH};

const _: () = assert!(PAGE_POSITIONS == WIDTH);

/// A page is `[layer][head]`, and is allocated when first written. A head is a step of positions for each channel of
/// the keys; then, for each run of the values' channels, a step for each position.
pub struct Pages<T> {
    pub cache: Cache,
    head_steps: usize,
    pages: Vec<Vec<Step<T>>>,
}

impl<T: Stored> Pages<T> {
    pub fn new(cache: Cache) -> Self {
        Self {
            cache,
            head_steps: cache.head_size + cache.head_size.next_multiple_of(WIDTH),
            pages: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn head(&self, layer: usize, table: &PageTable, page: usize, head: usize) -> &[Step<T>] {
        let page = &self.pages[table.page_of(page * PAGE_POSITIONS)];
        &page[(layer * self.cache.heads + head) * self.head_steps..][..self.head_steps]
    }

    #[inline(always)]
    pub fn write(&mut self, layer: usize, span: &Span, keys: &[f32], values: &[f32]) {
        let (
            Cache {
                layers,
                heads,
                head_size,
                ..
            },
            width,
        ) = (self.cache, keys.len() / span.rows);
        let (mut position, end) = (span.start, span.start + span.rows);
        while position < end {
            let (page, next) = (
                span.table.page_of(position),
                end.min((position + 1).next_multiple_of(PAGE_POSITIONS)),
            );
            self.pages
                .resize(self.pages.len().max(page + 1), Vec::new());
            self.pages[page].resize(layers * heads * self.head_steps, [T::default(); WIDTH]);
            let stored = self.pages[page][layer * heads * self.head_steps..]
                .chunks_exact_mut(self.head_steps);
            for (head, stored) in stored.take(heads).enumerate() {
                let (stored_keys, stored_values) = stored.split_at_mut(head_size);
                for position in position..next {
                    let (at, place) = (
                        (position - span.start) * width + head * head_size,
                        position % PAGE_POSITIONS,
                    );
                    for (step, &key) in stored_keys.iter_mut().zip(&keys[at..at + head_size]) {
                        step[T::slot(place)] = T::store(key);
                    }
                    for (run, values) in values[at..at + head_size].chunks(WIDTH).enumerate() {
                        let step = &mut stored_values[run * PAGE_POSITIONS + place];
                        values
                            .iter()
                            .enumerate()
                            .for_each(|(lane, &value)| step[T::slot(lane)] = T::store(value));
                    }
                }
            }
            position = next;
        }
    }

    pub fn retain(&mut self, is_held: &dyn Fn(usize) -> bool) {
        self.pages
            .iter_mut()
            .enumerate()
            .filter(|(page, _)| !is_held(*page))
            .for_each(|(_, page)| *page = Vec::new());
    }

    pub fn copy(&mut self, from: usize, to: usize) {
        self.pages
            .resize(self.pages.len().max(from.max(to) + 1), Vec::new());
        self.pages[to] = self.pages[from].clone();
    }
}
