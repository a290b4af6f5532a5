//! Gives each word that a client wrote its time in the audio.
//!
//! A recogniser times the text that the model was given, in pieces of its own choosing.
//! [`spoken_word_times`] turns those into the times of whole words, and [`written_words`] carries
//! them over to the words that were there before the lexicon.

mod cues;
mod excerpt;
mod split;
mod written;

use std::ops::Range;

pub use cues::{CueLimits, cut_by_words};
pub use excerpt::excerpt_like;
use plugin_api::transcription::Word;
use split::word_ranges;
pub use written::{TimedWord, written_words};

use crate::tags::{SpanKind, spans};

/// The text for a recogniser to align: `spoken` without its tags, and with single spaces.
pub fn text_to_align(spoken: &str) -> String {
    let mut plain = String::new();
    for (range, kind) in spans(spoken) {
        if kind == SpanKind::Tag {
            plain.push(' ');
        } else {
            plain.push_str(&spoken[range]);
        }
    }
    let words: Vec<&str> = plain.split_whitespace().collect();
    words.join(" ")
}

/// The seconds in which each word of `text` is spoken, given the `pieces` in which a recogniser has
/// timed that text. Without any piece, the words share the audio's `seconds` evenly.
pub fn spoken_word_times(text: &str, pieces: &[Word], seconds: f64) -> Vec<Range<f64>> {
    let mut characters = Vec::new();
    for piece in pieces {
        let count = visible_length(&piece.text);
        characters.extend(divide(piece.start..piece.end, count));
    }
    let total = visible_length(text);
    if characters.is_empty() {
        characters.extend(divide(0.0..seconds, total));
    }
    // A recogniser that has changed the text still gives times that are in order and nearly right.
    let time_of = |position: usize| &characters[position * characters.len() / total];

    let mut times = Vec::new();
    let mut position = 0;
    let mut previous_end = 0;
    for range in word_ranges(text) {
        position += visible_length(&text[previous_end..range.start]);
        let start = time_of(position).start;
        position += visible_length(&text[range.clone()]);
        times.push(start..time_of(position - 1).end);
        previous_end = range.end;
    }
    times
}

fn visible_length(text: &str) -> usize {
    text.chars().filter(|c| !c.is_whitespace()).count()
}

/// `count` equal parts of a stretch of time.
fn divide(whole: Range<f64>, count: usize) -> impl Iterator<Item = Range<f64>> {
    let at =
        move |index: usize| whole.start + (whole.end - whole.start) * index as f64 / count as f64;
    (0..count).map(move |index| at(index)..at(index + 1))
}
