//! Clips to clone.

use descant_media::wav::{Format, pcm16};
use plugin_api::random::Stream;
use serde_json::{Value, json};

use super::data_url;

/// Settings with which a model keeps nothing of a clip.
pub const UNCACHED: &str = "stages = { talker.cache_memory = '0 MB', code2wav.cache_memory = '0 MB' }";

/// Noise under a tone, both of which depend on the seed.
pub fn sound(seed: i64, samples: usize) -> Vec<f32> {
    let (noise, pitch) = (Stream::seeded(seed, "clip"), 0.02 + 0.013 * seed as f32);
    (0..samples).map(|at| 0.3 * (pitch * at as f32).sin() + 0.1 * noise.normal(at)).collect()
}

pub fn wav(rate: u32, samples: &[f32]) -> Vec<u8> {
    Format::Wav.file(rate, &pcm16(samples))
}

/// An in-context request for a few sampled frames.
pub fn cloning(clip: &[u8]) -> Value {
    json!({"input": "Tea there?", "ref_audio": data_url(clip), "ref_text": "The gulls follow the ferry to the station.",
           "seed": 5, "max_new_tokens": 4, "ignore_eos": true})
}
