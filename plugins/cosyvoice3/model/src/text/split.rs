//! The publisher's sentences, and its rule for packing them into pieces.

use super::Script;

/// A piece is closed once it is longer than `FULL` and the next sentence would take it past
/// `OVERFULL`.
const FULL: usize = 60;
const OVERFULL: usize = 80;
/// Shorter pieces are avoided: a last one joins the one before.
pub(super) const SHORT: usize = 20;

/// A text, and where its sentences end.
pub(super) struct Sentences {
    text: String,
    /// The byte after each sentence.
    ends: Vec<usize>,
}

impl Sentences {
    /// As the publisher splits: the text gains a last stop, and keeps only the first of each run of
    /// stops.
    pub(super) fn tidied(text: &str, script: Script) -> Self {
        let stop = if script == Script::Chinese {
            '。'
        } else {
            '.'
        };
        Self::split(text.chars().chain([stop]), script, true)
    }

    /// Splits at the same stops, and keeps every character.
    pub(super) fn verbatim(text: &str, script: Script) -> Self {
        Self::split(text.chars(), script, false)
    }

    fn split(chars: impl Iterator<Item = char>, script: Script, tidies: bool) -> Self {
        let stops = if script == Script::Chinese {
            "。？！；：、.?!;"
        } else {
            ".?!;:"
        };
        let mut text = String::new();
        let mut ends = Vec::new();
        let mut chars = chars.peekable();
        while let Some(c) = chars.next() {
            let is_before_digit =
                c.is_ascii() && chars.peek().is_some_and(|next| next.is_numeric());
            let in_number = is_before_digit && (!tidies || text.ends_with(char::is_numeric));
            if in_number || !stops.contains(c) {
                text.push(c);
                continue;
            }
            let follows_stop = ends.last().copied().unwrap_or(0) == text.len();
            if follows_stop {
                ends.pop();
            }
            if !(follows_stop && tidies) {
                text.push(c);
            }
            if !text.is_empty() {
                if let Some(quote) = chars.next_if(|next| matches!(next, '"' | '”')) {
                    text.push(quote);
                }
                ends.push(text.len());
            }
        }
        if ends.last() != Some(&text.len()) {
            ends.push(text.len());
        }
        Self { text, ends }
    }

    /// Groups the sentences into pieces, which are measured with `length`.
    pub(super) fn pack(&self, length: impl Fn(&str) -> usize) -> Vec<&str> {
        let mut starts = vec![0];
        let mut ends = self.ends.as_slice();
        loop {
            let start = starts[starts.len() - 1];
            let length_through = |sentence: usize| length(&self.text[start..ends[sentence]]);
            let closes =
                |last: usize| length_through(last + 1) > OVERFULL && length_through(last) > FULL;
            let Some(last) = first_where(ends.len() - 1, closes) else {
                break;
            };
            starts.push(ends[last]);
            ends = &ends[last + 1..];
        }
        if starts.len() > 1 && length(&self.text[starts[starts.len() - 1]..]) < SHORT {
            starts.pop();
        }
        starts.push(self.text.len());
        starts
            .windows(2)
            .map(|piece| &self.text[piece[0]..piece[1]])
            .collect()
    }
}

/// The first index under `count` from which `holds` is true. Token counts don't add up across
/// sentences, so each try counts a whole piece: doubling and then halving keeps the tries few, and
/// none far past the answer.
fn first_where(count: usize, holds: impl Fn(usize) -> bool) -> Option<usize> {
    let mut low = 0;
    let mut high = count;
    while low < high {
        let index = (2 * low).min(low.midpoint(high));
        if holds(index) {
            high = index;
        } else {
            low = index + 1;
        }
    }
    (low < count).then_some(low)
}
