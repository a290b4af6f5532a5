//! Carries the times of the words that were spoken over to the words that were written.

use std::ops::Range;
use std::time::Duration;

use similar::{Algorithm, capture_diff_slices};

use super::split::word_ranges;
use crate::compare::letters_to_say;
use crate::lexicon::Lexicon;

/// A word as the client wrote it, with the punctuation that touches it. In a script without spaces
/// it is one character.
#[derive(Clone, Debug, PartialEq)]
pub struct TimedWord {
    /// The word, with no space around it.
    pub text: String,
    /// When the word begins, from the start of the audio.
    pub start: Duration,
    /// When the word ends.
    pub end: Duration,
}

/// The words of `written` with their times, given the `times` of the words of `spoken`.
///
/// A word that became several, as a number or a key of the `lexicon` may, lasts from the first of
/// them to the last. A word that was left out has no length. No two words overlap.
pub fn written_words(
    written: &str,
    spoken: &str,
    times: &[Range<f64>],
    lexicon: &Lexicon,
) -> Vec<TimedWord> {
    let written = words_of(written);
    // Rewriting each word alone shows which spoken words are its own.
    let mut expected = Vec::new();
    let mut owners = Vec::new();
    for (index, word) in written.iter().enumerate() {
        for part in words_of(&lexicon.rewrite(word)) {
            expected.push(part.to_owned());
            owners.push(index);
        }
    }
    let spoken: Vec<String> = words_of(spoken).into_iter().map(String::from).collect();

    let mut written_times: Vec<Option<Range<f64>>> = vec![None; written.len()];
    for operation in capture_diff_slices(Algorithm::Myers, &expected, &spoken) {
        let parts = operation.old_range();
        let shares = share_out(&expected[parts.clone()], &times[operation.new_range()]);
        for (&owner, share) in owners[parts].iter().zip(shares) {
            written_times[owner].get_or_insert(share.clone()).end = share.end;
        }
    }

    let mut words = Vec::new();
    let mut previous_end = 0.0;
    for (text, time) in written.into_iter().zip(written_times) {
        let time = time.unwrap_or(previous_end..previous_end);
        let start = time.start.max(previous_end);
        previous_end = time.end.max(start);
        words.push(TimedWord {
            text: text.into(),
            start: Duration::from_secs_f64(start),
            end: Duration::from_secs_f64(previous_end),
        });
    }
    words
}

fn words_of(text: &str) -> Vec<&str> {
    let ranges = word_ranges(text).into_iter();
    ranges.map(|range| &text[range]).collect()
}

/// Gives each of `words` its part of the `times` of what was spoken for them all: one each if they
/// are as many, and otherwise by how long each takes to say.
fn share_out(words: &[String], times: &[Range<f64>]) -> Vec<Range<f64>> {
    if words.len() == times.len() {
        return times.to_vec();
    }
    let (Some(first), Some(last)) = (times.first(), times.last()) else {
        return Vec::new();
    };
    let sizes: Vec<usize> = words
        .iter()
        .map(|word| letters_to_say(word).max(1))
        .collect();
    let seconds_per_letter = (last.end - first.start) / sizes.iter().sum::<usize>() as f64;
    let mut shares = Vec::new();
    let mut start = first.start;
    for size in sizes {
        let end = start + seconds_per_letter * size as f64;
        shares.push(start..end);
        start = end;
    }
    shares
}
