//! The short elements whose whole text decides how they are read.

use super::kinds::is_labelled_as_mark;
use super::ssml::SayAs;
use super::tag::Tag;
use crate::chars::SUPERSCRIPTS;
use crate::words::last_word;

/// A longer text is no footnote's mark and no page's number, whatever its element says.
const MAX_MARK_CHARS: usize = 24;
/// A longer text of a `sub` or a `say-as` is read as it is, since the end tag may be missing.
const MAX_SSML_CHARS: usize = 200;
const NOTE_SYMBOLS: &str = "*†‡§¶#↩↑\u{fe0e}\u{fe0f}";

/// An open element whose text is held back.
pub struct Capture {
    kind: Kind,
    pub text: String,
    /// How many elements are open around this one.
    pub depth: usize,
}

enum Kind {
    Alias(String),
    SayAs(SayAs),
    /// A mark that its element declares, which is never spoken.
    Mark,
    /// A superscript or a link within the book, which may be a footnote's mark.
    PossibleMark {
        is_raised: bool,
        is_link: bool,
    },
}

impl Capture {
    /// `None` if the element's text can be spoken as it comes.
    pub fn start(tag: &Tag, depth: usize, is_english: bool) -> Option<Self> {
        let is_raised = tag.name == "sup";
        let is_link = is_link_to_place(tag);
        let kind = match (tag.name.as_str(), tag.attribute("alias")) {
            ("sub", Some(alias)) => Kind::Alias(alias.into()),
            ("say-as", _) => Kind::SayAs(SayAs::new(tag, is_english)),
            _ if is_labelled_as_mark(tag) => Kind::Mark,
            _ if is_raised || is_link => Kind::PossibleMark { is_raised, is_link },
            _ => return None,
        };
        Some(Self {
            kind,
            text: String::new(),
            depth,
        })
    }

    /// Takes note of an element within this one.
    pub fn add_inner(&mut self, tag: &Tag) {
        if let Kind::PossibleMark { is_raised, is_link } = &mut self.kind {
            *is_raised |= tag.name == "sup";
            *is_link |= is_link_to_place(tag);
            if is_labelled_as_mark(tag) {
                self.kind = Kind::Mark;
            }
        }
    }

    /// Whether the text has grown too long to be anything but ordinary words.
    pub fn is_too_long(&self) -> bool {
        let limit = match self.kind {
            Kind::Alias(_) | Kind::SayAs(_) => MAX_SSML_CHARS,
            Kind::Mark | Kind::PossibleMark { .. } => MAX_MARK_CHARS,
        };
        self.text.chars().count() > limit
    }

    /// What is spoken for the element, which has ended. `before` is the text that leads up to it.
    pub fn into_spoken(self, before: &str) -> String {
        let content = self.text.trim();
        let replacement = match self.kind {
            Kind::Alias(alias) => Some(alias),
            Kind::SayAs(say_as) => say_as.read(content),
            Kind::Mark => (!has_prose(content)).then(String::new),
            Kind::PossibleMark { is_raised, is_link } => {
                read_possible_mark(content, before, is_raised, is_link)
            }
        };
        match replacement {
            // The spaces within the element still separate the words around it.
            Some(replacement) => self.text.replacen(content, &replacement, 1),
            None => self.text,
        }
    }
}

fn is_link_to_place(tag: &Tag) -> bool {
    tag.name == "a" && tag.attribute("href").is_some_and(|href| href.contains('#'))
}

/// Whether an element that is labelled as a mark holds more than `[Pg 12]` or `Back` would.
fn has_prose(content: &str) -> bool {
    !content.contains(char::is_numeric) && content.split_whitespace().count() > 2
}

/// Nothing for a footnote's mark, raised digits for a power, and `None` for any other text.
fn read_possible_mark(
    content: &str,
    before: &str,
    is_raised: bool,
    is_link: bool,
) -> Option<String> {
    let label = content.trim_matches(['[', ']', '(', ')']);
    let is_bracketed = label.len() < content.len();
    let digits = label.trim_start_matches(['-', '−']);
    let is_number = !digits.is_empty() && digits.chars().all(|c| c.is_ascii_digit() || c == ',');
    let is_letter =
        label.len() == 1 || (!label.is_empty() && label.chars().all(|c| "ivx".contains(c)));
    let follows_text = before.ends_with(|c: char| c.is_alphabetic() || ".,;:!?”’\"".contains(c));

    let is_mark = if label.chars().all(|c| NOTE_SYMBOLS.contains(c)) {
        true
    } else if is_link {
        (is_number || is_letter) && (is_raised || is_bracketed) || is_number && follows_text
    } else if is_number && !is_bracketed && may_take_power(before) {
        return Some(label.chars().map(raised).collect());
    } else {
        is_number || (is_letter && is_bracketed)
    };
    is_mark.then(String::new)
}

/// Whether `before` ends with a number, a unit or a variable.
fn may_take_power(before: &str) -> bool {
    let base = last_word(before);
    let letters = base.trim_start_matches(|c: char| c.is_ascii_digit());
    !base.is_empty() && (letters.len() <= 1 || ["km", "cm", "mm", "ft", "mc"].contains(&letters))
}

fn raised(c: char) -> char {
    match c.to_digit(10) {
        Some(digit) => SUPERSCRIPTS[digit as usize],
        None if c == ',' => c,
        None => '⁻',
    }
}
