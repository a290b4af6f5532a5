//! The engine as a library, where a test can see inside it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use descant_cpu::{Cpu, Isa};
use descant_reference::Reference;
use descant_runtime::deploy::Deploy;
use descant_runtime::{Engine, Parts, Reply, Speech, Tap};
use plugin_api::{Data, Rows};
use serde_json::Value;

/// With no GPU.
pub fn parts() -> Parts {
    Parts {
        cpu: |threads| Arc::new(Cpu::new(threads, Isa::detect())),
        reference: |_| Arc::new(Reference),
        gpus: Vec::new(),
        linked_plugins: vec![plugin_api::linked_table::<qwen3_tts_model::Qwen3Tts>()],
        tap: None,
    }
}

/// `settings` is TOML that continues the model's table, which is `[models.tts]`.
pub fn load_with(checkpoint: &str, settings: &str, parts: &Parts) -> Engine {
    let text = format!("[models.tts]\ncheckpoint = {checkpoint:?}\n{settings}");
    Engine::load(&Deploy::parse(Path::new("test.toml"), text).unwrap(), parts).unwrap()
}

pub fn load(checkpoint: &str, settings: &str, tap: Option<Tap>) -> Engine {
    load_with(checkpoint, settings, &Parts { tap, ..parts() })
}

pub fn speech(request: &Value, incremental: bool) -> Speech {
    let mut fields = request.as_object().unwrap().clone();
    fields.extend(request["extra_params"].as_object().cloned().unwrap_or_default());
    Speech { text: request["input"].as_str().unwrap().into(), fields, incremental }
}

pub fn start(engine: &Engine, request: &Value, incremental: bool) -> Reply {
    engine.models()[0].speak(speech(request, incremental)).unwrap()
}

pub fn speak(engine: &Engine, request: &Value) -> Vec<f32> {
    start(engine, request, false).collect().unwrap().0
}

/// Every labelled value's rows, in the order in which they were made. Ids become floats.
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
            sink.lock().unwrap().entry(label.into()).or_default().extend(values.chunks(rows.channels).map(Vec::from));
        };
        Self { engine: load(checkpoint, settings, Some(Arc::new(tap))), seen }
    }

    pub fn record(&self, request: &Value) -> Recording {
        self.seen.lock().unwrap().clear();
        speak(&self.engine, request);
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}
