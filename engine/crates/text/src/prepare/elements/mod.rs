//! Follows the HTML and SSML elements that are open, and passes on the text that they let be heard.
//!
//! All text goes through here, since Markdown may hold tags too. No tree is built, so a live text
//! is spoken as it comes, and XHTML's self-closing tags work.

mod capture;
mod kinds;
mod ssml;
mod tag;

use capture::Capture;
pub use kinds::{is_description, is_known};
pub use tag::{Tag, decode_references};

use super::output::Output;
use super::settings::{MAX_NESTING, PreparerSettings, TextFormat, too_deep};
use crate::chars::{SOFT_HYPHEN, needs_space_between};
use crate::piece::{Break, Piece};

pub struct Elements {
    pub output: Output,
    /// Whether each run of whitespace is one space even outside any block element.
    pub collapses_whitespace: bool,
    own_markup: Vec<String>,
    is_english: bool,
    /// The style outside all elements.
    root: Style,
    open: Vec<Element>,
    capture: Option<Capture>,
    /// What will stand before the next word, if one follows on this line.
    separator: Option<Separator>,
    /// The number of an item of an ordered list, until the item's first word.
    item_number: Option<u64>,
}

struct Element {
    name: String,
    style: Style,
    closing_break: Option<Break>,
    /// In a list that shows numbers, the number of the next item.
    next_number: Option<u64>,
}

/// What an element passes on to the elements within it.
#[derive(Clone)]
struct Style {
    is_hidden: bool,
    is_preformatted: bool,
    is_in_block: bool,
    is_ssml: bool,
    /// Within a heading, an item or a cell, no break is stronger than a line's.
    is_in_line: bool,
    voice: Option<String>,
    rate: f32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Separator {
    Space,
    LineEnd,
    Comma,
}

impl Elements {
    pub fn new(settings: &PreparerSettings) -> Self {
        Self {
            output: Output::new(settings),
            collapses_whitespace: false,
            own_markup: settings.own_markup.clone(),
            is_english: settings.language.may_be_english(),
            root: Style {
                is_hidden: false,
                is_preformatted: false,
                is_in_block: false,
                is_ssml: settings.format == TextFormat::Ssml,
                is_in_line: false,
                voice: None,
                rate: 1.0,
            },
            open: Vec::new(),
            capture: None,
            separator: None,
            item_number: None,
        }
    }

    /// Whether `source` is one of the model's own tags.
    pub fn is_own_markup(&self, source: &str) -> bool {
        self.own_markup.iter().any(|own| own == source)
    }

    /// Whether an element such as `p` is open, in which a line end is only a space.
    pub fn is_in_block(&self) -> bool {
        self.style().is_in_block
    }

    pub fn is_open(&self, name: &str) -> bool {
        self.open.iter().any(|element| element.name == name)
    }

    /// Adds text that may hold commands.
    pub fn text(&mut self, text: &str) {
        self.write(text, Output::text);
    }

    /// Adds text in which nothing is a command.
    pub fn literal(&mut self, text: &str) {
        self.write(text, Output::literal);
    }

    pub fn add_break(&mut self, strength: Break) {
        if self.style().is_hidden {
            return;
        }
        self.release_capture();
        self.separator = None;
        let strength = if self.style().is_in_line {
            strength.min(Break::Line)
        } else {
            strength
        };
        self.output.put(Piece::Break(strength));
    }

    /// Starts a heading of this level, from 1.
    pub fn start_heading(&mut self, level: u8) {
        self.add_break(if level == 1 {
            Break::Chapter
        } else {
            Break::Section
        });
        if !self.style().is_hidden {
            self.output.put(Piece::Heading);
        }
    }

    /// Starts a cell of a table, which a comma separates from the cell before it.
    pub fn start_cell(&mut self) {
        if !self.style().is_hidden {
            self.separator = Some(Separator::Comma);
        }
    }

    /// Ends the elements that hide their text. Markdown does this at each blank line, so that a
    /// missing end tag cannot silence the rest of the text.
    pub fn end_hidden_elements(&mut self) {
        if let Some(depth) = self.open.iter().position(|open| open.style.is_hidden) {
            self.close_to(depth);
        }
    }

    pub fn tag(&mut self, tag: &Tag) {
        if tag.is_end {
            if let Some(depth) = self.open.iter().rposition(|open| open.name == tag.name) {
                self.close_to(depth);
            }
            return;
        }
        self.close_implied_by(&tag.name);
        let depth = self.open.len();
        if depth == MAX_NESTING {
            return self.output.fail(too_deep());
        }
        let element = self.start(tag);
        self.open.push(element);
        if tag.is_self_closing || kinds::is_void(&tag.name) {
            self.close_to(depth);
        }
    }

    pub fn finish(&mut self) {
        self.release_capture();
        self.output.finish();
    }

    fn style(&self) -> &Style {
        self.open.last().map_or(&self.root, |open| &open.style)
    }

    /// Closes the element whose end tag HTML allows to be left out before one called `name`.
    fn close_implied_by(&mut self, name: &str) {
        let is_block = kinds::break_around(name, false).is_some();
        if is_block && let Some(depth) = self.open.iter().position(|open| open.name == "head") {
            self.close_to(depth);
        }
        if !kinds::is_self_ending(name) {
            return;
        }
        let starts_scope =
            |open: &str| ["ul", "ol", "dl", "table", "ruby", "voice"].contains(&open);
        let nearest = self
            .open
            .iter()
            .rposition(|open| open.name == name || starts_scope(&open.name));
        if let Some(depth) = nearest.filter(|&depth| self.open[depth].name == name) {
            self.close_to(depth);
        }
    }

