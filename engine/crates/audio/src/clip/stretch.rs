//! Chooses the frames of a recording that become its clip.

use std::ops::Range;

use super::phrases::{self, FRAMES_PER_SECOND};
use super::{Change, ClipLength};

/// A silence of more than a second is trimmed from an end, and is avoided within a clip.
const LONG_SILENCE_FRAMES: usize = 100;
/// The silence that is kept on each side of the speech.
const MARGIN_FRAMES: usize = 25;
/// A recording that has to be cut is cut to at most 15 s. Models clone no better from more, and
/// every request would wait while they read it.
const CUT_FRAMES: usize = 1500;
/// A pause of this length has probably ended a sentence.
const SENTENCE_PAUSE_FRAMES: usize = 70;
/// A frame of pause beside a cut is worth this many frames of speech.
const PAUSE_WEIGHT: usize = 5;

/// The frames to keep of those that have these `powers`. `None` keeps them all.
pub fn choose(
    powers: &[f32],
    length: ClipLength,
    is_too_long: bool,
) -> Option<(Range<usize>, Change)> {
    let frames_in = |seconds: f32| seconds * FRAMES_PER_SECOND as f32;
    let min_frames = frames_in(length.min_seconds).ceil() as usize + 1;
    let max_frames = frames_in(length.max_seconds) as usize;
    let cut_frames = CUT_FRAMES.max(min_frames).min(max_frames);
    let max_speech_frames = cut_frames.saturating_sub(2 * MARGIN_FRAMES).max(1);
    let total = powers.len();

    let phrases = phrases::find(powers, max_speech_frames);
    let (Some(first), Some(last)) = (phrases.first(), phrases.last()) else {
        return is_too_long.then_some((0..cut_frames, Change::Cut));
    };
    let mut trimmed = 0..total;
    if first.start > LONG_SILENCE_FRAMES || is_too_long {
        trimmed.start = first.start.saturating_sub(MARGIN_FRAMES);
    }
    if total - last.end > LONG_SILENCE_FRAMES || is_too_long {
        trimmed.end = total.min(last.end + MARGIN_FRAMES);
    }
    if trimmed.len() > max_frames {
        let best = best_stretch(&phrases, total, max_speech_frames);
        return Some((widened(best, min_frames, total), Change::Cut));
    }
    let trimmed = widened(trimmed, min_frames, total);
    (trimmed.len() < total || is_too_long).then_some((trimmed, Change::Trimmed))
}

/// The run of phrases that has the most speech, no long silence, and a clear pause at each end.
fn best_stretch(phrases: &[Range<usize>], total: usize, max_frames: usize) -> Range<usize> {
    // The recording's own start may cut a word too, so it counts only by its silence.
    let pause_before = |index: usize| match index {
        0 => phrases[0].start,
        _ => phrases.get(index).map_or(total, |phrase| phrase.start) - phrases[index - 1].end,
    };
    let worth_of = |pause: usize| (PAUSE_WEIGHT * pause.min(SENTENCE_PAUSE_FRAMES)) as i64;
    let margin_in = |pause: usize| MARGIN_FRAMES.min(pause / 2);

    let mut best = (i64::MIN, 0..0);
    for (first_index, first) in phrases.iter().enumerate() {
        let before = pause_before(first_index);
        let mut worth = worth_of(before);
        for (index, last) in phrases.iter().enumerate().skip(first_index) {
            if last.end - first.start > max_frames {
                break;
            }
            let after = pause_before(index + 1);
            worth += last.len() as i64;
            if worth + worth_of(after) > best.0 {
                let frames = first.start - margin_in(before)..last.end + margin_in(after);
                best = (worth + worth_of(after), frames);
            }
            worth -= 2 * after.saturating_sub(LONG_SILENCE_FRAMES) as i64;
        }
    }
    best.1
}

/// `frames`, with as many of their neighbours as make `min_frames`.
fn widened(frames: Range<usize>, min_frames: usize, total: usize) -> Range<usize> {
    let end = frames.end.max(frames.start + min_frames).min(total);
    frames.start.min(end.saturating_sub(min_frames))..end
}
