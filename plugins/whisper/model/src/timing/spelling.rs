//! Has the decoder read words letter by letter, and keeps the alignment heads' queries.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use plugin_api::{Io, Result, Rows};

use super::words::is_unspaced;
use crate::network::{Network, Window};
use crate::vocabulary::Vocabulary;

/// Some words, as the tokens of their letters.
pub struct Spelling {
    /// Each word's letters, after a space if it has one.
    pub tokens: Vec<i32>,
    /// For each word, the indices in `tokens` of its letters.
    pub letters: Vec<Range<usize>>,
    /// Each word's usual tokens, which take less room.
    usual: Vec<Vec<i32>>,
}

impl Spelling {
    /// A word keeps no more than `max_tokens` of its tokens.
    pub fn new(vocabulary: &Vocabulary, words: &[&str], max_tokens: usize) -> Result<Self> {
        let space = vocabulary.encode(" ")?;
        let mut known = HashMap::new();
        let mut spelling = Self {
            tokens: Vec::new(),
            letters: Vec::new(),
            usual: Vec::new(),
        };
        for (index, word) in words.iter().enumerate() {
            let is_spoken = |letter: &char| letter.is_alphanumeric() || *letter == '\'';
            let letters: String = word.chars().filter(is_spoken).take(max_tokens).collect();
            let word_start = spelling.tokens.len();
            let mut usual = letters.clone();
            // The first word always has a space, which takes up any silence before the speech.
            if index == 0 || !letters.starts_with(is_unspaced) {
                spelling.tokens.extend(&space);
                usual.insert(0, ' ');
            }
            let start = spelling.tokens.len();
            for letter in letters.chars() {
                if let Entry::Vacant(entry) = known.entry(letter) {
                    entry.insert(vocabulary.encode(&letter.to_string())?);
                }
                spelling.tokens.extend(&known[&letter]);
            }
            spelling.tokens.truncate(word_start + max_tokens);
            spelling.letters.push(start..spelling.tokens.len());
            spelling.usual.push(vocabulary.encode(&usual)?);
        }
        Ok(spelling)
    }

    /// For each alignment head, the query that predicts each token, and then the one that predicts
    /// the end.
    ///
    /// A window's letters may not fit in the decoder's context. They are then read in several
    /// passes, each after the usual tokens of the words before it.
    pub async fn queries(
        &self,
        io: &Io,
        network: &Network,
        window: &Window,
        task: &[i32],
    ) -> Result<Vec<Rows>> {
        let context = network.config.max_target_positions;
        let mut all_queries: Vec<Rows> = Vec::new();
        let mut words_read = 0;
        let mut tokens_read = 0;
        while words_read < self.letters.len() {
            let earlier = self.usual[..words_read].concat();
            let mut input = vec![network.vocabulary.start];
            input.extend(task);
            input.extend(&earlier[earlier.len().saturating_sub(context / 2)..]);
            let first_row = input.len() - 1;

            let room = context - input.len();
            words_read = self
                .letters
                .partition_point(|word| word.end <= tokens_read + room);
            let end = self.letters[words_read - 1].end;
            input.extend(&self.tokens[tokens_read..end]);
            tokens_read = end;

            let is_last = words_read == self.letters.len();
            let rows = first_row..input.len() - usize::from(!is_last);
            let queries = network.decoder.align.call(io, &window.lane, input).await?;
            for (head, queries) in queries.iter().enumerate() {
                let kept = queries.slice(rows.clone());
                match all_queries.get_mut(head) {
                    Some(earlier) => earlier.append(&kept)?,
                    None => all_queries.push(kept),
                }
            }
        }
        Ok(all_queries)
    }
}
