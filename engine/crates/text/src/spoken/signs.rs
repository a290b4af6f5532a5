//! Reads the signs of comparison and of arithmetic, where they stand beside numbers.

use super::context::Before;
use super::language::Language;
use crate::lookahead::{Decided, Lookahead};

/// Each sign's spellings, and its words in English, German, French and Spanish.
#[rustfmt::skip]
const COMPARISONS: [(&[&str], [&str; 4]); 7] = [
    (&["<=", "≤"], ["less than or equal to", "kleiner oder gleich", "inférieur ou égal à", "menor o igual que"]),
    (&[">=", "≥"], ["greater than or equal to", "größer oder gleich", "supérieur ou égal à", "mayor o igual que"]),
    (&["!=", "≠"], ["not equal to", "ungleich", "différent de", "distinto de"]),
    (&["=="], ["equal to", "gleich", "égal à", "igual a"]),
    (&["≈"], ["approximately", "ungefähr", "environ", "aproximadamente"]),
    (&["<"], ["less than", "kleiner als", "inférieur à", "menor que"]),
    (&[">"], ["greater than", "größer als", "supérieur à", "mayor que"]),
];
const VERBS: [&str; 4] = ["is", "ist", "est", "es"];
const TIMES: [&str; 4] = ["times", "mal", "fois", "por"];
const DIVIDED_BY: [&str; 4] = ["divided by", "geteilt durch", "divisé par", "entre"];
const PLUS_OR_MINUS: [&str; 4] = [
    "plus or minus",
    "plus minus",
    "plus ou moins",
    "más o menos",
];
const ABOUT: [&str; 4] = ["about", "etwa", "environ", "unos"];
const TO: [&str; 4] = ["to", "bis", "à", "a"];

/// The language's place in each list of words.
fn column(language: Language) -> Option<usize> {
    match language {
        Language::English => Some(0),
        Language::German => Some(1),
        Language::French => Some(2),
        Language::Spanish => Some(3),
        Language::Unknown | Language::Other => None,
    }
}

/// Passes a sign such as `<`, and returns its words. Arrows, hearts, tags and the `>` between the
/// items of a menu stay as they are.
pub fn read_comparison(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let last = before.last_char();
    let Some(column) = column(before.language) else {
        return Ok(None);
    };
    // The `!` that ends a sentence must not wait for an `=`.
    let is_exclamation = !last.is_whitespace() && ahead.is_at(|c| c == '!')?;
    if is_exclamation || "-=<>|".contains(last) {
        return Ok(None);
    }
    let Some((sign, words)) = take_comparison(ahead)? else {
        return Ok(None);
    };
    let is_spaced = !ahead.take_spaces()?.is_empty();
    let mut after = *ahead;
    let right = after.take_while(|c| c.is_alphanumeric() || "$€£-−".contains(c))?;
    let left = before.word();
    let is_left_operand = is_operand(left) && left != "I";

    let is_heart = sign == "<"
        && !is_spaced
        && right.starts_with('3')
        && right.trim_start_matches('3').is_empty()
        && !is_left_operand
        && !after.is_at(|c| c == '%')?;
    let is_tag = is_in_tag(before, sign) || (sign == "<" && after.is_at(|c| c == '>')?);
    let has_number = right
        .trim_start_matches(['$', '€', '£', '-', '−'])
        .starts_with(char::is_numeric);
    // The items of a menu have capitals.
    let is_between_words = is_spaced
        && last == ' '
        && [left, right]
            .iter()
            .all(|word| word.starts_with(char::is_lowercase));
    let has_operands = is_between_words || (is_left_operand && (is_operand(right) || is_spaced));
    let is_only_a_comparison = sign.len() > 1;
    if right.is_empty()
        || is_heart
        || is_tag
        || !(has_number || has_operands || is_only_a_comparison)
    {
        return Ok(None);
    }

    let space = if last.is_whitespace() || last == '(' {
        ""
    } else {
        " "
    };
    Ok(Some(if is_left_operand {
        format!("{space}{} {} ", VERBS[column], words[column])
    } else {
        format!("{space}{} ", words[column])
    }))
}

fn take_comparison(ahead: &mut Lookahead) -> Decided<Option<(&'static str, [&'static str; 4])>> {
    for (spellings, words) in COMPARISONS {
        for &sign in spellings {
            if ahead.eat(sign)? {
                return Ok(Some((sign, words)));
            }
        }
    }
    Ok(None)
}

/// Whether `word` is a number or a variable.
fn is_operand(word: &str) -> bool {
    word.starts_with(char::is_numeric) || word.chars().count() == 1
}

/// Whether `sign` closes something like `<strong>`.
fn is_in_tag(before: &Before, sign: &str) -> bool {
    let lead = before.without_word().text;
    sign == ">" && !before.last_char().is_whitespace() && lead.ends_with(['<', '/'])
}

/// Passes the sign of `2 * 3`, `~5` or `5-10`, and returns its word.
pub fn read_arithmetic(before: &Before, ahead: &mut Lookahead) -> Decided<Option<String>> {
    let Some(column) = column(before.language) else {
        return Ok(None);
    };
    let last = before.last_char();
    let follows_number = before
        .text
        .trim_end()
        .ends_with(|c: char| c.is_ascii_digit());
    // Models and their front ends read English ranges by themselves.
    let may_be_range =
        last.is_ascii_digit() && before.language != Language::English && is_first_number(before);
    let word = match ahead.take()? {
        Some('*') if follows_number => TIMES[column],
        Some('÷') => DIVIDED_BY[column],
        Some('±') => PLUS_OR_MINUS[column],
        Some('~') if last.is_whitespace() || last == '(' => ABOUT[column],
        Some('-' | '–') if may_be_range => TO[column],
        _ => return Ok(None),
    };
    ahead.take_spaces()?;
    let mut after = *ahead;
    let number = after.take_while(|c| c.is_ascii_digit())?;
    let is_date_or_code =
        word == TO[column] && (number.starts_with('0') || after.is_at(|c| c == '-')?);
    if number.is_empty() || is_date_or_code {
        return Ok(None);
    }
    let space = if last.is_ascii_digit() { " " } else { "" };
    Ok(Some(format!("{space}{word} ")))
}

/// Whether the digits before this place start a word, and so are no later part of a date or a code.
fn is_first_number(before: &Before) -> bool {
    let lead = before.text.trim_end_matches(|c: char| c.is_ascii_digit());
    !lead.ends_with(|c: char| c.is_alphabetic() || c == '-')
}
