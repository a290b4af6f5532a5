//! Adds what a recogniser has found in each segment to the reply, at the segment's place in it.

use std::collections::VecDeque;
use std::time::Duration;

use descant_text::{Cue, CueLimits, TimedWord, cut_by_words};

use super::event::{Event, FailedSegment, Summary};
use super::tries::Verification;
use crate::listening::SegmentWords;

/// What a recogniser has found in one segment. Each part is `None` unless it was asked for.
#[derive(Default)]
pub struct Review {
    pub words: Option<SegmentWords>,
    pub verification: Option<Verification>,
}

/// Follows a reply's spoken segments as they end.
pub struct Reviews {
    cue_limits: CueLimits,
    segments: usize,
}

impl Reviews {
    pub fn new(cue_limits: CueLimits) -> Self {
        Self {
            cue_limits,
            segments: 0,
        }
    }

    /// Reports a segment. `cue` has all its text, and its times in the reply.
    pub fn add(
        &mut self,
        cue: Cue,
        review: Review,
        summary: &mut Summary,
        events: &mut VecDeque<Event>,
    ) {
        self.segments += 1;
        if let Some(verification) = review.verification {
            summary.verified_segments += 1;
            summary.retries += verification.retries;
            if let Some((fault, heard)) = verification.failure {
                tracing::warn!(
                    fault = fault.name(),
                    "segment {} is sent with a fault",
                    self.segments
                );
                summary.failed_segments.push(FailedSegment {
                    number: self.segments,
                    text: cue.text.clone(),
                    heard,
                    fault,
                    start: cue.start,
                    end: cue.end,
                });
            }
        }
        let Some(words) = review.words else {
            summary.cues.push(cue);
            return;
        };
        let words = placed_in(&cue, words);
        summary
            .cues
            .extend(cut_by_words(&cue, &words, self.cue_limits));
        summary
            .words
            .get_or_insert_default()
            .extend_from_slice(&words);
        events.push_back(Event::Words(words));
    }
}

/// Moves words to their segment's place in the reply, and to the speed that it has there.
fn placed_in(cue: &Cue, segment: SegmentWords) -> Vec<TimedWord> {
    let place = |time: Duration| {
        if time >= segment.length {
            return cue.end;
        }
        cue.start + (cue.end - cue.start).mul_f64(time.div_duration_f64(segment.length))
    };
    let mut words = segment.words;
    for word in &mut words {
        word.start = place(word.start);
        word.end = place(word.end);
    }
    words
}
