//! Recipes, cases, and checkpoints to damage.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;

/// The Qwen3-TTS recipes that speak without a reference clip.
pub const RECIPES: [&str; 4] = ["tiny-custom", "tiny-design", "tiny-instruct", "tiny-odd"];
/// The file of a checkpoint that holds the talker's weights.
pub const TALKER: &str = "model.safetensors";
/// The file of a Qwen3-TTS checkpoint that holds the codec's weights.
pub const CODEC: &str = "speech_tokenizer/model.safetensors";
/// The samples in a frame, in every recipe but `tiny-odd`.
pub const FRAME: usize = 1920;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A family's recipes, cases, media and vectors.
#[derive(Clone, Copy)]
pub struct Kit(pub &'static str);

/// The family on which the engine's own behaviour is tested.
const QWEN: Kit = Kit("qwen3-tts");

impl Kit {
    /// The full path of one of the family's fixtures.
    pub fn path(self, path: &str) -> PathBuf {
        repository().join("tests/fixtures").join(self.0).join(path)
    }

    /// Builds a checkpoint with seeded weights in a temporary folder.
    pub fn checkpoint(self, recipe: &str) -> Folder {
        let folder = Folder::empty();
        descant_devtools::synth::synthesise(&self.path("recipes").join(recipe), folder.0.path())
            .unwrap();
        folder
    }

    /// Every case that uses `recipe`, in the order of the file names.
    pub fn cases(self, recipe: &str) -> Vec<Case> {
        let mut paths: Vec<_> = fs::read_dir(self.path("cases"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        paths.sort();
        let mut cases = Vec::new();
        for path in paths {
            if path.extension().unwrap() != "json" {
                continue;
            }
            let json = read_json_file(&path);
            if json["recipe"] == recipe {
                cases.push(self.read_case(&path, json));
            }
        }
        assert!(!cases.is_empty(), "no case uses {recipe}");
        cases
    }

    /// Builds a case from its JSON file and the tensors that are stored beside the file.
    fn read_case(self, path: &Path, mut json: Value) -> Case {
        let has_stopped = json["notes"]["stop"] == "eos" || json["finish_reason"] == "stop";
        Case {
            name: path.file_stem().unwrap().to_string_lossy().into(),
            request: self.with_media(json["request"].take()),
            min_snr_db: json["min_snr_db"].as_f64().unwrap_or(f64::INFINITY),
            text: json["text"].as_str().map(String::from),
            finish_reason: if has_stopped { "stop" } else { "length" },
            stored: read_tensors(&path.with_extension("safetensors")),
        }
    }

    /// Parses one of the family's JSON files.
    pub fn json(self, path: &str) -> Value {
        read_json_file(&self.path(path))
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

fn read_json_file(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The full path of a Qwen3-TTS fixture.
pub fn fixture(path: &str) -> PathBuf {
    QWEN.path(path)
}

/// A checkpoint with the real sizes and vocabulary, if `DESCANT_QWEN3_TTS` names one.
pub fn full_checkpoint() -> Option<String> {
    let folder = std::env::var("DESCANT_QWEN3_TTS").ok();
    if folder.is_none() {
        super::say_skipped("set DESCANT_QWEN3_TTS to a 0.6B CustomVoice folder");
    }
    folder
}

/// A temporary folder, which is deleted when the value is dropped.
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

    /// Writes a file, with any folders above it, and returns the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Changes a JSON file in place.
    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&self.read(name)).unwrap();
        edit(&mut json);
        self.write(name, json.to_string());
    }

    /// Changes a safetensors file in place. Every tensor is written back as F32.
    pub fn edit_tensors(&self, name: &str, edit: impl FnOnce(&mut Tensors)) {
        let mut tensors = read_tensors(Path::new(&self.join(name)));
        edit(&mut tensors);
        self.write_tensors(name, &tensors);
    }

    /// Writes a safetensors file of F32 tensors.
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

/// A tensor in row-major order. Integers are held as floats too.
#[derive(Clone)]
pub struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Reads every tensor of a safetensors file.
pub fn read_tensors(path: &Path) -> Tensors {
    let bytes = fs::read(path).unwrap();
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        let data = view.data();
        let values = match view.dtype() {
            Dtype::F32 => decode_elements(data, f32::from_le_bytes),
            Dtype::BF16 => decode_elements(data, |raw| half::bf16::from_le_bytes(raw).to_f32()),
            Dtype::I64 => decode_elements(data, |raw| i64::from_le_bytes(raw) as f32),
            Dtype::I32 => decode_elements(data, |raw| i32::from_le_bytes(raw) as f32),
            other => panic!("{name} is {other:?}"),
        };
        let shape = view.shape().to_vec();
        tensors.insert(name, Tensor { shape, values });
    }
    tensors
}

/// Converts each element of `N` bytes to a float.
fn decode_elements<const N: usize>(data: &[u8], decode: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    let (elements, _) = data.as_chunks::<N>();
    elements.iter().map(|&raw| decode(raw)).collect()
}

/// A request, and what an independent implementation made of it.
pub struct Case {
    pub name: String,
    pub request: Value,
    /// The lowest signal-to-noise ratio at which the audio counts as a match.
    pub min_snr_db: f64,
    /// The text of the reply, if the request is a chat.
    pub text: Option<String>,
    pub finish_reason: &'static str,
    pub stored: Tensors,
}

pub fn cases(recipe: &str) -> Vec<Case> {
    QWEN.cases(recipe)
}

/// The Qwen3-TTS case in the file `{recipe}-{name}.json`.
pub fn case(name: &str, recipe: &str) -> Case {
    cases(recipe)
        .into_iter()
        .find(|case| case.name == format!("{recipe}-{name}"))
        .unwrap()
}

/// Wraps a file in a `data:` URL, whose stated type is always WAV.
pub fn data_url(file: &[u8]) -> String {
    format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(file))
}

/// Moves each `rope_theta` of a config to where transformers 5 saves it.
pub fn save_rope_as_transformers_5(config: &mut Value) {
    let Some(fields) = config.as_object_mut() else {
        return;
    };
    for field in fields.values_mut() {
        save_rope_as_transformers_5(field);
    }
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
