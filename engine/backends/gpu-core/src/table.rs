//! What one call uploads and reads back, and where each thing is.
//!
//! The table is the lists, then the inputs, then the page numbers. The readback buffer is a fault
//! code for each sequence, then the outputs. All offsets are in words.

use descant_backend::{Program, Sequence};
use plugin_api::shape::Shape;
use plugin_api::{Blueprint, Data, Kind, Result, Rows};

use crate::bucket::Bucket;
use crate::device::{VECTOR_WORDS, WORD_BYTES};
use crate::fault;
use crate::history::HistoryRings;
use crate::plan::{Base, IntArg, List, Plan};

/// Up to this many unused words are uploaded, to save starting another copy. The number is a guess,
/// which no GPU has checked.
const LONGEST_UPLOADED_GAP: usize = 4096;

/// The parts of a table that a batch uses. Most of the room for its lists stays empty.
#[derive(Default)]
pub(crate) struct Table {
    pub parts: Vec<TablePart>,
}

/// Words that one copy uploads.
pub(crate) struct TablePart {
    pub start: usize,
    pub words: Vec<i32>,
}

impl Table {
    /// Gives the words of a part that ends at `start`, which is not before any earlier word.
    fn continue_at(&mut self, start: usize) -> &mut Vec<i32> {
        let is_near =
            |last: &TablePart| start - last.start - last.words.len() <= LONGEST_UPLOADED_GAP;
        if !self.parts.last().is_some_and(is_near) {
            let words = Vec::new();
            self.parts.push(TablePart { start, words });
        }
        let last = self.parts.last_mut().expect("there is a part by now");
        last.words.resize(start - last.start, 0);
        &mut last.words
    }
}

/// Values that follow each other in a buffer, each with room for its bucket.
struct Region {
    starts: Vec<usize>,
    end: usize,
}

impl Region {
    fn new(start: usize, sizes: impl Iterator<Item = usize>) -> Self {
        let mut starts = Vec::new();
        let mut end = start.next_multiple_of(VECTOR_WORDS);
        for words in sizes {
            starts.push(end);
            end += words.next_multiple_of(VECTOR_WORDS);
        }
        Self { starts, end }
    }
}

/// The offsets that a plan has in one bucket.
pub(crate) struct Layout {
    /// The most sequences that a batch can have.
    pub sequences: usize,
    /// The most rows that each value can have.
    pub capacities: Vec<usize>,
    /// The size of each buffer that the plan's temporaries share.
    pub slot_bytes: Vec<usize>,
    inputs: Region,
    outputs: Region,
}

impl Layout {
    pub fn new(model: &Blueprint, plan: &Plan, bucket: &Bucket) -> Self {
        let program = &plan.program;
        let sequences = bucket.sequences;
        let capacities = bucket.capacities(model, program, &plan.classes);
        let words = |value: usize| capacities[value] * program.shapes[value].channels;
        let input_sizes = program.inputs.iter().map(|(value, _)| words(value.0));
        let inputs = Region::new(plan.lists.len() * (sequences + 1), input_sizes);
        let output_sizes = program.outputs.iter().map(|value| words(value.0));
        let outputs = Region::new(sequences, output_sizes);
        Self {
            sequences,
            slot_bytes: slot_bytes(plan, &capacities),
            capacities,
            inputs,
            outputs,
        }
    }

    /// The value that a kernel's integer has in this bucket.
    pub fn resolve(&self, arg: IntArg) -> usize {
        let base = match arg.base {
            Base::Zero => 0,
            Base::Sequences => self.sequences,
            Base::List(index) => self.list_start(index),
            Base::Input(index) => self.inputs.starts[index],
            Base::Output(index) => self.outputs.starts[index],
        };
        base + arg.offset
    }

    /// Each list has an entry for each sequence, and one for a total.
    fn list_start(&self, index: usize) -> usize {
        index * (self.sequences + 1)
    }

    /// The words of a table that lists so many page numbers.
    pub fn table_words(&self, listed_pages: usize) -> usize {
        self.inputs.end + listed_pages
    }

    pub fn readback_words(&self) -> usize {
        self.outputs.end
    }

