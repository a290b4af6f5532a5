//! Cuts sentences further, at commas, semicolons and colons, without waiting for their ends.

use plugin_api::text::Sentences;

use crate::chars::spoken_size;

/// The least spoken size of the letters before a cut.
const MIN_SIZE_BEFORE_CUT: usize = 16;
/// The least spoken size of the letters after a cut.
const MIN_SIZE_AFTER_CUT: usize = 8;
/// Punctuation that ends a clause only before a space, and so not in `1,000` or `12:30`.
const SPACED_PUNCTUATION: &str = ",;:،؛՝";
/// Punctuation that ends a clause with or without a space, unless it stands between two digits.
const UNSPACED_PUNCTUATION: &str = "，、；：､၊፣፤";
const OPENERS: &str = "([<“‘«„¿¡「『（《—";
const CLOSERS: &str = "\"')”’»」』）";

#[derive(Default)]
pub struct Clauses {
    sentences: Sentences,
    /// A copy of the unfinished sentence that `sentences` holds.
    pending: String,
    search: CutSearch,
}

impl Clauses {
    /// Takes one character at a time, so that a cut never depends on how much text came with it.
    pub fn push(&mut self, c: char) -> Vec<String> {
        let mut clauses = Vec::new();
        self.feed(c.encode_utf8(&mut [0; 4]), &mut clauses);
        while let Some(cut) = self.search.advance(&self.pending) {
            // The text after the cut is split afresh, as if it started a sentence.
            let pending = std::mem::take(self).pending;
            clauses.push(pending[..cut].trim_end().into());
            self.feed(&pending[cut..], &mut clauses);
        }
        clauses
    }

    /// Gives the unfinished clause, and starts afresh.
    pub fn finish(&mut self) -> Option<String> {
        std::mem::take(self).sentences.finish()
    }

    /// Passes `text` to the sentence splitter, and adds each sentence that ends to `clauses`.
    fn feed(&mut self, text: &str, clauses: &mut Vec<String>) {
        if self.pending.is_empty() {
            self.pending.push_str(text.trim_start());
        } else {
            self.pending.push_str(text);
        }
        for sentence in self.sentences.push(text) {
            self.pending = self.pending[sentence.len()..].trim_start().into();
            self.search = CutSearch::default();
            clauses.push(sentence);
        }
    }
}

/// Looks for the first place to cut a sentence that is still growing.
#[derive(Default)]
struct CutSearch {
    scanned_bytes: usize,
    /// An offset at which to cut, if enough letters follow.
    candidate: Option<usize>,
    /// The spoken size of the letters since the candidate, or since the start if there is none.
    size: usize,
    /// Whether the scan is within `[...]` or `<|...|>`, which is never cut.
    is_in_tag: bool,
}

impl CutSearch {
    /// Scans the part of `text` that is new, and gives the offset of a cut once that is certain.
    fn advance(&mut self, text: &str) -> Option<usize> {
        for c in text[self.scanned_bytes..].chars() {
            let before = &text[..self.scanned_bytes];
            let may_cut =
                self.candidate.is_none() && self.size >= MIN_SIZE_BEFORE_CUT && !self.is_in_tag;
            if may_cut && is_clause_boundary(before, c) {
                self.candidate = Some(self.scanned_bytes);
                self.size = 0;
            }
            self.scanned_bytes += c.len_utf8();
            match c {
                '[' => self.is_in_tag = true,
                '|' if before.ends_with('<') => self.is_in_tag = true,
                ']' | '>' => self.is_in_tag = false,
                _ if c.is_alphanumeric() => self.size += spoken_size(c),
                _ => {}
            }
            if self.candidate.is_some() && self.size >= MIN_SIZE_AFTER_CUT {
                return self.candidate;
            }
        }
        None
    }
}

/// Whether `before` ends a clause and `next` starts another.
fn is_clause_boundary(before: &str, next: char) -> bool {
    let is_opener = OPENERS.contains(next) || (next == '"' && before.ends_with(' '));
    if !next.is_alphanumeric() && !is_opener {
        return false;
    }
    let clause = before.trim_end().trim_end_matches(|c| CLOSERS.contains(c));
    if let Some(words) = clause.strip_suffix(|c| UNSPACED_PUNCTUATION.contains(c)) {
        let is_within_number = words.ends_with(char::is_numeric) && next.is_numeric();
        return !is_within_number;
    }
    before.ends_with(char::is_whitespace) && clause.ends_with(|c| SPACED_PUNCTUATION.contains(c))
}
