//! What is done to text before the BPE runs: normalising it, and splitting it into words.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior};

use crate::checkpoint::Checkpoint;

#[derive(Deserialize)]
pub(super) struct Preprocessing {
    pub normalizer: Option<NormalizerWrapper>,
    pub pre_tokenizer: PreTokenizerWrapper,
}

impl Preprocessing {
    /// Normalises to NFC, makes each match of the regex a word, and maps bytes to characters.
    pub fn from_split_pattern(pattern: &str) -> Result<Self> {
        let pattern = SplitPattern::Regex(pattern.into());
        let split = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)
            .map_err(anyhow::Error::from_boxed)?;
        let byte_level = ByteLevel::new(false, false, false);
        Ok(Self {
            normalizer: Some(NFC.into()),
            pre_tokenizer: Sequence::new(vec![split.into(), byte_level.into()]).into(),
        })
    }

    /// Reads the steps that `tokenizer.json` describes.
    pub fn read(checkpoint: &Checkpoint, folder: &str) -> Result<Self> {
        let name = Path::new(folder).join("tokenizer.json");
        let text = checkpoint.required_text(&name.to_string_lossy())?;
        let json: serde_json::Value = serde_json::from_str(&text).context("tokenizer.json")?;
        ensure!(
            json["pre_tokenizer"].to_string().contains("ByteLevel"),
            "tokenizer.json is not a byte-level BPE"
        );
        let steps = serde_json::json!({
            "normalizer": json["normalizer"],
            "pre_tokenizer": json["pre_tokenizer"],
        });
        serde_json::from_str(&steps.to_string()).context("tokenizer.json")
    }
}
