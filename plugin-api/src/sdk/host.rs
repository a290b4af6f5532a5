//! The host's services: the checkpoint's files, and tokenizers.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::abi::{HostTable, Message};
use crate::protocol::Service;
use crate::weights::OnnxNode;
use crate::{Error, Result};

/// Reads the checkpoint that is being loaded. It, and what it gives, may be kept in the model, and must not outlive it.
#[derive(Clone)]
pub struct Host(HostTable);

// SAFETY: the ABI lets any thread call the host's table.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl Host {
    /// # Safety
    /// The table must stay valid for as long as this, or a clone of it, is used.
    pub(super) unsafe fn new(table: HostTable) -> Self {
        Self(table)
    }

    fn ask<T: DeserializeOwned>(&self, service: &Service) -> Result<T> {
        let message = Message::new(service, vec![])?;
        // SAFETY: `new` was promised a valid table.
        Ok(unsafe { (self.0.serve)(self.0.context, message) }.read()?.0)
    }

    /// A text file of the checkpoint, downloaded if need be. `None` if there is no such file.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        self.ask(&Service::ReadText { path: path.into() })
    }

    /// A JSON file of the checkpoint, or `None` if there is none. One that is no `T` is an error that names it.
    pub fn optional_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            serde_json::from_str(&text).map_err(|error| Error::failed(error).within(path))
        };
        self.text(path)?.map(parse).transpose()
    }

    /// As [`Self::optional_json`], but a missing file is an error.
    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.optional_json(path)?
            .ok_or_else(|| Error::failed(format!("the checkpoint has no {path}")))
    }

    /// The last part of its path or hub id: a clue for when its files give none.
    pub fn checkpoint_name(&self) -> Result<String> {
        self.ask(&Service::CheckpointName)
    }

    /// The names of the files at the top of a local checkpoint, sorted. One on the hub gives none.
    pub fn files(&self) -> Result<Vec<String>> {
        self.ask(&Service::ListFiles)
    }

    /// Makes another checkpoint appear as a folder of this one: a codec that is published apart. It is a hub id, or a
    /// folder's path from this checkpoint.
    pub fn mount(&self, folder: &str, checkpoint: &str) -> Result<()> {
        self.ask(&Service::Mount {
            folder: folder.into(),
            checkpoint: checkpoint.into(),
        })
    }

    /// The shape of each tensor in one of [`Description::weight_files`](crate::Description::weight_files), for sizes
    /// that no config states.
    pub fn tensors(&self, file: &str) -> Result<BTreeMap<String, Vec<usize>>> {
        self.ask(&Service::ListTensors { file: file.into() })
    }

    /// The plain integers in such a file, if it is a torch pickle. They are named as its tensors are.
    pub fn integers(&self, file: &str) -> Result<BTreeMap<String, i64>> {
        self.ask(&Service::ListIntegers { file: file.into() })
    }

    /// The nodes that read weights in such a file, which must be an ONNX model. They hold the strides and dilations that
    /// the tensors do not show.
    pub fn onnx_nodes(&self, file: &str) -> Result<Vec<OnnxNode>> {
        self.ask(&Service::ListOnnxNodes { file: file.into() })
    }

    /// Byte-level BPE over NFC text, from `tokenizer.json`, or else from `vocab.json`, `merges.txt` and
    /// `tokenizer_config.json`. They are in `folder`, which is empty for the checkpoint's own.
    pub fn tokenizer(&self, folder: &str, split_pattern: &str) -> Result<Tokenizer> {
        self.tokenizer_with_markup(folder, split_pattern, &[])
    }

    /// Byte-level BPE, with the normaliser and the splitting that the checkpoint's `tokenizer.json` describes.
    pub fn described_tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer("", "")
    }

    /// Markup is tokens that users may write too. Those that the files lack take the next free ids, in order.
    pub fn tokenizer_with_markup(
        &self,
        folder: &str,
        split_pattern: &str,
        markup: &[&str],
    ) -> Result<Tokenizer> {
        let markup = markup.iter().map(|&token| token.into()).collect();
        let service = Service::LoadTokenizer {
            folder: folder.into(),
            split_pattern: split_pattern.into(),
            markup,
        };
        Ok(Tokenizer {
            host: self.clone(),
            id: self.ask(&service)?,
        })
    }
}

/// A piece of a prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    /// A template: control tokens in it become their ids.
    Trusted(String),
    /// A user's words: whatever they spell, other than markup, they stay text.
    Text(String),
}

/// Byte-level BPE, from [`Host::tokenizer`]. It runs on the calling thread, so encode a long text in
/// [`Io::blocking`](crate::Io::blocking).
pub struct Tokenizer {
    host: Host,
    id: usize,
}

impl Tokenizer {
    /// The split pattern of Qwen2 and its successors.
    pub const QWEN_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

    /// The spans are one string: merges cross their borders.
    pub fn encode(&self, spans: Vec<Span>) -> Result<Vec<i32>> {
        self.host.ask(&Service::Encode {
            tokenizer: self.id,
            spans,
        })
    }

    /// Special tokens and unknown ids spell nothing. The bytes may end inside a character.
    pub fn decode(&self, ids: &[i32]) -> Result<Vec<u8>> {
        self.host.ask(&Service::Decode {
            tokenizer: self.id,
            ids: ids.into(),
        })
    }
}
