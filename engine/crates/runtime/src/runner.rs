//! Runs batches of one stage's programs on one backend, and keeps the stage's lanes and its prefix
//! cache.

use std::sync::Arc;

use descant_backend::work::{Work, WorkCounter};
use descant_backend::{
    Backend, Executor, ExpectedLoad, Extents, ExtentsCache, PAGE_POSITIONS, Program, Sequence,
    Setup, Weights,
};
use plugin_api::op::Op;
use plugin_api::{CacheId, Error, ErrorKind, Result, Rows, WeightFormat, require};

use crate::lanes::Lanes;
use crate::lru::Lru;

const F32_BYTES: usize = 4;
const HALF_BYTES: usize = 2;

/// One stage's compiled programs on one backend, with the state of all its sequences.
pub struct Runner {
    setup: Setup,
    executor: Box<dyn Executor>,
    programs: Vec<Arc<Program>>,
    /// One for each program.
    extents: Vec<ExtentsCache>,
    /// One for each program.
    work_counters: Vec<WorkCounter>,
    pub(crate) lanes: Lanes,
    auto_format: WeightFormat,
    /// The prefix cache, by the keys that the plugin chose.
    pub(crate) kept: Lru<Kept>,
    /// The arithmetic and memory traffic of the latest batch.
    pub(crate) work: Work,
}

/// An entry of the prefix cache: rows, and lanes that no request uses.
#[derive(Clone)]
pub(crate) struct Kept {
    pub rows: Vec<Rows>,
    pub lanes: Vec<usize>,
}

/// One sequence of a batch. No two items of a batch may share a lane.
pub struct BatchItem {
    /// The lane that holds the sequence's KV cache and convolution histories.
    pub lane: usize,
    /// The rows for each of the program's inputs.
    pub inputs: Vec<Rows>,
    /// False in all but the last slice of a call.
    pub is_final: bool,
    /// After the call, the KV caches forget this many of the positions that it added.
    pub provisional: usize,
}

impl Runner {
    /// A runner with no programs, and with no room in its prefix cache.
    pub fn new(backend: &dyn Backend, setup: Setup) -> Self {
        Self {
            setup: setup.clone(),
            lanes: Lanes::new(&setup.model),
            auto_format: backend.auto_format(),
            kept: Lru::new(0),
            work: Work::default(),
            executor: backend.executor(setup),
            programs: Vec::new(),
            extents: Vec::new(),
            work_counters: Vec::new(),
        }
    }

    /// Packs a program's weights. Programs are numbered from 0, in the order of these calls.
    pub fn compile(&mut self, program: Arc<Program>, weights: &dyn Weights) -> Result<()> {
        for node in &program.nodes {
            let attention = match node.op {
                Op::Attention(attention) => attention,
                Op::CrossAttention(attention) => attention.as_attention(),
                _ => continue,
            };
            if let Some((cache, _)) = attention.cache {
                self.lanes.keep_visible(cache, attention.mask);
            }
        }
        self.executor.compile(program.clone(), weights)?;
        let format = self
            .setup
            .precision
            .format(self.auto_format, program.traits.lowest_format);
        self.work_counters
            .push(WorkCounter::new(&self.setup.model, &program, format));
        self.extents.push(ExtentsCache::new(&program));
        self.programs.push(program);
        Ok(())
    }

    /// How many programs have been compiled.
    pub(crate) fn compiled(&self) -> usize {
        self.programs.len()
    }

    /// Returns the number of a lane for a new sequence.
    pub fn open_lane(&mut self) -> usize {
        self.lanes.open()
    }

    /// Frees a sequence's state. The lane's number may then be given out again.
    pub fn close_lane(&mut self, lane: usize) {
        self.executor.clear_lane(lane);
        self.lanes.close(lane);
    }

    /// Has the backend make in advance what a load needs.
    pub(crate) fn prepare_for(&mut self, load: &ExpectedLoad) -> Result<()> {
        Error::catch("the backend", || self.executor.prepare_for(load))
    }

