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

// The tests use only some of it.
#[allow(dead_code)]
#[path = "../../engine/src/registry.rs"]
mod binary;

/// The binary's, with no GPU, and out of the user's cache.
pub fn registry() -> Registry {
    Registry {
        gpus: Vec::new(),
        cache_folder: None,
        ..binary::registry()
    }
}

/// `settings` is TOML that continues the model's table, which is `[models.tts]`.
pub fn load_with(checkpoint: &str, settings: &str, parts: &Registry) -> Engine {
    let text = format!("[models.tts]\ncheckpoint = {checkpoint:?}\n{settings}");
    Engine::load(&Deploy::parse(Path::new("test.toml"), text).unwrap(), parts).unwrap()
}

pub fn load(checkpoint: &str, settings: &str, tap: Option<Tap>) -> Engine {
    load_with(checkpoint, settings, &Registry { tap, ..registry() })
}

pub fn start(engine: &Engine, request: &Value, is_streamed: bool) -> Reply {
    try_start(engine, request, is_streamed).unwrap()
}

pub fn speak(engine: &Engine, request: &Value) -> Vec<f32> {
    start(engine, request, false).collect().unwrap().0
}

pub fn stats(engine: &Engine, stage: &str) -> StageStats {
    engine.models()[0]
        .stats()
        .find(|(name, _)| *name == stage)
        .unwrap()
        .1
}

/// Only what is cached may still hold pages.
pub fn assert_drains(engine: &Engine) {
    let gauges = |stats: StageStats| {
        stats.gauges.waiting
            + stats.gauges.running
            + stats.gauges.lanes
            + stats.gauges.reserved_bytes
            + if stats.gauges.cached_bytes == 0 {
                stats.gauges.pages
            } else {
                0
            }
    };
    super::eventually("every gauge returns to 0", || {
        engine.models()[0]
            .stats()
            .all(|(_, stats)| gauges(stats) == 0)
    });
}

/// Holds a driver when it has made a labelled value, so that a test decides what is waiting at its next batch.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<LatchState>, Condvar)>);

/// The label to stop at, and whether it was reached.
type LatchState = (Option<&'static str>, bool);

impl Latch {
    pub fn tap(&self) -> Option<Tap> {
        let shared = self.0.clone();
        Some(Arc::new(move |label: &str, _| {
            let mut state = shared.0.lock().unwrap();
            state.1 |= state.0 == Some(label);
            drop(shared.1.wait_while(state, |state| state.0 == Some(label)));
        }))
    }

    /// Runs `first`, and then `meanwhile` with the driver held at the label.
    pub fn hold<A, B>(
        &self,
        label: &'static str,
        first: impl FnOnce() -> A,
        meanwhile: impl FnOnce() -> B,
    ) -> (A, B) {
        *self.0.0.lock().unwrap() = (Some(label), false);
        let started = first();
        super::eventually("the driver reaches the latch", || {
            self.0.0.lock().unwrap().1
        });
        let result = meanwhile();
        self.0.0.lock().unwrap().0 = None;
        self.0.1.notify_all();
        (started, result)
    }
}

/// Every labelled value's rows, in the order in which they were made. Ids become floats. `reply` is the audio.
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
