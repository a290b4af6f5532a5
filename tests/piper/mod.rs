//! Piper. The seeded voices in `tests/fixtures/piper` come from `scripts/seeded_piper.py`.

mod echo;
mod network;
mod requests;
mod texts;
mod voices;

use serde_json::{Value, json};

use crate::support::*;

/// One speaker at 16 kHz, in British English, with the residual blocks of the `x_low` to `medium`
/// voices.
pub const LOW: &str = "tiny-low";
/// The speakers ann, bob and cyd at 22.05 kHz, in American English, with the residual blocks of the
/// `high` voices.
pub const SPEAKERS: &str = "tiny-speakers";

/// A folder with copies of these seeded voices.
pub fn folder_with(voices: &[&str]) -> Folder {
    let folder = Folder::empty();
    for voice in voices {
        for file in [format!("{voice}.onnx"), format!("{voice}.onnx.json")] {
            folder.write(&file, std::fs::read(Kit("piper").path(&file)).unwrap());
        }
    }
    folder
}

/// A request with no noise, which every backend must answer alike.
pub fn noiseless(text: &str) -> Value {
    json!({"input": text, "noise_scale": 0, "noise_w": 0})
}
