//! What one call tells the kernels, and where in the table and in the reply each thing is.
//!
//! The table is the lists, then the inputs, then the page numbers. The reply is a fault for each sequence, then the
//! outputs. All offsets are in 4-byte words.

use descant_backend::{Program, Sequence};
use plugin_api::blueprint::HistoryId;
use plugin_api::op::{Axis, Extent, Op, RowSelection};
use plugin_api::shape::Shape;
use plugin_api::{Blueprint, Data, Error, Kind, Result, Rows};

use crate::plan::{Base, List, Number, Plan};

/// The kernels' name for each fault, and its message. The code is the index plus one.
pub const FAULTS: [(&str, &str); 3] = [
    ("ID_OUTSIDE_TABLE", "an id is outside its table"),
    (
        "NOT_FINITE",
        "the model gave a logit that is not finite; its weights may be damaged",
    ),
    ("ALL_FORBIDDEN", "every id is forbidden"),
];

/// Lists grow as a request goes on. Room for this many words each keeps most requests in one bucket.
const LIST_WORDS: usize = 1024;

/// The most that a batch may hold to use one recording.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub sequences: usize,
    /// The rows of each input.
    inputs: Vec<usize>,
}

impl Bucket {
    /// `rows` are each input's, over the whole batch. Beyond `sizes` come the powers of two.
    pub fn holding(
        program: &Program,
        sizes: &[usize],
        sequences: usize,
        rows: impl Fn(usize) -> usize,
    ) -> Self {
        let round = |count: usize| {
            sizes
                .iter()
                .copied()
                .find(|&size| size >= count)
                .unwrap_or(count.next_power_of_two())
        };
        let sequences = round(sequences);
        let inputs = program
            .inputs
            .iter()
            .enumerate()
            .map(|(index, (_, input))| match input.extent {
                Extent::Steps => round(rows(index)),
                Extent::One => sequences,
                Extent::List => rows(index)
                    .next_power_of_two()
                    .max(sequences * LIST_WORDS.div_ceil(input.channels)),
            });
        Self {
            sequences,
            inputs: inputs.collect(),
        }
    }

    /// The most rows that each value can have.
    pub fn capacities(
        &self,
        model: &Blueprint,
        program: &Program,
        classes: &[usize],
    ) -> Vec<usize> {
        let (mut inputs, mut rows) = (
            self.inputs.iter(),
            Vec::<usize>::with_capacity(classes.len()),
        );
        for (index, node) in program.nodes.iter().enumerate() {
            let first = node.inputs.first().map_or(0, |input| rows[input.0]);
            rows.push(match &node.op {
                Op::Input(_) => inputs.next().copied().unwrap_or(0),
                _ if classes[index] != index => rows[classes[index]],
                Op::Constant(weight) => {
                    self.sequences
                        * model
                            .shape_of(*weight)
                            .iter()
                            .rev()
                            .skip(1)
                            .product::<usize>()
                }
                Op::Reduce { .. } | Op::TakeRows(RowSelection::Last) => self.sequences,
                Op::PadRows { before, after, .. } => first + self.sequences * (before + after),
                Op::Regroup(regroup) if regroup.to == Axis::Rows => first * regroup.factor,
                Op::Regroup(regroup) => first / regroup.factor,
                Op::Conv1d(conv) => first.min(first / conv.stride + self.sequences),
                _ => first,
            });
        }
        rows
    }
}

pub struct Layout {
    pub sequences: usize,
    pub capacities: Vec<usize>,
    /// Each ends with the end of the last.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

/// Where each lane's histories are.
pub trait Rings {
    fn base(&self, lane: usize, history: HistoryId) -> usize;
    /// Gives the next row, and then moves it on.
    fn advance(&mut self, lane: usize, history: HistoryId, rows: usize) -> usize;
}

impl Layout {
    pub fn new(model: &Blueprint, plan: &Plan, bucket: &Bucket) -> Self {
        let (program, sequences) = (&plan.program, bucket.sequences);
        let capacities = bucket.capacities(model, program, &plan.classes);
        let place = |start: usize, values: Vec<usize>| {
            let mut starts = vec![start.next_multiple_of(4)];
            for value in values {
                let words = capacities[value] * program.shapes[value].channels;
                starts.push(starts[starts.len() - 1] + words.next_multiple_of(4));
            }
            starts
        };
        let inputs = place(
            plan.lists.len() * (sequences + 1),
            program.inputs.iter().map(|(value, _)| value.0).collect(),
        );
        let outputs = place(
            sequences,
            program.outputs.iter().map(|value| value.0).collect(),
        );
        Self {
            sequences,
            capacities,
            inputs,
            outputs,
        }
    }

