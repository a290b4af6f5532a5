//! Reads the content of a line of Markdown. Ordinary text is passed on at once, and a span of
//! markup is held only until its end or the end of its sentence.

use super::links::{self, Bracket};
use super::render::{has_emphasis, render};
use super::tags;
use crate::chars::{BEFORE_NOTE_MARKS, is_cjk};
use crate::lookahead::{Decided, Lookahead};
use crate::piece::Break;
use crate::prepare::elements::Elements;
use crate::prepare::html::character_reference;
use crate::prepare::settings::{MAX_NESTING, too_deep};

/// Each of these may start markup, or is decided on by the reader of lines.
const SPECIAL: &str = "\\&<![]`*_~| \n";
const MAX_CODE_BYTES: usize = 256;
const MAX_WORD_BYTES: usize = 64;
/// What emphasised text may start with, besides a letter or a digit.
const OPENERS: &str = "\"'([<`*_~“‘„«»$€£#¿¡「『（《";

#[derive(Default)]
pub struct InlineReader {
    /// The last character that was read on this line.
    previous: Option<char>,
    /// How many marks of emphasis have been opened in this block and not closed.
    open_emphasis: usize,
    /// How many `[` have been passed on as text and not closed.
    open_brackets: usize,
    has_markup: bool,
}

impl InlineReader {
    pub fn start_line(&mut self) {
        self.previous = None;
        self.has_markup = false;
    }

    /// Whether the line has had emphasis, code or a link.
    pub fn has_markup(&self) -> bool {
        self.has_markup
    }

    /// Reads a run of ordinary text, or one span of markup.
    pub fn step(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let is_after_word = self.previous.is_some_and(is_in_spaced_word);
        let is_after_clause = self.previous.is_some_and(|c| BEFORE_NOTE_MARKS.contains(c));
        if is_after_clause && links::skip_note_number(ahead)? {
            return Ok(());
        }
        match ahead.peek()? {
            Some('\\') => read_backslash(ahead, elements)?,
            Some('&') => {
                let reference = character_reference(ahead)?;
                ahead.skip(reference);
                render(reference, elements);
            }
            Some('<') => tags::read_angle_bracket(ahead, is_after_word, elements)?,
            Some('!') if !is_after_word && ahead.within(2).eat("![")? => {
                self.read_bracket(ahead, elements)?;
            }
            Some('[') => self.read_bracket(ahead, elements)?,
            Some(']') if self.open_brackets > 0 => {
                ahead.take()?;
                links::skip_late_address(ahead)?;
                self.open_brackets -= 1;
                elements.text("]");
            }
            Some('`') => self.read_backticks(ahead, elements)?,
            Some(mark @ ('*' | '_' | '~')) => self.read_emphasis(ahead, mark, elements)?,
            _ => {
                ahead.take()?;
                if !ahead.taken().starts_with(|c| SPECIAL.contains(c)) {
                    ahead.take_available(|c| !SPECIAL.contains(c));
                }
                elements.text(ahead.taken());
            }
        }
        self.previous = ahead.taken().chars().next_back();
        Ok(())
    }

    fn read_bracket(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let is_after_word = self.previous.is_some_and(is_in_spaced_word);
        match links::take_bracket(ahead, is_after_word, elements)? {
            Bracket::Markdown(source) => {
                self.has_markup = true;
                render(&source, elements);
            }
            Bracket::Text(text) => {
                self.open_brackets += usize::from(text == "[");
                if self.open_brackets > MAX_NESTING {
                    elements.output.fail(too_deep());
                }
                elements.text(text);
            }
        }
        Ok(())
    }

    fn read_backticks(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let mut span = ahead.within(MAX_CODE_BYTES);
        let opening = span.take_while(|c| c == '`')?;
        let is_after_word = self.previous.is_some_and(is_in_spaced_word);
        if is_after_word && span.is_at(is_in_spaced_word)? {
            // Some keyboards make people type an apostrophe like this.
            ahead.skip(opening);
            elements.text(opening);
            return Ok(());
        }
        let is_late_closing =
            self.previous.is_some_and(|c| !c.is_whitespace()) && span.is_at(char::is_whitespace)?;
        while !is_late_closing && links::take_within_sentence(&mut span, "`")? {
            if span.take_while(|c| c == '`')? == opening {
                ahead.skip(span.taken());
                self.has_markup = true;
                render(span.taken(), elements);
                return Ok(());
            }
        }
        ahead.skip(opening);
        Ok(())
    }

    /// Emphasis is not heard, so a mark that can open it is dropped without waiting for its
    /// partner, which may be sentences away or never come.
    fn read_emphasis(
        &mut self,
        ahead: &mut Lookahead,
        mark: char,
        elements: &mut Elements,
    ) -> Decided<()> {
        let mut word = ahead.within(MAX_WORD_BYTES);
        let run = word.take_while(|c| c == mark)?;
        let previous = self.previous.unwrap_or(' ');
        let next = word.peek()?.unwrap_or('\n');
        let is_within_word = is_in_spaced_word(previous) && is_in_spaced_word(next);
        let is_double = (2..=3).contains(&run.len());

        let is_arithmetic = previous.is_numeric() && next.is_numeric();
        if is_within_word && mark == '*' && is_double && !is_arithmetic && self.open_emphasis == 0 {
            word.take_while(|c| c.is_alphabetic() || c == mark)?;
            if has_emphasis(word.taken()) {
                ahead.skip(word.taken());
                render(word.taken(), elements);
                return Ok(());
            }
        }

        let is_text = (mark == '~' && run.len() != 2)
            || is_arithmetic
            || (is_within_word && (mark == '_' || self.open_emphasis == 0));
        let starts_text = next.is_alphanumeric() || OPENERS.contains(next) || !next.is_ascii();
        let follows_opener = "([“‘„".contains(previous);
        let can_close =
            (!previous.is_whitespace() && !follows_opener) || (is_double && !starts_text);
        ahead.skip(run);
        if is_text {
            elements.text(run);
        } else if self.open_emphasis > 0 && can_close {
            self.open_emphasis = self.open_emphasis.saturating_sub(run.len());
        } else if starts_text && !is_in_spaced_word(previous) {
            self.open_emphasis += run.len();
            self.has_markup = true;
        } else if !(is_double && mark == '*' && next == '\n') {
            elements.text(run);
        }
        Ok(())
    }
}

/// Whether `c` is a letter or a digit of a script that has spaces between its words.
fn is_in_spaced_word(c: char) -> bool {
    c.is_alphanumeric() && !is_cjk(c)
}

fn read_backslash(ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
    ahead.take()?;
    match ahead.peek()? {
        Some('\n') => elements.add_break(Break::Line),
        Some(escaped) if escaped.is_ascii_punctuation() => {
            ahead.take()?;
            render(ahead.taken(), elements);
        }
        _ => elements.text("\\"),
    }
    Ok(())
}
