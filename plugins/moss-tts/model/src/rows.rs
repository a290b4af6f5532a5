//! A talker's input. A row is a text id, and then a code of each codebook.

use plugin_api::{Result, Span, Tokenizer};

#[derive(Clone, Copy)]
pub struct Layout {
    pub books: usize,
    /// Stands for no code. The codec's codes are those below it.
    pub pad: i32,
}

impl Layout {
    pub fn width(self) -> usize {
        1 + self.books
    }

    /// Rows with no codes.
    pub fn rows(self, ids: impl IntoIterator<Item = i32>) -> Vec<i32> {
        ids.into_iter()
            .flat_map(|id| std::iter::once(id).chain(std::iter::repeat_n(self.pad, self.books)))
            .collect()
    }
}

pub struct Prompt {
    pub layout: Layout,
    pub ids: Vec<i32>,
    /// Rows before which it is likely to be the same in later requests, ascending.
    pub milestones: Vec<usize>,
}

impl Prompt {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            ids: Vec::new(),
            milestones: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.ids.len() / self.layout.width()
    }

    /// The spans are tokenised as one string.
    pub fn add_text(&mut self, tokenizer: &Tokenizer, spans: Vec<Span>) -> Result<()> {
        self.ids.extend(self.layout.rows(tokenizer.encode(spans)?));
        Ok(())
    }

    pub fn mark(&mut self) {
        self.milestones.push(self.len());
    }
}

/// Names some ids in a cache.
pub fn digest(ids: &[i32]) -> String {
    use sha2::{Digest, Sha256};
    let hash = ids
        .iter()
        .fold(Sha256::new(), |hash, id| {
            hash.chain_update(id.to_le_bytes())
        })
        .finalize();
    format!("{:?}", &hash[..])
}
