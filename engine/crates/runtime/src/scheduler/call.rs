//! A task's call to a program, which may take several batches.

use std::sync::Arc;

use descant_backend::Program;
use plugin_api::{ProgramId, Result, Rows, require};

use crate::BatchItem;

pub struct Call {
    pub id: ProgramId,
    program: Arc<Program>,
    sequences: Vec<Sequence>,
    /// Its last slice is not final.
    is_prefix: bool,
    provisional: usize,
}

struct Sequence {
    lane: usize,
    inputs: Vec<Rows>,
    steps: usize,
    steps_done: usize,
    /// Joined across slices.
    outputs: Vec<Rows>,
    complete: bool,
}

impl Call {
    /// The rows are the inputs, sequence by sequence.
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
        let each = program.inputs.len();
        require!(
            rows.len() == each * lanes.len(),
            "it takes {each} inputs, not {}",
            rows.len() / lanes.len()
        );
        let mut rows = rows.into_iter();
        let sequence = |&lane: &usize| {
            let inputs: Vec<_> = rows.by_ref().take(each).collect();
            let steps = program.steps(&inputs)?;
            Ok(Sequence {
                lane,
                inputs,
                steps,
                steps_done: 0,
                outputs: Vec::new(),
                complete: false,
            })
        };
        Ok(Self {
            id,
            sequences: lanes.iter().map(sequence).collect::<Result<_>>()?,
            program,
            is_prefix,
            provisional: 0,
        })
    }

    /// The caches are to forget each sequence's last `rows`.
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
            .filter(|(_, sequence)| !sequence.complete);
        unfinished.map(|(index, sequence)| (index, sequence.steps - sequence.steps_done))
    }

    /// The next `steps` of one sequence.
    pub fn slice(&mut self, index: usize, steps: usize) -> BatchItem {
        let sequence = &mut self.sequences[index];
        let range = sequence.steps_done..sequence.steps_done + steps;
        sequence.steps_done = range.end;
        let inputs = self.program.slice_inputs(&sequence.inputs, range);
        BatchItem {
            lane: sequence.lane,
            inputs,
            is_final: sequence.steps_done == sequence.steps && !self.is_prefix,
            provisional: self.provisional,
        }
    }

    /// Takes the outputs of [`Self::slice`]'s job, and says whether the sequence is complete.
    pub fn join(&mut self, index: usize, outputs: Vec<Rows>) -> Result<bool> {
        let sequence = &mut self.sequences[index];
        sequence.complete = sequence.steps_done == sequence.steps;
        match sequence.outputs.is_empty() {
            true => sequence.outputs = outputs,
            false => sequence
                .outputs
                .iter_mut()
                .zip(&outputs)
                .try_for_each(|(whole, part)| whole.append(part))?,
        }
        Ok(sequence.complete)
    }

    /// Sequence by sequence, once all are complete.
    pub fn take_outputs(&mut self) -> Option<Vec<Rows>> {
        let is_done = self.steps_left().next().is_none();
        is_done.then(|| {
            self.sequences
                .drain(..)
                .flat_map(|sequence| sequence.outputs)
                .collect()
        })
    }
}
