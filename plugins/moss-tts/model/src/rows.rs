//! A talker's input. A row is a text id, and then a code of each codebook.

use plugin_api::{Result, Span, Tokenizer};
use sha2::{Digest, Sha256};

/// The shape of a talker's rows.
#[derive(Clone, Copy)]
pub struct Layout {
    pub codebooks: usize,
    /// The id that stands for no code. The codec's codes are the ids below it.
    pub pad: i32,
}

impl Layout {
    /// The ids in a row.
    pub fn width(self) -> usize {
        1 + self.codebooks
    }

    /// A row for each text id, with no codes.
    pub fn rows(self, ids: impl IntoIterator<Item = i32>) -> Vec<i32> {
        let mut rows = Vec::new();
        for id in ids {
            rows.push(id);
            rows.resize(rows.len() + self.codebooks, self.pad);
        }
        rows
    }
}

/// The row of a text id and one code of each codebook.
pub fn row(text_id: i32, codes: &[i32]) -> Vec<i32> {
    [&[text_id], codes].concat()
}

/// The rows that a talker reads before it speaks.
pub struct Prompt {
    pub layout: Layout,
    pub ids: Vec<i32>,
    /// Row counts, ascending, up to which later requests are likely to have the same prompt.
    pub cache_points: Vec<usize>,
}

impl Prompt {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            ids: Vec::new(),
            cache_points: Vec::new(),
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ids.len() / self.layout.width()
    }

    /// The spans are tokenised as one string.
    pub fn add_text(&mut self, tokenizer: &Tokenizer, spans: Vec<Span>) -> Result<()> {
        self.ids.extend(self.layout.rows(tokenizer.encode(spans)?));
        Ok(())
    }

    /// Adds a row for each row of `codes`, all with the same text id.
    pub fn add_codes(&mut self, text_id: i32, codes: &[i32]) {
        for codes in codes.chunks(self.layout.codebooks) {
            self.ids.push(text_id);
            self.ids.extend(codes);
        }
    }

    /// Adds a row with no codes.
    pub fn add_token(&mut self, text_id: i32) {
        self.ids.extend(self.layout.rows([text_id]));
    }

    /// Marks the rows so far as worth caching.
    pub fn add_cache_point(&mut self) {
        self.cache_points.push(self.len());
    }
}

/// A cache key for some ids.
pub fn digest(ids: &[i32]) -> String {
    let mut hasher = Sha256::new();
    for id in ids {
        hasher.update(id.to_le_bytes());
    }
    format!("{:?}", &hasher.finalize()[..])
}