    /// Does what a start tag asks for, and returns its element.
    fn start(&mut self, tag: &Tag) -> Element {
        let name = tag.name.as_str();
        let mut element = Element {
            name: name.into(),
            style: self.style().clone(),
            closing_break: None,
            next_number: kinds::first_item_number(tag),
        };
        element.style.is_hidden |= kinds::is_hidden(tag);
        if element.style.is_hidden {
            return element;
        }

        let heading_level = kinds::heading_level(name);
        if let Some(level) = heading_level {
            self.start_heading(level);
            element.closing_break = Some(Break::Heading);
        } else if let Some(strength) = kinds::break_around(name, element.style.is_ssml) {
            self.add_break(strength);
            element.closing_break = Some(strength);
        }
        let style = &mut element.style;
        style.is_in_block |= element.closing_break.is_some();
        style.is_in_line |= heading_level.is_some() || matches!(name, "li" | "dd" | "td" | "th");
        match name {
            "pre" => style.is_preformatted = true,
            "speak" => style.is_ssml = true,
            "li" => self.number_item(),
            "td" | "th" => self.start_cell(),
            "img" => self.describe_image(tag.attribute("alt").unwrap_or_default()),
            _ => {}
        }
        if self.output.takes_commands()
            && let Err(fault) = self.follow_command(tag, style)
        {
            self.output.fail(fault);
        }
        match &mut self.capture {
            Some(capture) => capture.add_inner(tag),
            None => self.capture = Capture::start(tag, self.open.len(), self.is_english),
        }
        element
    }

    /// Carries out SSML's `break`, `voice` and `prosody`.
    fn follow_command(&mut self, tag: &Tag, style: &mut Style) -> Result<(), String> {
        match tag.name.as_str() {
            "break" => {
                if let Some(length) = ssml::break_length(tag)? {
                    self.put(Piece::Pause(length));
                }
            }
            "voice" => {
                if let Some(name) = tag.attribute("name") {
                    style.voice = Some(name.into());
                    self.put(Piece::Voice(style.voice.clone()));
                }
            }
            "prosody" => {
                if let Some(rate) = tag.attribute("rate") {
                    style.rate = ssml::rate(rate, style.rate)?;
                    self.put(Piece::Rate(style.rate));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn number_item(&mut self) {
        let list = self.open.last_mut();
        if let Some(next) = list.and_then(|list| list.next_number.as_mut()) {
            self.item_number = Some(*next);
            *next = next.saturating_add(1);
        }
    }

    fn describe_image(&mut self, alt: &str) {
        // A picture of one letter is a drop cap, which starts the word after it.
        let is_drop_cap = alt.chars().filter(|c| c.is_alphanumeric()).count() == 1;
        if is_drop_cap {
            self.literal(alt);
        } else if is_description(alt) {
            self.separator = self.separator.max(Some(Separator::Space));
            self.literal(alt);
            self.separator = Some(Separator::Space);
        }
    }

    /// Closes elements until `depth` of them are open.
    fn close_to(&mut self, depth: usize) {
        while self.open.len() > depth
            && let Some(element) = self.open.pop()
        {
            if let Some(capture) = self.capture.take_if(|held| held.depth >= self.open.len()) {
                let before = match self.separator {
                    Some(_) => "",
                    None => self.output.line().tail.as_str(),
                };
                let spoken = capture.into_spoken(before);
                self.literal(&spoken);
            }
            if element.name == "li" {
                self.item_number = None;
            }
            let outer = self.style().clone();
            if element.style.voice != outer.voice {
                self.put(Piece::Voice(outer.voice));
            }
            if element.style.rate != outer.rate {
                self.put(Piece::Rate(outer.rate));
            }
            if let Some(strength) = element.closing_break {
                self.add_break(strength);
            }
        }
    }

    fn put(&mut self, piece: Piece) {
        self.release_capture();
        self.output.put(piece);
    }

    /// Gives the text that was held back as ordinary words.
    fn release_capture(&mut self) {
        if let Some(capture) = self.capture.take() {
            self.text(&capture.text);
        }
    }

    /// `send` is the method of the output that takes the text.
    fn write(&mut self, text: &str, send: fn(&mut Output, &str)) {
        if self.style().is_hidden {
            return;
        }
        let collapses = self.collapses_whitespace || self.is_in_block();
        for c in text.chars() {
            if let Some(capture) = &mut self.capture {
                capture.text.push(c);
                if capture.is_too_long() {
                    self.release_capture();
                }
            } else if c == '\n' && self.style().is_preformatted {
                self.add_break(Break::Line);
            } else if c == '\n' && collapses {
                self.separator = self.separator.max(Some(Separator::LineEnd));
            } else if c.is_whitespace() && collapses {
                self.separator = self.separator.max(Some(Separator::Space));
            } else {
                self.write_separator(c);
                if let Some(number) = self.item_number.take() {
                    self.output.literal(&format!("{number}. "));
                }
                send(&mut self.output, c.encode_utf8(&mut [0; 4]));
            }
        }
    }

    fn write_separator(&mut self, next: char) {
        let Some(separator) = self.separator.take() else {
            return;
        };
        let Some(last) = self.output.line().tail.last_char() else {
            return;
        };
        let text = match separator {
            _ if last.is_whitespace() || next.is_whitespace() => return,
            Separator::Comma if !".,;:!?。，！？".contains(last) => ", ",
            // The next stage mends a word that was hyphenated here.
            Separator::LineEnd if matches!(last, '-' | SOFT_HYPHEN) => "\n",
            Separator::LineEnd if !needs_space_between(last, next) => return,
            _ => " ",
        };
        self.output.text(text);
    }
}
