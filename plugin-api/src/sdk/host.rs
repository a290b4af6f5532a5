//! The host's services: the checkpoint's files, and tokenizers.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use serde::de::DeserializeOwned;

use crate::abi::{Answer, Message};
use crate::protocol::{Service, Span};
use crate::weights::OnnxNode;
use crate::{Error, Result};

/// The host's function that answers a [`Service`].
type Serve = Box<dyn Fn(Message) -> Answer + Send + Sync>;

/// Reads the checkpoint that is being loaded.
///
/// A model may keep a clone, and the tokenizers that it gives. Once the model has been freed, or
/// has failed to load, all their methods give an error.
#[derive(Clone)]
pub struct Host {
    /// `None` once the [`HostGuard`] has been dropped.
    serve: Arc<RwLock<Option<Serve>>>,
}

/// Keeps a [`Host`] and its clones working. Dropping the guard waits for the calls that other
/// threads have in progress, and no call reaches the host afterwards.
pub(crate) struct HostGuard(Host);

impl HostGuard {
    pub fn new(serve: impl Fn(Message) -> Answer + Send + Sync + 'static) -> Self {
        let serve: Serve = Box::new(serve);
        Self(Host {
            serve: Arc::new(RwLock::new(Some(serve))),
        })
    }

    pub fn host(&self) -> &Host {
        &self.0
    }
}

impl Drop for HostGuard {
    fn drop(&mut self) {
        let mut serve = self.0.serve.write().unwrap_or_else(PoisonError::into_inner);
        *serve = None;
    }
}

impl Host {
    fn ask<T: DeserializeOwned>(&self, service: &Service) -> Result<T> {
        let message = Message::new(service, vec![])?;
        // The lock is held for the whole call, so that the host cannot be freed during it.
        let serve = self.serve.read().unwrap_or_else(PoisonError::into_inner);
        let Some(serve) = serve.as_ref() else {
            return Err(Error::failed(
                "the plugin used a Host or a Tokenizer that has expired",
            ));
        };
        let (answer, _) = serve(message).read()?;
        Ok(answer)
    }

    /// A text file of the checkpoint, downloaded if need be. `None` if there is no such file.
    pub fn text(&self, path: &str) -> Result<Option<String>> {
        self.ask(&Service::ReadText { path: path.into() })
    }

    /// A JSON file of the checkpoint, or `None` if there is none. One that is no `T` is an error
    /// that names it.
    pub fn optional_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let Some(text) = self.text(path)? else {
            return Ok(None);
        };
        match serde_json::from_str(&text) {
            Ok(parsed) => Ok(Some(parsed)),
            Err(error) => Err(Error::failed(error).within(path)),
        }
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

    /// Makes another checkpoint appear as a folder of this one: a codec that is published apart. It
    /// is a hub id, or a folder's path from this checkpoint.
    pub fn mount(&self, folder: &str, checkpoint: &str) -> Result<()> {
        self.ask(&Service::Mount {
            folder: folder.into(),
            checkpoint: checkpoint.into(),
        })
    }

    /// The shape of each tensor in one of
    /// [`Description::weight_files`](crate::Description::weight_files), for sizes that no config
    /// states.
    pub fn tensors(&self, file: &str) -> Result<BTreeMap<String, Vec<usize>>> {
        self.ask(&Service::ListTensors { file: file.into() })
    }

    /// The plain integers in such a file, if it is a torch pickle. They are named as its tensors
    /// are.
    pub fn integers(&self, file: &str) -> Result<BTreeMap<String, i64>> {
        self.ask(&Service::ListIntegers { file: file.into() })
    }

    /// The nodes that read weights in such a file, which must be an ONNX model. They hold the
    /// strides and dilations that the tensors do not show.
    pub fn onnx_nodes(&self, file: &str) -> Result<Vec<OnnxNode>> {
        self.ask(&Service::ListOnnxNodes { file: file.into() })
    }

    /// Byte-level BPE over NFC text, from `tokenizer.json`, or else from `vocab.json`, `merges.txt`
    /// and `tokenizer_config.json`. They are in `folder`, which is empty for the checkpoint's own.
    pub fn tokenizer(&self, folder: &str, split_pattern: &str) -> Result<Tokenizer> {
        self.tokenizer_with_markup(folder, split_pattern, &[])
    }

    /// Byte-level BPE, with the normaliser and the splitting that the checkpoint's `tokenizer.json`
    /// describes.
    pub fn described_tokenizer(&self) -> Result<Tokenizer> {
        self.tokenizer("", "")
    }

    /// Markup is tokens that users may write too. Those that the files lack take the next free ids,
    /// in order.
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

/// Byte-level BPE, from [`Host::tokenizer`]. It runs on the calling thread, so encode a long text
/// in [`Io::blocking`](crate::Io::blocking).
pub struct Tokenizer {
    host: Host,
    id: usize,
}

impl Tokenizer {
    /// The split pattern of Qwen2 and its successors.
    pub const QWEN_SPLIT: &str = concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    );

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
