//! Cuts a segment's subtitle into cues that are short enough to read, at punctuation if it can.

use std::ops::Range;
use std::time::Duration;

use super::split::{OPENERS, word_ranges};
use super::written::TimedWord;
use crate::chars::is_wide;
use crate::subtitles::Cue;

const SENTENCE_ENDS: &str = ".!?…。！？।؟";
const CLAUSE_ENDS: &str = ",;:—–)，、；：）،";
/// What one more cue costs, where a cue with nothing in it costs 1 for its emptiness.
const CUE_COST: f64 = 1.0;
/// One more line costs more than any cuts, so a cue has as few lines as it can.
const LINE_COST: f64 = 100.0;
const CLAUSE_CUT_COST: f64 = 0.2;
const PHRASE_CUT_COST: f64 = 1.5;

/// How much one cue may hold. A single word that is over a limit is a cue by itself.
#[derive(Clone, Copy, Debug)]
pub struct CueLimits {
    /// The characters in a line. A Chinese, Japanese or Korean character counts as two.
    pub line_length: usize,
    /// The lines in a cue.
    pub lines: usize,
    /// The time from the start of a cue's first word to the end of its last.
    pub duration: Duration,
}

impl Default for CueLimits {
    fn default() -> Self {
        Self {
            line_length: 42,
            lines: 2,
            duration: Duration::from_secs(7),
        }
    }
}

/// Cuts `cue` into cues within the `limits`. `words` are what [`written_words`] gave for its text.
///
/// [`written_words`]: super::written_words
pub fn cut_by_words(cue: &Cue, words: &[TimedWord], limits: CueLimits) -> Vec<Cue> {
    let units = units(&cue.text);
    if units.is_empty() || units.len() != words.len() {
        return vec![cue.clone()];
    }
    let cost = |range: Range<usize>| {
        let duration = words[range.end - 1]
            .end
            .saturating_sub(words[range.start].start);
        let units = &units[range];
        let fits = duration <= limits.duration && fewest_lines(units, limits) <= limits.lines;
        fits.then(|| CUE_COST + raggedness(units, limits.line_length * limits.lines))
    };
    let to_cue = |range: Range<usize>| Cue {
        start: words[range.start].start,
        end: words[range.end - 1].end,
        text: wrap(&units[range], limits),
    };
    let parts = cheapest_parts(units.len(), cost);
    parts.into_iter().map(to_cue).collect()
}

/// A word with the tags and punctuation around it, which stay on one line.
struct Unit {
    text: String,
    columns: usize,
    has_space_after: bool,
}

fn units(text: &str) -> Vec<Unit> {
    let ranges = word_ranges(text);
    let mut units = Vec::new();
    let mut start = 0;
    for (index, word) in ranges.iter().enumerate() {
        let end = match ranges.get(index + 1) {
            Some(next) => word.end + closing_length(&text[word.end..next.start]),
            None => text.len(),
        };
        let parts: Vec<&str> = text[start..end].split_whitespace().collect();
        let joined = parts.join(" ");
        units.push(Unit {
            columns: joined.chars().map(|c| 1 + usize::from(is_wide(c))).sum(),
            text: joined,
            has_space_after: text[start..end].ends_with(char::is_whitespace),
        });
        start = end;
    }
    units
}

/// How much of the `gap` between two words belongs to the first.
fn closing_length(gap: &str) -> usize {
    let mut openers = gap.match_indices(|c| OPENERS.contains(c));
    let opener = openers.find(|(at, _)| !gap[*at..].starts_with("</"));
    opener.map_or(gap.len(), |(at, _)| at)
}

/// The columns that `units` take on one line.
fn width(units: &[Unit]) -> usize {
    let letters: usize = units.iter().map(|unit| unit.columns).sum();
    let all_but_last = &units[..units.len() - 1];
    letters
        + all_but_last
            .iter()
            .filter(|unit| unit.has_space_after)
            .count()
}

fn fewest_lines(units: &[Unit], limits: CueLimits) -> usize {
    let mut lines = 1;
    let mut used = 0;
    for unit in units {
        if used > 0 && used + unit.columns > limits.line_length {
            lines += 1;
            used = 0;
        }
        used += unit.columns + usize::from(unit.has_space_after);
    }
    lines
}

/// How badly `units` fill `capacity` columns, and how bad a place their end is for a cut.
fn raggedness(units: &[Unit], capacity: usize) -> f64 {
    let emptiness = 1.0 - (width(units) as f64 / capacity as f64).min(1.0);
    let last = &units[units.len() - 1].text;
    let punctuation = &last[last.trim_end_matches(|c: char| !c.is_alphanumeric()).len()..];
    let cut_cost = if punctuation.contains(|c| SENTENCE_ENDS.contains(c)) {
        0.0
    } else if punctuation.contains(|c| CLAUSE_ENDS.contains(c)) {
        CLAUSE_CUT_COST
    } else {
        PHRASE_CUT_COST
    };
    emptiness * emptiness + cut_cost
}

fn wrap(units: &[Unit], limits: CueLimits) -> String {
    let cost = |range: Range<usize>| {
        let line = &units[range];
        (width(line) <= limits.line_length)
            .then(|| LINE_COST + raggedness(line, limits.line_length))
    };
    let mut lines = Vec::new();
    for range in cheapest_parts(units.len(), cost) {
        let mut line = String::new();
        for unit in &units[range] {
            line.push_str(&unit.text);
            if unit.has_space_after {
                line.push(' ');
            }
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

/// Divides `count` items into the parts whose costs have the least sum. `cost` gives `None` for a
/// part that is too long, which is allowed only if it is a single item.
fn cheapest_parts(count: usize, cost: impl Fn(Range<usize>) -> Option<f64>) -> Vec<Range<usize>> {
    // For each number of items: the least cost of that many, and where their last part starts.
    let mut best = vec![(0.0, 0)];
    for end in 1..=count {
        let alone = cost(end - 1..end).unwrap_or_default();
        let mut cheapest = (best[end - 1].0 + alone, end - 1);
        for start in (0..end - 1).rev() {
            let Some(part_cost) = cost(start..end) else {
                break;
            };
            if best[start].0 + part_cost < cheapest.0 {
                cheapest = (best[start].0 + part_cost, start);
            }
        }
        best.push(cheapest);
    }

    let mut parts = Vec::new();
    let mut end = count;
    while end > 0 {
        let (_, start) = best[end];
        parts.push(start..end);
        end = start;
    }
    parts.reverse();
    parts
}
