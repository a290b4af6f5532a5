//! What a prepared text consists of.

use std::time::Duration;

/// A part of a text whose markup has been read.
#[derive(Debug, PartialEq, Clone)]
pub enum Piece {
    /// Text to be spoken. A model's own markup stays in the text.
    Text(String),
    /// Silence that a tag asked for.
    Pause(Duration),
    /// A boundary in the text's structure. Of several in a row, the strongest counts.
    Break(Break),
    /// The text up to the next break that is stronger than [`Break::Line`] is a heading.
    Heading,
    /// The name of the voice that speaks from here on. `None` is the request's own voice.
    Voice(Option<String>),
    /// How fast the text from here on is spoken, as a factor of the request's speed.
    Rate(f32),
}

/// The kinds of boundary in a text's structure, from the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Break {
    /// Around a sentence that SSML marks as one.
    Sentence,
    /// After an item of a list, a row of a table, or a line of verse or code.
    Line,
    /// After a paragraph.
    Paragraph,
    /// After a heading.
    Heading,
    /// Before a lesser heading, and at a horizontal rule.
    Section,
    /// Before a chapter's heading.
    Chapter,
}

impl Break {
    /// How much longer the silence is here than between two sentences, at speed 1.
    pub fn extra_silence(self) -> Duration {
        Duration::from_millis(match self {
            Self::Sentence => 0,
            Self::Line => 250,
            Self::Paragraph => 500,
            Self::Heading => 800,
            Self::Section => 1100,
            Self::Chapter => 1800,
        })
    }

    /// The whitespace with which plain text shows such a break.
    pub fn as_text(self) -> &'static str {
        match self {
            Self::Sentence => " ",
            Self::Line => "\n",
            Self::Paragraph | Self::Heading | Self::Section | Self::Chapter => "\n\n",
        }
    }
}

/// Adds `text` to the last of `pieces` if that is text too, and otherwise as a new piece.
pub fn append_text(pieces: &mut Vec<Piece>, text: &str) {
    match pieces.last_mut() {
        _ if text.is_empty() => {}
        Some(Piece::Text(last)) => last.push_str(text),
        _ => pieces.push(Piece::Text(text.into())),
    }
}
