//! A stage that has been placed on a device: what all its tasks share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use descant_backend::onnx::Array;
use descant_backend::{Backend, ExpectedLoad, Program};
use descant_config::StageConfig;
use parking_lot::{Mutex, MutexGuard, RwLock};
use plugin_api::{Blueprint, Error, ErrorKind, NetworkId, ProgramId, Result, Rows, StageId};

use super::kv_budget::KvBudget;
use super::stats::StageStats;
use crate::packing::{NetworkFiles, Packing, Sessions};
use crate::registry::Tap;
use crate::runner::{Runner, check_finite};

const DEFAULT_MAX_WAITING: usize = 1024;
const DEFAULT_PREPARED_STREAMS: usize = 64;
const DEFAULT_INITIAL_CHUNK_FRAMES: usize = 1;
const DEFAULT_MAX_CHUNK_FRAMES: usize = 8;

pub struct Stage {
    pub id: StageId,
    pub model: Arc<Blueprint>,
    pub limits: Limits,
    pub programs: HashMap<ProgramId, Callable>,
    pub networks: Mutex<Sessions>,
    pub tap: Option<Tap>,
    /// The lock is held for a whole batch, so only the scheduler should wait for it.
    pub runner: Mutex<Runner>,
    /// What it takes to load the programs' weights, now or again.
    pub packing: Packing,
    /// What it takes to load the ONNX files, now or again.
    pub network_files: NetworkFiles,
    /// The write lock is held for a whole load or unload.
    pub is_loaded: RwLock<bool>,
    /// The stage encodes clips, and only a request that has one loads it.
    pub waits_for_clips: bool,
    /// The keys of the prefix cache that some task is computing.
    pub claimed_keys: Mutex<HashSet<String>>,
    pub kv_budget: Mutex<KvBudget>,
    pub stats: Mutex<StageStats>,
}

/// One of a stage's programs, with what the scheduler needs to batch its calls.
pub struct Callable {
    /// The runner's number for the program.
    pub index: usize,
    pub program: Arc<Program>,
    /// The labels of the outputs that follow the plugin's own, which go to the tap.
    pub labels: Vec<String>,
    /// The most steps in one batch.
    pub batch_rows: usize,
}

/// A stage's settings from the deploy file, with their defaults filled in.
pub struct Limits {
    pub max_requests: usize,
    pub max_waiting: usize,
    pub prepared_streams: usize,
    pub initial_chunk_frames: usize,
    pub max_chunk_frames: usize,
}

impl Limits {
    pub fn new(config: &StageConfig, backend: &dyn Backend) -> Self {
        Self {
            max_requests: config
                .max_requests
                .map_or(backend.max_requests(), usize::from),
            max_waiting: config.max_waiting.unwrap_or(DEFAULT_MAX_WAITING),
            prepared_streams: config.prepared_streams.unwrap_or(DEFAULT_PREPARED_STREAMS),
            initial_chunk_frames: config
                .initial_chunk_frames
                .map_or(DEFAULT_INITIAL_CHUNK_FRAMES, usize::from),
            max_chunk_frames: config
                .max_chunk_frames
                .map_or(DEFAULT_MAX_CHUNK_FRAMES, usize::from),
        }
    }
}

impl Stage {
    /// The stage as the plugin declared it.
    pub fn declared(&self) -> &plugin_api::blueprint::Stage {
        &self.model.stages[self.id.0]
    }

    pub fn name(&self) -> &str {
        &self.declared().name
    }

    /// Whether the stage was placed with any ONNX file, even one that is unloaded at the moment.
    pub fn has_networks(&self) -> bool {
        !self.network_files.paths.is_empty()
    }