    pub fn resolve(&self, Number(base, offset): Number) -> usize {
        offset
            + match base {
                Base::Zero => 0,
                Base::Sequences => self.sequences,
                Base::List(index) => index * (self.sequences + 1),
                Base::Input(index) => self.inputs[index],
                Base::Output(index) => self.outputs[index],
            }
    }

    pub fn table_words(&self, batch: &[Sequence]) -> usize {
        let pages = batch
            .iter()
            .flat_map(|sequence| sequence.pages)
            .map(|table| table.pages.len());
        self.inputs[self.inputs.len() - 1] + pages.sum::<usize>()
    }

    pub fn reply_words(&self) -> usize {
        self.outputs[self.outputs.len() - 1]
    }

    pub fn table(&self, plan: &Plan, batch: &[Sequence], rings: &mut impl Rings) -> Vec<i32> {
        let mut table = vec![0; self.inputs[self.inputs.len() - 1]];
        for (index, list) in plan.lists.iter().enumerate() {
            let (start, mut total) = (index * (self.sequences + 1), 0);
            for (at, sequence) in (start..).zip(batch) {
                let rows = &sequence.extents.rows;
                table[at] = match *list {
                    List::Spans { class, tile_rows } => {
                        let first = total;
                        total += rows[class].div_ceil(tile_rows) as i32;
                        first
                    }
                    List::Starts { node } => sequence.extents.starts[node] as i32,
                    List::Pages(cache) => {
                        let (pages, first) = (&sequence.pages[cache.0], table.len() as i32);
                        table.extend(pages.pages.iter().map(|&page| page as i32));
                        first - pages.dropped as i32
                    }
                    List::Bases(history) => rings.base(sequence.lane, history) as i32,
                    List::Heads { history, class, .. } => {
                        rings.advance(sequence.lane, history, rows[class]) as i32
                    }
                };
            }
            table[start + batch.len()..=start + self.sequences].fill(total);
        }
        for (index, mut at) in self
            .inputs
            .iter()
            .copied()
            .enumerate()
            .take(plan.program.inputs.len())
        {
            for words in batch
                .iter()
                .map(|sequence| words_of(&sequence.inputs[index]))
            {
                table[at..at + words.len()].copy_from_slice(words);
                at += words.len();
            }
        }
        table
    }

    /// The part of the reply that this batch fills.
    pub fn used_reply_words(&self, program: &Program, batch: &[Sequence]) -> usize {
        let words = |value: usize| total_rows(batch, value) * program.shapes[value].channels;
        let ends = program
            .outputs
            .iter()
            .zip(&self.outputs)
            .map(|(value, start)| start + words(value.0));
        ends.max().unwrap_or(self.sequences)
    }

    pub fn results(
        &self,
        program: &Program,
        batch: &[Sequence],
        reply: &[i32],
    ) -> Vec<Result<Vec<Rows>>> {
        let mut starts = self.outputs.clone();
        let result = |(sequence, &fault): (&Sequence, &i32)| {
            let outputs = program
                .outputs
                .iter()
                .zip(&mut starts)
                .map(|(value, start)| {
                    let (shape, first) = (program.shapes[value.0], *start);
                    *start += sequence.extents.rows[value.0] * shape.channels;
                    rows_of(shape, reply[first..*start].to_vec())
                });
            let outputs = outputs.collect();
            match (fault as usize).checked_sub(1) {
                None => Ok(outputs),
                Some(index) => Err(Error::failed(
                    FAULTS
                        .get(index)
                        .map_or("a kernel failed", |(_, message)| message),
                )),
            }
        };
        batch.iter().zip(reply).map(result).collect()
    }
}

pub fn total_rows(batch: &[Sequence], value: usize) -> usize {
    batch
        .iter()
        .map(|sequence| sequence.extents.rows[value])
        .sum()
}

pub fn words_of(rows: &Rows) -> &[i32] {
    match &rows.data {
        Data::Floats(values) => bytemuck::cast_slice(values),
        Data::Ids(ids) => ids,
    }
}

pub fn rows_of(shape: Shape, words: Vec<i32>) -> Rows {
    match shape.kind {
        Kind::Floats => Rows::floats(
            shape.channels,
            words.into_iter().map(bytemuck::cast).collect(),
        ),
        Kind::Ids => Rows::ids(shape.channels, words),
    }
}
