//! The tokens of a text that may still be arriving. They are those of the whole text, however it is
//! cut.

use std::collections::VecDeque;

use super::utterances::{Part, Utterances};
use crate::{Io, PortId, Received, Result, Span, Tokenizer};

/// Text up to this long is tokenised in well under a millisecond, so it need not wait for a worker.
const SHORT_TEXT_BYTES: usize = 1024;

/// Reads a text port token by token, for a tokenizer that splits by [`Tokenizer::QWEN_SPLIT`].
pub struct Tokens<'a> {
    io: &'a Io,
    port: PortId,
    tokenizer: &'a Tokenizer,
    /// Comes before each utterance. It waits for the first words, with which it may merge.
    template: Option<&'a str>,
    /// `None` if the whole text is one utterance.
    utterances: Option<Utterances>,
    is_at_break: bool,
    has_port_ended: bool,
    /// What later text could still merge with. `None` once the text has ended.
    open: Option<String>,
    ready: VecDeque<i32>,
    count: usize,
}

impl<'a> Tokens<'a> {
    /// The tokens of the text alone.
    pub fn new(io: &'a Io, port: PortId, tokenizer: &'a Tokenizer) -> Self {
        Self {
            io,
            port,
            tokenizer,
            template: None,
            utterances: None,
            is_at_break: false,
            has_port_ended: false,
            open: Some(String::new()),
            ready: VecDeque::new(),
            count: 0,
        }
    }

    /// The tokens of a trusted template, and then of the text.
    pub fn after(self, template: &'a str) -> Self {
        Self {
            template: Some(template),
            ..self
        }
    }

    /// Cuts the text into utterances of a few sentences. [`Self::next`] then gives `None` at the
    /// end of each one, until [`Self::start_next_utterance`] is called.
    pub fn in_utterances(self) -> Self {
        Self {
            utterances: Some(Utterances::default()),
            ..self
        }
    }

    /// Drops what is left of this utterance, and says whether another follows.
    pub async fn start_next_utterance(&mut self) -> Result<bool> {
        while self.utterances.is_some() && self.next().await?.is_some() {}
        if !std::mem::take(&mut self.is_at_break) {
            return Ok(false);
        }
        self.open = Some(String::new());
        self.count = 0;
        Ok(true)
    }

    /// How many tokens of this utterance are known, whether or not they have been taken.
    pub fn so_far(&self) -> usize {
        self.count
    }

    /// Waits for the next. `None` means that the text is over.
    pub async fn next(&mut self) -> Result<Option<i32>> {
        while self.ready.is_empty()
            && let Some(mut settled) = self.open.take()
        {
            if let Some(more) = self.receive().await? {
                // Only the new part can hold a border, with the character before it.
                let from = settled.char_indices().next_back().map_or(0, |(at, _)| at);
                settled += &more;
                match last_border(&settled[from..]) {
                    Some(at) => self.open = Some(settled.split_off(from + at)),
                    None => {
                        self.open = Some(settled);
                        continue;
                    }
                }
            }
            self.ready = self.encode(settled).await?.into();
            self.count += self.ready.len();
        }
        Ok(self.ready.pop_front())
    }

    /// The tokens of some text, after those of the template if the text starts an utterance.
    async fn encode(&self, text: String) -> Result<Vec<i32>> {
        let is_short = text.len() <= SHORT_TEXT_BYTES;
        let mut spans = Vec::new();
        if self.count == 0
            && let Some(template) = self.template
        {
            spans.push(Span::Trusted(template.into()));
        }
        spans.push(Span::Text(text));
        if is_short {
            self.tokenizer.encode(spans)
        } else {
            self.io.blocking(|| self.tokenizer.encode(spans)).await
        }
    }

    /// More of this utterance's text, or `None` at its end.
    async fn receive(&mut self) -> Result<Option<String>> {
        loop {
            match self.utterances.as_mut().and_then(Utterances::pop) {
                Some(Part::Text(text)) => return Ok(Some(text)),
                Some(Part::Break) => {
                    self.is_at_break = true;
                    return Ok(None);
                }
                None if self.has_port_ended => return Ok(None),
                None => {}
            }
            match (self.io.receive(self.port).await?, &mut self.utterances) {
                (Received::Text(text), Some(utterances)) => utterances.push(&text),
                (Received::Text(text), None) => return Ok(Some(text)),
                (_, utterances) => {
                    self.has_port_ended = true;
                    if let Some(utterances) = utterances {
                        utterances.finish();
                    }
                }
            }
        }
    }
}

/// The last place that Qwen's split pattern cuts, whatever follows: before a space that ends a
/// word, or before punctuation that ends a run of letters or digits.
fn last_border(text: &str) -> Option<usize> {
    let is_letter = |c: char| {
        c.is_ascii_alphanumeric()
            || matches!(c, '一'..='鿿' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣')
    };
    let is_border = |before: char, after: char| match after {
        ' ' => !before.is_whitespace(),
        _ => is_letter(before) && ",.;:!?，。、；：！？\n".contains(after),
    };
    let mut backwards = text.char_indices().rev().peekable();
    while let Some((offset, after)) = backwards.next() {
        let &(_, before) = backwards.peek()?;
        if is_border(before, after) {
            return Some(offset);
        }
    }
    None
}