    /// Builds a batch's table, and moves the heads of the histories that the call will write.
    pub fn build_table(&self, plan: &Plan, batch: &[Sequence], rings: &mut HistoryRings) -> Table {
        let mut table = Table::default();
        let lists = table.continue_at(0);
        lists.resize(self.list_start(plan.lists.len()), 0);
        let mut pages = Vec::new();
        for (index, list) in plan.lists.iter().enumerate() {
            let start = self.list_start(index);
            let mut total_tiles = 0;
            for (entry, sequence) in (start..).zip(batch) {
                let extents = sequence.extents;
                lists[entry] = match *list {
                    List::Spans { class, tile_rows } => {
                        let first_tile = total_tiles;
                        total_tiles += extents.rows(class).div_ceil(tile_rows) as i32;
                        first_tile
                    }
                    List::Starts { node } => extents.start(node) as i32,
                    List::Pages(cache) => {
                        let page_table = &sequence.pages[cache.0];
                        let first_page = (self.inputs.end + pages.len()) as i32;
                        pages.extend(page_table.pages.iter().map(|&page| page as i32));
                        // Kernels count pages from position 0, including those that were dropped.
                        first_page - page_table.dropped as i32
                    }
                    List::HistoryBases(history) => rings.base(sequence.lane, history) as i32,
                    List::HistoryHeads { history, class, .. } => {
                        rings.advance(sequence.lane, history, extents.rows(class)) as i32
                    }
                };
            }
            // The bucket's unused sequences get empty spans.
            lists[start + batch.len()..=start + self.sequences].fill(total_tiles);
        }
        for (index, &start) in self.inputs.starts.iter().enumerate() {
            let words = table.continue_at(start);
            for sequence in batch {
                words.extend_from_slice(as_words(&sequence.inputs[index]));
            }
        }
        table.continue_at(self.inputs.end).extend(pages);
        table.parts.retain(|part| !part.words.is_empty());
        table
    }

    /// How much of the readback buffer this batch fills.
    pub fn used_readback_words(&self, program: &Program, batch: &[Sequence]) -> usize {
        let mut end = self.sequences;
        for (value, start) in program.outputs.iter().zip(&self.outputs.starts) {
            let words = total_rows(batch, value.0) * program.shapes[value.0].channels;
            end = end.max(start + words);
        }
        end
    }

    /// Splits what was read back into each sequence's outputs, or its fault.
    pub fn split_readback(
        &self,
        program: &Program,
        batch: &[Sequence],
        readback: &[i32],
    ) -> Vec<Result<Vec<Rows>>> {
        let mut offsets = self.outputs.starts.clone();
        let mut results = Vec::with_capacity(batch.len());
        for (sequence, &fault_code) in batch.iter().zip(readback) {
            let mut outputs = Vec::with_capacity(offsets.len());
            for (value, offset) in program.outputs.iter().zip(&mut offsets) {
                let shape = program.shapes[value.0];
                let end = *offset + sequence.extents.rows(value.0) * shape.channels;
                outputs.push(rows_from_words(shape, readback[*offset..end].to_vec()));
                *offset = end;
            }
            results.push(fault::check(fault_code).map(|()| outputs));
        }
        results
    }
}

fn slot_bytes(plan: &Plan, capacities: &[usize]) -> Vec<usize> {
    let mut sizes = vec![0; plan.slots.count];
    for (&slot, temporary) in plan.slots.of.iter().zip(&plan.temporaries) {
        let bytes = WORD_BYTES * capacities[temporary.class] * temporary.channels;
        sizes[slot] = sizes[slot].max(bytes);
    }
    sizes
}

/// The rows of a value over a whole batch.
pub(crate) fn total_rows(batch: &[Sequence], value: usize) -> usize {
    batch
        .iter()
        .map(|sequence| sequence.extents.rows(value))
        .sum()
}

pub(crate) fn as_words(rows: &Rows) -> &[i32] {
    match &rows.data {
        Data::Floats(values) => bytemuck::cast_slice(values),
        Data::Ids(ids) => ids,
    }
}

pub(crate) fn rows_from_words(shape: Shape, words: Vec<i32>) -> Rows {
    match shape.kind {
        Kind::Floats => {
            let values = words.into_iter().map(bytemuck::cast).collect();
            Rows::floats(shape.channels, values)
        }
        Kind::Ids => Rows::ids(shape.channels, words),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_gap_is_uploaded_and_a_long_one_is_skipped() {
        let far = 5 + LONGEST_UPLOADED_GAP + 1;
        let mut table = Table::default();
        table.continue_at(0).extend([1, 2]);
        table.continue_at(4).push(3);
        table.continue_at(far).push(4);
        let parts: Vec<_> = table
            .parts
            .into_iter()
            .map(|part| (part.start, part.words))
            .collect();
        assert_eq!(parts, [(0, vec![1, 2, 0, 0, 3]), (far, vec![4])]);
    }
}
