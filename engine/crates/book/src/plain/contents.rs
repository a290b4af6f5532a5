//! Finds the contents list of a plain text. Its entries give themselves away by ending in page
//! numbers, or by coming again as headings.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::line::Line;
use crate::headings::{is_contents_title, label, number};

/// A page number at the end of a line, after dots or a wide gap.
static PAGE_REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?:(?:\s?[.·…_]){3,}\s*|\s{3,}|\t\s*)(?:[0-9]{1,4}|[ivxlc]{1,7})$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A list has ended after this many lines that do not look like entries.
const MAX_DOUBTFUL_LINES: usize = 3;

/// For each line, whether it belongs to a contents list.
pub fn find(lines: &[Line]) -> Vec<bool> {
    let keys: Vec<_> = lines.iter().map(key).collect();
    let last_lines: HashMap<_, _> = keys.iter().zip(0..).collect();
    let comes_again = |index: usize| keys[index].is_some() && last_lines[&keys[index]] > index;

    let mut is_contents = vec![false; lines.len()];
    let mut start = 0;
    while start < lines.len() {
        let end = if lines[start].is_short() && is_contents_title(lines[start].text) {
            end_of_titled_list(lines, &keys, start, comes_again)
        } else {
            end_of_untitled_list(lines, &keys, start, comes_again)
        };
        is_contents[start..end].fill(true);
        start = end.max(start + 1);
    }
    is_contents
}

/// What an entry and its heading have in common: the label, or else the words without any numbers
/// around them.
fn key(line: &Line) -> Option<String> {
    if !line.is_short() {
        return None;
    }
    let text = line.undecorated();
    let text = label(text).map_or(text, |label| label.text);
    let mut words: Vec<_> = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if label(text).is_none() && words.len() > 1 {
        words.pop_if(|last| last.parse::<u16>().is_ok());
        if words.len() > 1 && number(words[0]).is_some() {
            words.remove(0);
        }
    }
    (!words.is_empty()).then(|| words.join(" ").to_lowercase())
}

/// The line after the last entry under the title at `title`, or `title` if there are no entries.
fn end_of_titled_list(
    lines: &[Line],
    keys: &[Option<String>],
    title: usize,
    comes_again: impl Fn(usize) -> bool,
) -> usize {
    let mut end = title;
    let mut first_key = None;
    let mut seen = HashSet::new();
    for index in title + 1..lines.len() {
        let line = &lines[index];
        let has_page = line.is_short() && PAGE_REFERENCE.is_match(line.text);
        // Chapter numbers may start again in each part, so only the first label ends the list.
        let is_repeat = match label(line.undecorated()) {
            Some(_) => first_key == Some(&keys[index]),
            None => seen.contains(&keys[index]),
        };
        if (is_repeat && !has_page) || index > end + MAX_DOUBTFUL_LINES + 1 || !line.is_short() {
            break;
        }
        // An entry such as "IV. The Storm" may come again as "Chapter IV".
        let first_word = line.text.split(['.', ' ']).next().unwrap_or_default();
        let is_numeral = number(first_word).is_some() && !starts_as_prose(line.text);
        let is_numbered = is_numeral || label(line.undecorated()).is_some();
        let is_in_block = line.blanks_above == 0 || index == title + 1;
        let is_entry_by_form = is_numbered && is_in_block && end.max(title + 1) == index;
        if has_page || comes_again(index) || is_entry_by_form {
            end = index + 1;
            first_key.get_or_insert(&keys[index]);
            seen.insert(&keys[index]);
        } else if is_numbered && !is_in_block {
            break;
        }
    }
    end
}

/// "I" and "One" are numbers, but they also start sentences.
fn starts_as_prose(text: &str) -> bool {
    let rest = text.strip_prefix("I ").or(text.strip_prefix("One "));
    rest.is_some_and(|rest| rest.starts_with(char::is_lowercase))
}

/// The line after a list with no title that starts at `start`, or `start` if there is none. Such a
/// list is headings with no text between them, or lines that end in dots and a page number.
fn end_of_untitled_list(
    lines: &[Line],
    keys: &[Option<String>],
    start: usize,
    comes_again: impl Fn(usize) -> bool,
) -> usize {
    let mut divisions = HashSet::new();
    let mut has_repeated_division = false;
    let mut end = start;
    while let Some(line) = lines.get(end)
        && comes_again(end)
        && (end == start || keys[end] != keys[start])
    {
        let division = match label(line.undecorated()) {
            Some(label) => label.division,
            None if PAGE_REFERENCE.is_match(line.text) && line.text.contains("..") => String::new(),
            None => break,
        };
        has_repeated_division |= !divisions.insert(division);
        end += 1;
    }
    if has_repeated_division { end } else { start }
}
