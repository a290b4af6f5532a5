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
    KIT.with_media(json!({"input": "The ferry leaves at seven.", "ref_audio": "@media/low-24k.wav",
                          "ref_text": "Hello there.", "seed": seed, "max_new_tokens": 17, "ignore_eos": true}))
}

fn stream(engine: &Engine, request: &Value) -> Vec<f32> {
    start(engine, request, true).collect().unwrap().0
}

#[track_caller]
pub fn assert_matches(case: &Case, audio: &[f32]) {
    let snr = snr(&case.stored["audio"].values, audio);
    assert!(snr >= case.min_snr_db, "{}: {snr:.1} dB", case.name);
}

/// Writes one of the checkpoint's pickles again as safetensors, edited, and gives the setting that names the copy.
fn edited(folder: &Folder, file: &str, pickle: &str, edit: impl FnOnce(&mut Tensors)) -> String {
    let read = |(name, entry): (String, descant_checkpoint::formats::Entry)| {
        (
            name,
            Tensor {
                shape: entry.shape().into(),
                values: entry.read(entry.shape()).unwrap().to_floats(),
            },
        )
    };
    let mut tensors = descant_checkpoint::formats::read_index(folder.join(pickle).as_ref())
        .unwrap()
        .into_iter()
        .map(read)
        .collect();
    edit(&mut tensors);
    folder.write_tensors(&format!("{file}.safetensors"), &tensors);
    format!("weights.files.{file} = '{file}.safetensors'\n")
}
