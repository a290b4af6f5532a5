//! What a plugin may ask of the engine: the checkpoint's files, and tokenizers.

use std::sync::Arc;

use anyhow::{Context, Result};
use descant_checkpoint::formats::{read_integers, read_onnx_nodes};
use descant_checkpoint::{Tokenizer, WeightFiles};
use parking_lot::RwLock;
use plugin_api::abi::Message;
use plugin_api::protocol::Service;
use serde::Serialize;

/// Answers the requests of one plugin about one checkpoint.
pub(super) struct Services {
    files: Arc<WeightFiles>,
    /// The plugin knows each tokenizer by its index.
    tokenizers: RwLock<Vec<Tokenizer>>,
}

impl Services {
    pub fn new(files: Arc<WeightFiles>) -> Self {
        Self {
            files,
            tokenizers: RwLock::default(),
        }
    }

    pub fn answer(&self, service: Service) -> Result<Message> {
        let checkpoint = &self.files.checkpoint;
        match service {
            Service::ReadText { path } => reply(&checkpoint.text(&path)?),
            Service::CheckpointName => reply(&checkpoint.short_name()),
            Service::ListFiles => reply(&checkpoint.list()),
            Service::Mount {
                folder,
                checkpoint: other,
            } => reply(&checkpoint.mount(&folder, &other)?),
            Service::ListTensors { file } => reply(&self.files.shapes(&file)?),
            Service::ListIntegers { file } => reply(&read_integers(&self.files.path(&file)?)?),
            Service::ListOnnxNodes { file } => {
                let path = self.files.path(&file)?;
                let nodes = read_onnx_nodes(&path).with_context(|| path.display().to_string())?;
                reply(&nodes)
            }
            Service::LoadTokenizer {
                folder,
                split_pattern,
                markup,
            } => {
                let tokenizer = Tokenizer::load(checkpoint, &folder, &split_pattern, &markup)?;
                let mut tokenizers = self.tokenizers.write();
                let index = tokenizers.len();
                tokenizers.push(tokenizer);
                reply(&index)
            }
            Service::Encode { tokenizer, spans } => {
                reply(&self.tokenizers.read()[tokenizer].encode(&spans)?)
            }
            Service::Decode { tokenizer, ids } => {
                reply(&self.tokenizers.read()[tokenizer].decode(&ids))
            }
        }
    }
}

fn reply(value: &impl Serialize) -> Result<Message> {
    Ok(Message::new(value, Vec::new())?)
}
