//! What the rules for written forms know about the text around a place.

use super::language::Language;
use crate::lookahead::{Decided, Lookahead};
use crate::words::last_word;

/// English words that often start a sentence, and are nobody's name.
const SENTENCE_STARTS: &str = "The A An This That These Those There Then He She It We They I You His \
    Her Its Our Their My Your In On At By For But And So If When What Who How Please Turn Go";

/// The text that leads up to a place.
#[derive(Clone, Copy)]
pub struct Before<'a> {
    /// The last few words, as they were written.
    pub text: &'a str,
    pub is_in_heading: bool,
    /// Never [`Language::Unknown`].
    pub language: Language,
}

impl<'a> Before<'a> {
    pub fn last_char(&self) -> char {
        self.text.chars().next_back().unwrap_or('\n')
    }

    /// The word that only spaces separate from this place, or nothing.
    pub fn word(&self) -> &'a str {
        last_word(self.text.trim_end())
    }

    /// The text that leads up to [`Self::word`].
    pub fn without_word(&self) -> Self {
        let text = self.text.trim_end();
        Self {
            text: &text[..text.len() - self.word().len()],
            ..*self
        }
    }

    /// The last `count` words in lower case, whatever punctuation is between them.
    pub fn last_words(&self, count: usize) -> impl Iterator<Item = String> {
        let words = self.text.rsplit(|c: char| !c.is_alphanumeric());
        let words = words.filter(|word| !word.is_empty());
        words.take(count).map(str::to_lowercase)
    }

    pub fn is_line_start(&self) -> bool {
        let text = self.text.trim_end_matches([' ', '\t']);
        text.is_empty() || text.ends_with('\n')
    }

    pub fn is_sentence_start(&self) -> bool {
        let text = self
            .text
            .trim_end_matches(|c: char| c.is_whitespace() || "\"“”‘(".contains(c));
        text.is_empty() || text.ends_with(['.', '!', '?'])
    }
}

pub fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase)
}

/// The characters of `text`, with a space between every two.
pub fn spaced(text: &str) -> String {
    let characters = text.chars().filter(|c| !c.is_whitespace());
    characters.map(String::from).collect::<Vec<_>>().join(" ")
}

/// Whether a word that usually starts a sentence comes next.
pub fn is_at_sentence_start(mut ahead: Lookahead) -> Decided<bool> {
    Ok(ahead.eat_word_of(SENTENCE_STARTS)?.is_some())
}

/// Passes the full stop of an abbreviation, unless it may also end the sentence.
pub fn skip_inner_full_stop(ahead: &mut Lookahead) -> Decided<()> {
    let mut after = *ahead;
    if !after.eat(".")? {
        return Ok(());
    }
    after.take_spaces()?;
    if after.is_at(|c| c.is_lowercase() || c.is_numeric() || ",;:!?".contains(c))? {
        ahead.take()?;
    }
    Ok(())
}
