//! Tells a line end that only wraps a sentence from one that ends a title or an item of a list.

use crate::chars::is_cjk;
use crate::lookahead::{Decided, Lookahead};
use crate::prepare::output::Line;
use crate::words::{FUNCTION_WORDS, is_listed, last_word};

/// A longer line is prose, and a line end after it is where that prose was wrapped.
pub const MAX_TITLE_CHARS: usize = 60;
/// The longest item of a list that nothing but its short lines shows to be one.
const MAX_BARE_ITEM_CHARS: usize = 32;
const MAX_BARE_CJK_ITEM_CHARS: usize = 10;
const MAX_HEADING_END_BYTES: usize = 128;
const SENTENCE_ENDS: &str = ".!?…:。！？：";
const CLOSERS: &str = "\"')”’»“」』）";

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Prose,
    /// A line that starts as a chapter's title does, and is a heading if it stays short.
    Title,
    Heading,
    Item,
    Row,
    Code,
}

/// A line that has been read to its end.
pub struct EndedLine {
    pub kind: LineKind,
    /// Its text, without the markup.
    pub line: Line,
    pub is_first_of_block: bool,
    /// It does not go on with a sentence from the line above.
    pub starts_anew: bool,
    pub has_markup: bool,
}

impl EndedLine {
    pub fn ends_sentence(&self) -> bool {
        let bare = self.text().trim_end_matches(|c| CLOSERS.contains(c));
        bare.ends_with(|c| SENTENCE_ENDS.contains(c))
    }

    pub fn ends_with_colon(&self) -> bool {
        self.text().ends_with([':', '：'])
    }

    /// Markdown's way to ask for a line break.
    pub fn ends_with_two_spaces(&self) -> bool {
        self.line.tail.as_str().ends_with("  ")
    }

    /// Whether a number with a full stop at the start of the next line numbers an item.
    pub fn may_precede_item(&self) -> bool {
        self.kind != LineKind::Prose || self.ends_sentence()
    }

    /// Whether the line is a whole paragraph that is short and has no final punctuation.
    pub fn looks_like_title(&self) -> bool {
        self.kind == LineKind::Prose
            && self.is_first_of_block
            && self.line.char_count <= MAX_TITLE_CHARS
            && self.text().ends_with(char::is_alphanumeric)
    }

    /// Whether this item of a list goes on in a line with this `indent` and `first` character.
    pub fn runs_on_into(&self, indent: &str, first: char) -> bool {
        let is_wrapped = !indent.is_empty() || self.line.char_count > MAX_TITLE_CHARS;
        first.is_lowercase() || (is_wrapped && !self.ends_sentence())
    }

    /// Whether this line of prose introduces a list with no marks, or is an item of one. The next
    /// line starts with `first`.
    pub fn is_bare_item_before(&self, first: char, is_in_bare_list: bool) -> bool {
        if self.ends_with_colon() {
            return true;
        }
        let text = self.text();
        let length = self.line.char_count;
        let is_before_capital = first.is_uppercase() || first.is_numeric();
        let word = last_word(text);
        let stops_in_phrase = is_listed(FUNCTION_WORDS, word) || text.ends_with([',', '-']);
        if stops_in_phrase || !self.starts_anew {
            return false;
        }
        if is_in_bare_list {
            return length <= MAX_BARE_ITEM_CHARS
                || (is_before_capital && length <= MAX_TITLE_CHARS);
        }
        let has_no_punctuation = !word.is_empty() || text.ends_with(')');
        let is_short = if is_cjk(first) {
            length <= MAX_BARE_CJK_ITEM_CHARS
        } else {
            is_before_capital && length <= MAX_BARE_ITEM_CHARS
        };
        has_no_punctuation && is_short
    }

    fn text(&self) -> &str {
        self.line.tail.as_str().trim_end()
    }
}

/// Passes the closing ` ##` or the ` {#anchor}` at the end of a heading.
pub fn skip_heading_end(ahead: &mut Lookahead) -> Decided<bool> {
    let mut end = ahead.within(MAX_HEADING_END_BYTES);
    if end.take_spaces()?.is_empty() {
        return Ok(false);
    }
    if end.eat("{#")? || end.eat("{.")? {
        end.take_while(|c| c != '}' && c != '\n')?;
        if !end.eat("}")? {
            return Ok(false);
        }
    } else {
        end.take_while(|c| c == '#')?;
    }
    end.take_spaces()?;
    if !end.is_at_line_end()? {
        return Ok(false);
    }
    ahead.skip(end.taken());
    Ok(true)
}
