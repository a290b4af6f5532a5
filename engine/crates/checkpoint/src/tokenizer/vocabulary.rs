//! A BPE's tokens and merges, from either of the two layouts in which they are published.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokenizers::models::bpe::{Merges, Vocab};

use crate::checkpoint::Checkpoint;

pub(super) struct Vocabulary {
    pub vocab: Vocab,
    pub merges: Merges,
    /// The tokens that no merge makes, by id.
    pub added_tokens: HashMap<i32, AddedToken>,
}

#[derive(Deserialize)]
pub(super) struct AddedToken {
    pub content: String,
    /// A special token is left out of decoded text.
    #[serde(default)]
    pub special: bool,
}

/// The contents of `tokenizer.json`.
#[derive(Deserialize)]
struct TokenizerFile {
    added_tokens: Vec<NumberedToken>,
    model: Bpe,
}

#[derive(Deserialize)]
struct NumberedToken {
    id: i32,
    #[serde(flatten)]
    token: AddedToken,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: Vocab,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(String, String),
    /// Older files write both tokens in one string, with a space between them.
    Line(String),
}

/// The contents of `tokenizer_config.json`.
#[derive(Deserialize)]
struct Config {
    added_tokens_decoder: HashMap<i32, AddedToken>,
}

impl Vocabulary {
    /// Reads `tokenizer.json`, or else `tokenizer_config.json`, `vocab.json` and `merges.txt`.
    pub fn read(checkpoint: &Checkpoint, folder: &str) -> Result<Self> {
        let in_folder = |name: &str| Path::new(folder).join(name).to_string_lossy().into_owned();
        if let Some(text) = checkpoint.text(&in_folder("tokenizer.json"))? {
            return Self::from_tokenizer_json(&text).context("tokenizer.json");
        }
        let config = checkpoint.required_text(&in_folder("tokenizer_config.json"))?;
        let config: Config = serde_json::from_str(&config).context("tokenizer_config.json")?;
        let vocab = checkpoint.required_text(&in_folder("vocab.json"))?;
        let vocab = serde_json::from_str(&vocab).context("vocab.json")?;
        let merges = checkpoint.required_text(&in_folder("merges.txt"))?;
        Ok(Self {
            vocab,
            merges: parse_merges_txt(&merges)?,
            added_tokens: config.added_tokens_decoder,
        })
    }

    fn from_tokenizer_json(text: &str) -> Result<Self> {
        let file: TokenizerFile = serde_json::from_str(text)?;
        let mut merges = Merges::new();
        for merge in file.model.merges {
            let pair = match merge {
                Merge::Pair(left, right) => (left, right),
                Merge::Line(line) => parse_merge(&line)
                    .with_context(|| format!("the merge {line:?} is not a pair"))?,
            };
            merges.push(pair);
        }
        let mut added_tokens = HashMap::new();
        for NumberedToken { id, token } in file.added_tokens {
            added_tokens.insert(id, token);
        }
        Ok(Self {
            vocab: file.model.vocab,
            merges,
            added_tokens,
        })
    }
}

fn parse_merges_txt(text: &str) -> Result<Merges> {
    let mut merges = Merges::new();
    for (line, number) in text.lines().zip(1..) {
        // Some published files have no version line, and their first line is a merge.
        let is_version = number == 1 && line.starts_with("#version");
        if is_version || line.is_empty() {
            continue;
        }
        let pair = parse_merge(line)
            .with_context(|| format!("merges.txt: line {number} is not a pair"))?;
        merges.push(pair);
    }
    Ok(merges)
}

fn parse_merge(line: &str) -> Option<(String, String)> {
    let (left, right) = line.split_once(' ')?;
    Some((left.into(), right.into()))
}
