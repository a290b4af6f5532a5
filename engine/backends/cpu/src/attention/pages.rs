//! The storage behind a KV cache's pages.

use descant_backend::{PAGE_POSITIONS, PageTable};
use plugin_api::blueprint::Cache;

use super::tile::{Element, Vector, WIDTH};

// One vector holds a channel of the keys for every position of a page.
const _: () = assert!(PAGE_POSITIONS == WIDTH);

/// One sequence's rows in an op that reads or writes a KV cache.
pub(crate) struct Span<'a> {
    pub table: &'a PageTable,
    /// The position of the first row.
    pub start: usize,
    pub rows: usize,
    /// The positions that the cache holds, including any that the op adds.
    pub end: usize,
}

/// A page is `[layer][head]`, and is allocated when it is first written.
///
/// A head holds its keys as `[channel][position]`, and then its values as
/// `[run of 16 channels][position][channel]`. The last axis of each is one [`Vector`].
pub(crate) struct Pages<T> {
    pub shape: Cache,
    /// The vectors of one head in one page.
    head_len: usize,
    pages: Vec<Vec<Vector<T>>>,
}

impl<T: Element> Pages<T> {
    pub(crate) fn new(shape: Cache) -> Self {
        Self {
            shape,
            head_len: shape.head_size + shape.head_size.next_multiple_of(WIDTH),
            pages: Vec::new(),
        }
    }

    /// One head's keys and values. `page` is counted from the start of the sequence.
    #[inline(always)]
    pub(crate) fn head(
        &self,
        layer: usize,
        table: &PageTable,
        page: usize,
        head: usize,
    ) -> &[Vector<T>] {
        let page = &self.pages[table.page_of(page * PAGE_POSITIONS)];
        &page[(layer * self.shape.heads + head) * self.head_len..][..self.head_len]
    }

    /// Stores a span's keys and values, page by page.
    #[inline(always)]
    pub(crate) fn write(&mut self, layer: usize, span: &Span, keys: &[f32], values: &[f32]) {
        let Cache {
            layers,
            heads,
            head_size,
            ..
        } = self.shape;
        let width = keys.len() / span.rows;
        let layer_len = heads * self.head_len;
        let mut first = span.start;
        while first < span.end {
            let end = span.end.min((first + 1).next_multiple_of(PAGE_POSITIONS));
            let number = span.table.page_of(first);
            self.add_pages_up_to(number);
            let page = &mut self.pages[number];
            page.resize(layers * layer_len, [T::default(); WIDTH]);
            let stored_heads =
                page[layer * layer_len..][..layer_len].chunks_exact_mut(self.head_len);
            for (head, stored) in stored_heads.enumerate() {
                for position in first..end {
                    let at = (position - span.start) * width + head * head_size;
                    let key = &keys[at..at + head_size];
                    let value = &values[at..at + head_size];
                    write_position(stored, position % PAGE_POSITIONS, key, value);
                }
            }
            first = end;
        }
    }

    pub(crate) fn retain(&mut self, is_held: &dyn Fn(usize) -> bool) {
        for (number, page) in self.pages.iter_mut().enumerate() {
            if !is_held(number) {
                *page = Vec::new();
            }
        }
    }

    pub(crate) fn copy(&mut self, from: usize, to: usize) {
        self.add_pages_up_to(from.max(to));
        self.pages[to] = self.pages[from].clone();
    }

    #[inline(always)]
    fn add_pages_up_to(&mut self, number: usize) {
        if number >= self.pages.len() {
            self.pages.resize(number + 1, Vec::new());
        }
    }
}

/// Stores one head's key and value, at a position that is counted from the start of its page.
#[inline(always)]
fn write_position<T: Element>(head: &mut [Vector<T>], position: usize, key: &[f32], value: &[f32]) {
    let (stored_keys, stored_values) = head.split_at_mut(key.len());
    for (vector, &channel) in stored_keys.iter_mut().zip(key) {
        vector[T::slot(position)] = T::store(channel);
    }
    for (run, channels) in value.chunks(WIDTH).enumerate() {
        let vector = &mut stored_values[run * PAGE_POSITIONS + position];
        for (lane, &channel) in channels.iter().enumerate() {
            vector[T::slot(lane)] = T::store(channel);
        }
    }
}
