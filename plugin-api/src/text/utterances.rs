//! Cuts text that is still being written into utterances of a few sentences. How the text arrives
//! makes no difference.

use std::collections::VecDeque;

use super::sentences::Sentences;
use super::words::has_words;

/// An utterance ends at the first end of a sentence after this many bytes, which are about ten
/// seconds of speech in any script.
const SHORTEST_BYTES: usize = 150;
/// An utterance that has not ended by then ends at the next space or Chinese comma.
const LONGEST_BYTES: usize = 600;

/// A model that reads one token of text with each frame speeds up over a long utterance, so it
/// needs short ones.
#[derive(Default)]
pub(super) struct Utterances {
    sentences: Sentences,
    /// Text that may belong to the present utterance or to the next one.
    undecided: String,
    /// The length of the present utterance without `undecided`.
    decided_bytes: usize,
    has_words: bool,
    /// The present utterance is complete, but the text after it has no word yet.
    is_complete: bool,
    ready: VecDeque<Part>,
}

/// What [`Utterances::pop`] gives.
pub(super) enum Part {
    /// More of the present utterance.
    Text(String),
    /// The present utterance has ended, and another that has words follows.
    Break,
}

impl Utterances {
    /// Takes more of the text.
    pub fn push(&mut self, text: &str) {
        for character in text.chars() {
            self.push_character(character);
        }
    }

    /// Ends the text.
    pub fn finish(&mut self) {
        self.release(self.undecided.len());
    }

    /// The next part that is known.
    pub fn pop(&mut self) -> Option<Part> {
        self.ready.pop_front()
    }

    fn push_character(&mut self, character: char) {
        self.undecided.push(character);
        let has_sentence_ended = !self
            .sentences
            .push(character.encode_utf8(&mut [0; 4]))
            .is_empty();
        if self.has_words
            && !self.is_complete
            && let Some(end) = self.end_in_undecided(character, has_sentence_ended)
        {
            self.release(end);
            self.is_complete = true;
        }
        if self.is_complete && has_words(&self.undecided) {
            self.ready.push_back(Part::Break);
            self.decided_bytes = 0;
            self.has_words = false;
            self.is_complete = false;
        }
        // An utterance ends only after punctuation or a space, so a letter that begins no new one
        // is in this one.
        let is_short = self.decided_bytes + self.undecided.len() < SHORTEST_BYTES;
        if !self.is_complete && (is_short || character.is_alphanumeric()) {
            self.release(self.undecided.len());
        }
    }

    /// Where the present utterance ends, if `last` shows that it does.
    fn end_in_undecided(&self, last: char, has_sentence_ended: bool) -> Option<usize> {
        if self.decided_bytes >= LONGEST_BYTES && (last.is_whitespace() || "，、".contains(last))
        {
            return Some(self.undecided.len());
        }
        // A sentence is known to have ended only after the start of the next one.
        let end = self
            .undecided
            .len()
            .checked_sub(self.sentences.pending().len())?;
        (has_sentence_ended && self.decided_bytes + end >= SHORTEST_BYTES).then_some(end)
    }

    fn release(&mut self, bytes: usize) {
        let text: String = self.undecided.drain(..bytes).collect();
        self.decided_bytes += bytes;
        self.has_words |= has_words(&text);
        match self.ready.back_mut() {
            Some(Part::Text(earlier)) => *earlier += &text,
            _ => self.ready.push_back(Part::Text(text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str, piece_length: usize) -> Vec<String> {
        let mut splitter = Utterances::default();
        for piece in Vec::from_iter(text.chars()).chunks(piece_length) {
            splitter.push(&String::from_iter(piece));
        }
        splitter.finish();
        let mut utterances = vec![String::new()];
        while let Some(part) = splitter.pop() {
            match part {
                Part::Text(text) => *utterances.last_mut().unwrap() += &text,
                Part::Break => utterances.push(String::new()),
            }
        }
        utterances
    }

    #[test]
    fn a_long_text_is_cut_at_the_end_of_a_sentence_however_it_arrives() {
        let english = "Dr. Li paid 3.14 dollars for the ferry. ".repeat(4);
        let chinese = "今天下雨，我们不出门。".repeat(5);
        let endless = "onward ".repeat(86);
        let texts: [&[&str]; 5] = [
            &["One. Two. Three."],
            &[&english, "\"Why?\" she asked."],
            &[&chinese, &chinese, "好"],
            &[&format!("{english}🙂 ...")],
            &[&endless, "onward"],
        ];
        for expected in texts {
            for piece_length in [1, 7, 10_000] {
                assert_eq!(cut(&expected.concat(), piece_length), expected);
            }
        }
    }
}
