//! The language of a text, as far as the written forms depend on it.

use crate::words::is_listed;

/// Common words of English that its neighbours lack, and the other way round.
const ENGLISH_WORDS: &str = "the and of to is it that with for you this are have from we they";
const FOREIGN_WORDS: &str = "der das und ist nicht ein eine mit ich sie von zu le la les et est un \
    une des du dans el los las es que y por una il di che è het een não uma";
/// The end of Unicode's Latin Extended-B block.
const LAST_LATIN_LETTER: char = '\u{24f}';

/// The language that a request or its voice states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// None is stated. The text counts as English unless its words show otherwise.
    #[default]
    Unknown,
    /// English.
    English,
    /// German.
    German,
    /// French.
    French,
    /// Spanish.
    Spanish,
    /// A language for which there are no lists of words.
    Other,
}

impl Language {
    /// The language with a code such as `en` or `de-AT`.
    pub fn from_code(code: &str) -> Self {
        match code.split('-').next() {
            Some("en") => Self::English,
            Some("de") => Self::German,
            Some("fr") => Self::French,
            Some("es") => Self::Spanish,
            _ => Self::Other,
        }
    }

    pub(crate) fn may_be_english(self) -> bool {
        matches!(self, Self::Unknown | Self::English)
    }
}

/// Counts the words that speak for and against a text being English.
#[derive(Default)]
pub struct LanguageGuess {
    english_words: usize,
    foreign_words: usize,
}

impl LanguageGuess {
    pub fn add_word(&mut self, word: &str) {
        let word = word.to_lowercase();
        if is_listed(ENGLISH_WORDS, &word) {
            self.english_words += 1;
        } else if is_listed(FOREIGN_WORDS, &word) || word.contains(|c| c > LAST_LATIN_LETTER) {
            self.foreign_words += 1;
        }
    }

    pub fn language(&self) -> Language {
        if self.foreign_words > self.english_words {
            Language::Other
        } else {
            Language::English
        }
    }
}
