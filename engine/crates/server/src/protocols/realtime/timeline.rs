//! Follows the audio of a spoken reply, to tell which of its words a listener has heard.
//!
//! The start and the end of each segment, which is usually a clause, are known exactly. Within a
//! segment, every letter is taken to last equally long.

use std::time::{Duration, Instant};

use unicode_segmentation::UnicodeSegmentation;

/// A usual pace of speech, for a segment whose end is not known.
const LETTERS_A_SECOND: f64 = 12.0;

#[derive(Clone, Default)]
pub struct Timeline {
    segments: Vec<Segment>,
    /// The length of all the audio so far.
    length: Duration,
    /// When a listener who plays each chunk as soon as possible will run out of audio.
    runs_out: Option<Instant>,
}

#[derive(Clone)]
struct Segment {
    /// The segment's text without its spaces and punctuation. Empty if it is all of the reply.
    letters: String,
    start: Duration,
    has_ended: bool,
}

impl Timeline {
    /// Starts a segment that speaks `text`, or the whole reply if `text` is empty.
    pub fn start_segment(&mut self, text: &str) {
        self.segments.push(Segment {
            letters: letters_of(text),
            start: self.length,
            has_ended: false,
        });
    }

    /// Adds audio that is sent `now`.
    pub fn add_audio(&mut self, length: Duration, now: Instant) {
        self.length += length;
        self.runs_out = Some(self.runs_out.map_or(now, |time| time.max(now)) + length);
    }

    pub fn end_segment(&mut self) {
        if let Some(segment) = self.segments.last_mut() {
            segment.has_ended = true;
        }
    }

    /// The length of all the audio so far.
    pub fn length(&self) -> Duration {
        self.length
    }

    /// The most audio that a listener can have played by `now`.
    pub fn played(&self, now: Instant) -> Duration {
        let unplayed = self
            .runs_out
            .map(|time| time.saturating_duration_since(now));
        self.length.saturating_sub(unplayed.unwrap_or_default())
    }

    /// The start of the reply's `text` that is spoken in the first `time` of the audio. A word counts
    /// once half of it has been spoken.
    pub fn heard<'a>(&self, text: &'a str, time: Duration) -> &'a str {
        let heard_letters = self.letters_heard(&letters_of(text), time);
        let mut letters = 0;
        for (start, word) in text.unicode_word_indices() {
            let length = letters_of(word).chars().count();
            if letters as f64 + length as f64 / 2.0 > heard_letters {
                return text[..start].trim_end();
            }
            letters += length;
        }
        text
    }

    /// How many of the reply's `letters` come before `time`.
    fn letters_heard(&self, letters: &str, time: Duration) -> f64 {
        let mut unspoken = letters;
        let mut heard = 0.0;
        for (index, segment) in self.segments.iter().enumerate() {
            if time <= segment.start {
                break;
            }
            // Text that cannot be spoken, such as a block of code, may lie between two segments.
            let offset = unspoken.find(&segment.letters).unwrap_or(0);
            let (skipped, rest) = unspoken.split_at(offset);
            let count = match segment.letters.chars().count() {
                0 => rest.chars().count(),
                count => count,
            };
            let after = rest.char_indices().nth(count);
            unspoken = after.map_or("", |(offset, _)| &rest[offset..]);

            let end = self
                .segments
                .get(index + 1)
                .map_or(self.length, |next| next.start);
            let mut seconds = (end - segment.start).as_secs_f64();
            if !segment.has_ended {
                seconds = seconds.max(count as f64 / LETTERS_A_SECOND);
            }
            let share = (time - segment.start).as_secs_f64() / seconds;
            heard += skipped.chars().count() as f64 + count as f64 * share.min(1.0);
        }
        heard
    }
}

fn letters_of(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A timeline of segments with these texts and seconds, all of which are sent at `now`.
    fn timeline(segments: &[(&str, u64)], now: Instant) -> Timeline {
        let mut timeline = Timeline::default();
        for &(text, seconds) in segments {
            timeline.end_segment();
            timeline.start_segment(text);
            timeline.add_audio(Duration::from_secs(seconds), now);
        }
        timeline
    }

    #[test]
    fn each_segment_has_its_own_pace_and_unspoken_text_takes_no_time() {
        let text = "One two six, `code` ten  red. Far too much";
        let mut timeline = timeline(&[("One two six,", 6), ("ten red.", 2)], Instant::now());
        timeline.end_segment();
        let heard = |seconds| timeline.heard(text, Duration::from_secs_f64(seconds));
        assert_eq!(heard(0.0), "");
        assert_eq!(heard(2.9), "One");
        assert_eq!(heard(3.1), "One two");
        assert_eq!(heard(6.0), "One two six, `");
        assert_eq!(heard(7.0), "One two six, `code` ten");
        assert_eq!(heard(8.0), "One two six, `code` ten  red.");
    }

    #[test]
    fn an_unfinished_segment_is_spoken_at_a_usual_pace() {
        let text = "Four more bits were sent over this very long wire.";
        let timeline = timeline(&[("", 1)], Instant::now());
        assert_eq!(timeline.heard(text, timeline.length()), "Four more bits");
    }

    #[test]
    fn a_script_with_no_spaces_is_cut_between_characters() {
        let mut timeline = timeline(&[("今天天气很好。", 6)], Instant::now());
        timeline.end_segment();
        assert_eq!(
            timeline.heard("今天天气很好。", Duration::from_secs(2)),
            "今天"
        );
    }

    #[test]
    fn a_listener_hears_nothing_during_an_underrun() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut timeline = timeline(&[("One", 2)], start);
        assert_eq!(timeline.played(after(1)).as_secs(), 1);
        timeline.add_audio(Duration::from_secs(4), after(5));
        assert_eq!(timeline.played(after(6)).as_secs(), 3);
        assert_eq!(timeline.played(after(60)).as_secs(), 6);
    }
}
