//! Splits a text into the words that get a time each.

use std::ops::Range;

use unicode_normalization::char::is_combining_mark;

use crate::chars::is_unspaced;
use crate::tags::{SpanKind, spans};

/// Punctuation that belongs to the word after it.
pub const OPENERS: &str = "([{<«“‘„¿¡「『（《〈【";
/// Signs that are read out, and so are words even with no letter beside them.
const SPOKEN_SIGNS: &str = "&+=%@$€£¥";

/// Where each word is. Tags are no words, and neither is punctuation that stands alone.
pub fn word_ranges(text: &str) -> Vec<Range<usize>> {
    let mut words = Vec::new();
    for (span, kind) in spans(text) {
        match kind {
            SpanKind::Tag => {}
            SpanKind::Phonemes => words.push(span),
            SpanKind::Plain => add_plain_words(text, span, &mut words),
        }
    }
    words
}

fn add_plain_words(text: &str, span: Range<usize>, words: &mut Vec<Range<usize>>) {
    let mut start = span.start;
    // The last letter of the word that is being read, once it has one.
    let mut last_letter = None;
    for (offset, c) in text[span.clone()].char_indices() {
        let at = span.start + offset;
        if c.is_whitespace() {
            if last_letter.take().is_some() {
                words.push(start..at);
            }
            start = at + c.len_utf8();
            continue;
        }
        if last_letter.is_some_and(|last| starts_unspaced_word(last, c)) {
            words.push(start..at);
            start = at;
            last_letter = None;
        }
        if is_letter(c) {
            last_letter = Some(c);
        }
    }
    if last_letter.is_some() {
        words.push(start..span.end);
    }
}

fn is_letter(c: char) -> bool {
    (c.is_alphanumeric() && !is_combining_mark(c)) || SPOKEN_SIGNS.contains(c)
}

/// Whether a word begins at `next`, with no space after the letter `last`.
fn starts_unspaced_word(last: char, next: char) -> bool {
    let is_ideograph = |c: char| is_unspaced(c) && c.is_alphabetic();
    if OPENERS.contains(next) {
        return is_ideograph(last);
    }
    is_letter(next) && (is_ideograph(last) || is_ideograph(next))
}
