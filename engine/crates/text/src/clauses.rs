//! Cuts sentences further, at commas, semicolons and colons, without waiting for their ends.

use plugin_api::text::Sentences;

use crate::letters::size;

/// The least size of the letters before a cut, and after it.
const SHORTEST_HEAD: usize = 16;
const SHORTEST_TAIL: usize = 8;
/// These end a clause only before a space, so not in `1,000` or `12:30`.
const SPACED_MARKS: &str = ",;:،؛՝";
const MARKS: &str = "，、；：､၊፣፤";
const CLOSERS: &str = "\"')”’»」』）";

#[derive(Default)]
pub struct Clauses {
    sentences: Sentences,
    /// A copy of what `sentences` holds.
    open: String,
    search: Search,
}

impl Clauses {
    /// One character at a time, so that a cut never depends on how much text came with it.
    pub fn push(&mut self, c: char) -> Vec<String> {
        let mut clauses = Vec::new();
        self.feed(c.encode_utf8(&mut [0; 4]), &mut clauses);
        while let Some(at) = self.search.go_on(&self.open) {
            let open = std::mem::take(self).open;
            clauses.push(open[..at].trim_end().into());
            self.feed(&open[at..], &mut clauses);
        }
        clauses
    }

    pub fn finish(&mut self) -> Option<String> {
        std::mem::take(self).sentences.finish()
    }

    fn feed(&mut self, text: &str, clauses: &mut Vec<String>) {
        self.open += if self.open.is_empty() {
            text.trim_start()
        } else {
            text
        };
        for sentence in self.sentences.push(text) {
            self.open = self.open[sentence.len()..].trim_start().into();
            self.search = Search::default();
            clauses.push(sentence);
        }
    }
}

#[derive(Default)]
struct Search {
    seen: usize,
    /// A place to cut, if enough follows it.
    place: Option<usize>,
    /// Of the letters since that place, or since the start.
    size: usize,
    is_in_tag: bool,
}

impl Search {
    fn go_on(&mut self, text: &str) -> Option<usize> {
        for c in text[self.seen..].chars() {
            let before = &text[..self.seen];
            if self.place.is_none()
                && self.size >= SHORTEST_HEAD
                && !self.is_in_tag
                && ends_before(before, c)
            {
                (self.place, self.size) = (Some(self.seen), 0);
            }
            self.seen += c.len_utf8();
            match c {
                '[' => self.is_in_tag = true,
                '|' if before.ends_with('<') => self.is_in_tag = true,
                ']' | '>' => self.is_in_tag = false,
                _ if c.is_alphanumeric() => self.size += size(c),
                _ => {}
            }
            if self.place.is_some() && self.size >= SHORTEST_TAIL {
                return self.place;
            }
        }
        None
    }
}

fn ends_before(before: &str, next: char) -> bool {
    let is_opener = "([<“‘«„¿¡「『（《—".contains(next) || next == '"' && before.ends_with(' ');
    if !next.is_alphanumeric() && !is_opener {
        return false;
    }
    let mut behind = before
        .trim_end()
        .trim_end_matches(|c| CLOSERS.contains(c))
        .chars()
        .rev();
    match behind.next() {
        Some(mark) if MARKS.contains(mark) => {
            !(next.is_numeric() && behind.next().is_some_and(char::is_numeric))
        }
        Some(mark) => before.ends_with(char::is_whitespace) && SPACED_MARKS.contains(mark),
        None => false,
    }
}
