//! CosyVoice3, and what it alone asks of the engine: ONNX files, torch pickles, and large caches.

mod caches;
mod conformance;
mod files;
mod requests;

use descant_session::Engine;
use serde_json::{Value, json};

use crate::support::*;

pub const KIT: Kit = Kit("cosyvoice3");
/// The samples of one code.
const CODE: usize = 960;
/// The number of speech codes in the tiny checkpoint.
const CODEBOOK_SIZE: usize = 243;
const MEL_BANDS: usize = 80;

pub fn checkpoint() -> Folder {
    KIT.checkpoint("tiny-base")
}

pub fn case(name: &str) -> Case {
    KIT.cases("tiny-base")
        .into_iter()
        .find(|case| case.name == name)
        .unwrap()
}

/// A zero-shot request for a few sampled codes.
pub fn request(seed: i64) -> Value {
    KIT.with_media(json!({
        "input": "The ferry leaves at seven.",
        "ref_audio": "@media/low-24k.wav",
        "ref_text": "Hello there.",
        "seed": seed,
        "max_new_tokens": 17,
        "ignore_eos": true,
    }))
}

/// The audio of a request that is streamed.
fn stream(engine: &Engine, request: &Value) -> Vec<f32> {
    start(engine, request, true).collect().unwrap().0
}

/// The ids in the first column of a recorded value. Rows that hold no id are left out.
fn recorded_ids(made: &Recording, label: &str) -> Vec<f32> {
    let column = made[label].iter().map(|row| row[0]);
    column.filter(|&id| id >= 0.0).collect()
}

/// Asserts that `audio` is as close to the case's stored audio as the case demands.
#[track_caller]
pub fn assert_matches(case: &Case, audio: &[f32]) {
    let snr = snr(&case.stored["audio"].values, audio);
    assert!(snr >= case.min_snr_db, "{}: {snr:.1} dB", case.name);
}

/// Writes one of the checkpoint's pickles again as safetensors, edited, and gives the setting that
/// names the copy.
fn edited(folder: &Folder, file: &str, pickle: &str, edit: impl FnOnce(&mut Tensors)) -> String {
    let index = descant_checkpoint::formats::read_index(folder.join(pickle).as_ref()).unwrap();
    let mut tensors = Tensors::new();
    for (name, entry) in index {
        let tensor = Tensor {
            shape: entry.shape().into(),
            values: entry.read(entry.shape()).unwrap().to_floats(),
        };
        tensors.insert(name, tensor);
    }
    edit(&mut tensors);
    folder.write_tensors(&format!("{file}.safetensors"), &tensors);
    format!("weights.files.{file} = '{file}.safetensors'\n")
}
