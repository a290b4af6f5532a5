//! Recognises what a line is from its start: front matter, an ornament, a fence, a row of a table or
//! a chapter's title. A function that finds nothing passes nothing.

use crate::lookahead::{Decided, Lookahead};
use crate::roman::{is_roman_digit, roman_value};

const MAX_FRONT_MATTER_BYTES: usize = 8192;
const MAX_LINE_BYTES: usize = 256;
const ORNAMENT_MARKS: &str = "-=_*~#+|:>•·─━═—⁂";
const MIN_RULE_MARKS: usize = 3;
const CHAPTER_WORDS: &str = "Chapter CHAPTER Book BOOK Part PART Kapitel KAPITEL Chapitre CHAPITRE \
    Capítulo CAPÍTULO Capitolo CAPITOLO Hoofdstuk Глава ГЛАВА";
const NUMBER_WORDS: &str = "one two three four five six seven eight nine ten eleven twelve thirteen \
    fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty";
/// Larger numerals that stand alone are more often words or abbreviations, such as `CV` and `MIX`.
const MAX_BARE_NUMERAL: u64 = 99;

/// A line of marks alone.
pub enum Ornament {
    /// The line under a table's header, or a border of the table.
    TableRule,
    /// A run of `-` or `=`, which makes a heading of the text directly above it.
    Underline,
    /// Any other horizontal rule, such as `* * *`.
    Rule,
    /// A blank line within a quotation.
    EmptyQuotation,
}

/// Passes YAML or TOML between two fences at the start of a text.
pub fn skip_front_matter(ahead: &mut Lookahead) -> Decided<bool> {
    let mut block = ahead.within(MAX_FRONT_MATTER_BYTES);
    let Some(fence) = block.eat_word_of("--- +++")? else {
        return Ok(false);
    };
    block.take_spaces()?;
    let mut has_key = false;
    while block.eat("\n")? {
        if has_key && (block.eat(fence)? || block.eat("...")?) {
            ahead.skip(block.taken());
            return Ok(true);
        }
        // Prose after a horizontal rule is known by its first line, which has no key.
        let key = block.take_while(|c| c.is_alphanumeric() || c == '_' || c == '-')?;
        let is_nested = key.is_empty() || key == "-";
        block.take_spaces()?;
        if !is_nested && block.is_at(|c| c == ':' || c == '=')? {
            has_key = true;
        } else if !is_nested || !has_key {
            return Ok(false);
        }
        block.take_while(|c| c != '\n')?;
    }
    Ok(false)
}

/// Passes a line that is an ornament, with its line end.
pub fn take_ornament(line: &mut Lookahead) -> Decided<Option<Ornament>> {
    let mut after = *line;
    let marks = after.take_while(|c| ORNAMENT_MARKS.contains(c) || c == ' ' || c == '\t')?;
    if !after.is_at_line_end()? {
        return Ok(None);
    }
    let marks = marks.trim_end();
    let is_only = |allowed: &str| marks.chars().all(|c| allowed.contains(c));
    let ornament = if is_only("> ") && marks.len() < MAX_LINE_BYTES {
        Ornament::EmptyQuotation
    } else if marks.chars().count() < MIN_RULE_MARKS || is_only("~") || marks.starts_with('>') {
        return Ok(None);
    } else if marks.contains(['|', '+']) && marks.contains(['-', '=']) {
        Ornament::TableRule
    } else if is_only("-") || is_only("=") {
        Ornament::Underline
    } else {
        Ornament::Rule
    };
    after.take()?;
    *line = after;
    Ok(Some(ornament))
}

