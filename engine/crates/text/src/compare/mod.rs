//! Compares the text that a model was to speak with the text that a recogniser heard.
//!
//! Both texts are normalised, so that case, punctuation and the spelling of numbers do not count.
//! Their words are then matched twice: by spelling, which gives the word error rate, and by sound,
//! which leaves only the errors that a listener would notice. Those are judged by their runs, since
//! a recogniser's own errors are scattered and a speech model's come in phrases.

mod english;
mod fault;
mod matching;
mod normalise;
mod numbers;
mod runs;
mod sound;
mod word;

pub use fault::FaultKind;
use matching::{Leniency, match_words};
use normalise::normalise;
use runs::runs;

/// Speech is garbled if more than one word in this many is wrong.
const WORDS_PER_WRONG_WORD: usize = 3;
/// In a short text, fewer wrong words than this may well be the recogniser's.
const MIN_GARBLED_WORDS: usize = 4;

/// How a heard text differs from the expected one. All counts are of normalised words, and in a
/// script without spaces each character is a word.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    /// The words of the expected text.
    pub words: usize,
    /// The words that are replaced, left out or added. Over `words`, it is the word error rate.
    pub word_errors: usize,
    /// The errors that are left when words which sound alike count as the same.
    pub wrong_words: usize,
    /// The most wrong words that have no two right ones between them.
    pub longest_run: usize,
    /// `None` if the differences are no more than a recogniser makes on good speech.
    pub fault: Option<FaultKind>,
}

/// Compares two texts in the `language` with this ISO 639-1 code.
pub fn compare(expected: &str, heard: &str, language: &str) -> Comparison {
    let is_english = language == "en";
    let expected = normalise(expected, is_english);
    let heard = normalise(heard, is_english);
    let by_spelling = match_words(&expected, &heard, Leniency::Spelling);
    let by_sound = match_words(&expected, &heard, Leniency::Sound);
    let runs = runs(&by_sound, &expected, &heard);

    let words = expected.iter().filter(|word| !word.is_optional).count();
    let wrong_words = runs.iter().map(|run| run.wrong_words).sum();
    let faulty_runs = runs.iter().filter(|run| run.fault(&expected).is_some());
    let worst_run = faulty_runs.max_by_key(|run| run.wrong_words);
    let is_garbled = wrong_words >= MIN_GARBLED_WORDS && wrong_words * WORDS_PER_WRONG_WORD > words;
    let fault = match worst_run {
        Some(run) => run.fault(&expected),
        None if heard.is_empty() && words > 0 => Some(FaultKind::Skip),
        None => is_garbled.then_some(FaultKind::Garbled),
    };
    Comparison {
        words,
        word_errors: by_spelling.iter().filter(|pair| pair.is_wrong).count(),
        wrong_words,
        longest_run: runs.iter().map(|run| run.wrong_words).max().unwrap_or(0),
        fault,
    }
}

/// Roughly how long `text` takes to say, in letters. Numbers count as their English words.
pub fn letters_to_say(text: &str) -> usize {
    normalise(text, true).iter().map(|word| word.letters).sum()
}
