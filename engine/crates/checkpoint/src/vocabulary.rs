//! A BPE's tokens and merges, from either of the two layouts in which they are published.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokenizers::models::bpe::{Merges, Vocab};

use super::Checkpoint;

pub struct Vocabulary {
    pub vocab: Vocab,
    pub merges: Merges,
    pub added: HashMap<i32, Added>,
}

#[derive(Deserialize)]
pub struct Added {
    pub content: String,
    /// It is left out of decoded text.
    #[serde(default)]
    pub special: bool,
}

impl Vocabulary {
    pub fn read(checkpoint: &Checkpoint, folder: &str) -> Result<Self> {
        let path = |name: &str| Path::new(folder).join(name).to_string_lossy().into_owned();
        match checkpoint.text(&path("tokenizer.json"))? {
            Some(text) => Self::from_one_file(&text).context("tokenizer.json"),
            None => Self::from_three_files(|name| checkpoint.required_text(&path(name))),
        }
    }

    fn from_one_file(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            added_tokens: Vec<Numbered>,
            model: Bpe,
        }
        #[derive(Deserialize)]
        struct Numbered {
            id: i32,
            #[serde(flatten)]
            token: Added,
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
            /// Older files.
            Line(String),
        }
        let File {
            added_tokens,
            model,
        } = serde_json::from_str(text)?;
        let merges = model.merges.into_iter().map(|merge| match merge {
            Merge::Pair(left, right) => Ok((left, right)),
            Merge::Line(line) => {
                pair(&line).with_context(|| format!("the merge {line:?} is not a pair"))
            }
        });
        let added = added_tokens
            .into_iter()
            .map(|Numbered { id, token }| (id, token))
            .collect();
        Ok(Self {
            vocab: model.vocab,
            merges: merges.collect::<Result<_>>()?,
            added,
        })
    }

    fn from_three_files(read: impl Fn(&str) -> Result<String>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            added_tokens_decoder: HashMap<i32, Added>,
        }
        let config: Config = serde_json::from_str(&read("tokenizer_config.json")?)
            .context("tokenizer_config.json")?;
        let vocab = serde_json::from_str(&read("vocab.json")?).context("vocab.json")?;
        let lines = read("merges.txt")?;
        // Some published files have no version line, and their first line is a merge.
        let is_merge = |(line, number): &(&str, usize)| {
            !(line.is_empty() || *number == 1 && line.starts_with("#version"))
        };
        let merges = lines.lines().zip(1..).filter(is_merge);
        let merges = merges.map(|(line, number)| {
            pair(line).with_context(|| format!("merges.txt: line {number} is not a pair"))
        });
        Ok(Self {
            vocab,
            merges: merges.collect::<Result<_>>()?,
            added: config.added_tokens_decoder,
        })
    }
}

fn pair(line: &str) -> Option<(String, String)> {
    line.split_once(' ')
        .map(|(left, right)| (left.into(), right.into()))
}