    /// Lets the backend free the memory that an idle stage does not need.
    pub(crate) fn rest(&mut self) {
        let is_held = |cache, page| self.lanes.holds(cache, page);
        self.executor.rest(&is_held);
    }

    /// Opens a copy of a lane. It fails if the device has no room for the copy.
    pub(crate) fn fork_lane(&mut self, from: usize) -> Result<usize> {
        let (to, pages) = self.lanes.fork(from);
        let copied = Error::catch("the backend", || self.executor.copy_lane(from, to, &pages));
        if copied.is_err() {
            self.close_lane(to);
        }
        copied.map(|()| to)
    }

    /// Copies all the lanes or none of them.
    fn fork(&mut self, lanes: &[usize]) -> Option<Vec<usize>> {
        let mut copies = Vec::new();
        for &from in lanes {
            let Ok(copy) = self.fork_lane(from) else {
                self.close_lanes(&copies);
                return None;
            };
            copies.push(copy);
        }
        Some(copies)
    }

    fn close_lanes(&mut self, lanes: &[usize]) {
        for &lane in lanes {
            self.close_lane(lane);
        }
    }

    /// Puts `rows` and copies of `lanes` in the prefix cache, if there is room for them.
    pub(crate) fn keep(&mut self, key: String, lanes: &[usize], rows: Vec<Rows>) {
        let lane_bytes: usize = lanes.iter().map(|&lane| self.lane_bytes(lane)).sum();
        let values: usize = rows.iter().map(|rows| rows.len() * rows.channels).sum();
        let bytes = lane_bytes + values * F32_BYTES;
        if bytes > self.kept.budget() {
            return;
        }
        let Some(lanes) = self.fork(lanes) else {
            return;
        };
        let evicted = self.kept.insert(key, Kept { rows, lanes }, bytes);
        self.close_evicted(evicted);
    }

    /// An entry of the prefix cache, with copies of its first `wanted_lanes` lanes.
    pub(crate) fn recall(&mut self, key: &str, wanted_lanes: usize) -> Option<Kept> {
        let Kept { rows, lanes } = self.kept.get(key)?.clone();
        let lanes = self.fork(lanes.get(..wanted_lanes)?)?;
        Some(Kept { rows, lanes })
    }

    fn close_evicted(&mut self, evicted: Vec<Kept>) {
        for entry in evicted {
            self.close_lanes(&entry.lanes);
        }
    }

    /// The bytes of one position's keys and values in all the layers of a cache.
    pub(crate) fn position_bytes(&self, cache: CacheId) -> usize {
        let value_bytes = if self.setup.holds_f32(cache) {
            F32_BYTES
        } else {
            HALF_BYTES
        };
        let cache = self.setup.model.caches[cache.0];
        2 * cache.layers * cache.heads * cache.head_size * value_bytes
    }

    /// An upper bound: shared pages count in full, and so do the histories of other stages.
    fn lane_bytes(&self, lane: usize) -> usize {
        let mut bytes = 0;
        for (index, table) in self.lanes.get(lane).tables.iter().enumerate() {
            bytes += table.pages.len() * PAGE_POSITIONS * self.position_bytes(CacheId(index));
        }
        for history in &self.setup.model.histories {
            bytes += history.rows * history.channels * F32_BYTES;
        }
        bytes
    }

    /// Runs program number `index` on a batch, and returns each item's outputs. An item that fails
    /// does not harm the others, but its lane is then fit only to be closed.
    pub fn run(&mut self, index: usize, items: &[BatchItem]) -> Vec<Result<Vec<Rows>>> {
        self.run_while(index, items, &|| true)
    }

