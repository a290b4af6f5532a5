//! What a stage reports about itself, for metrics, benchmarks and tests.

use std::time::Duration;

use descant_backend::work::Work;

/// The number of buckets in [`StageCounters::batches_by_width`].
pub const BATCH_WIDTHS: usize = 10;

/// A snapshot of one stage's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageStats {
    /// What the stage holds at this moment.
    pub gauges: StageGauges,
    /// What the stage has done since it was loaded.
    pub counters: StageCounters,
}

/// The figures of a stage that go up and down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageGauges {
    /// Requests that are queued for one of the stage's `max_requests` places.
    pub waiting: usize,
    /// Requests that have been given a place, including the idle ones.
    pub running: usize,
    /// Running requests that have long waited for their clients. They count against no limit.
    pub idle: usize,
    /// Lanes that requests hold, without those of the prefix cache.
    pub lanes: usize,
    /// KV pages in use, including those that the prefix cache holds.
    pub pages: usize,
    /// The size of the prefix cache's entries.
    pub cached_bytes: usize,
    /// The KV memory that requests have reserved.
    pub reserved_bytes: usize,
}

/// The figures of a stage that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageCounters {
    /// Batches that have run, of any of the stage's programs.
    pub batches: usize,
    /// The sequences of all batches together.
    pub sequences: usize,
    /// Batches of up to 1, 2, 4… sequences, each counted once. The last bucket has all wider ones.
    pub batches_by_width: [usize; BATCH_WIDTHS],
    /// Voices and prompts that were found in the prefix cache.
    pub cache_hits: usize,
    /// Voices and prompts that had to be computed.
    pub cache_misses: usize,
    /// The most sequences that one batch has held.
    pub widest_batch: usize,
    /// The most steps that one batch has held.
    pub longest_batch: usize,
    /// The time spent in batches and in ONNX files.
    pub busy: Duration,
    /// The arithmetic operations of all matmuls and attention.
    pub operations: f64,
    /// The time spent in batches of single steps, which are bound by memory bandwidth.
    pub stepping: Duration,
    /// The bytes of weights that batches of single steps have read.
    pub stepping_bytes: f64,
}

impl StageStats {
    /// Adds another stage's figures, as if one stage had the requests and the work of both.
    pub fn add(&mut self, other: &Self) {
        self.gauges.add(&other.gauges);
        self.counters.add(&other.counters);
    }
}

impl StageGauges {
    /// All requests that have a task in the stage.
    pub fn requests(&self) -> usize {
        self.running + self.waiting
    }

    fn add(&mut self, other: &Self) {
        self.waiting += other.waiting;
        self.running += other.running;
        self.idle += other.idle;
        self.lanes += other.lanes;
        self.pages += other.pages;
        self.cached_bytes += other.cached_bytes;
        self.reserved_bytes += other.reserved_bytes;
    }
}

impl StageCounters {
    pub(super) fn record_batch(
        &mut self,
        sequences: usize,
        steps: usize,
        took: Duration,
        work: Work,
    ) {
        let width_bucket = sequences.next_power_of_two().ilog2() as usize;
        self.batches += 1;
        self.sequences += sequences;
        self.batches_by_width[width_bucket.min(BATCH_WIDTHS - 1)] += 1;
        self.widest_batch = self.widest_batch.max(sequences);
        self.longest_batch = self.longest_batch.max(steps);
        self.busy += took;
        self.operations += work.operations;
        if steps == sequences {
            self.stepping += took;
            self.stepping_bytes += work.weight_bytes;
        }
    }

    fn add(&mut self, other: &Self) {
        self.batches += other.batches;
        self.sequences += other.sequences;
        for (own, other) in self.batches_by_width.iter_mut().zip(other.batches_by_width) {
            *own += other;
        }
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self.widest_batch = self.widest_batch.max(other.widest_batch);
        self.longest_batch = self.longest_batch.max(other.longest_batch);
        self.busy += other.busy;
        self.operations += other.operations;
        self.stepping += other.stepping;
        self.stepping_bytes += other.stepping_bytes;
    }
}
