//! The storage behind a KV cache's pages.

use std::ops::Range;

use descant_backend::{PAGE_POSITIONS, PageTable};
use plugin_api::blueprint::Cache;

use super::tile::{Element, Vector, WIDTH};
use crate::disjoint::Disjoint;
use crate::workers::Workers;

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

/// The rows of a batch that go into one page.
struct PageRun {
    page: usize,
    /// Counted from the start of the page.
    positions: Range<usize>,
    first_row: usize,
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

    /// Stores the spans' keys and values. The threads share out the pages.
    pub(crate) fn write(
        &mut self,
        workers: &Workers,
        layer: usize,
        spans: &[Span],
        keys: &[f32],
        values: &[f32],
    ) {
        let Cache {
            heads, head_size, ..
        } = self.shape;
        let width = heads * head_size;
        let head_len = self.head_len;
        let mut runs = self.allocate_runs(spans);
        let cycles_per_run = 2 * keys.len() / runs.len().max(1);
        let pages = Disjoint::new(&mut self.pages);
        workers.split(
            &mut runs,
            1,
            cycles_per_run,
            #[inline(always)]
            |_, runs| {
                for run in runs {
                    #[allow(unsafe_code)]
                    // SAFETY: a page that is written belongs to one sequence, and so to one run.
                    let page = unsafe { &mut pages.range(run.page..run.page + 1)[0] };
                    for head in 0..heads {
                        let stored = &mut page[(layer * heads + head) * head_len..][..head_len];
                        for (row, position) in (run.first_row..).zip(run.positions.clone()) {
                            let at = row * width + head * head_size;
                            let key = &keys[at..at + head_size];
                            write_position(stored, position, key, &values[at..at + head_size]);
                        }
                    }
                }
            },
        );
    }

    /// Cuts the spans where their pages end, and allocates those pages.
    fn allocate_runs(&mut self, spans: &[Span]) -> Vec<PageRun> {
        let page_len = self.shape.layers * self.shape.heads * self.head_len;
        let mut runs = Vec::new();
        let mut first_row = 0;
        for span in spans {
            let mut first = span.start;
            while first < span.end {
                let offset = first % PAGE_POSITIONS;
                let rows = (span.end - first).min(PAGE_POSITIONS - offset);
                let page = span.table.page_of(first);
                self.add_pages_up_to(page);
                self.pages[page].resize(page_len, [T::default(); WIDTH]);
                runs.push(PageRun {
                    page,
                    positions: offset..offset + rows,
                    first_row,
                });
                first += rows;
                first_row += rows;
            }
        }
        runs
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
    for (vectors, channels) in stored_keys.chunks_mut(WIDTH).zip(key.chunks(WIDTH)) {
        for (vector, channel) in vectors.iter_mut().zip(converted::<T>(channels)) {
            vector[T::slot(position)] = channel;
        }
    }
    for (run, channels) in value.chunks(WIDTH).enumerate() {
        let mut vector = [T::default(); WIDTH];
        for (lane, channel) in converted::<T>(channels).into_iter().enumerate() {
            vector[T::slot(lane)] = channel;
        }
        stored_values[run * PAGE_POSITIONS + position] = vector;
    }
}

/// Converts up to a vector of channels at once, and pads them with zeros.
#[inline(always)]
fn converted<T: Element>(channels: &[f32]) -> [T; WIDTH] {
    let mut padded = [0.0; WIDTH];
    match channels.first_chunk() {
        Some(&whole) => padded = whole,
        None => padded[..channels.len()].copy_from_slice(channels),
    }
    let mut elements = [T::default(); WIDTH];
    for lane in 0..WIDTH {
        elements[lane] = T::store(padded[lane]);
    }
    elements
}
