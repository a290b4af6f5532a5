//! The last stage of preparation: mends words that a line end has broken, and drops emoji, the
//! raised marks of footnotes, and the spaces that follow a break.

use unicode_properties::UnicodeEmoji;

use crate::chars::{BEFORE_NOTE_MARKS, SOFT_HYPHEN, SUPERSCRIPTS, is_cjk};
use crate::hyphens::{Joint, joint};
use crate::lexicon::Lexicon;
use crate::lookahead::{Decided, Lookahead, Pending};
use crate::piece::{Piece, append_text};
use crate::words::Tail;

const WORD_JOINER: char = '\u{2060}';
const ZERO_WIDTH_JOINER: char = '\u{200d}';
const TEXT_STYLE_SELECTOR: char = '\u{fe0e}';
/// Unicode counts these as emoji, though they are mostly written as signs or as punctuation.
const SIGNS: &str = "©®™‼⁉〰\u{200d}";
/// Punctuation that follows a word with no space.
const CLOSING_PUNCTUATION: &str = ".,;:!?…)]”’»。，！？\n";
/// The most that is read of a run of spaces and emoji, or of the word after a hyphen.
const MAX_LOOKAHEAD_BYTES: usize = 256;

pub struct Tidier {
    pending: Pending,
    lexicon: Lexicon,
    /// The text that has been given since the last break.
    written: Tail,
    is_after_break: bool,
    has_written_space: bool,
}

/// Whether `c` is an emoji, or a part of one.
pub fn is_emoji(c: char) -> bool {
    let is_pictorial = !c.is_ascii() && c.is_emoji_char_or_emoji_component();
    (is_pictorial && !SIGNS.contains(c)) || c == TEXT_STYLE_SELECTOR
}

impl Tidier {
    pub fn new(lexicon: Lexicon) -> Self {
        Self {
            pending: Pending::default(),
            lexicon,
            written: Tail::default(),
            is_after_break: false,
            has_written_space: false,
        }
    }

    /// Takes the next piece, and adds what is decided to `pieces`.
    pub fn push(&mut self, piece: Piece, pieces: &mut Vec<Piece>) {
        if let Piece::Text(text) = piece {
            return self.read(&text, false, pieces);
        }
        self.flush(pieces);
        if matches!(piece, Piece::Break(_)) {
            self.is_after_break = true;
            self.written.clear();
        }
        pieces.push(piece);
    }

    /// Adds the text that was held back to `pieces`.
    pub fn flush(&mut self, pieces: &mut Vec<Piece>) {
        self.read("", true, pieces);
    }

    fn read(&mut self, text: &str, is_final: bool, pieces: &mut Vec<Piece>) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.read(text, is_final, |ahead| {
            let kept = self.step(ahead)?;
            self.written.push(kept);
            self.is_after_break &= kept.is_empty();
            self.has_written_space |= kept == " ";
            append_text(pieces, kept);
            Ok(())
        });
        self.pending = pending;
    }

    /// Passes a character or a run of them, and returns what is kept in its place.
    fn step<'a>(&self, ahead: &mut Lookahead<'a>) -> Decided<&'a str> {
        let Some(c) = ahead.peek()? else {
            return Ok("");
        };
        let last = self.written.last_char().unwrap_or(' ');
        // A space after a word waits, since it goes if an emoji and a full stop follow. The first
        // space does not wait, because a model may need it to start on the first word.
        let may_lead_to_emoji = c == ' ' && last.is_alphanumeric() && self.has_written_space;
        if may_lead_to_emoji || self.is_silent_emoji(c) {
            return self.read_gap(ahead, last);
        }

        ahead.take()?;
        match c {
            '-' | '‐' | SOFT_HYPHEN if last.is_alphabetic() && !is_cjk(last) => {
                self.read_after_hyphen(ahead, c)
            }
            SOFT_HYPHEN | WORD_JOINER => Ok(""),
            _ if SUPERSCRIPTS.contains(&c) && BEFORE_NOTE_MARKS.contains(last) => Ok(""),
            _ if self.is_after_break && c.is_whitespace() => Ok(""),
            _ => Ok(ahead.taken()),
        }
    }

    fn is_silent_emoji(&self, c: char) -> bool {
        is_emoji(c) && !self.lexicon.has_symbol(c)
    }

    /// Passes a run of spaces and emoji that follows `last`.
    fn read_gap<'a>(&self, ahead: &mut Lookahead<'a>, last: char) -> Decided<&'a str> {
        let mut after = ahead.within(MAX_LOOKAHEAD_BYTES);
        let gap =
            after.take_while(|c| c == ' ' || c == ZERO_WIDTH_JOINER || self.is_silent_emoji(c))?;
        let next = after.peek()?.unwrap_or('\n');
        ahead.skip(gap);
        if !gap.contains(|c| self.is_silent_emoji(c)) {
            return Ok(gap);
        }
        let would_join_words = [last, next].iter().all(|&c| !is_cjk(c)) && next.is_alphanumeric();
        let needs_space = (gap.contains(' ') || would_join_words)
            && !last.is_whitespace()
            && !CLOSING_PUNCTUATION.contains(next);
        Ok(if needs_space { " " } else { "" })
    }

    /// Joins the word before `hyphen`, which has been passed, to its end on the next line.
    fn read_after_hyphen<'a>(&self, ahead: &mut Lookahead<'a>, hyphen: char) -> Decided<&'a str> {
        let kept = if hyphen == SOFT_HYPHEN {
            ""
        } else {
            ahead.taken()
        };
        let mut gap = ahead.within(MAX_LOOKAHEAD_BYTES);
        gap.take_spaces()?;
        if !gap.eat("\n")? {
            return Ok(kept);
        }
        gap.take_spaces()?;
        let mut next_line = gap;
        let next_word = next_line.take_while(|c| c.is_alphabetic() || c == '-')?;
        if !next_word.starts_with(char::is_alphabetic) {
            return Ok(kept);
        }

        let joint = joint(self.written.as_str(), next_word);
        if joint != Joint::HyphenAndSpace || hyphen == SOFT_HYPHEN {
            ahead.skip(gap.taken());
        }
        Ok(if joint == Joint::Nothing { "" } else { kept })
    }
}
