//! Byte-level BPE from a `tokenizer.json`, in which only trusted spans can hold control tokens.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use crate::{Error, Json, Result, Span};

#[derive(Deserialize)]
struct AddedToken {
    id: i32,
    content: String,
    #[serde(default)]
    special: bool,
    /// Users may write the token too.
    #[serde(skip)]
    is_markup: bool,
}

pub struct Bpe {
    /// The tokenizer without its added tokens, which [`Self::encode`] finds itself.
    plain: tokenizers::Tokenizer,
    added: Vec<AddedToken>,
    /// The byte for each character of the vocabulary's alphabet.
    bytes: HashMap<char, u8>,
}

impl Bpe {
    /// The arguments are those of [`Service::LoadTokenizer`](crate::protocol::Service).
    pub fn load(folder: &Path, split_pattern: &str, markup: &[String]) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let text = std::fs::read_to_string(&path)
            .map_err(|error| Error::failed(error).within(path.display()))?;
        let mut file: Json = serde_json::from_str(&text).map_err(Error::failed)?;
        let added = std::mem::replace(&mut file["added_tokens"], json!([]));
        let added: Option<Vec<AddedToken>> =
            serde_json::from_value(added).map_err(Error::failed)?;
        if !split_pattern.is_empty() {
            let split = json!({
                "type": "Split",
                "pattern": {"Regex": split_pattern},
                "behavior": "Isolated",
                "invert": false,
            });
            let bytes = json!({
                "type": "ByteLevel",
                "add_prefix_space": false,
                "trim_offsets": false,
                "use_regex": false,
            });
            file["normalizer"] = json!({"type": "NFC"});
            file["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [split, bytes]});
        }
        let mut bpe = Self {
            plain: file.to_string().parse().map_err(Error::failed)?,
            added: added.unwrap_or_default(),
            bytes: byte_alphabet(),
        };
        for token in markup {
            bpe.add_markup(token);
        }
        Ok(bpe)
    }

    fn add_markup(&mut self, content: &str) {
        if let Some(token) = self.added.iter_mut().find(|token| token.content == content) {
            token.is_markup = true;
            return;
        }
        let vocabulary = self.plain.get_vocab_size(false) as i32;
        let next_id = self
            .added
            .iter()
            .map(|token| token.id + 1)
            .fold(vocabulary, i32::max);
        let id = self
            .plain
            .token_to_id(content)
            .map_or(next_id, |id| id as i32);
        self.added.push(AddedToken {
            id,
            content: content.into(),
            special: false,
            is_markup: true,
        });
    }

    pub fn encode(&self, spans: &[Span]) -> Result<Vec<i32>> {
        let mut ids = Vec::new();
        // The text since the last added token. It may come from several spans.
        let mut pending = String::new();
        for span in spans {
            let (mut rest, is_trusted) = match span {
                Span::Trusted(text) => (text.as_str(), true),
                Span::Text(text) => (text.as_str(), false),
            };
            while let Some(character) = rest.chars().next() {
                if let Some(token) = self.added_token_at(rest, is_trusted) {
                    ids.extend(self.encode_plain(&std::mem::take(&mut pending))?);
                    ids.push(token.id);
                    rest = &rest[token.content.len()..];
                } else {
                    pending.push(character);
                    rest = &rest[character.len_utf8()..];
                }
            }
        }
        ids.extend(self.encode_plain(&pending)?);
        Ok(ids)
    }

    /// The longest added token with which `text` starts.
    fn added_token_at(&self, text: &str, is_trusted: bool) -> Option<&AddedToken> {
        self.added
            .iter()
            .filter(|token| is_trusted || token.is_markup)
            .filter(|token| !token.content.is_empty() && text.starts_with(&token.content))
            .max_by_key(|token| token.content.len())
    }

    fn encode_plain(&self, text: &str) -> Result<Vec<i32>> {
        let encoding = self.plain.encode(text, false).map_err(Error::failed)?;
        Ok(encoding.get_ids().iter().map(|&id| id as i32).collect())
    }

    pub fn decode(&self, ids: &[i32]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &id in ids {
            if let Some(token) = self.added.iter().find(|token| token.id == id) {
                if !token.special {
                    bytes.extend(token.content.bytes());
                }
            } else if let Some(token) = self.plain.id_to_token(id as u32) {
                bytes.extend(
                    token
                        .chars()
                        .filter_map(|character| self.bytes.get(&character)),
                );
            }
        }
        bytes
    }
}

/// GPT-2's alphabet: a printable byte stands for itself, and the others count on from U+0100.
fn byte_alphabet() -> HashMap<char, u8> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
    let (printable, others): (Vec<u8>, Vec<u8>) = (0..=u8::MAX).partition(is_printable);
    let mut alphabet: HashMap<_, _> = ('\u{100}'..).zip(others).collect();
    alphabet.extend(printable.into_iter().map(|byte| (char::from(byte), byte)));
    alphabet
}
