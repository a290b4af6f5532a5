//! MOSS-TTS, and what it alone asks of the engine: a codec that is published apart, several clips,
//! and live text.

mod conformance;
mod loading;
mod requests;

use descant_session::Engine;
use serde_json::{Value, json};

use crate::support::*;

pub const KIT: Kit = Kit("moss-tts");
const RECIPES: [&str; 5] = [
    "tiny-tts",
    "tiny-ttsd",
    "tiny-soundeffect",
    "tiny-voicegen",
    "tiny-realtime",
];

/// Settings with which no stage keeps anything between requests.
const UNCACHED: &str = "stages.encoder.cache_memory = '0 MB'
stages.talker.cache_memory = '0 MB'
stages.decoder.cache_memory = '0 MB'";

pub fn case(recipe: &str, name: &str) -> Case {
    KIT.cases(recipe)
        .into_iter()
        .find(|case| case.name == name)
        .unwrap()
}

/// Asserts that `audio` is as close to the case's stored audio as the case demands.
#[track_caller]
pub fn assert_matches(case: &Case, audio: &[f32]) {
    let snr = snr(&case.stored["audio"].values, audio);
    assert!(snr >= case.min_snr_db, "{}: {snr:.1} dB", case.name);
}

/// A few sampled frames, from any variant but SoundEffect.
fn request(seed: i64) -> Value {
    json!({
        "input": "The ferry leaves at seven.",
        "instructions": "Warm.",
        "seed": seed,
        "max_new_tokens": 7,
        "ignore_eos": true,
    })
}

/// As [`with`], and each `"@media/x.wav"` in `more` becomes that file.
fn with_media(base: &Value, more: Value) -> Value {
    with(base, KIT.with_media(more))
}

/// The talker's input, when nothing is cached.
fn rows(engine: &Probed, request: &Value) -> Vec<Vec<f32>> {
    engine
        .record(&with(request, json!({"max_new_tokens": 1})))
        .remove("rows")
        .unwrap()
}

/// The bytes of weights on the engine's first device.
fn weight_bytes(engine: &Engine) -> usize {
    engine
        .schedulers()
        .devices()
        .into_iter()
        .next()
        .unwrap()
        .backend
        .weight_bytes()
}
