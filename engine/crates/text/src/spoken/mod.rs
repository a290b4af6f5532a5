//! Rewrites the written forms that a model would misread, such as `Henry VIII` and `5 min`.
//!
//! Each rule looks at the words before a place, and only then at the text after it, so that
//! ordinary words are never held back. A rule that returns `None` has found nothing.

mod addresses;
mod context;
mod german;
mod language;
mod numerals;
mod signs;
mod telephone;
mod units;

use context::Before;
pub(crate) use context::spaced;
pub use language::Language;
use language::LanguageGuess;
use plugin_api::text::ends_in_phonemes;

use crate::lookahead::{Decided, Lookahead, Pending};
use crate::words::{Tail, last_word};

/// No rule looks further ahead than this.
const MAX_FORM_BYTES: usize = 64;

/// Passes one written form, and returns what is said for it.
type Rule = fn(&Before, &mut Lookahead) -> Decided<Option<String>>;

/// The rules for every model.
const COMMON_RULES: [Rule; 1] = [numerals::read];
/// The rules for a model that cannot tell the other forms from their context.
const ALL_RULES: [Rule; 12] = [
    addresses::read_postal_code,
    telephone::read,
    german::read_ordinal,
    german::read_mixed_number,
    german::read_abbreviation,
    units::read_unit,
    units::read_time_zone,
    addresses::read_street,
    addresses::read_web_scheme,
    signs::read_comparison,
    signs::read_arithmetic,
    numerals::read,
];

/// Rewrites a text that arrives in pieces. The result does not depend on how the text was cut.
pub struct WrittenForms {
    rules: &'static [Rule],
    language: Language,
    guess: LanguageGuess,
    is_in_heading: bool,
    pending: Pending,
    read: Tail,
}

impl WrittenForms {
    /// Roman numerals are always rewritten. With `expands_all`, so are telephone numbers, postal
    /// codes, units, time zones, signs and abbreviations.
    pub fn new(language: Language, expands_all: bool) -> Self {
        Self {
            rules: if expands_all {
                &ALL_RULES
            } else {
                &COMMON_RULES
            },
            language,
            guess: LanguageGuess::default(),
            is_in_heading: false,
            pending: Pending::default(),
            read: Tail::default(),
        }
    }

    /// Leaves every form as it is.
    pub(crate) fn none() -> Self {
        Self {
            rules: &[],
            ..Self::new(Language::Other, false)
        }
    }

    /// Says whether the text from here on is a heading, in which `I` alone is a number.
    pub fn set_heading(&mut self, is_in_heading: bool) {
        self.is_in_heading = is_in_heading;
    }

    /// Sets the language of the text from here on.
    pub fn set_language(&mut self, language: Language) {
        self.language = language;
    }

    /// Takes the next piece, and gives the rewritten text up to what is still undecided.
    pub fn push(&mut self, text: &str) -> String {
        self.rewrite(text, false)
    }

    /// Gives the text that was held back. The next text starts a new line.
    pub fn finish(&mut self) -> String {
        let rewritten = self.rewrite("", true);
        self.read.clear();
        rewritten
    }

    fn rewrite(&mut self, text: &str, is_final: bool) -> String {
        let mut rewritten = String::new();
        let mut pending = std::mem::take(&mut self.pending);
        pending.read(text, is_final, |ahead| self.step(ahead, &mut rewritten));
        self.pending = pending;
        rewritten
    }

    fn step(&mut self, ahead: &mut Lookahead, rewritten: &mut String) -> Decided<()> {
        if let Some(spoken) = self.read_form(ahead)? {
            rewritten.push_str(&spoken);
        } else {
            let is_word_end = ahead.take()?.is_some_and(|c| !c.is_alphanumeric());
            if is_word_end && self.language == Language::Unknown {
                self.guess.add_word(last_word(self.read.as_str()));
            }
            rewritten.push_str(ahead.taken());
        }
        self.read.push(ahead.taken());
        Ok(())
    }

    fn read_form(&self, ahead: &mut Lookahead) -> Decided<Option<String>> {
        let before = Before {
            text: self.read.as_str(),
            is_in_heading: self.is_in_heading,
            language: match self.language {
                Language::Unknown => self.guess.language(),
                stated => stated,
            },
        };
        if !may_start_form(&before, ahead.peek()?.unwrap_or(' ')) {
            return Ok(None);
        }
        for rule in self.rules {
            let mut form = ahead.within(MAX_FORM_BYTES);
            if let Some(spoken) = rule(&before, &mut form)? {
                ahead.skip(form.taken());
                return Ok(Some(spoken));
            }
        }
        Ok(None)
    }
}

/// A form starts at a word, at a sign, or at a unit directly after a number. None starts within a
/// model's tag or within phonemes.
fn may_start_form(before: &Before, next: char) -> bool {
    let last = before.last_char();
    let is_unit = last.is_ascii_digit() && !next.is_ascii_digit();
    let is_within_word = last.is_alphanumeric() && next.is_alphanumeric() && !is_unit;
    !next.is_whitespace() && !is_within_word && last != '[' && !ends_in_phonemes(before.text)
}
