//! A loaded stage: what its tasks share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use descant_backend::onnx::Array;
use descant_backend::{Backend, Program};
use plugin_api::{Blueprint, Error, NetworkId, ProgramId, Result, Rows, StageId};

use super::{Inbox, Room, lock};
use crate::packing::{NetworkFiles, Packing, Sessions};
use crate::runner::check_finite;
use crate::{Runner, Tap};
use descant_config::StageConfig;

pub const BATCH_WIDTHS: usize = 10;

pub struct Stage {
    pub id: StageId,
    pub model: Arc<Blueprint>,
    pub limits: Limits,
    pub programs: HashMap<ProgramId, Callable>,
    pub networks: Mutex<Sessions>,
    pub inbox: Inbox,
    pub tap: Option<Tap>,
    /// Held for a whole call, so only the driver should wait for it.
    pub runner: Mutex<Runner>,
    pub sources: (Packing, NetworkFiles),
    pub is_loaded: Mutex<bool>,
    /// Only a request with references loads it.
    pub waits_for_clips: bool,
    /// The keys that some task is making, to keep.
    pub claimed: Mutex<HashSet<String>>,
    pub room: Mutex<Room>,
    pub stats: Mutex<StageStats>,
}

pub struct Callable {
    /// The runner's number for it.
    pub index: usize,
    pub program: Arc<Program>,
    /// Of the outputs that follow the plugin's own, for the tap.
    pub labels: Vec<String>,
    /// The most steps in one batch.
    pub batch_rows: usize,
}

pub struct Limits {
    pub max_requests: usize,
    pub max_waiting: usize,

    pub initial_chunk_frames: usize,
    pub max_chunk_frames: usize,
}

impl Limits {
    pub fn new(config: &StageConfig, backend: &dyn Backend) -> Self {
        Self {
            max_requests: config
                .max_requests
                .map_or(backend.max_requests(), usize::from),
            max_waiting: config.max_waiting.unwrap_or(1024),

            initial_chunk_frames: config.initial_chunk_frames.map_or(1, usize::from),
            max_chunk_frames: config.max_chunk_frames.map_or(8, usize::from),
        }
    }
}

/// The first seven are of this moment, and the rest are since the load.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageStats {
    pub waiting: usize,
    pub running: usize,
    /// Those of the running that have long waited for their clients.
    pub idle: usize,
    /// Those of requests.
    pub lanes: usize,
    /// With those of the cache.
    pub pages: usize,
    pub cached_bytes: usize,
    pub reserved_bytes: usize,
    pub batches: usize,
    /// Of all batches.
    pub sequences: usize,
    /// The batches of up to 1, 2, 4… sequences, each counted once. The last has all the wider ones.
    pub batches_by_width: [usize; BATCH_WIDTHS],
    pub cache_hits: usize,
    pub cache_misses: usize,
    /// The most sequences, and the most steps, that one batch has held.
    pub widest_batch: usize,
    pub longest_batch: usize,
    pub busy: Duration,
    /// Of its programs' products and attention.
    pub operations: f64,
    /// The time in batches of single steps, which are bound by memory, and the weights that they read.
    pub stepping: Duration,
    pub stepping_bytes: f64,
}

impl StageStats {
    pub fn requests(&self) -> usize {
        self.running + self.waiting
    }

    /// Counts another stage's requests and work as its own.
    pub fn add(&mut self, other: &Self) {
        self.waiting += other.waiting;
        self.running += other.running;
        self.idle += other.idle;
        self.lanes += other.lanes;
        self.pages += other.pages;
        self.cached_bytes += other.cached_bytes;
        self.reserved_bytes += other.reserved_bytes;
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

impl Stage {
    pub fn declared(&self) -> &plugin_api::blueprint::Stage {
        &self.model.stages[self.id.0]
    }

    pub fn name(&self) -> &str {
        &self.declared().name
    }

    /// Whether it was placed with any ONNX file, even one that is unloaded at the moment.
    pub fn has_networks(&self) -> bool {
        !self.sources.1.paths.is_empty()
    }

    pub fn stats(&self) -> MutexGuard<'_, StageStats> {
        lock(&self.stats)
    }

    /// Blocks, so it is not for a driver. No task uses the runner meanwhile, since each that would waits here first.
    pub fn load(&self) -> Result<()> {
        let (mut is_loaded, start, (packing, files)) =
            (lock(&self.is_loaded), Instant::now(), &self.sources);
        if !*is_loaded {
            *lock(&self.networks) = files.open()?;
            let packed = Error::catch("the backend", || {
                self.with_runner(|runner| packing.run(runner))
            });
            packed.map_err(|error| error.within(format!("cannot load {}", self.name())))?;
            tracing::info!(
                "{} is loaded, in {:.1} s",
                self.name(),
                start.elapsed().as_secs_f32()
            );
            *is_loaded = true;
        }
        Ok(())
    }

    /// Frees its weights and caches, and says whether it had any. It must have no task.
    pub fn unload(&self) -> bool {
        let mut is_loaded = lock(&self.is_loaded);
        if *is_loaded {
            lock(&self.networks).clear();
            self.with_runner(|runner| *runner = self.sources.0.empty_runner());
        }
        std::mem::take(&mut is_loaded)
    }

    pub fn with_room<T>(&self, work: impl FnOnce(&mut Room) -> T) -> T {
        let mut room = lock(&self.room);
        let result = work(&mut room);
        self.stats().reserved_bytes = room.reserved();
        result
    }

    pub fn run_network(
        &self,
        id: NetworkId,
        shapes: Vec<Vec<usize>>,
        inputs: Vec<Rows>,
    ) -> Result<Vec<Rows>> {
        let session = lock(&self.networks).get(&id).cloned();
        let session = session.ok_or_else(|| Error::failed("it ran another stage's ONNX file"))?;
        let inputs = shapes
            .into_iter()
            .zip(inputs)
            .map(|(shape, rows)| Array {
                shape,
                data: rows.data,
            })
            .collect();
        let start = Instant::now();
        let outputs = Error::catch("the ONNX runtime", || session.run(inputs));
        self.stats().busy += start.elapsed();
        let rows = |Array { shape, data }| {
            let rows = Rows {
                channels: shape.last().copied().unwrap_or(1),
                data,
            };
            check_finite(&rows).map(|()| rows)
        };
        let outputs = outputs.and_then(|outputs| outputs.into_iter().map(rows).collect());
        outputs.map_err(|error| {
            error.within(format!(
                "the ONNX file `{}`",
                self.model.networks[id.0].file
            ))
        })
    }

    /// Uses the runner, and then brings the gauges up to date.
    pub fn with_runner<T>(&self, work: impl FnOnce(&mut Runner) -> T) -> T {
        let mut runner = lock(&self.runner);
        let result = work(&mut runner);
        let mut stats = self.stats();
        stats.lanes = runner.lanes.lanes_in_use()
            - runner
                .kept
                .values()
                .map(|kept| kept.lanes.len())
                .sum::<usize>();
        (stats.pages, stats.cached_bytes) = (runner.lanes.pages_in_use(), runner.kept.bytes());
        result
    }
}
