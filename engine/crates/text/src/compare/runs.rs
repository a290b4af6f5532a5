//! Gathers wrong words into runs, and says which runs are faults of the speech.

use super::fault::FaultKind;
use super::matching::Pair;
use super::word::Word;

/// A recogniser drops and adds short words by itself. It seldom loses or gains this many letters.
const MIN_LETTERS_LOST_OR_GAINED: usize = 7;
/// A recogniser seldom doubles a word, so a repeat may be shorter than an invention.
const MIN_REPEATED_LETTERS: usize = 4;
/// So many wrong words in a row are more than one misheard name or phrase.
const MIN_GARBLED_RUN: usize = 5;

/// Wrong words that have at most one right word between any two of them.
#[derive(Default)]
pub struct Run<'a> {
    pub wrong_words: usize,
    /// The expected words that were not heard.
    missing: Vec<&'a Word>,
    /// The heard words that were not expected.
    extra: Vec<&'a Word>,
}

/// One right word does not end a run, since a common word in a wrong phrase is often right by
/// chance.
pub fn runs<'a>(pairs: &[Pair], expected: &'a [Word], heard: &'a [Word]) -> Vec<Run<'a>> {
    let mut runs: Vec<Run> = Vec::new();
    let mut right_since_wrong = usize::MAX;
    for pair in pairs {
        if !pair.is_wrong {
            right_since_wrong = right_since_wrong.saturating_add(pair.heard.len());
            continue;
        }
        if right_since_wrong > 1 {
            runs.push(Run::default());
        }
        right_since_wrong = 0;
        let run = runs.last_mut().expect("a run has begun");
        run.wrong_words += 1;
        run.missing.extend(&expected[pair.expected.clone()]);
        run.extra.extend(&heard[pair.heard.clone()]);
    }
    runs
}

impl Run<'_> {
    /// `None` if a recogniser could have made the run from good speech.
    pub fn fault(&self, expected: &[Word]) -> Option<FaultKind> {
        let letters = |words: &[&Word]| words.iter().map(|word| word.letters).sum::<usize>();
        let missing = letters(&self.missing);
        let extra = letters(&self.extra);
        if missing >= extra + MIN_LETTERS_LOST_OR_GAINED {
            return Some(FaultKind::Skip);
        }
        if extra >= missing + MIN_REPEATED_LETTERS && self.repeats(expected) {
            return Some(FaultKind::Repeat);
        }
        if extra >= missing + MIN_LETTERS_LOST_OR_GAINED {
            return Some(FaultKind::Invention);
        }
        (self.wrong_words >= MIN_GARBLED_RUN).then_some(FaultKind::Garbled)
    }

    /// Whether at least two thirds of the extra words are words of the text.
    fn repeats(&self, expected: &[Word]) -> bool {
        let is_in_text = |extra: &Word| expected.iter().any(|word| word.spelling == extra.spelling);
        let repeated = self.extra.iter().filter(|extra| is_in_text(extra)).count();
        3 * repeated >= 2 * self.extra.len()
    }
}
