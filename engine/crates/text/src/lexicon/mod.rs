//! Rewrites words and phrases into what should be said for them.

mod boundary;
mod trie;

use std::collections::HashSet;
use std::sync::Arc;

use boundary::{is_emoji_selector, is_mark, is_word_boundary};
use trie::{Match, NeedMoreText, Trie};

/// A table from written words and phrases to their spoken forms. A clone shares the table.
///
/// A key with a capital letter matches exactly, and any other key matches in any case. The longest
/// match wins, and of two equally long matches the exact one wins.
#[derive(Default, Clone, Debug)]
pub struct Lexicon {
    trie: Arc<Trie>,
    /// The characters in the keys that are neither letters nor digits, such as emoji.
    symbols: Arc<HashSet<char>>,
}

impl Lexicon {
    /// Builds the table from pairs of a key and its spoken form. A later key replaces an equal one.
    ///
    /// A blank key is an error, which continues a sentence that starts with the name of a field.
    pub fn new(entries: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut trie = Trie::default();
        let mut symbols = HashSet::new();
        for (key, spoken) in entries {
            let words: Vec<&str> = key.split_whitespace().collect();
            let key = words.join(" ");
            if key.chars().all(|c| c == ' ' || is_emoji_selector(c)) {
                return Err(format!("has a blank key, for {spoken:?}"));
            }
            trie.insert(&key, &spoken);
            symbols.extend(
                key.chars()
                    .filter(|&c| !c.is_alphanumeric() && !is_emoji_selector(c)),
            );
        }
        Ok(Self {
            trie: Arc::new(trie),
            symbols: Arc::new(symbols),
        })
    }

    /// Whether any key holds `symbol`, which is neither a letter nor a digit.
    pub(crate) fn has_symbol(&self, symbol: char) -> bool {
        self.symbols.contains(&symbol)
    }

    /// Rewrites a whole text. A spoken form is never rewritten again.
    pub fn rewrite(&self, text: &str) -> String {
        let mut rewriter = Rewriter::new(self.clone());
        let mut rewritten = rewriter.push(text);
        rewritten.push_str(&rewriter.finish());
        rewritten
    }
}

/// Applies a [`Lexicon`] to text that arrives in pieces.
pub struct Rewriter {
    lexicon: Lexicon,
    /// Text that may still become a key.
    pending: String,
    /// The last character that was read, other than a combining mark.
    last_read: char,
    /// The last character that was written, other than a combining mark.
    last_written: char,
}

impl Rewriter {
    /// Makes a rewriter that is at the start of a text.
    pub fn new(lexicon: Lexicon) -> Self {
        Self {
            lexicon,
            pending: String::new(),
            last_read: ' ',
            last_written: ' ',
        }
    }

    /// Takes the next piece, and gives the rewritten text up to what may still become a key.
    pub fn push(&mut self, text: &str) -> String {
        if self.lexicon.trie.is_empty() {
            return text.into();
        }
        self.pending.push_str(text);
        self.rewrite_pending(false)
    }

    /// Gives the text that was held back, rewritten, and starts afresh.
    pub fn finish(&mut self) -> String {
        let rewritten = self.rewrite_pending(true);
        self.last_read = ' ';
        self.last_written = ' ';
        rewritten
    }

    /// `is_final` says that no more text will come.
    fn rewrite_pending(&mut self, is_final: bool) -> String {
        let mut rest = self.pending.as_str();
        let mut rewritten = String::new();
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            let mut output = &rest[..length];
            if is_word_boundary(self.last_read, next) {
                match self.lexicon.trie.longest_match(rest, is_final) {
                    Ok(Some(Match { key_bytes, spoken })) => {
                        length = key_bytes;
                        output = spoken;
                    }
                    Ok(None) => {}
                    Err(NeedMoreText) => break,
                }
                // Words that were apart stay apart: `R&D` does not become `RandD`.
                if would_join_word(self.last_written, output) {
                    rewritten.push(' ');
                }
            }
            rewritten.push_str(output);
            self.last_read = last_base_char(&rest[..length]).unwrap_or(self.last_read);
            self.last_written = last_base_char(output).unwrap_or(self.last_written);
            rest = &rest[length..];
        }
        self.pending.drain(..self.pending.len() - rest.len());
        rewritten
    }
}

fn would_join_word(last: char, text: &str) -> bool {
    text.starts_with(|first| !is_mark(first) && !is_word_boundary(last, first))
}

fn last_base_char(text: &str) -> Option<char> {
    text.chars().rfind(|&c| !is_mark(c))
}
