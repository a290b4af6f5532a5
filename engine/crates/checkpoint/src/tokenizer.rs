//! Byte-level BPE in which only a template can hold control tokens, and a user's text only markup.

use std::collections::HashMap;
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context, Result, anyhow, ensure};
use plugin_api::Span;
use serde::Deserialize;
use tokenizers::models::bpe::BPE;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    NormalizerWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, normalizers::NFC,
};

use super::Checkpoint;
use super::vocabulary::{Added, Vocabulary};

pub struct Tokenizer {
    /// It knows no control token.
    plain: tokenizers::Tokenizer,
    in_templates: Tokens,
    in_text: Tokens,
    added: HashMap<i32, Added>,
}

/// Tokens that are found before the BPE runs: the leftmost, and of those the longest.
struct Tokens {
    finder: AhoCorasick,
    ids: Vec<i32>,
}

impl Tokens {
    fn new<'a>(tokens: impl Iterator<Item = (&'a String, &'a i32)>) -> Result<Self> {
        let (texts, ids): (Vec<_>, Vec<i32>) = tokens.filter(|(text, _)| !text.is_empty()).unzip();
        Ok(Self {
            finder: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(texts)?,
            ids,
        })
    }
}

/// What is done to text before the BPE runs.
#[derive(Deserialize)]
struct Preparation {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: PreTokenizerWrapper,
}

impl Preparation {
    fn splitting(pattern: &str) -> Result<Self> {
        let split = Split::new(
            SplitPattern::Regex(pattern.into()),
            SplitDelimiterBehavior::Isolated,
            false,
        );
        let steps = vec![
            split.map_err(anyhow::Error::from_boxed)?.into(),
            ByteLevel::new(false, false, false).into(),
        ];
        Ok(Self {
            normalizer: Some(NFC.into()),
            pre_tokenizer: Sequence::new(steps).into(),
        })
    }

    fn described(checkpoint: &Checkpoint, folder: &str) -> Result<Self> {
        let text = checkpoint
            .required_text(&Path::new(folder).join("tokenizer.json").to_string_lossy())?;
        let json: serde_json::Value = serde_json::from_str(&text).context("tokenizer.json")?;
        ensure!(
            json["pre_tokenizer"].to_string().contains("ByteLevel"),
            "tokenizer.json is not a byte-level BPE"
        );
        let steps = serde_json::json!({"normalizer": json["normalizer"], "pre_tokenizer": json["pre_tokenizer"]});
        serde_json::from_str(&steps.to_string()).context("tokenizer.json")
    }
}

impl Tokenizer {
    pub fn load(
        checkpoint: &Checkpoint,
        folder: &str,
        split_pattern: &str,
        markup: &[String],
    ) -> Result<Self> {
        let Vocabulary {
            vocab,
            merges,
            added,
        } = Vocabulary::read(checkpoint, folder)?;
        let mut controls: HashMap<_, _> = added
            .iter()
            .map(|(&id, token)| (token.content.clone(), id))
            .collect();
        let mut last_id = vocab
            .values()
            .map(|&id| id as i32)
            .chain(controls.values().copied())
            .max()
            .unwrap_or(-1);
        for token in markup {
            controls.entry(token.clone()).or_insert_with(|| {
                vocab.get(token).map_or_else(
                    || {
                        last_id += 1;
                        last_id
                    },
                    |&id| id as i32,
                )
            });
        }
        let bpe = BPE::builder().vocab_and_merges(vocab, merges).build();

        let mut plain = tokenizers::Tokenizer::new(bpe.map_err(|error| {
            anyhow!("the tokenizer's merges do not fit its vocabulary: {error}")
        })?);
        let Preparation {
            normalizer,
            pre_tokenizer,
        } = match split_pattern {
            "" => Preparation::described(checkpoint, folder)?,
            pattern => Preparation::splitting(pattern)?,
        };
        plain
            .with_normalizer(normalizer)
            .map_err(anyhow::Error::from_boxed)?;
        plain.with_pre_tokenizer(Some(pre_tokenizer));
        let in_text = Tokens::new(controls.iter().filter(|(token, _)| markup.contains(token)))?;
        Ok(Self {
            plain,
            in_templates: Tokens::new(controls.iter())?,
            in_text,
            added,
        })
    }

    pub fn encode(&self, spans: &[Span]) -> Result<Vec<i32>> {
        let (mut ids, mut pending) = (Vec::new(), String::new());
        for span in spans {
            let (text, tokens) = match span {
                Span::Text(text) => (text, &self.in_text),
                Span::Trusted(template) => (template, &self.in_templates),
            };
            let mut done = 0;
            for found in tokens.finder.find_iter(text) {
                pending += &text[done..found.start()];
                self.encode_plain(&std::mem::take(&mut pending), &mut ids)?;
                ids.push(tokens.ids[found.pattern()]);
                done = found.end();
            }
            pending += &text[done..];
        }
        self.encode_plain(&pending, &mut ids)?;
        Ok(ids)
    }

    pub fn decode(&self, ids: &[i32]) -> Vec<u8> {
        let spell = |id: &i32| match self.added.get(id) {
            Some(token) if token.special => Vec::new(),
            Some(token) => token.content.clone().into_bytes(),
            None => self
                .plain
                .id_to_token(*id as u32)
                .unwrap_or_default()
                .chars()
                .filter_map(byte_of)
                .collect(),
        };
        ids.iter().flat_map(spell).collect()
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<i32>) -> Result<()> {
        let encoding = self
            .plain
            .encode_fast(text, false)
            .map_err(anyhow::Error::from_boxed)?;
        ids.extend(encoding.get_ids().iter().map(|&id| id as i32));
        Ok(())
    }
}

/// A byte-level vocabulary writes the printable bytes as themselves, and the others in order from U+0100.
fn byte_of(letter: char) -> Option<u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    u8::try_from(letter).ok().or_else(|| {
        (0..=255)
            .filter(|byte| !is_printable(byte))
            .nth(letter as usize - 256)
    })
}
