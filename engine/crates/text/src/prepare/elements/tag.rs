//! One HTML or SSML tag, as `html5gum` parses it.

use html5gum::{Token, Tokenizer};

pub struct Tag {
    /// In lower case, with any namespace prefix.
    pub name: String,
    pub is_end: bool,
    pub is_self_closing: bool,
    attributes: Vec<(String, String)>,
}

impl Tag {
    /// Parses a whole tag, from its `<` to its `>`.
    pub fn parse(source: &str) -> Option<Self> {
        Tokenizer::new(source)
            .flatten()
            .find_map(|token| match token {
                Token::StartTag(tag) => Some(Self {
                    name: text_of(&tag.name),
                    is_end: false,
                    is_self_closing: tag.self_closing,
                    attributes: tag
                        .attributes
                        .iter()
                        .map(|(name, value)| (text_of(name), text_of(value)))
                        .collect(),
                }),
                Token::EndTag(tag) => Some(Self {
                    name: text_of(&tag.name),
                    is_end: true,
                    is_self_closing: false,
                    attributes: Vec::new(),
                }),
                _ => None,
            })
    }

    pub fn has_attributes(&self) -> bool {
        !self.attributes.is_empty()
    }

    /// An attribute's value, without the spaces around it.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(own, _)| own == name)?;
        Some(value.trim())
    }

    /// The words, in lower case, with which publishers say what an element is for.
    pub fn labels(&self) -> impl Iterator<Item = String> {
        ["epub:type", "role", "class"]
            .into_iter()
            .filter_map(|name| self.attribute(name))
            .flat_map(str::split_whitespace)
            .map(str::to_ascii_lowercase)
    }
}

/// Replaces the character references in `source`, such as `&amp;`.
pub fn decode_references(source: &str) -> String {
    let texts = Tokenizer::new(source)
        .flatten()
        .filter_map(|token| match token {
            Token::String(text) => Some(text_of(&text)),
            _ => None,
        });
    texts.collect()
}

fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
