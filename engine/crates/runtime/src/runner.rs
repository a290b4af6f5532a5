//! One stage's programs on one backend, with its lanes.

use std::sync::Arc;

use descant_backend::work::Work;
use descant_backend::{
    Backend, Executor, Extents, PAGE_POSITIONS, Program, Sequence, Setup, Weights,
};
use plugin_api::op::{Attention, Op};
use plugin_api::{CacheId, Error, ErrorKind, Result, Rows, WeightFormat, require};

use crate::lanes::Lanes;
use crate::lru::Lru;

pub struct Runner {
    setup: Setup,
    executor: Box<dyn Executor>,
    programs: Vec<Arc<Program>>,
    pub(crate) lanes: Lanes,
    auto_format: WeightFormat,
    pub(crate) kept: Lru<Kept>,
    /// Of the latest batch.
    pub(crate) work: Work,
}

/// What a plugin has kept: rows, and lanes that no request uses.
#[derive(Clone)]
pub(crate) struct Kept {
    pub rows: Vec<Rows>,
    pub lanes: Vec<usize>,
}

/// One sequence of a batch. No two share a lane.
pub struct BatchItem {
    pub lane: usize,
    pub inputs: Vec<Rows>,
    /// False in all but the last slice of a call.
    pub is_final: bool,
    /// The caches forget this many of the positions that it adds.
    pub provisional: usize,
}

impl Runner {
    pub fn new(backend: &dyn Backend, setup: Setup) -> Self {
        Self {
            setup: setup.clone(),
            lanes: Lanes::new(&setup.model),
            auto_format: backend.auto_format(),
            kept: Lru::new(0),
            work: Work::default(),
            executor: backend.executor(setup),
            programs: Vec::new(),
        }
    }

