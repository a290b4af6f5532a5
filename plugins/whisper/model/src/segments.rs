//! Cuts a window's tokens into segments at their timestamps.

use std::ops::Range;

use crate::config::POSITION_SAMPLES;

/// A segment, within its window.
#[derive(Debug, PartialEq)]
pub struct Span {
    /// Which of the window's tokens it has, including its timestamps.
    pub tokens: Range<usize>,
    /// When it is spoken.
    pub samples: Range<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Split {
    pub spans: Vec<Span>,
    /// The samples that the segments account for. The next window begins after them, and so hears
    /// whole the segment that this window cut short.
    pub consumed: usize,
}

/// Splits the tokens of a window that is `length` samples long. `timestamps` has each token's steps
/// of 20 ms, or `None` for a token of text.
pub fn split(timestamps: &[Option<usize>], length: usize) -> Split {
    let sample = |steps: Option<usize>| length.min(steps.unwrap_or(0) * POSITION_SAMPLES);
    // Two timestamps in a row end one segment and begin the next.
    let mut ends = Vec::new();
    for (index, pair) in timestamps.windows(2).enumerate() {
        if matches!(pair, [Some(_), Some(_)]) {
            ends.push(index + 1);
        }
    }
    if ends.is_empty() {
        let last = timestamps
            .iter()
            .flatten()
            .next_back()
            .filter(|&&steps| steps > 0);
        let span = Span {
            tokens: 0..timestamps.len(),
            samples: 0..last.map_or(length, |&steps| sample(Some(steps))),
        };
        return Split {
            spans: vec![span],
            consumed: length,
        };
    }

    // One timestamp at the end says that nothing more is spoken in the window.
    let is_complete = matches!(timestamps, [.., None, Some(_)]);
    if is_complete {
        ends.push(timestamps.len());
    }
    let mut spans = Vec::new();
    let mut first = 0;
    for end in ends {
        spans.push(Span {
            tokens: first..end,
            samples: sample(timestamps[first])..sample(timestamps[end - 1]),
        });
        first = end;
    }
    let last_end = sample(timestamps[first - 1]);
    let consumed = if is_complete || last_end == 0 {
        length
    } else {
        last_end
    };
    Split { spans, consumed }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: usize = 100 * POSITION_SAMPLES;

    fn span(tokens: Range<usize>, steps: Range<usize>) -> Span {
        Span {
            tokens,
            samples: steps.start * POSITION_SAMPLES..steps.end * POSITION_SAMPLES,
        }
    }

    #[test]
    fn a_segment_that_is_cut_short_is_left_for_the_next_window() {
        let found = split(&[Some(0), None, Some(40), Some(45), None], LENGTH);
        assert_eq!(found.spans, [span(0..3, 0..40)]);
        assert_eq!(found.consumed, 40 * POSITION_SAMPLES);
    }

    #[test]
    fn a_lone_last_timestamp_ends_the_window() {
        let found = split(
            &[Some(0), None, Some(40), Some(45), None, Some(120)],
            LENGTH,
        );
        assert_eq!(found.spans, [span(0..3, 0..40), span(3..6, 45..100)]);
        assert_eq!(found.consumed, LENGTH);
    }

    #[test]
    fn text_with_no_timestamps_fills_its_window() {
        let found = split(&[None, None], LENGTH);
        assert_eq!(found.spans, [span(0..2, 0..100)]);
        assert_eq!(found.consumed, LENGTH);
    }
}