    pub fn stats(&self) -> MutexGuard<'_, StageStats> {
        self.stats.lock()
    }

    /// Fails if the stage's queue has no room for another request. Idle requests take no room.
    pub fn check_queue(&self) -> Result<()> {
        let gauges = self.stats().gauges;
        let limit = self
            .limits
            .max_requests
            .saturating_add(self.limits.max_waiting);
        if gauges.requests() - gauges.idle < limit {
            return Ok(());
        }
        Err(Error {
            kind: ErrorKind::Busy,
            message: format!("the {} stage's queue is full; try again later", self.name()),
        })
    }

    /// False also while the stage is being loaded or unloaded. This never waits.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded
            .try_read()
            .is_some_and(|is_loaded| *is_loaded)
    }

    /// Loads the stage's weights, unless they are loaded. This blocks: never call it on a scheduler
    /// thread. No task uses the runner meanwhile, since each request waits here before it is
    /// queued.
    pub fn load(&self) -> Result<()> {
        let mut is_loaded = self.is_loaded.write();
        if *is_loaded {
            return Ok(());
        }
        let start = Instant::now();
        *self.networks.lock() = self.network_files.open()?;
        Error::catch("the backend", || {
            self.with_runner(|runner| self.packing.run(runner))
        })
        .map_err(|error| error.within(format!("cannot load {}", self.name())))?;
        let seconds = start.elapsed().as_secs_f32();
        tracing::info!("{} is loaded, in {seconds:.1} s", self.name());
        *is_loaded = true;
        Ok(())
    }

    /// Has the backend make the buffers and graphs for the streams that the stage expects. This
    /// blocks. A stage that is not loaded is left to make them as it goes.
    pub fn prepare_for_streams(&self) -> Result<()> {
        let is_loaded = self.is_loaded.read();
        if !*is_loaded {
            return Ok(());
        }
        let mut load = ExpectedLoad {
            streams: self.limits.prepared_streams.min(self.limits.max_requests),
            batch_rows: vec![0; self.programs.len()],
        };
        for callable in self.programs.values() {
            load.batch_rows[callable.index] = callable.batch_rows;
        }
        self.with_runner(|runner| runner.prepare_for(&load))
    }

    /// Frees the stage's weights and caches, and returns whether it did. `is_in_use` is asked under
    /// the lock, so a request that comes later finds the stage unloaded.
    pub fn unload_unless(&self, is_in_use: impl FnOnce() -> bool) -> bool {
        let mut is_loaded = self.is_loaded.write();
        if !*is_loaded || is_in_use() {
            return false;
        }
        self.networks.lock().clear();
        self.with_runner(|runner| *runner = self.packing.empty_runner());
        *is_loaded = false;
        true
    }

    /// Uses the KV budget, and then brings its gauge up to date.
    pub fn with_kv_budget<T>(&self, work: impl FnOnce(&mut KvBudget) -> T) -> T {
        let mut budget = self.kv_budget.lock();
        let result = work(&mut budget);
        self.stats().gauges.reserved_bytes = budget.reserved_bytes();
        result
    }

    /// Uses the runner, and then brings its gauges up to date.
    pub fn with_runner<T>(&self, work: impl FnOnce(&mut Runner) -> T) -> T {
        let mut runner = self.runner.lock();
        let result = work(&mut runner);
        let cached_lanes: usize = runner.kept.values().map(|kept| kept.lanes.len()).sum();
        let gauges = &mut self.stats().gauges;
        gauges.lanes = runner.lanes.lanes_in_use() - cached_lanes;
        gauges.pages = runner.lanes.pages_in_use();
        gauges.cached_bytes = runner.kept.bytes();
        result
    }

    /// Runs one of the stage's ONNX files on `inputs`, which have these `shapes`. This blocks.
    pub fn run_network(
        &self,
        id: NetworkId,
        shapes: Vec<Vec<usize>>,
        inputs: Vec<Rows>,
    ) -> Result<Vec<Rows>> {
        let Some(session) = self.networks.lock().get(&id).cloned() else {
            return Err(Error::failed("it ran another stage's ONNX file"));
        };
        let inputs = shapes.into_iter().zip(inputs);
        let inputs = inputs
            .map(|(shape, rows)| Array {
                shape,
                data: rows.data,
            })
            .collect();

        let start = Instant::now();
        let outputs = Error::catch("the ONNX runtime", || {
            session.run(inputs)?.into_iter().map(finite_rows).collect()
        });
        self.stats().counters.busy += start.elapsed();
        let file = &self.model.networks[id.0].file;
        outputs.map_err(|error| error.within(format!("the ONNX file `{file}`")))
    }
}

fn finite_rows(array: Array) -> Result<Rows> {
    let channels = array.shape.last().copied().unwrap_or(1);
    let rows = Rows {
        channels,
        data: array.data,
    };
    check_finite(&rows)?;
    Ok(rows)
}
