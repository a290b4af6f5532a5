//! Turns a text as people write it into the words, pauses and changes of voice to be spoken.
//!
//! ```text
//! text --> controls --> Markdown or HTML reader --> Elements --> Output --> Tidier --> Piece
//!          (escapes,    (lines, spans, tags)        (what tags   ([pause],  (hyphens,
//!           line ends)                               mean)        [voice])   emoji)
//! ```
//!
//! A whole text takes the same path as a live one, and every stage reads through a
//! [`Lookahead`]. The parsers need complete input, so a reader first finds where a construct ends,
//! and then gives just that construct to `pulldown-cmark` or `html5gum`.

mod controls;
mod elements;
mod html;
mod markdown;
mod output;
mod settings;
mod tidy;

use controls::ControlFilter;
use elements::Elements;
use html::HtmlReader;
use markdown::LineReader;
pub use settings::{MAX_NESTING, PreparerSettings, TextFormat};

use crate::lookahead::{Decided, Lookahead, Pending};
use crate::piece::Piece;

/// With [`TextFormat::Auto`], a text that starts with one of these is HTML or SSML throughout.
const DOCUMENT_STARTS: [&str; 8] = [
    "<speak>",
    "<speak ",
    "<speak\n",
    "<?xml",
    "<!doctype",
    "<html",
    "<head>",
    "<body",
];
/// How far the first tag of a document may be from the start of the text.
const MAX_LEADING_BYTES: usize = 256;

/// Prepares a text that arrives in pieces. The result does not depend on how the text was cut.
pub struct Preparer {
    settings: PreparerSettings,
    controls: ControlFilter,
    pending: Pending,
    /// `None` until the start of the text has shown its format.
    reader: Option<Reader>,
    elements: Elements,
}

enum Reader {
    Lines(Box<LineReader>),
    Html(HtmlReader),
}

impl Preparer {
    /// Makes a preparer that is at the start of a text.
    pub fn new(settings: PreparerSettings) -> Self {
        Self {
            controls: ControlFilter::default(),
            pending: Pending::default(),
            reader: None,
            elements: Elements::new(&settings),
            settings,
        }
    }

    /// Takes more text, and gives the pieces that no later text can change.
    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        self.read(text, false);
        self.elements.output.take_pieces()
    }

    /// Ends the text, and gives what was held back. Unfinished markup keeps its words.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.read("", true);
        if let Some(Reader::Html(reader)) = &mut self.reader {
            reader.finish(&mut self.elements);
        }
        self.elements.finish();
        self.elements.output.take_pieces()
    }

    /// The first fault in the text since the last call, such as too long a pause. It continues a
    /// sentence that starts with the name of a field. The text around a fault is still given.
    pub fn take_fault(&mut self) -> Option<String> {
        self.elements.output.take_fault()
    }

    fn read(&mut self, text: &str, is_final: bool) {
        if self.settings.format == TextFormat::Verbatim {
            return self.elements.output.text(text);
        }
        let text = self.controls.filter(text, is_final);
        self.pending.read(&text, is_final, |ahead| {
            match &mut self.reader {
                Some(Reader::Lines(reader)) => reader.step(ahead, &mut self.elements)?,
                Some(Reader::Html(reader)) => reader.step(ahead, &mut self.elements)?,
                None => self.reader = Some(choose_reader(&self.settings, ahead)?),
            }
            Ok(())
        });
    }
}

fn choose_reader(settings: &PreparerSettings, ahead: &Lookahead) -> Decided<Reader> {
    let is_html = match settings.format {
        TextFormat::Html | TextFormat::Ssml => true,
        TextFormat::Auto => starts_as_document(ahead)?,
        TextFormat::Markdown | TextFormat::Plain | TextFormat::Verbatim => false,
    };
    Ok(if is_html {
        Reader::Html(HtmlReader::default())
    } else {
        Reader::Lines(Box::new(LineReader::new(settings)))
    })
}

fn starts_as_document(ahead: &Lookahead) -> Decided<bool> {
    let mut start = ahead.within(MAX_LEADING_BYTES);
    start.take_while(char::is_whitespace)?;
    for tag in DOCUMENT_STARTS {
        if start.eat_in_any_case(tag)? {
            return Ok(true);
        }
    }
    Ok(false)
}
