//! Finds when each word of a window is spoken.
//!
//! While the decoder predicts a token, its alignment heads attend to the audio of that token. The
//! words are read letter by letter, since a word's own token also covers the pause before it, and
//! so gives times that are twice as far off. Last, the words beside a pause are moved to its edges.

mod path;
mod spelling;
mod words;

use std::ops::Range;

use plugin_api::transcription::{TranscriptSegment, Word};
use plugin_api::{Io, Result};

use self::path::Matches;
use self::spelling::Spelling;
pub use self::words::split_words;
use crate::config::{POSITION_SAMPLES, SAMPLE_RATE, seconds};
use crate::loudness::pauses;
use crate::network::{Network, Window};
use crate::vocabulary::Vocabulary;

const MILLISECOND: usize = SAMPLE_RATE / 1000;
/// A word that seems to begin this close to a pause begins at the pause's end.
const SNAP_DISTANCE: usize = 120 * MILLISECOND;
/// A word may sound for this long after the attention has left its last letter.
const MAX_RELEASE: usize = 200 * MILLISECOND;

/// How far the alignment heads attend after the start of the letter that they predict.
fn attention_lag(alignment_heads: &[(usize, usize)]) -> usize {
    /// The heads of `whisper-tiny`, which were measured to be much later than those of the others.
    const LATE_HEADS: [(usize, usize); 6] = [(2, 2), (3, 0), (3, 2), (3, 3), (3, 4), (3, 5)];
    if alignment_heads == LATE_HEADS {
        160 * MILLISECOND
    } else {
        40 * MILLISECOND
    }
}

/// The words of a segment that was decoded, with their probabilities and no times yet. `logprobs`
/// has one for each of the segment's tokens.
pub fn decoded_words(
    vocabulary: &Vocabulary,
    segment: &TranscriptSegment,
    logprobs: &[f32],
) -> Result<Vec<Word>> {
    let mut byte_probabilities = Vec::new();
    for (&token, logprob) in segment.tokens.iter().zip(logprobs) {
        let length = byte_probabilities.len() + vocabulary.bytes(&[token])?.len();
        byte_probabilities.resize(length, logprob.exp());
    }
    let mut byte_probabilities = byte_probabilities.into_iter();
    let mut words = Vec::new();
    for text in split_words(&segment.text) {
        let sum: f32 = byte_probabilities.by_ref().take(text.len()).sum();
        words.push(Word {
            text: text.into(),
            probability: sum / text.len() as f32,
            ..Word::default()
        });
    }
    Ok(words)
}

/// Times the words of one window.
pub struct WordTimer<'a> {
    pub io: &'a Io,
    pub network: &'a Network,
    /// It must have its alignment keys.
    pub window: &'a Window,
    /// The part of the window's audio that holds the words.
    pub samples: &'a [f32],
    /// The window's first sample in the recording.
    pub start: usize,
    /// The tokens that say what the decoder writes.
    pub task: Vec<i32>,
}

impl WordTimer<'_> {
    /// Sets the times of the segments' words. Each segment then lasts from its first word to its
    /// last.
    pub async fn time_segments(&self, segments: &mut [TranscriptSegment]) -> Result<()> {
        let words = segments.iter().flat_map(|segment| &segment.words);
        let texts: Vec<_> = words.map(|word| word.text.as_str()).collect();
        if texts.is_empty() {
            return Ok(());
        }
        let mut times = self.time_words(&texts).await?.into_iter();
        for segment in segments {
            for (word, time) in segment.words.iter_mut().zip(&mut times) {
                word.start = seconds(self.start + time.start);
                word.end = seconds(self.start + time.end);
            }
            if let (Some(first), Some(last)) = (segment.words.first(), segment.words.last()) {
                segment.start = first.start;
                segment.end = last.end;
            }
        }
        Ok(())
    }

    /// The samples of each word, within the window.
    async fn time_words(&self, words: &[&str]) -> Result<Vec<Range<usize>>> {
        let Self {
            io,
            network,
            window,
            samples,
            ..
        } = *self;
        let max_tokens = network.config.max_target_positions / 4;
        let spelling = io
            .blocking(|| Spelling::new(&network.vocabulary, words, max_tokens))
            .await?;
        let queries = spelling.queries(io, network, window, &self.task).await?;
        io.blocking(|| {
            let positions = samples.len().div_ceil(POSITION_SAMPLES);
            let firsts =
                Matches::new(&queries, &window.alignment_keys, positions)?.first_positions();
            let lag = attention_lag(&network.alignment_heads);
            let sample = |token: usize| (firsts[token] * POSITION_SAMPLES).saturating_sub(lag);
            let mut times: Vec<_> = spelling
                .letters
                .iter()
                .map(|letters| sample(letters.start)..sample(letters.end))
                .collect();
            let pauses = pauses(samples);
            snap_starts(&mut times, &pauses, samples.len());
            settle_ends(&mut times, &pauses, samples.len());
            Ok(times)
        })
        .await
    }
}

/// Has the word that begins nearest to each pause begin at the pause's end.
fn snap_starts(times: &mut [Range<usize>], pauses: &[Range<usize>], length: usize) {
    for pause in pauses.iter().filter(|pause| pause.end < length) {
        let distance = |time: &Range<usize>| {
            time.start
                .abs_diff(time.start.clamp(pause.start, pause.end))
        };
        // Of the words that seem to begin inside the pause, the last one is meant.
        let nearest = times
            .iter_mut()
            .min_by_key(|time| 5 * distance(time) + time.start.abs_diff(pause.end));
        if let Some(time) = nearest
            && distance(time) <= SNAP_DISTANCE
        {
            time.start = pause.end;
        }
    }
    let mut earliest = 0;
    for time in times {
        time.start = time.start.max(earliest);
        earliest = time.start;
    }
}

/// Has each word last until the next one begins, or until the speaker pauses.
fn settle_ends(times: &mut [Range<usize>], pauses: &[Range<usize>], length: usize) {
    let mut next_start = length;
    for time in times.iter_mut().rev() {
        let last_letter_end = time.end.max(time.start);
        let mut end = next_start.min(last_letter_end + MAX_RELEASE);
        let is_after_word = |pause: &&Range<usize>| pause.start > time.start && pause.end >= end;
        if let Some(pause) = pauses.iter().find(is_after_word) {
            end = end.min(pause.start);
        }
        time.end = end;
        next_start = time.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_samples(milliseconds: &[Range<usize>]) -> Vec<Range<usize>> {
        let scale = |range: &Range<usize>| range.start * MILLISECOND..range.end * MILLISECOND;
        milliseconds.iter().map(scale).collect()
    }

    #[test]
    fn words_touch_unless_the_speaker_pauses() {
        let mut times = in_samples(&[100..400, 480..900, 1300..1800]);
        let pauses = in_samples(&[0..200, 950..1500, 1900..2000]);
        let length = 2000 * MILLISECOND;
        snap_starts(&mut times, &pauses, length);
        settle_ends(&mut times, &pauses, length);
        assert_eq!(times, in_samples(&[200..480, 480..950, 1500..1900]));
    }
}