/// Passes the line that opens a block of code, and returns its backticks or tildes.
pub fn take_opening_fence<'a>(ahead: &mut Lookahead<'a>) -> Decided<Option<&'a str>> {
    let mut line = ahead.within(MAX_LINE_BYTES);
    let Some(mark @ ('`' | '~')) = line.peek()? else {
        return Ok(None);
    };
    let fence = line.take_while(|c| c == mark)?;
    if fence.len() < MIN_RULE_MARKS {
        return Ok(None);
    }
    line.take_spaces()?;
    let is_in_word = |c: char| !c.is_whitespace() && c != '`';
    line.take_while(is_in_word)?;
    line.take_spaces()?;
    // Settings may follow the language's name. Any other word is prose, which must not be lost.
    let second_word = line.take_while(is_in_word)?;
    if second_word.contains(['=', '{']) {
        line.take_while(|c| c != '\n')?;
    } else if !second_word.is_empty() || !line.is_at_line_end()? {
        return Ok(None);
    }
    line.take()?;
    ahead.skip(line.taken());
    Ok(Some(fence))
}

/// Passes the line that closes a block of code which `fence` opened.
pub fn skip_closing_fence(ahead: &mut Lookahead, fence: &str) -> Decided<bool> {
    let mut line = ahead.within(MAX_LINE_BYTES);
    line.take_while(|c| " \t>".contains(c))?;
    if !line.eat(fence)? {
        return Ok(false);
    }
    line.take_while(|c| fence.contains(c) || c == ' ')?;
    if !line.is_at_line_end()? {
        return Ok(false);
    }
    line.take()?;
    ahead.skip(line.taken());
    Ok(true)
}

/// Passes the checkbox of an item in a list of tasks.
pub fn skip_checkbox(ahead: &mut Lookahead) -> Decided<()> {
    if !ahead.eat("[ ] ")? {
        ahead.eat_in_any_case("[x] ")?;
    }
    Ok(())
}

/// Whether the line starts as `b) Boil it` or `b. Boil it` does.
pub fn is_lettered_item(ahead: &Lookahead) -> Decided<bool> {
    let mut line = *ahead;
    if !line.take()?.is_some_and(|c| ('a'..='h').contains(&c)) {
        return Ok(false);
    }
    Ok(line.eat(") ")? || (line.eat(". ")? && line.is_at(char::is_uppercase)?))
}

/// Whether the line starts with a cell between two bars.
pub fn is_row(ahead: &Lookahead) -> Decided<bool> {
    let mut line = ahead.within(MAX_LINE_BYTES);
    if !line.eat("|")? {
        return Ok(false);
    }
    // A table's cells are nearly always padded, so a space decides without waiting for the cell.
    if line.eat(" ")? {
        return Ok(true);
    }
    line.take_while(|c| !"|\n.!?".contains(c))?;
    line.eat("|")
}

/// Whether the line starts as `Chapter IV` or `Part Two: Home` does.
pub fn is_chapter_title(ahead: &Lookahead) -> Decided<bool> {
    let mut line = ahead.within(MAX_LINE_BYTES);
    if line.eat_word_of(CHAPTER_WORDS)?.is_none() || line.take_spaces()?.is_empty() {
        return Ok(false);
    }
    let number = line.take_while(char::is_alphanumeric)?;
    let is_number = number.parse::<u16>().is_ok()
        || roman_value(number).is_some()
        || NUMBER_WORDS
            .split(' ')
            .any(|word| word.eq_ignore_ascii_case(number));
    if !is_number {
        return Ok(false);
    }
    line.take_spaces()?;
    Ok(line.is_at_line_end()? || line.is_at(|c| c.is_uppercase() || ".:-–—".contains(c))?)
}

/// Whether the line is a Roman numeral alone, and another line follows.
pub fn is_bare_numeral(ahead: &Lookahead) -> Decided<bool> {
    let mut line = ahead.within(MAX_LINE_BYTES);
    let numeral = line.take_while(is_roman_digit)?;
    if roman_value(numeral).is_none_or(|value| value > MAX_BARE_NUMERAL) {
        return Ok(false);
    }
    line.eat(".")?;
    // One line end alone may only have wrapped the pronoun "I".
    line.eat(if numeral == "I" { "\n\n" } else { "\n" })
}
