//! The engine as a library, where a test can see inside it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};

use descant_config::Deploy;
use descant_runtime::{Registry, StageStats, Tap};
use descant_session::Engine;
use descant_session::request::Split;
use plugin_api::{Data, Rows};
use serde_json::Value;

use super::reply::{Reply, parse_request, try_start};

// The binary's own list of plugins and backends, of which the tests use only a part.
#[allow(dead_code)]
#[path = "../../engine/src/registry.rs"]
mod binary;

/// The binary's registry, without GPUs and without the user's cache folder.
pub fn registry() -> Registry {
    Registry {
        gpus: Vec::new(),
        cache_folder: None,
        ..binary::registry()
    }
}

/// Loads one model. `settings` is TOML that continues the model's table, `[models.tts]`.
pub fn load_with(checkpoint: &str, settings: &str, parts: &Registry) -> Engine {
    let text = format!("[models.tts]\ncheckpoint = {checkpoint:?}\n{settings}");
    Engine::load(&Deploy::parse(Path::new("test.toml"), text).unwrap(), parts).unwrap()
}

/// As [`load_with`], with the usual registry and an optional tap on intermediate values.
pub fn load(checkpoint: &str, settings: &str, tap: Option<Tap>) -> Engine {
    load_with(checkpoint, settings, &Registry { tap, ..registry() })
}

/// Starts a request that must be accepted.
pub fn start(engine: &Engine, request: &Value, is_streamed: bool) -> Reply {
    try_start(engine, request, is_streamed).unwrap()
}

/// The audio of a request that is not streamed.
pub fn speak(engine: &Engine, request: &Value) -> Vec<f32> {
    start(engine, request, false).collect().unwrap().0
}

/// The gauges and counters of one stage of the first model.
pub fn stats(engine: &Engine, stage: &str) -> StageStats {
    engine.models()[0]
        .stats()
        .find(|(name, _)| *name == stage)
        .unwrap()
        .1
}

/// Waits until no stage holds anything for a request. Only a cache may still hold KV pages.
pub fn assert_drains(engine: &Engine) {
    super::eventually("every gauge returns to 0", || {
        engine.models()[0]
            .stats()
            .all(|(_, stats)| is_drained(&stats))
    });
}

fn is_drained(stats: &StageStats) -> bool {
    let gauges = &stats.gauges;
    let has_stray_pages = gauges.pages != 0 && gauges.cached_bytes == 0;
    gauges.waiting == 0
        && gauges.running == 0
        && gauges.lanes == 0
        && gauges.reserved_bytes == 0
        && !has_stray_pages
}

/// Holds a scheduler thread once it has made a labelled value, so that a test can decide which
/// requests are waiting for the next batch.
#[derive(Clone, Default)]
pub struct Latch {
    state: Arc<Mutex<LatchState>>,
    released: Arc<Condvar>,
}

#[derive(Default)]
struct LatchState {
    /// The label at which the scheduler thread must stop.
    stop_at: Option<&'static str>,
    is_reached: bool,
}

impl Latch {
    /// The tap to load the engine with.
    pub fn tap(&self) -> Option<Tap> {
        let latch = self.clone();
        Some(Arc::new(move |label: &str, _| latch.pass(label)))
    }

    /// Blocks for as long as the latch holds `label`.
    fn pass(&self, label: &str) {
        let mut state = self.state.lock().unwrap();
        while state.stop_at == Some(label) {
            state.is_reached = true;
            state = self.released.wait(state).unwrap();
        }
    }

    /// Runs `first`, and then `meanwhile` with the scheduler thread held at the label.
    pub fn hold<A, B>(
        &self,
        label: &'static str,
        first: impl FnOnce() -> A,
        meanwhile: impl FnOnce() -> B,
    ) -> (A, B) {
        *self.state.lock().unwrap() = LatchState {
            stop_at: Some(label),
            is_reached: false,
        };
        let started = first();
        super::eventually("the scheduler reaches the latch", || {
            self.state.lock().unwrap().is_reached
        });
        let result = meanwhile();
        self.state.lock().unwrap().stop_at = None;
        self.released.notify_all();
        (started, result)
    }
}

/// Every labelled value's rows, in the order in which they were made. Ids become floats. `reply` is
/// the audio.
pub type Recording = HashMap<String, Vec<Vec<f32>>>;

/// An engine that records its intermediates.
pub struct Probed {
    engine: Engine,
    seen: Arc<Mutex<Recording>>,
}

impl Probed {
    pub fn load(checkpoint: &str, settings: &str) -> Self {
        let seen = Arc::<Mutex<Recording>>::default();
        let sink = seen.clone();
        let tap = move |label: &str, rows: Rows| {
            let values = match rows.data {
                Data::Floats(values) => values,
                Data::Ids(ids) => ids.into_iter().map(|id| id as f32).collect(),
            };
            sink.lock()
                .unwrap()
                .entry(label.into())
                .or_default()
                .extend(values.chunks(rows.channels).map(Vec::from));
        };
        Self {
            engine: load(checkpoint, settings, Some(Arc::new(tap))),
            seen,
        }
    }

    /// As [`Self::record`], with the text cut into segments as the server cuts it.
    pub fn narrate(&self, request: &Value) -> Recording {
        self.seen.lock().unwrap().clear();
        let mut request = parse_request(request, false).unwrap();
        request.split = Split::Auto;
        Reply::start(&self.engine, &self.engine.models()[0], request)
            .unwrap()
            .collect()
            .unwrap();
        std::mem::take(&mut *self.seen.lock().unwrap())
    }

    /// Runs a request to its end, and returns its intermediate values and its audio.
    pub fn record(&self, request: &Value) -> Recording {
        self.seen.lock().unwrap().clear();
        let audio = start(&self.engine, request, request["stream"] == true)
            .collect()
            .unwrap()
            .0;
        let mut recording = std::mem::take(&mut *self.seen.lock().unwrap());
        recording.insert("reply".into(), vec![audio]);
        recording
    }
}
