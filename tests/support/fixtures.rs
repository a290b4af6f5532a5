//! Recipes, cases, and checkpoints to damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

/// Those that need no reference.
pub const RECIPES: [&str; 4] = ["tiny-custom", "tiny-design", "tiny-instruct", "tiny-odd"];
pub const TALKER: &str = "model.safetensors";
pub const CODEC: &str = "speech_tokenizer/model.safetensors";
/// The samples in a frame, in every recipe but `tiny-odd`.
pub const FRAME: usize = 1920;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A family's recipes, cases, media and vectors.
#[derive(Clone, Copy)]
pub struct Kit(pub &'static str);

/// The family on which the engine's own behaviour is tested.
const QWEN: Kit = Kit("qwen3-tts");

impl Kit {
    pub fn path(self, path: &str) -> PathBuf {
        repository().join("tests/fixtures").join(self.0).join(path)
    }

    pub fn checkpoint(self, recipe: &str) -> Folder {
        let folder = Folder::empty();
        descant_devtools::synth::synthesise(&self.path("recipes").join(recipe), folder.0.path())
            .unwrap();
        folder
    }

    pub fn cases(self, recipe: &str) -> Vec<Case> {
        let mut paths: Vec<_> = fs::read_dir(self.path("cases"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        paths.sort();
        let read = |path: &PathBuf| {
            let mut json: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
            (json["recipe"] == recipe).then(|| Case {
                name: path.file_stem().unwrap().to_string_lossy().into(),
                request: self.with_media(json["request"].take()),
                min_snr_db: json["min_snr_db"].as_f64().unwrap_or(f64::INFINITY),
                text: json["text"].as_str().map(String::from),
                finish_reason: if json["notes"]["stop"] == "eos" || json["finish_reason"] == "stop"
                {
                    "stop"
                } else {
                    "length"
                },
                stored: read_tensors(&path.with_extension("safetensors")),
            })
        };
        let cases: Vec<_> = paths
            .iter()
            .filter(|path| path.extension().unwrap() == "json")
            .filter_map(read)
            .collect();
        assert!(!cases.is_empty(), "no case uses {recipe}");
        cases
    }

    /// Each `"@media/x.wav"` becomes that file as a URL, and with `@@` as bare base64.
    pub fn with_media(self, value: Value) -> Value {
        match value {
            Value::String(path) if path.starts_with("@media/") => {
                data_url(&fs::read(self.path(&path[1..])).unwrap()).into()
            }
            Value::String(path) if path.starts_with("@@media/") => BASE64_STANDARD
                .encode(fs::read(self.path(&path[2..])).unwrap())
                .into(),
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.with_media(item))
                .collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(name, field)| (name, self.with_media(field)))
                .collect(),
            other => other,
        }
    }
}

pub fn fixture(path: &str) -> PathBuf {
    QWEN.path(path)
}

/// A checkpoint with the real sizes and vocabulary, if `DESCANT_QWEN3_TTS` names one.
pub fn full_checkpoint() -> Option<String> {
    std::env::var("DESCANT_QWEN3_TTS")
        .inspect_err(|_| super::say_skipped("set DESCANT_QWEN3_TTS to a 0.6B CustomVoice folder"))
        .ok()
}

/// A folder that lasts as long as this does.
pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn checkpoint(recipe: &str) -> Self {
        QWEN.checkpoint(recipe)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn join(&self, name: &str) -> String {
        format!("{}/{name}", self.path())
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.join(name)).unwrap()
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&self.read(name)).unwrap();
        edit(&mut json);
        self.write(name, json.to_string());
    }

    /// The file is written back as F32.
    pub fn edit_tensors(&self, name: &str, edit: impl FnOnce(&mut Tensors)) {
        let mut tensors = read_tensors(Path::new(&self.join(name)));
        edit(&mut tensors);
        self.write_tensors(name, &tensors);
    }

    pub fn write_tensors(&self, name: &str, tensors: &Tensors) {
        let bytes: Vec<Vec<u8>> = tensors
            .values()
            .map(|t| t.values.iter().flat_map(|v| v.to_le_bytes()).collect())
            .collect();
        let views = tensors.iter().zip(&bytes).map(|((name, t), bytes)| {
            (
                name,
                TensorView::new(Dtype::F32, t.shape.clone(), bytes).unwrap(),
            )
        });
        self.write(name, safetensors::serialize(views, None).unwrap());
    }
}

#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub type Tensors = BTreeMap<String, Tensor>;

pub fn read_tensors(path: &Path) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let convert = |(name, view): (String, TensorView)| {
        let data = view.data();
        let values = match view.dtype() {
            Dtype::F32 => data
                .as_chunks()
                .0
                .iter()
                .map(|&raw| f32::from_le_bytes(raw))
                .collect(),
            Dtype::BF16 => data
                .as_chunks()
                .0
                .iter()
                .map(|&raw| half::bf16::from_le_bytes(raw).to_f32())
                .collect(),
            Dtype::I64 => data
                .as_chunks()
                .0
                .iter()
                .map(|&raw| i64::from_le_bytes(raw) as f32)
                .collect(),
            Dtype::I32 => data
                .as_chunks()
                .0
                .iter()
                .map(|&raw| i32::from_le_bytes(raw) as f32)
                .collect(),
            other => panic!("{name} is {other:?}"),
        };
        (
            name,
            Tensor {
                shape: view.shape().into(),
                values,
            },
        )
    };
    SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter()
        .map(convert)
        .collect()
}

/// A request, and what an independent implementation made of it.
pub struct Case {
    pub name: String,
    pub request: Value,
    pub min_snr_db: f64,
    /// Of a chat's reply.
    pub text: Option<String>,
    pub finish_reason: &'static str,
    pub stored: Tensors,
}

pub fn cases(recipe: &str) -> Vec<Case> {
    QWEN.cases(recipe)
}

pub fn case(name: &str, recipe: &str) -> Case {
    cases(recipe)
        .into_iter()
        .find(|case| case.name == format!("{recipe}-{name}"))
        .unwrap()
}

pub fn data_url(file: &[u8]) -> String {
    format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(file))
}

/// Moves each `rope_theta` of a config to where transformers 5 saves it.
pub fn save_rope_as_transformers_5(config: &mut Value) {
    let Some(fields) = config.as_object_mut() else {
        return;
    };
    fields.values_mut().for_each(save_rope_as_transformers_5);
    if let Some(base) = fields.remove("rope_theta") {
        fields.insert(
            "rope_parameters".into(),
            serde_json::json!({"rope_theta": base, "rope_type": "default"}),
        );
    }
}

/// `base`, with the fields of `more` added or replaced.
pub fn with(base: &Value, more: Value) -> Value {
    let mut merged = base.as_object().unwrap().clone();
    merged.extend(more.as_object().unwrap().clone());
    merged.into()
}
