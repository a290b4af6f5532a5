//! Reference clips for voice cloning, and conversions of audio.

use base64::prelude::*;
use plugin_api::random::Stream;
use serde_json::{Value, json};

use super::data_url;

/// Settings with which a model keeps nothing of a clip.
pub const UNCACHED: &str =
    "stages = { talker.cache_memory = '0 MB', code2wav.cache_memory = '0 MB' }";

/// Noise under a tone, both of which depend on the seed.
pub fn sound(seed: i64, samples: usize) -> Vec<f32> {
    let noise = Stream::seeded(seed, "clip");
    let pitch = 0.02 + 0.013 * seed as f32;
    (0..samples)
        .map(|at| 0.3 * (pitch * at as f32).sin() + 0.1 * noise.normal(at))
        .collect()
}

/// Encodes mono samples as a WAV file.
pub fn wav(rate: u32, samples: &[f32]) -> Vec<u8> {
    descant_audio::wav_file(rate, samples)
}

/// An in-context request for a few sampled frames.
pub fn cloning(clip: &[u8]) -> Value {
    json!({
        "input": "Tea there?",
        "ref_audio": data_url(clip),
        "ref_text": "The gulls follow the ferry to the station.",
        "seed": 5,
        "max_new_tokens": 4,
        "ignore_eos": true,
    })
}

/// Decodes 16-bit little-endian PCM.
pub fn floats(pcm: &[u8]) -> Vec<f32> {
    pcm.as_chunks()
        .0
        .iter()
        .map(|&raw| f32::from(i16::from_le_bytes(raw)) / 32768.0)
        .collect()
}

/// Decodes a JSON string that holds base64.
pub fn from_base64(text: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()
}