    /// Programs are numbered from 0, in the order in which they are compiled.
    pub fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        for node in &program.nodes {
            if let Op::Attention(Attention {
                cache: Some((cache, _)),
                sight,
                ..
            }) = node.op
            {
                self.lanes.keep_visible(cache, sight);
            }
        }
        self.executor.compile(program.clone(), weights)?;
        self.programs.push(program);
        Ok(())
    }

    pub(crate) fn compiled(&self) -> usize {
        self.programs.len()
    }

    pub fn open_lane(&mut self) -> usize {
        self.lanes.open()
    }

    pub fn close_lane(&mut self, lane: usize) {
        self.executor.clear_lane(lane);
        self.lanes.close(lane);
    }

    pub(crate) fn rest(&mut self) {
        self.executor
            .rest(&|cache, page| self.lanes.holds(cache, page));
    }

    /// All of them or none: there may be no room for the copies.
    fn fork(&mut self, lanes: &[usize]) -> Option<Vec<usize>> {
        let mut copies = Vec::new();
        for &from in lanes {
            let (to, pages) = self.lanes.fork(from);
            copies.push(to);
            if Error::catch("the backend", || self.executor.copy_lane(from, to, &pages)).is_err() {
                copies.into_iter().for_each(|lane| self.close_lane(lane));
                return None;
            }
        }
        Some(copies)
    }

    pub(crate) fn keep(&mut self, key: String, lanes: &[usize], rows: Vec<Rows>) {
        let bytes = lanes
            .iter()
            .map(|&lane| self.lane_bytes(lane))
            .sum::<usize>()
            + rows
                .iter()
                .map(|rows| 4 * rows.len() * rows.channels)
                .sum::<usize>();
        if bytes > self.kept.budget() {
            return;
        }
        let Some(lanes) = self.fork(lanes) else {
            return;
        };
        let dropped = self.kept.insert(key, Kept { rows, lanes }, bytes);
        self.close_kept(dropped);
    }

    /// With new lanes, as many as are wanted.
    pub(crate) fn recall(&mut self, key: &str, wanted_lanes: usize) -> Option<Kept> {
        let Kept { rows, lanes } = self.kept.get(key)?.clone();
        Some(Kept {
            rows,
            lanes: self.fork(lanes.get(..wanted_lanes)?)?,
        })
    }

    fn close_kept(&mut self, dropped: Vec<Kept>) {
        dropped
            .into_iter()
            .flat_map(|kept| kept.lanes)
            .for_each(|lane| self.close_lane(lane));
    }

    pub(crate) fn position_bytes(&self, cache: CacheId) -> usize {
        let size = if self.setup.holds_f32(cache) { 4 } else { 2 };
        let cache = self.setup.model.caches[cache.0];
        2 * cache.layers * cache.heads * cache.head_size * size
    }

    /// At most: shared pages count in full, and so do the histories of other stages.
    fn lane_bytes(&self, lane: usize) -> usize {
        let tables = (0..).map(CacheId).zip(&self.lanes.get(lane).tables);
        let pages = tables
            .map(|(cache, table)| table.pages.len() * PAGE_POSITIONS * self.position_bytes(cache));
        pages
            .chain(
                self.setup
                    .model
                    .histories
                    .iter()
                    .map(|history| 4 * history.rows * history.channels),
            )
            .sum()
    }

    /// Each job's outputs. A job that fails does not harm the others, and leaves its lane fit only to be closed.
    pub fn run(&mut self, index: usize, jobs: &[BatchItem]) -> Vec<Result<Vec<Rows>>> {
        self.run_while(index, jobs, &|| true)
    }

    /// As [`Self::run`], but all the jobs may fail once none is wanted.
    pub fn run_while(
        &mut self,
        index: usize,
        jobs: &[BatchItem],
        is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        let program = &self.programs[index];
        let looking_ahead = jobs.iter().filter(|job| job.provisional > 0);
        let rewinds: Vec<_> = looking_ahead
            .map(|job| (job, self.lanes.get(job.lane).lengths.clone()))
            .collect();
        let mut prepare = |job: &BatchItem| {
            program.steps(&job.inputs)?;
            let lengths = &self.lanes.get(job.lane).lengths;
            let extents = Extents::measure(
                &self.setup.model,
                program,
                &job.inputs,
                lengths,
                job.is_final,
            )?;
            self.lanes.grow(job.lane, &extents.lengths);
            Ok(extents)
        };
        let prepared: Vec<Result<Extents>> = jobs.iter().map(&mut prepare).collect();
        let batch = jobs.iter().zip(&prepared).filter_map(|(job, extents)| {
            let pages = &self.lanes.get(job.lane).tables;
            Some(Sequence {
                lane: job.lane,
                inputs: &job.inputs,
                extents: extents.as_ref().ok()?,
                pages,
            })
        });
        let batch: Vec<_> = batch.collect();
        let format = self
            .setup
            .precision
            .format(self.auto_format, program.traits.lowest_format);
        self.work = Work::of(
            &self.setup.model,
            program,
            format,
            batch.iter().map(|sequence| sequence.extents),
        );
        let results = Error::catch("the backend", || {
            Ok(self.executor.run_while(index, &batch, is_wanted))
        });
        let results = results.unwrap_or_else(|error| vec![Err(error); batch.len()]);
        if results.iter().any(|result| {
            result
                .as_ref()
                .is_err_and(|error| error.kind == ErrorKind::Busy)
        }) {
            // The device is out of memory, which requests need more than the cache does.
            let dropped = self.kept.clear();
            self.close_kept(dropped);
        }
        let mut results = results.into_iter();

        rewinds
            .iter()
            .for_each(|(job, before)| self.lanes.rewind(job.lane, before, job.provisional));
        jobs.iter().for_each(|job| self.lanes.trim(job.lane));
        let result = |prepared: Result<Extents>| {
            prepared?;
            let outputs = results
                .next()
                .ok_or_else(|| Error::failed("the backend lost a sequence"))??;
            outputs.iter().try_for_each(check_finite)?;
            Ok(outputs)
        };
        prepared.into_iter().map(result).collect()
    }
}

pub(crate) fn check_finite(rows: &Rows) -> Result<()> {
    let all_finite = rows.as_floats().is_err()
        || rows
            .as_floats()?
            .iter()
            .fold(true, |all, value| all & value.is_finite());
    require!(
        all_finite,
        "the model gave a value that is not finite; its weights may be damaged"
    );
    Ok(())
}
