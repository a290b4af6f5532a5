//! The tokens of a text that may still be arriving. They are those of the whole text, however it is cut.

use std::collections::VecDeque;

use plugin_api::{Io, PortId, Received, Result, Span, Tokenizer};

/// Text up to this long is tokenised in well under a millisecond, so it need not wait for a worker.
const SHORT_TEXT_BYTES: usize = 1024;

pub struct Text<'a> {
    io: &'a Io,
    port: PortId,
    tokenizer: &'a Tokenizer,
    /// What later text could still merge with. `None` once the text has ended.
    open: Option<String>,
    tokens: VecDeque<i32>,
    count: usize,
}

impl<'a> Text<'a> {
    pub fn new(io: &'a Io, port: PortId, tokenizer: &'a Tokenizer) -> Self {
        Self { io, port, tokenizer, open: Some(String::new()), tokens: VecDeque::new(), count: 0 }
    }

    pub fn tokens_so_far(&self) -> usize {
        self.count
    }

    /// Waits for it. `None` means that the text is over.
    pub async fn next(&mut self) -> Result<Option<i32>> {
        while self.tokens.is_empty()
            && let Some(mut settled) = self.open.take()
        {
            if let Received::Text(more) = self.io.receive(self.port).await? {
                // Only the new part can hold a border, with the character before it.
                let from = settled.char_indices().next_back().map_or(0, |(at, _)| at);
                settled += &more;
                self.open = Some(settled.split_off(last_border(&settled[from..]).map_or(0, |at| from + at)));
            }
            let is_short = settled.len() <= SHORT_TEXT_BYTES;
            let encode = || self.tokenizer.encode(vec![Span::Text(settled)]);
            self.tokens = if is_short { encode() } else { self.io.blocking(encode).await }?.into();
            self.count += self.tokens.len();
        }
        Ok(self.tokens.pop_front())
    }
}

/// The last place that Qwen's split pattern cuts, whatever follows: before a space that ends a word, or before
/// punctuation that ends a run of letters or digits.
fn last_border(text: &str) -> Option<usize> {
    let is_letter =
        |c: char| c.is_ascii_alphanumeric() || matches!(c, '一'..='鿿' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣');
    let is_border = |before: char, after: char| match after {
        ' ' => !before.is_whitespace(),
        _ => is_letter(before) && ",.;:!?，。、；：！？\n".contains(after),
    };
    let pairs = text.char_indices().rev().zip(text.chars().rev().skip(1));
    pairs.filter(|&((_, after), before)| is_border(before, after)).map(|((at, _), _)| at).next()
}
