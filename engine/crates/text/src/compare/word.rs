//! A word in the form in which it is compared.

use super::sound::sound_of;
use crate::chars::spoken_size_of_text;

#[derive(Clone, Debug, Default)]
pub struct Word {
    /// In lower case, and the same for all the ways to write the word.
    pub spelling: String,
    /// The same, or nearly so, for words that sound alike.
    pub sound: String,
    /// Roughly how long the word takes to say, where a Latin letter counts 1.
    pub letters: usize,
    /// The word has a capital in mid-sentence, so a recogniser may well not know it.
    pub is_name: bool,
    /// The word may be spoken or not, as a tag may.
    pub is_optional: bool,
    /// How the word is read is not known, so it matches up to this many words of the other text.
    pub stands_for: usize,
}

impl Word {
    /// `spelling` is in lower case.
    pub fn new(spelling: &str, is_english: bool) -> Self {
        Self {
            spelling: spelling.into(),
            sound: sound_of(spelling, is_english),
            letters: spoken_size_of_text(spelling),
            ..Self::default()
        }
    }

    pub fn is_number(&self) -> bool {
        self.spelling.starts_with(|c: char| c.is_ascii_digit())
    }
}
