//! A task's call to a program, which may take several batches.

use std::sync::Arc;

use descant_backend::Program;
use plugin_api::{ProgramId, Result, Rows, require};

use crate::runner::BatchItem;

/// One call of a program on one or more sequences, and how far each has come.
pub struct Call {
    pub id: ProgramId,
    program: Arc<Program>,
    sequences: Vec<Sequence>,
    /// A later call continues this one, so even its last slice is not final.
    is_prefix: bool,
    /// How many of each sequence's last rows the KV caches forget afterwards.
    provisional: usize,
}

struct Sequence {
    lane: usize,
    inputs: Vec<Rows>,
    steps: usize,
    steps_done: usize,
    /// The outputs of the slices so far, joined.
    outputs: Vec<Rows>,
    is_complete: bool,
}

impl Call {
    /// `rows` holds all the first sequence's inputs, then all the second's, and so on.
    pub fn new(
        id: ProgramId,
        program: Arc<Program>,
        lanes: &[usize],
        rows: Vec<Rows>,
        is_prefix: bool,
    ) -> Result<Self> {
        let distinct = lanes
            .iter()
            .enumerate()
            .all(|(at, lane)| !lanes[..at].contains(lane));
        require!(
            distinct && !lanes.is_empty(),
            "each sequence needs a lane of its own"
        );
        let input_count = program.inputs.len();
        require!(
            rows.len() == input_count * lanes.len(),
            "it takes {input_count} inputs, not {}",
            rows.len() / lanes.len()
        );
        let mut rows = rows.into_iter();
        let mut sequences = Vec::with_capacity(lanes.len());
        for &lane in lanes {
            let inputs: Vec<_> = rows.by_ref().take(input_count).collect();
            let steps = program.check_and_count_steps(&inputs)?;
            sequences.push(Sequence {
                lane,
                inputs,
                steps,
                steps_done: 0,
                outputs: Vec::new(),
                is_complete: false,
            });
        }
        Ok(Self {
            id,
            sequences,
            program,
            is_prefix,
            provisional: 0,
        })
    }

    /// Has the KV caches forget each sequence's last `rows` after the call.
    pub fn looking_ahead(self, rows: usize) -> Result<Self> {
        self.program.check_look_ahead(rows)?;
        Ok(Self {
            provisional: rows,
            ..self
        })
    }

    /// The index of each unfinished sequence, and the steps that it has left.
    pub fn steps_left(&self) -> impl Iterator<Item = (usize, usize)> {
        let unfinished = self
            .sequences
            .iter()
            .enumerate()
            .filter(|(_, sequence)| !sequence.is_complete);
        unfinished.map(|(index, sequence)| (index, sequence.steps - sequence.steps_done))
    }

    /// Takes the next `steps` of one sequence for a batch.
    pub fn slice(&mut self, index: usize, steps: usize) -> BatchItem {
        let sequence = &mut self.sequences[index];
        let range = sequence.steps_done..sequence.steps_done + steps;
        sequence.steps_done = range.end;
        let inputs = if steps == sequence.steps {
            std::mem::take(&mut sequence.inputs)
        } else {
            self.program.slice_inputs(&sequence.inputs, range)
        };
        BatchItem {
            lane: sequence.lane,
            inputs,
            is_final: sequence.steps_done == sequence.steps && !self.is_prefix,
            provisional: self.provisional,
        }
    }

    /// Adds the outputs of the latest [`Self::slice`], and returns whether the sequence is
    /// complete.
    pub fn join(&mut self, index: usize, outputs: Vec<Rows>) -> Result<bool> {
        let sequence = &mut self.sequences[index];
        sequence.is_complete = sequence.steps_done == sequence.steps;
        if sequence.outputs.is_empty() {
            sequence.outputs = outputs;
        } else {
            for (whole, part) in sequence.outputs.iter_mut().zip(&outputs) {
                whole.append(part)?;
            }
        }
        Ok(sequence.is_complete)
    }

    /// The outputs in the order of the sequences, or `None` until all are complete.
    pub fn take_outputs(&mut self) -> Option<Vec<Rows>> {
        if self.steps_left().next().is_some() {
            return None;
        }
        let sequences = self.sequences.drain(..);
        Some(sequences.flat_map(|sequence| sequence.outputs).collect())
    }
}
