//! Tells the line ends that wrap a paragraph from those that end one.

use crate::letters::{append, is_cjk, is_hangul_syllable};

const SOFT_HYPHEN: char = '\u{ad}';
/// In columns. A longer line that stops in mid-sentence was wrapped, whatever the rest of the file is like.
const WIDEST_HEADING: usize = 50;

/// Gives each paragraph as one line with single spaces, and a blank line between paragraphs.
pub fn unwrap_lines(text: &str) -> String {
    let lines = lines(text);
    let layout = Layout::of(&lines);
    let mut unwrapped = String::new();
    for (index, line) in lines.iter().enumerate() {
        match index.checked_sub(1).map(|above| &lines[above]) {
            Some(above) if !layout.joins(above, line) => unwrapped.extend(["\n\n", &line.text]),
            Some(above) if above.ends_within_word() => unwrapped += &line.text,
            _ => append(&mut unwrapped, &line.text),
        }
    }
    unwrapped.replace(SOFT_HYPHEN, "")
}

struct Line {
    text: String,
    indent: usize,
    /// In columns, with the indent.
    width: usize,
    follows_blank: bool,
}

fn lines(text: &str) -> Vec<Line> {
    let text = text.replace("\r\n", "\n").replace('\u{2029}', "\n\n");
    let (mut lines, mut follows_blank) = (Vec::new(), false);
    for line in text.split(['\n', '\r', '\u{b}', '\u{85}', '\u{2028}']) {
        let text = Vec::from_iter(line.split_whitespace()).join(" ");
        if text.is_empty() {
            // A page may end anywhere in a paragraph.
            follows_blank |= !line.contains('\u{c}') && !lines.is_empty();
            continue;
        }
        let line = line.trim_start_matches('\u{c}').trim_end();
        let indent = width(&line[..line.len() - line.trim_start().len()]);
        lines.push(Line {
            text,
            indent,
            width: width(line),
            follows_blank: std::mem::take(&mut follows_blank),
        });
    }
    lines
}

fn width(text: &str) -> usize {
    text.chars()
        .map(|c| {
            if is_cjk(c) || is_hangul_syllable(c) {
                2
            } else {
                1
            }
        })
        .sum()
}

impl Line {
    fn ends_sentence(&self) -> bool {
        let bare = self
            .text
            .trim_end_matches(|c| "\"')]*_”’»“« 」』）".contains(c));
        bare.is_empty() || bare.ends_with(|c| ".!?…:。｡．！？：।॥؟۔։።။។།".contains(c))
    }

    fn ends_within_word(&self) -> bool {
        let stem = self.text.strip_suffix(['-', '‐', '—']);
        self.text.ends_with(SOFT_HYPHEN)
            || stem.is_some_and(|stem| stem.ends_with(char::is_alphanumeric))
    }

    fn first_word(&self) -> &str {
        let word = self.text.split(' ').next().unwrap_or_default();
        word.char_indices()
            .find(|&(_, c)| is_cjk(c))
            .map_or(word, |(at, c)| &word[..at + c.len_utf8()])
    }

    fn is_list_item(&self) -> bool {
        let word = self.first_word();
        let is_number = |number: &str| number.len() < 3 && number.parse::<u8>().is_ok();
        matches!(word, "-" | "*" | "•") || word.strip_suffix(['.', ')']).is_some_and(is_number)
    }
}

struct Layout {
    /// The width at which the file is wrapped, if it is.
    width: Option<usize>,
    margin: usize,
    has_blank_lines: bool,
}

impl Layout {
    fn of(lines: &[Line]) -> Self {
        let mut followed = Vec::from_iter(
            lines
                .windows(2)
                .filter(|pair| !pair[1].follows_blank)
                .map(|pair| &pair[0]),
        );
        followed.sort_by_key(|line| line.width);
        // Not quite the widest line, which may be an address or a row of a table.
        let width = followed
            .get(followed.len() * 9 / 10)
            .map_or(0, |line| line.width);
        followed.retain(|line| line.width * 3 >= width * 2);
        // Wrapping takes no notice of sentences. At a width that editors use, less evidence of it will do.
        let mid_sentence = followed.iter().filter(|line| !line.ends_sentence()).count();
        let is_wrapped = mid_sentence * if width <= 100 { 8 } else { 3 } > followed.len();
        Self {
            width: Some(width).filter(|&width| is_wrapped && width >= 20),
            margin: lines.iter().map(|line| line.indent).min().unwrap_or(0),
            has_blank_lines: lines.iter().any(|line| line.follows_blank),
        }
    }

    fn joins(&self, above: &Line, line: &Line) -> bool {
        if line.follows_blank
            || line.is_list_item() && (above.is_list_item() || above.text.ends_with(':'))
        {
            return false;
        }
        let continues = line.text.starts_with(char::is_lowercase);
        let width_with_word = above.width + 1 + width(line.first_word());
        // Some editors even out their lines. That is safe to allow for where something else marks the paragraphs.
        let is_nearly_full = self
            .width
            .is_some_and(|width| width_with_word * 4 > width * 3);
        if !above.ends_sentence() {
            return continues
                || is_nearly_full
                || above.width > WIDEST_HEADING
                || above.text.ends_with(SOFT_HYPHEN);
        }
        let Some(width) = self.width.filter(|width| above.width <= width + width / 4) else {
            return false;
        };
        match self.has_blank_lines {
            _ if continues => true,
            true => is_nearly_full && line.indent <= above.indent,
            false => width_with_word > width && line.indent == self.margin,
        }
    }
}