    /// As [`Self::run`], but the whole batch may fail early once `is_wanted` returns false.
    pub fn run_while(
        &mut self,
        index: usize,
        items: &[BatchItem],
        is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        let mut rewinds = Vec::new();
        for item in items.iter().filter(|item| item.provisional > 0) {
            rewinds.push((item, self.lanes.get(item.lane).lengths.clone()));
        }
        let extents: Vec<_> = items
            .iter()
            .map(|item| self.allocate_pages(index, item))
            .collect();

        let results = self.execute(index, items, &extents, is_wanted);
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        if errors.any(|error| error.kind == ErrorKind::Busy) {
            // The device is out of memory, which requests need more than the prefix cache does.
            let evicted = self.kept.clear();
            self.close_evicted(evicted);
        }

        for (item, lengths_before) in rewinds {
            self.lanes
                .rewind(item.lane, &lengths_before, item.provisional);
        }
        for item in items {
            self.lanes.trim(item.lane);
        }

        // The backend gave results only for the items whose inputs were valid.
        let mut results = results.into_iter();
        let mut outputs = Vec::with_capacity(items.len());
        for extents in extents {
            outputs.push(match extents {
                Ok(_) => check_outputs(results.next()),
                Err(error) => Err(error),
            });
        }
        outputs
    }

    /// Checks an item's inputs, and gives its lane the pages that the call will fill.
    fn allocate_pages(&mut self, index: usize, item: &BatchItem) -> Result<Extents> {
        let program = &self.programs[index];
        program.check_and_count_steps(&item.inputs)?;
        let lengths = &self.lanes.get(item.lane).lengths;
        let extents = self.extents[index].measure(
            &self.setup.model,
            program,
            &item.inputs,
            lengths,
            item.is_final,
        )?;
        self.lanes.grow(item.lane, &extents.lengths);
        Ok(extents)
    }

    /// Has the backend run the items whose `extents` could be measured.
    fn execute(
        &mut self,
        index: usize,
        items: &[BatchItem],
        extents: &[Result<Extents>],
        is_wanted: &dyn Fn() -> bool,
    ) -> Vec<Result<Vec<Rows>>> {
        let mut batch = Vec::with_capacity(items.len());
        for (item, extents) in items.iter().zip(extents) {
            if let Ok(extents) = extents {
                batch.push(Sequence {
                    lane: item.lane,
                    inputs: &item.inputs,
                    extents,
                    pages: &self.lanes.get(item.lane).tables,
                });
            }
        }
        let batch_extents = batch.iter().map(|sequence| sequence.extents);
        self.work = self.work_counters[index].count(batch_extents);

        let results = Error::catch("the backend", || {
            Ok(self.executor.run_while(index, &batch, is_wanted))
        });
        results.unwrap_or_else(|error| vec![Err(error); batch.len()])
    }
}

fn check_outputs(result: Option<Result<Vec<Rows>>>) -> Result<Vec<Rows>> {
    let Some(result) = result else {
        return Err(Error::failed("the backend lost a sequence"));
    };
    let outputs = result?;
    for rows in &outputs {
        check_finite(rows)?;
    }
    Ok(outputs)
}

/// Fails if the rows hold a NaN or an infinity.
pub(crate) fn check_finite(rows: &Rows) -> Result<()> {
    let Ok(values) = rows.as_floats() else {
        return Ok(());
    };
    // Only an exponent of all ones carries into the sign bit. Unlike `all`, this loop does not stop
    // early, so the compiler can vectorise it.
    let mut carries = 0;
    for value in values {
        carries |= (value.to_bits() & f32::INFINITY.to_bits()) + f32::MIN_POSITIVE.to_bits();
    }
    let all_finite = carries >> 31 == 0;
    require!(
        all_finite,
        "the model gave a value that is not finite; its weights may be damaged"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nans_and_infinities_are_refused() {
        let check = |value| check_finite(&Rows::floats(1, vec![0.5, value, -0.5]));
        for value in [0.0, -0.0, f32::MAX, f32::MIN, f32::from_bits(1)] {
            assert!(check(value).is_ok(), "{value}");
        }
        for value in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(check(value).is_err(), "{value}");
        }
    }
}
