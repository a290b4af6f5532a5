//! Collects what the readers make of a text, and finds the `[pause]` and `[voice]` tags in it.

use super::settings::{PreparerSettings, TextFormat};
use super::tidy::Tidier;
use crate::markup::Markup;
use crate::piece::{Piece, append_text};
use crate::words::Tail;

pub struct Output {
    /// `None` if the text may give no commands.
    commands: Option<Markup>,
    /// `None` for a text that stays as it is.
    tidier: Option<Tidier>,
    pieces: Vec<Piece>,
    fault: Option<String>,
    line: Line,
}

/// The text since the last break or line end.
#[derive(Default, Clone)]
pub struct Line {
    pub tail: Tail,
    pub char_count: usize,
}

impl Output {
    pub fn new(settings: &PreparerSettings) -> Self {
        let is_verbatim = settings.format == TextFormat::Verbatim;
        let commands = if is_verbatim {
            Markup::default()
        } else {
            Markup::with_voices()
        };
        Self {
            commands: (!settings.ignores_commands).then_some(commands),
            tidier: (!is_verbatim).then(|| Tidier::new(settings.lexicon.clone())),
            pieces: Vec::new(),
            fault: None,
            line: Line::default(),
        }
    }

    /// Whether the text may ask for pauses, voices and rates.
    pub fn takes_commands(&self) -> bool {
        self.commands.is_some()
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Starts a new [`Line`], and returns the old one.
    pub fn take_line(&mut self) -> Line {
        std::mem::take(&mut self.line)
    }

    /// Adds text that may hold commands.
    pub fn text(&mut self, text: &str) {
        let Some(commands) = &mut self.commands else {
            return self.literal(text);
        };
        let pieces = commands.push(text).unwrap_or_else(|fault| {
            self.fault.get_or_insert(fault);
            commands.push("").unwrap_or_default()
        });
        self.extend_line(text);
        self.pass_on(pieces);
    }

    /// Adds text in which nothing is a command, such as code.
    pub fn literal(&mut self, text: &str) {
        self.flush_commands();
        self.extend_line(text);
        self.pass_on([Piece::Text(text.into())]);
    }

    /// Adds a piece that is not text.
    pub fn put(&mut self, piece: Piece) {
        self.flush_commands();
        if matches!(piece, Piece::Break(_)) {
            self.take_line();
        }
        self.pass_on([piece]);
    }

    /// Records a fault, unless an earlier one has not been taken yet.
    pub fn fail(&mut self, fault: String) {
        self.fault.get_or_insert(fault);
    }

    pub fn finish(&mut self) {
        self.flush_commands();
        if let Some(tidier) = &mut self.tidier {
            tidier.flush(&mut self.pieces);
        }
    }

    pub fn take_pieces(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.pieces)
    }

    pub fn take_fault(&mut self) -> Option<String> {
        self.fault.take()
    }

    fn extend_line(&mut self, text: &str) {
        self.line.tail.push(text);
        self.line.char_count += text.chars().count();
    }

    fn flush_commands(&mut self) {
        if let Some(commands) = &mut self.commands {
            let pieces = commands.finish();
            self.pass_on(pieces);
        }
    }

    fn pass_on(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        for piece in pieces {
            match (&mut self.tidier, piece) {
                (Some(tidier), piece) => tidier.push(piece, &mut self.pieces),
                (None, Piece::Text(text)) => append_text(&mut self.pieces, &text),
                (None, piece) => self.pieces.push(piece),
            }
        }
    }
}
