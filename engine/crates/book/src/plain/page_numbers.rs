//! Finds the page numbers that are left in a text from a scan or a PDF file.

use std::sync::LazyLock;

use regex::Regex;

use super::line::{Line, has_blank_below};

/// A line that can only be a page number, such as "Page 3 of 9", "- 3 -" or "[Pg 3]".
static MARKED: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi) ^ (?:
        [\[(]? (?: page | pg\.? | p\. | seite | página | стр\.? ) \s* [0-9]{1,4}
            (?: \s* (?: of | von | sur | de | / ) \s* [0-9]{1,4} )? [\])]?
        | [-–—]+ \s* [0-9]{1,4} \s* [-–—]+
        | [\[{] [0-9]{1,4} [\]}]
    ) $";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The least text between two numbers for them to be pages, and not a list of numbers.
const MIN_PAGE_BYTES: usize = 40;
/// Blank pages and plates have no number.
const MAX_STEP: u32 = 3;

/// A line that is only digits.
struct Number {
    index: usize,
    value: u32,
    /// The length of the text since the number before it.
    bytes_before: usize,
}

/// For each line, whether it is a page number. A bare number is one if it is at a page break, if
/// it interrupts a sentence, or if it goes on from a number a page earlier. `are_chapters` says
/// that numbers which go on from each other head the text's chapters instead.
pub fn find(lines: &[Line], are_chapters: bool) -> Vec<bool> {
    let mut is_page_number: Vec<_> = lines
        .iter()
        .map(|line| line.is_short() && MARKED.is_match(line.text))
        .collect();
    let numbers = bare_numbers(lines);
    for number in &numbers {
        is_page_number[number.index] = is_at_page_break(lines, number.index)
            || (stands_apart(lines, number.index) && interrupts_sentence(lines, number.index));
    }
    if are_chapters {
        return is_page_number;
    }
    for (earlier, later) in numbers.iter().zip(numbers.iter().skip(1)) {
        let step = later.value.saturating_sub(earlier.value);
        if (1..=MAX_STEP).contains(&step) && later.bytes_before >= MIN_PAGE_BYTES {
            is_page_number[earlier.index] = true;
            is_page_number[later.index] = true;
        }
    }
    is_page_number
}

/// Whether the bare numbers look like chapters' numbers: they count from 1, and lie between
/// sentences and not at page breaks.
pub fn could_be_chapters(lines: &[Line]) -> bool {
    let numbers = bare_numbers(lines);
    let heads_its_text = |number: &Number| {
        number.index + 1 < lines.len()
            && !lines[number.index + 1].starts_page
            && !interrupts_sentence(lines, number.index)
    };
    numbers.first().is_some_and(|first| first.value == 1) && numbers.iter().all(heads_its_text)
}

/// Numbers of four digits are left alone, since those are years.
fn bare_numbers(lines: &[Line]) -> Vec<Number> {
    let mut numbers = Vec::new();
    let mut bytes_before = 0;
    for (index, line) in lines.iter().enumerate() {
        let is_digits = line.text.len() <= 3 && line.text.bytes().all(|c| c.is_ascii_digit());
        match line.text.parse() {
            Ok(value) if is_digits => numbers.push(Number {
                index,
                value,
                bytes_before: std::mem::take(&mut bytes_before),
            }),
            _ => bytes_before += line.text.len(),
        }
    }
    numbers
}

fn is_at_page_break(lines: &[Line], index: usize) -> bool {
    lines[index..].iter().take(2).any(|line| line.starts_page)
}

fn stands_apart(lines: &[Line], index: usize) -> bool {
    lines[index].blanks_above > 0 && has_blank_below(lines, index)
}

/// Whether a sentence goes on from the line above `index` to the line below it.
pub fn interrupts_sentence(lines: &[Line], index: usize) -> bool {
    let (Some(above), Some(below)) = (lines[..index].last(), lines.get(index + 1)) else {
        return false;
    };
    !above.ends_sentence() && below.text.starts_with(char::is_lowercase)
}
