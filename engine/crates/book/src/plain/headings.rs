//! Finds the headings of a plain text, as people type them.
//!
//! A text keeps to one style of heading. So the styles are tried from the surest to the least sure,
//! and the first that the text has is taken. A line in another style is then only text.

use std::ops::Range;

use super::line::{Line, has_blank_below};
use crate::headings::{is_bare, is_named_chapter, label, number, with_title};

/// The most characters in a heading that is known only by its capitals or the space around it.
const MAX_TITLE_CHARACTERS: usize = 70;
/// The least text under a heading that is known only by its number or its looks. The items of a
/// list and the speeches of a play are mostly shorter.
const MIN_CHAPTER_BYTES: usize = 200;
const TITLE_SEPARATORS: [char; 8] = ['.', ':', '-', '–', '—', ')', '：', '、'];

/// A heading's lines, and its words.
pub struct Heading {
    pub lines: Range<usize>,
    pub title: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// "Chapter IV", with or without a title.
    Labelled,
    /// "Prologue". These go with any other style.
    Named,
    /// A line of this character is below it.
    Underlined(char),
    /// "IV. The Storm".
    NumberAndTitle,
    /// "IV".
    Number,
    Capitals,
    /// It has more blank lines above it than a paragraph has.
    SetApart,
}

const STYLES: [Style; 7] = [
    Style::Labelled,
    Style::Underlined('='),
    Style::Underlined('-'),
    Style::NumberAndTitle,
    Style::Number,
    Style::Capitals,
    Style::SetApart,
];

/// The headings, in order. There are none unless there are two, or one that says it is a chapter's.
pub fn find(lines: &[Line]) -> Vec<Heading> {
    let mut starts = STYLES
        .into_iter()
        .find_map(|style| lines_in_style(lines, style))
        .unwrap_or_default();
    let is_styled = !starts.is_empty();
    // A word such as "Introduction" directly below a chapter's number is that chapter's title.
    let is_below_number = |index: usize| {
        index > 0 && starts.contains(&(index - 1)) && is_bare(lines[index - 1].undecorated())
    };
    let named: Vec<_> = (0..lines.len())
        .filter(|&index| has_style(lines, index, Style::Named) && !is_below_number(index))
        .collect();
    starts.extend(named);
    starts.sort_unstable();
    starts.dedup();
    if !is_styled && starts.len() < 2 {
        return Vec::new();
    }
    let limits = starts.iter().skip(1).copied().chain([lines.len()]);
    let headings = starts.iter().zip(limits);
    headings
        .map(|(&start, limit)| heading_at(&lines[..limit], start))
        .collect()
}

/// Whether the text has headings that say which chapter they head.
pub fn has_labels(lines: &[Line]) -> bool {
    lines_in_style(lines, Style::Labelled).is_some()
}

/// The lines that have this style, if they make sense as the text's headings.
fn lines_in_style(lines: &[Line], style: Style) -> Option<Vec<usize>> {
    let found: Vec<_> = (0..lines.len())
        .filter(|&index| has_style(lines, index, style))
        .collect();
    let is_plausible = match style {
        Style::Labelled | Style::Named => !found.is_empty(),
        Style::Underlined(_) => found.len() > 1,
        Style::NumberAndTitle => counts_up(lines, &found) && head_long_texts(lines, &found),
        Style::Number => counts_up(lines, &found) && head_texts(&found),
        Style::Capitals | Style::SetApart => head_long_texts(lines, &found),
    };
    is_plausible.then_some(found)
}

fn has_style(lines: &[Line], index: usize, style: Style) -> bool {
    let line = &lines[index];
    let text = line.undecorated();
    let follows_gap = line.blanks_above > 0 || line.starts_page || is_rule(&lines[index - 1]);
    let stands_apart = follows_gap && has_blank_below(lines, index);
    if !line.is_short() || text.starts_with(char::is_lowercase) && !stands_apart {
        return false;
    }
    // In a file with a line for each paragraph, a heading may have no blank lines around it.
    let starts_paragraph = follows_gap || lines[index - 1].ends_sentence();
    let next = lines.get(index + 1);
    let runs_on = !has_blank_below(lines, index)
        && next.is_some_and(|next| next.text.starts_with(char::is_lowercase));
    match style {
        Style::Labelled => starts_paragraph && !runs_on && is_labelled(text, stands_apart),
        Style::Named => starts_paragraph && !runs_on && is_named_chapter(text),
        Style::Underlined(mark) => {
            let is_underline = |next: &Line| {
                next.blanks_above == 0 && is_rule(next) && next.text.starts_with(mark)
            };
            follows_gap && !is_rule(line) && next.is_some_and(is_underline)
        }
        Style::NumberAndTitle => {
            stands_apart && split_number(text).is_some_and(|(_, title)| is_title(title))
        }
        Style::Number => {
            follows_gap && split_number(text).is_some_and(|(_, title)| title.is_empty())
        }
        Style::Capitals => stands_apart && is_title(text) && is_capitals(text) && text != "THE END",
        Style::SetApart => {
            let is_set_apart = line.blanks_above > 1 || index == 0;
            stands_apart && is_set_apart && is_title(text) && !line.ends_sentence()
        }
    }
}

