//! A line of a plain text, with what its surroundings show about it.

/// The most characters in a heading or in an entry of a contents list.
const MAX_SHORT_CHARACTERS: usize = 120;
const SENTENCE_ENDS: [char; 9] = ['.', '!', '?', '…', ':', '。', '！', '？', '—'];
/// What may follow the punctuation that ends a sentence.
const CLOSERS: &str = "\"')]*_”’»“«」』）";
const FORM_FEED: char = '\u{c}';

/// A line that is not blank.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// With its indent.
    pub source: &'a str,
    /// Without the spaces around it.
    pub text: &'a str,
    /// The blank lines above it. The first line counts as having one.
    pub blanks_above: usize,
    /// Whether a form feed is above it or at its start.
    pub starts_page: bool,
}

pub fn lines(text: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    let mut blanks_above = 1;
    let mut starts_page = false;
    for source in text.lines() {
        let text = source.trim();
        let has_form_feed = source.contains(FORM_FEED);
        starts_page |= has_form_feed;
        // Project Gutenberg leaves this where a picture was.
        if text.is_empty() || text == "[Illustration]" {
            blanks_above += usize::from(!has_form_feed);
            continue;
        }
        lines.push(Line {
            source,
            text,
            blanks_above: std::mem::take(&mut blanks_above),
            starts_page: std::mem::take(&mut starts_page),
        });
    }
    lines
}

/// Whether the line at `index` has a blank line below it, or is the last.
pub fn has_blank_below(lines: &[Line], index: usize) -> bool {
    lines
        .get(index + 1)
        .is_none_or(|next| next.blanks_above > 0)
}

impl Line<'_> {
    pub fn is_short(&self) -> bool {
        self.text.chars().nth(MAX_SHORT_CHARACTERS).is_none()
    }

    pub fn ends_sentence(&self) -> bool {
        let bare = self.text.trim_end_matches(|c| CLOSERS.contains(c));
        bare.ends_with(SENTENCE_ENDS)
    }

    /// The text without the stars, rules or underscores that set a heading off.
    pub fn undecorated(&self) -> &str {
        // A single dash starts an item of a list, or a line of dialogue.
        let marks = if self.text.starts_with("--") {
            "*_=~#-"
        } else {
            "*_=~#"
        };
        self.text
            .trim_matches(|c: char| c.is_whitespace() || marks.contains(c))
    }
}
