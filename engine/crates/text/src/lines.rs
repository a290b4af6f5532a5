//! Tells the line ends that wrap a paragraph from the line ends that finish one.

use crate::chars::{LINE_ENDS, PARAGRAPH_SEPARATOR, SOFT_HYPHEN, append_spaced, is_cjk, is_wide};
use crate::hyphens::{Joint, joint};

const FORM_FEED: char = '\u{c}';
const SENTENCE_ENDS: &str = ".!?…:。｡．！？：।॥؟۔։።។။།";
/// What may follow the punctuation that ends a sentence.
const CLOSERS: &str = "\"')]*_”’»“« 」』）";
/// A line of more columns that stops in mid-sentence was wrapped, whatever the file is like.
const MAX_HEADING_WIDTH: usize = 50;
/// No file is taken to be wrapped at fewer columns.
const MIN_WRAP_WIDTH: usize = 20;
/// Editors usually wrap at no more columns than this.
const MAX_USUAL_WRAP_WIDTH: usize = 100;

/// Gives each paragraph as one line with single spaces, and a blank line between paragraphs.
pub fn unwrap_lines(text: &str) -> String {
    let lines = non_blank_lines(text);
    let Some(first) = lines.first() else {
        return String::new();
    };
    let layout = Layout::infer(&lines);
    let mut unwrapped = first.text.clone();
    for (above, line) in lines.iter().zip(&lines[1..]) {
        if !layout.is_same_paragraph(above, line) {
            unwrapped.push_str("\n\n");
            unwrapped.push_str(&line.text);
        } else if above.ends_within_word() {
            append_after_dash(&mut unwrapped, &line.text);
        } else {
            append_spaced(&mut unwrapped, &line.text);
        }
    }
    unwrapped.replace(SOFT_HYPHEN, "")
}

/// Adds the line that follows a hyphen or a dash. A hyphen that only broke a word is dropped.
fn append_after_dash(text: &mut String, line: &str) {
    if let Some(before) = text.strip_suffix(['-', '‐'])
        && before.ends_with(char::is_alphabetic)
        && line.starts_with(char::is_alphabetic)
    {
        match joint(before, line) {
            Joint::Nothing => text.truncate(before.len()),
            Joint::Hyphen => {}
            Joint::HyphenAndSpace => text.push(' '),
        }
    }
    text.push_str(line);
}

struct Line {
    /// The words, with single spaces between them.
    text: String,
    /// The columns before the first word.
    indent: usize,
    /// The columns up to the end of the last word, with the indent.
    width: usize,
    follows_blank: bool,
}

fn non_blank_lines(text: &str) -> Vec<Line> {
    let text = text
        .replace("\r\n", "\n")
        .replace(PARAGRAPH_SEPARATOR, "\n\n");
    let mut lines = Vec::new();
    let mut follows_blank = false;
    for line in text.split(LINE_ENDS) {
        let words: Vec<&str> = line.split_whitespace().collect();
        if words.is_empty() {
            // A page may end anywhere in a paragraph, so a page break is not a blank line.
            if !line.contains(FORM_FEED) && !lines.is_empty() {
                follows_blank = true;
            }
            continue;
        }
        let line = line.trim_start_matches(FORM_FEED).trim_end();
        let indent_bytes = line.len() - line.trim_start().len();
        lines.push(Line {
            text: words.join(" "),
            indent: columns(&line[..indent_bytes]),
            width: columns(line),
            follows_blank,
        });
        follows_blank = false;
    }
    lines
}

fn columns(text: &str) -> usize {
    text.chars().map(|c| if is_wide(c) { 2 } else { 1 }).sum()
}

impl Line {
    fn ends_sentence(&self) -> bool {
        let bare = self.text.trim_end_matches(|c| CLOSERS.contains(c));
        bare.is_empty() || bare.ends_with(|c| SENTENCE_ENDS.contains(c))
    }

