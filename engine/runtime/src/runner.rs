//! One stage's programs on one backend, with its lanes.

use std::sync::Arc;

use descant_backend::{Backend, Executor, Extents, Program, Sequence, Setup, Weights};
use plugin_api::op::{Attention, Op};
use plugin_api::{Blueprint, Error, Result, Rows, require};

use crate::lanes::Lanes;

pub struct Runner {
    model: Arc<Blueprint>,
    executor: Box<dyn Executor>,
    programs: Vec<Arc<Program>>,
    pub(crate) lanes: Lanes,
}

/// One sequence of a batch. No two share a lane.
pub struct Job {
    pub lane: usize,
    pub inputs: Vec<Rows>,
    /// False in all but the last slice of a call.
    pub is_final: bool,
}

impl Runner {
    pub fn new(backend: &dyn Backend, setup: Setup) -> Self {
        Self {
            model: setup.model.clone(),
            lanes: Lanes::new(&setup.model),
            executor: backend.executor(setup),
            programs: Vec::new(),
        }
    }

    /// Programs are numbered from 0, in the order in which they are compiled.
    pub fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        for node in &program.nodes {
            if let Op::Attention(Attention { cache: Some((cache, _)), sight, .. }) = node.op {
                self.lanes.keep_visible(cache, sight);
            }
        }
        self.executor.compile(program.clone(), weights)?;
        self.programs.push(program);
        Ok(())
    }

    pub fn open_lane(&mut self) -> usize {
        self.lanes.open()
    }

    pub fn close_lane(&mut self, lane: usize) {
        self.executor.clear_lane(lane);
        self.lanes.close(lane);
    }

    /// Each job's outputs. A job that fails does not harm the others, and leaves its lane fit only to be closed.
    pub fn run(&mut self, index: usize, jobs: &[Job]) -> Vec<Result<Vec<Rows>>> {
        let program = &self.programs[index];
        let mut prepare = |job: &Job| {
            program.steps(&job.inputs)?;
            let lengths = &self.lanes.get(job.lane).lengths;
            let extents = Extents::measure(&self.model, program, &job.inputs, lengths, job.is_final)?;
            self.lanes.grow(job.lane, &extents.lengths);
            Ok(extents)
        };
        let prepared: Vec<Result<Extents>> = jobs.iter().map(&mut prepare).collect();
        let batch = jobs.iter().zip(&prepared).filter_map(|(job, extents)| {
            let pages = &self.lanes.get(job.lane).tables;
            Some(Sequence { lane: job.lane, inputs: &job.inputs, extents: extents.as_ref().ok()?, pages })
        });
        let batch: Vec<_> = batch.collect();
        let results = Error::catch("the backend", || Ok(self.executor.run(index, &batch)));
        let mut results = results.unwrap_or_else(|error| vec![Err(error); batch.len()]).into_iter();

        jobs.iter().for_each(|job| self.lanes.trim(job.lane));
        let result = |prepared: Result<Extents>| {
            prepared?;
            let outputs = results.next().ok_or_else(|| Error::failed("the backend lost a sequence"))??;
            outputs.iter().try_for_each(check_finite)?;
            Ok(outputs)
        };
        prepared.into_iter().map(result).collect()
    }
}

pub(crate) fn check_finite(rows: &Rows) -> Result<()> {
    let all_finite =
        rows.as_floats().is_err() || rows.as_floats()?.iter().fold(true, |all, value| all & value.is_finite());
    require!(all_finite, "the model gave a value that is not finite; its weights may be damaged");
    Ok(())
}
