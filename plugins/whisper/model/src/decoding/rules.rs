//! Which tokens may come next in a window's text.

use super::logits::{forbid, largest, log_sum_exp};
use crate::vocabulary::Vocabulary;

/// Forbids the tokens that may not follow `written`.
pub fn apply(vocabulary: &Vocabulary, has_timestamps: bool, written: &[i32], logits: &mut [f32]) {
    for &token in &vocabulary.non_speech {
        logits[token as usize] = f32::NEG_INFINITY;
    }
    if written.is_empty() {
        for &token in &vocabulary.never_first {
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }
    let first_timestamp = vocabulary.first_timestamp as usize;
    forbid(logits, vocabulary.end as usize + 1..first_timestamp);
    if has_timestamps {
        apply_timestamp_rules(vocabulary, written, logits);
    } else {
        forbid(logits, first_timestamp..usize::MAX);
    }
}

/// The text is a list of segments, each between two timestamps, and time never goes back.
fn apply_timestamp_rules(vocabulary: &Vocabulary, written: &[i32], logits: &mut [f32]) {
    let first_timestamp = vocabulary.first_timestamp as usize;
    let is_timestamp = |token: &i32| vocabulary.timestamp(*token).is_some();
    let Some((last, earlier)) = written.split_last() else {
        forbid(logits, 0..first_timestamp);
        if let Some(latest) = vocabulary.max_initial_timestamp {
            forbid(
                logits,
                first_timestamp.saturating_add(latest).saturating_add(1)..usize::MAX,
            );
        }
        return;
    };

    let has_opened_segment = is_timestamp(last) && earlier.last().is_none_or(is_timestamp);
    let has_closed_segment = is_timestamp(last) && !has_opened_segment;
    if has_opened_segment {
        forbid(logits, first_timestamp..usize::MAX);
    }
    if has_closed_segment {
        forbid(logits, 0..vocabulary.end as usize);
    }
    if let Some(&latest) = written.iter().rfind(|token| is_timestamp(token)) {
        // A segment may begin where the one before it ended, but it must have a length.
        let earliest = if has_closed_segment {
            latest
        } else {
            latest + 1
        };
        forbid(logits, first_timestamp..earliest as usize);
    }

    // The belief in a boundary is spread over neighbouring timestamps, so their sum is what counts.
    let (others, timestamps) = logits.split_at(first_timestamp);
    if log_sum_exp(timestamps) > largest(others) {
        forbid(logits, 0..first_timestamp);
    }
}