    fn ends_within_word(&self) -> bool {
        match self.text.strip_suffix(['-', '‐', '—']) {
            Some(before_dash) => before_dash.ends_with(char::is_alphanumeric),
            None => self.text.ends_with(SOFT_HYPHEN),
        }
    }

    /// The text up to the first place where a line may wrap: a space, or after a CJK character.
    fn first_word(&self) -> &str {
        let word = self.text.split(' ').next().unwrap_or_default();
        word.split_inclusive(is_cjk).next().unwrap_or_default()
    }

    fn is_list_item(&self) -> bool {
        let marker = self.first_word();
        match marker.strip_suffix(['.', ')']) {
            Some(number) => number.len() <= 2 && number.parse::<u8>().is_ok(),
            None => matches!(marker, "-" | "*" | "•"),
        }
    }
}

/// What a whole file shows about how its paragraphs are set.
struct Layout {
    /// The width at which the file is wrapped, if it is wrapped.
    wrap_width: Option<usize>,
    /// The smallest indent.
    margin: usize,
    has_blank_lines: bool,
}

impl Layout {
    fn infer(lines: &[Line]) -> Self {
        Self {
            wrap_width: infer_wrap_width(lines),
            margin: lines.iter().map(|line| line.indent).min().unwrap_or(0),
            has_blank_lines: lines.iter().any(|line| line.follows_blank),
        }
    }

    fn is_same_paragraph(&self, above: &Line, line: &Line) -> bool {
        let is_in_list = line.is_list_item() && (above.is_list_item() || above.text.ends_with(':'));
        if line.follows_blank || is_in_list {
            return false;
        }
        let starts_in_lowercase = line.text.starts_with(char::is_lowercase);
        let width_with_next_word = above.width + 1 + columns(line.first_word());
        // Some editors even out their lines, and so wrap a line that is only three quarters full.
        // That is safe to allow for where something else marks the paragraphs.
        let is_nearly_full = self
            .wrap_width
            .is_some_and(|width| width_with_next_word * 4 > width * 3);
        if !above.ends_sentence() {
            return starts_in_lowercase
                || is_nearly_full
                || above.width > MAX_HEADING_WIDTH
                || above.text.ends_with(SOFT_HYPHEN);
        }

        let Some(wrap_width) = self.wrap_width else {
            return false;
        };
        let is_too_wide_to_be_wrapped = above.width > wrap_width + wrap_width / 4;
        if is_too_wide_to_be_wrapped {
            return false;
        }
        if starts_in_lowercase {
            return true;
        }
        if self.has_blank_lines {
            is_nearly_full && line.indent <= above.indent
        } else {
            width_with_next_word > wrap_width && line.indent == self.margin
        }
    }
}

fn infer_wrap_width(lines: &[Line]) -> Option<usize> {
    // Only a line with another line directly below can have been wrapped.
    let mut candidates: Vec<&Line> = lines
        .windows(2)
        .filter(|pair| !pair[1].follows_blank)
        .map(|pair| &pair[0])
        .collect();
    candidates.sort_by_key(|line| line.width);
    // The 90th percentile passes over the widest lines, which may be addresses or rows of a table.
    let width = candidates.get(candidates.len() * 9 / 10)?.width;
    // A line of under two thirds of that width says nothing about wrapping.
    candidates.retain(|line| line.width * 3 >= width * 2);

    // Wrapping takes no notice of sentences, so a line that stops in mid-sentence is evidence of
    // wrapping. At a width that editors use, one such line in eight will do.
    let mid_sentence = candidates
        .iter()
        .filter(|line| !line.ends_sentence())
        .count();
    let one_in = if width <= MAX_USUAL_WRAP_WIDTH { 8 } else { 3 };
    let is_wrapped = mid_sentence * one_in > candidates.len();
    (is_wrapped && width >= MIN_WRAP_WIDTH).then_some(width)
}
