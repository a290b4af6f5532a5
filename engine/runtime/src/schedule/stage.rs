//! A loaded stage: what its tasks share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use descant_backend::{Backend, Program};
use plugin_api::{Blueprint, ProgramId, StageId};

use super::{Inbox, lock};
use crate::deploy::StageConfig;
use crate::{Runner, Tap};

pub struct Stage {
    pub id: StageId,
    pub model: Arc<Blueprint>,
    pub limits: Limits,
    pub programs: HashMap<ProgramId, Callable>,
    pub inbox: Inbox,
    pub tap: Option<Tap>,
    /// Held for a whole call, so only the driver should wait for it.
    pub runner: Mutex<Runner>,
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
            max_requests: config.max_requests.map_or(backend.max_requests(), usize::from),
            max_waiting: config.max_waiting.unwrap_or(1024),

            initial_chunk_frames: config.initial_chunk_frames.map_or(1, usize::from),
            max_chunk_frames: config.max_chunk_frames.map_or(8, usize::from),
        }
    }
}

/// The first five are of this moment, and the rest are since the load.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageStats {
    pub waiting: usize,
    pub running: usize,
    /// Those of requests.
    pub lanes: usize,
    /// With those of the cache.
    pub pages: usize,
    pub cached_bytes: usize,
    pub batches: usize,
    /// The most sequences, and the most steps, that one batch has held.
    pub widest_batch: usize,
    pub longest_batch: usize,
    pub busy: Duration,
}

impl Stage {
    pub fn name(&self) -> &str {
        &self.model.stages[self.id.0].name
    }

    pub fn stats(&self) -> MutexGuard<'_, StageStats> {
        lock(&self.stats)
    }

    /// Uses the runner, and then brings the gauges up to date.
    pub fn with_runner<T>(&self, work: impl FnOnce(&mut Runner) -> T) -> T {
        let mut runner = lock(&self.runner);
        let result = work(&mut runner);
        let mut stats = self.stats();
        stats.lanes = runner.lanes.lanes_in_use() - runner.kept.values().filter(|(_, lane)| lane.is_some()).count();
        (stats.pages, stats.cached_bytes) = (runner.lanes.pages_in_use(), runner.kept.bytes());
        result
    }
}
