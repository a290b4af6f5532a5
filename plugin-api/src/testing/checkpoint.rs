//! A checkpoint in a local folder: its files and its safetensors.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::json;

#[cfg(feature = "testing-tokenizer")]
use super::tokenizer::Bpe;
use crate::protocol::Service;
use crate::{Error, Json, Result, require};

pub struct Checkpoint {
    folder: PathBuf,
    /// The model's [`Description::weight_files`](crate::Description::weight_files).
    weight_files: BTreeMap<String, String>,
    /// Other checkpoints, by the name of the folder in which each appears.
    mounts: BTreeMap<String, PathBuf>,
    /// The bytes of each shard of the weight files that have been read.
    shards: BTreeMap<String, Vec<Vec<u8>>>,
    #[cfg(feature = "testing-tokenizer")]
    tokenizers: Vec<Bpe>,
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    pub fn new(folder: &Path, weight_files: BTreeMap<String, String>) -> Self {
        Self {
            folder: folder.into(),
            weight_files,
            mounts: BTreeMap::new(),
            shards: BTreeMap::new(),
            #[cfg(feature = "testing-tokenizer")]
            tokenizers: Vec::new(),
        }
    }

    /// Answers a plugin as the engine would.
    pub fn serve(&mut self, service: Service) -> Result<Json> {
        match service {
            Service::ReadText { path } => Ok(json!(self.read_text(&path)?)),
            Service::CheckpointName => {
                let name = self.folder.file_name().unwrap_or_default();
                Ok(json!(name.to_string_lossy()))
            }
            Service::ListFiles => Ok(json!(self.file_names().map_err(Error::failed)?)),
            Service::Mount { folder, checkpoint } => {
                self.mounts.insert(folder, self.folder.join(checkpoint));
                Ok(Json::Null)
            }
            Service::ListTensors { file } => {
                let mut shapes = BTreeMap::new();
                for shard in self.open(&file)? {
                    for (name, tensor) in shard.tensors() {
                        shapes.insert(name, tensor.shape().to_vec());
                    }
                }
                Ok(json!(shapes))
            }
            Service::ListIntegers { file } | Service::ListOnnxNodes { file } => {
                Err(Error::failed("the test runner reads only safetensors").within(file))
            }
            #[cfg(feature = "testing-tokenizer")]
            Service::LoadTokenizer {
                folder,
                split_pattern,
                markup,
            } => {
                let tokenizer = Bpe::load(&self.locate(&folder), &split_pattern, &markup)?;
                self.tokenizers.push(tokenizer);
                Ok(json!(self.tokenizers.len() - 1))
            }
            #[cfg(feature = "testing-tokenizer")]
            Service::Encode { tokenizer, spans } => {
                Ok(json!(self.tokenizers[tokenizer].encode(&spans)?))
            }
            #[cfg(feature = "testing-tokenizer")]
            Service::Decode { tokenizer, ids } => {
                Ok(json!(self.tokenizers[tokenizer].decode(&ids)))
            }
            #[cfg(not(feature = "testing-tokenizer"))]
            Service::LoadTokenizer { .. } | Service::Encode { .. } | Service::Decode { .. } => Err(
                Error::failed("a tokenizer needs plugin-api's feature `testing-tokenizer`"),
            ),
        }
    }

    /// The values of a stored tensor, which must have the given shape.
    pub fn read_tensor(&mut self, file: &str, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let shards = self.open(file)?;
        let Some(tensor) = shards.iter().find_map(|shard| shard.tensor(name).ok()) else {
            return Err(Error::failed(format!("`{file}` has no tensor `{name}`")));
        };
        require!(
            tensor.shape() == shape,
            "`{name}` is {:?}, and the plugin expects {shape:?}",
            tensor.shape()
        );
        let bytes = tensor.data();
        match tensor.dtype() {
            Dtype::F32 => Ok(decode(bytes, f32::from_le_bytes)),
            Dtype::F16 => Ok(decode(bytes, |bytes| f16::from_le_bytes(bytes).to_f32())),
            Dtype::BF16 => Ok(decode(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32())),
            other => Err(Error::failed(format!(
                "`{name}` holds {other:?}, and not floats"
            ))),
        }
    }

    /// Frees the bytes of the weight files.
    pub fn close_weight_files(&mut self) {
        self.shards.clear();
    }

    fn locate(&self, path: &str) -> PathBuf {
        for (folder, checkpoint) in &self.mounts {
            if let Ok(inner) = Path::new(path).strip_prefix(folder) {
                return checkpoint.join(inner);
            }
        }
        self.folder.join(path)
    }

    fn read_text(&self, path: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.locate(path)) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::failed(error).within(path)),
        }
    }

    fn file_names(&self) -> std::io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.path().is_file() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    /// The shards of a weight file. A file that is not sharded has one.
    fn open(&mut self, file: &str) -> Result<Vec<SafeTensors<'_>>> {
        if !self.shards.contains_key(file) {
            let shards = self.read_shards(file)?;
            self.shards.insert(file.into(), shards);
        }
        let parsed = self.shards[file]
            .iter()
            .map(|bytes| SafeTensors::deserialize(bytes));
        parsed.collect::<Result<_, _>>().map_err(|error| {
            Error::failed(format!(
                "`{file}` must be safetensors for the test runner: {error}"
            ))
        })
    }

    fn read_shards(&self, file: &str) -> Result<Vec<Vec<u8>>> {
        let path = self.weight_files.get(file).map_or(file, String::as_str);
        let whole = self.locate(path);
        let mut paths = vec![whole.clone()];
        if let Some(index) = self.read_text(&format!("{path}.index.json"))? {
            let index: ShardIndex = serde_json::from_str(&index).map_err(Error::failed)?;
            paths = index
                .weight_map
                .values()
                .map(|name| whole.with_file_name(name))
                .collect();
            paths.sort();
            paths.dedup();
        }
        let read = |path: &PathBuf| {
            fs::read(path).map_err(|error| Error::failed(error).within(path.display()))
        };
        paths.iter().map(read).collect()
    }
}

fn decode<const SIZE: usize>(bytes: &[u8], to_float: fn([u8; SIZE]) -> f32) -> Vec<f32> {
    let (elements, _) = bytes.as_chunks();
    elements.iter().copied().map(to_float).collect()
}
