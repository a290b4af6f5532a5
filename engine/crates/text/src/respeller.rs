//! Turns the words that a listener would read into those that a model is given.

use crate::lexicon::Rewriter;
use crate::piece::{Break, Piece};
use crate::prepare::{PreparerSettings, TextFormat};
use crate::spoken::{Language, WrittenForms};

/// Applies the lexicon and then the written forms to a prepared text that arrives in pieces. The
/// lexicon comes first, so that a user's own entry wins over any rule.
pub struct Respeller {
    lexicon: Rewriter,
    forms: WrittenForms,
}

impl Respeller {
    /// Makes a respeller that is at the start of a text.
    pub fn new(settings: &PreparerSettings) -> Self {
        let forms = match settings.format {
            TextFormat::Verbatim => WrittenForms::none(),
            _ => WrittenForms::new(settings.language, settings.expands_written_forms),
        };
        Self {
            lexicon: Rewriter::new(settings.lexicon.clone()),
            forms,
        }
    }

    /// Takes more text, and gives it respelled up to what is still undecided.
    pub fn push(&mut self, text: &str) -> String {
        self.forms.push(&self.lexicon.push(text))
    }

    /// Gives the text that was held back. The next text starts a new line.
    pub fn finish(&mut self) -> String {
        self.forms.push(&self.lexicon.finish()) + &self.forms.finish()
    }

    /// Respells one whole line.
    pub fn respell(&mut self, line: &str) -> String {
        self.push(line) + &self.finish()
    }

    /// Notes where headings start and end. It must follow the text that comes before `piece`.
    pub fn follow(&mut self, piece: &Piece) {
        match piece {
            Piece::Heading => self.forms.set_heading(true),
            Piece::Break(strength) if *strength > Break::Line => self.forms.set_heading(false),
            _ => {}
        }
    }

    /// Sets the language of the text from here on.
    pub fn set_language(&mut self, language: Language) {
        self.forms.set_language(language);
    }
}