/// Tells "Chapter 3: The Door" from "Chapter 3 was the best."
fn is_labelled(text: &str, stands_apart: bool) -> bool {
    let Some(label) = label(text) else {
        return false;
    };
    let rest = label.rest.trim_start();
    let title = rest.trim_start_matches(TITLE_SEPARATORS).trim_start();
    let has_separator = title.len() < rest.len();
    if title.is_empty() || (has_separator && stands_apart) {
        return true;
    }
    let is_sentence = title.ends_with(['.', '。']) && !is_capitals(title);
    let starts_as_title = title.starts_with(|c: char| c.is_alphanumeric() || "\"“‘'".contains(c))
        && (has_separator || !title.starts_with(char::is_lowercase));
    let has_gap = has_separator || label.rest.starts_with(char::is_whitespace);
    starts_as_title && !is_sentence && (has_gap || stands_apart) && !title.ends_with([',', ';'])
}

/// The number that a line starts with, and the title after its punctuation.
fn split_number(text: &str) -> Option<(u32, &str)> {
    let (numeral, title) = text.split_once(TITLE_SEPARATORS).unwrap_or((text, ""));
    let title = title.trim_start_matches(TITLE_SEPARATORS).trim_start();
    Some((number(numeral.trim_end())?, title))
}

fn is_title(text: &str) -> bool {
    let ends_as_prose = text.ends_with([',', ';', ':', '"', '”', '。'])
        || (text.ends_with(['.', '!']) && !is_capitals(text));
    text.starts_with(|c: char| c.is_alphabetic() && !c.is_lowercase())
        && text.chars().count() <= MAX_TITLE_CHARACTERS
        && !ends_as_prose
}

fn is_capitals(text: &str) -> bool {
    text.chars().filter(|c| c.is_uppercase()).count() > 1 && !text.contains(char::is_lowercase)
}

fn is_rule(line: &Line) -> bool {
    line.text.len() >= 3 && line.text.chars().all(|c| "=-~*_".contains(c))
}

/// Whether there are several numbers, and nearly all are 1 or one more than the number before.
fn counts_up(lines: &[Line], found: &[usize]) -> bool {
    let numbers: Vec<_> = found
        .iter()
        .filter_map(|&index| Some(split_number(lines[index].undecorated())?.0))
        .collect();
    let steps = numbers.windows(2);
    let rising = steps.clone().filter(|pair| pair[1] == pair[0] + 1).count();
    let restarts = steps.filter(|pair| pair[1] == 1).count();
    rising > 0 && 10 * (rising + restarts) >= 8 * (numbers.len() - 1)
}

/// Whether there is text between the lines.
fn head_texts(found: &[usize]) -> bool {
    found.windows(2).all(|pair| pair[1] > pair[0] + 1)
}

/// Whether there are several lines, and at least half have a chapter's worth of text below them.
fn head_long_texts(lines: &[Line], found: &[usize]) -> bool {
    let ends = found.iter().skip(1).copied().chain([lines.len()]);
    let is_long = |&(start, end): &(&usize, usize)| {
        let bytes: usize = lines[start + 1..end]
            .iter()
            .map(|line| line.text.len())
            .sum();
        bytes >= MIN_CHAPTER_BYTES
    };
    let long_count = found.iter().zip(ends).filter(is_long).count();
    long_count > 1 && 2 * long_count >= found.len()
}

/// The heading that starts at `start`, with its underline or a title on the next line. `lines`
/// ends where the next heading starts.
fn heading_at(lines: &[Line], start: usize) -> Heading {
    let mut title = lines[start].undecorated().to_owned();
    let mut end = start + 1;
    if let Some(next) = lines.get(end)
        && is_bare(&title)
        && has_blank_below(lines, end)
        && end + 1 < lines.len()
        && is_subtitle(next)
    {
        title = with_title(&title, next.undecorated());
        end += 1;
    }
    if lines.get(end).is_some_and(is_rule) {
        end += 1;
    }
    Heading {
        lines: start..end,
        title,
    }
}

fn is_subtitle(line: &Line) -> bool {
    let text = line.undecorated();
    is_title(text) && (line.blanks_above == 0 || is_capitals(text) || !line.ends_sentence())
}
