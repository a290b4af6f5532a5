//! A byte-level BPE tokenizer in which a user's text cannot become a control token.

mod preprocessing;
mod vocabulary;

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Result, anyhow};
use plugin_api::Span;
use tokenizers::models::bpe::BPE;

use self::preprocessing::Preprocessing;
use self::vocabulary::{AddedToken, Vocabulary};
use crate::checkpoint::Checkpoint;

/// Turns text into token ids and back.
///
/// Only a trusted template can hold control tokens. A user's text can hold only the markup tokens
/// that the plugin lists.
pub struct Tokenizer {
    /// The BPE alone, which knows no control token.
    bpe: tokenizers::Tokenizer,
    /// Finds control tokens and markup tokens in templates.
    template_tokens: TokenMatcher,
    /// Finds markup tokens in a user's text.
    text_tokens: TokenMatcher,
    added_tokens: HashMap<i32, AddedToken>,
}

/// Finds whole tokens before the BPE runs. The leftmost match wins, and then the longest.
struct TokenMatcher {
    automaton: AhoCorasick,
    /// The token id of each of the automaton's patterns.
    ids: Vec<i32>,
}

impl TokenMatcher {
    fn new<'a>(tokens: impl Iterator<Item = (&'a String, &'a i32)>) -> Result<Self> {
        let (texts, ids): (Vec<_>, Vec<i32>) = tokens.filter(|(text, _)| !text.is_empty()).unzip();
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts)?;
        Ok(Self { automaton, ids })
    }
}

impl Tokenizer {
    /// Loads the tokenizer in a subfolder of a checkpoint.
    ///
    /// `split_pattern` is the regex that splits text into words. If it is empty, `tokenizer.json`
    /// must say how to split. `markup` lists the tokens that a user's text may hold.
    pub fn load(
        checkpoint: &Checkpoint,
        folder: &str,
        split_pattern: &str,
        markup: &[String],
    ) -> Result<Self> {
        let vocabulary = Vocabulary::read(checkpoint, folder)?;
        let whole_tokens = whole_token_ids(&vocabulary, markup);
        let model = BPE::builder()
            .vocab_and_merges(vocabulary.vocab, vocabulary.merges)
            .build()
            .map_err(|error| {
                anyhow!("the tokenizer's merges do not fit its vocabulary: {error}")
            })?;
        let preprocessing = if split_pattern.is_empty() {
            Preprocessing::read(checkpoint, folder)?
        } else {
            Preprocessing::from_split_pattern(split_pattern)?
        };

        let mut bpe = tokenizers::Tokenizer::new(model);
        bpe.with_normalizer(preprocessing.normalizer)
            .map_err(anyhow::Error::from_boxed)?;
        bpe.with_pre_tokenizer(Some(preprocessing.pre_tokenizer));
        let markup_tokens = whole_tokens
            .iter()
            .filter(|(token, _)| markup.contains(token));
        Ok(Self {
            bpe,
            template_tokens: TokenMatcher::new(whole_tokens.iter())?,
            text_tokens: TokenMatcher::new(markup_tokens)?,
            added_tokens: vocabulary.added_tokens,
        })
    }

    /// Encodes the spans as one text: the BPE may merge across the border between two spans.
    pub fn encode(&self, spans: &[Span]) -> Result<Vec<i32>> {
        let mut ids = Vec::new();
        // The text since the last control token or markup token.
        let mut pending = String::new();
        for span in spans {
            let (text, matcher) = match span {
                Span::Text(text) => (text, &self.text_tokens),
                Span::Trusted(template) => (template, &self.template_tokens),
            };
            let mut consumed = 0;
            for found in matcher.automaton.find_iter(text) {
                pending += &text[consumed..found.start()];
                self.encode_plain(&pending, &mut ids)?;
                pending.clear();
                ids.push(matcher.ids[found.pattern()]);
                consumed = found.end();
            }
            pending += &text[consumed..];
        }
        self.encode_plain(&pending, &mut ids)?;
        Ok(ids)
    }

    /// The bytes that the ids spell, which may end in the middle of a UTF-8 character. Special
    /// tokens and unknown ids spell nothing.
    pub fn decode(&self, ids: &[i32]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &id in ids {
            if let Some(token) = self.added_tokens.get(&id) {
                if !token.special {
                    bytes.extend_from_slice(token.content.as_bytes());
                }
            } else if let Some(token) = self.bpe.id_to_token(id as u32) {
                bytes.extend(token.chars().filter_map(byte_of));
            }
        }
        bytes
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<i32>) -> Result<()> {
        let encoding = self
            .bpe
            .encode_fast(text, false)
            .map_err(anyhow::Error::from_boxed)?;
        ids.extend(encoding.get_ids().iter().map(|&id| id as i32));
        Ok(())
    }
}

/// The ids of the added tokens and the markup tokens. A markup token that the vocabulary lacks gets
/// the next free id.
fn whole_token_ids(vocabulary: &Vocabulary, markup: &[String]) -> HashMap<String, i32> {
    let mut ids = HashMap::new();
    for (&id, token) in &vocabulary.added_tokens {
        ids.insert(token.content.clone(), id);
    }
    let bpe_ids = vocabulary.vocab.values().map(|&id| id as i32);
    let mut last_id = bpe_ids.chain(ids.values().copied()).max().unwrap_or(-1);
    for token in markup {
        if ids.contains_key(token) {
            continue;
        }
        if let Some(&id) = vocabulary.vocab.get(token) {
            ids.insert(token.clone(), id as i32);
        } else {
            last_id += 1;
            ids.insert(token.clone(), last_id);
        }
    }
    ids
}

/// The byte that a character of a byte-level vocabulary stands for. Printable bytes are written as
/// themselves, and the other bytes in order from U+0100.
fn byte_of(character: char) -> Option<u8> {
    if let Ok(byte) = u8::try_from(character) {
        return Some(byte);
    }
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let mut unprintable = (0..=u8::MAX).filter(|byte| !is_printable(byte));
    unprintable.nth(character as usize - 0x100)
}
