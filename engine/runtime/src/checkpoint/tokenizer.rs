//! Byte-level BPE in which only a template can hold control tokens.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use plugin_api::Span;
use serde::Deserialize;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{SplitDelimiterBehavior, normalizers::NFC};

use super::Checkpoint;

pub struct Tokenizer {
    /// It knows no control token.
    plain: tokenizers::Tokenizer,
    controls: Vec<(String, i32)>,
}

#[derive(Deserialize)]
struct Config {
    added_tokens_decoder: HashMap<i32, AddedToken>,
}

#[derive(Deserialize)]
struct AddedToken {
    content: String,
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint, folder: &str, split_pattern: &str) -> Result<Self> {
        let read = |name| checkpoint.required_text(&Path::new(folder).join(name).to_string_lossy());
        let config: Config = serde_json::from_str(&read("tokenizer_config.json")?).context("tokenizer_config.json")?;
        let vocab: Vocab = serde_json::from_str(&read("vocab.json")?).context("vocab.json")?;
        let merges = read("merges.txt")?;
        // Some published files have no version line, and their first line is a merge.
        let is_merge =
            |(line, number): &(&str, usize)| !(line.is_empty() || *number == 1 && line.starts_with("#version"));
        let merges = merges.lines().zip(1..).filter(is_merge).map(|(line, number)| {
            let (left, right) =
                line.split_once(' ').with_context(|| format!("merges.txt: line {number} is not a pair"))?;
            Ok((left.into(), right.into()))
        });
        let bpe = BPE::builder().vocab_and_merges(vocab, merges.collect::<Result<_>>()?).build();

        let mut plain =
            tokenizers::Tokenizer::new(bpe.map_err(|error| anyhow!("merges.txt does not fit vocab.json: {error}"))?);
        let split = Split::new(SplitPattern::Regex(split_pattern.into()), SplitDelimiterBehavior::Isolated, false);
        let steps = vec![split.map_err(anyhow::Error::from_boxed)?.into(), ByteLevel::new(false, false, false).into()];
        plain.with_normalizer(Some(NFC)).map_err(anyhow::Error::from_boxed)?;
        plain.with_pre_tokenizer(Some(Sequence::new(steps)));
        let controls = config.added_tokens_decoder.into_iter().map(|(id, token)| (token.content, id));
        Ok(Self { plain, controls: controls.filter(|(content, _)| !content.is_empty()).collect() })
    }

    pub fn encode(&self, spans: &[Span]) -> Result<Vec<i32>> {
        let (mut ids, mut pending) = (Vec::new(), String::new());
        for span in spans {
            match span {
                Span::Text(text) => pending += text,
                Span::Trusted(template) => {
                    let mut rest = template.as_str();
                    while let Some((at, (control, id))) = self.first_control(rest) {
                        pending += &rest[..at];
                        self.encode_plain(&std::mem::take(&mut pending), &mut ids)?;
                        ids.push(*id);
                        rest = &rest[at + control.len()..];
                    }
                    pending += rest;
                }
            }
        }
        self.encode_plain(&pending, &mut ids)?;
        Ok(ids)
    }

    /// The leftmost, and of those the longest.
    fn first_control(&self, text: &str) -> Option<(usize, &(String, i32))> {
        let found = self.controls.iter().filter_map(|control| Some((text.find(&control.0)?, control)));
        found.min_by_key(|(at, (content, _))| (*at, std::cmp::Reverse(content.len())))
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<i32>) -> Result<()> {
        let encoding = self.plain.encode_fast(text, false).map_err(anyhow::Error::from_boxed)?;
        ids.extend(encoding.get_ids().iter().map(|&id| id as i32));
        Ok(())
    }
}
