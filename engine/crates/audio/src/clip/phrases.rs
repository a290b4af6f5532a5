//! Finds the phrases in a recording, which are the stretches of sound between its pauses.

use std::ops::Range;

pub const FRAMES_PER_SECOND: usize = 100;
/// A shorter gap lies within a word, or between two words that are spoken together.
const MIN_PAUSE_FRAMES: usize = 18;
/// A shorter sound between two pauses is a click, such as that of the record button.
const MIN_PHRASE_FRAMES: usize = 12;
/// A frame is silent if it is 30 dB below the loud ones.
const SILENT_SHARE: f32 = 1e-3;
/// In a noisy room a frame is also silent within 6 dB of the background, but never within 15 dB of
/// the loud frames.
const ABOVE_BACKGROUND: f32 = 4.0;
const MAX_SILENT_SHARE: f32 = 0.03;
/// A phrase that has to be split is split at its quietest stretch of this length.
const DIP_FRAMES: usize = 8;

/// Measures the power of each frame of audio that comes in pieces.
pub struct Powers {
    rate: usize,
    sample_count: usize,
    frame: Vec<f32>,
    powers: Vec<f32>,
}

impl Powers {
    pub fn new(rate: u32) -> Self {
        Self {
            rate: rate as usize,
            sample_count: 0,
            frame: Vec::new(),
            powers: Vec::new(),
        }
    }

    pub fn push(&mut self, samples: &[f32]) {
        for &sample in samples {
            self.frame.push(sample);
            self.sample_count += 1;
            if self.sample_count * FRAMES_PER_SECOND >= (self.powers.len() + 1) * self.rate {
                self.powers.push(variance(&self.frame));
                self.frame.clear();
            }
        }
    }

    pub fn sample_count(&self) -> usize {
        self.sample_count
    }

    /// The powers of the whole frames.
    pub fn finish(self) -> Vec<f32> {
        self.powers
    }
}

/// The power without any constant offset, which is no sound.
fn variance(frame: &[f32]) -> f32 {
    let count = frame.len() as f32;
    let mean = frame.iter().sum::<f32>() / count;
    let squares = frame.iter().map(|sample| (sample - mean).powi(2));
    squares.sum::<f32>() / count
}

/// The frames of each phrase, in order. None is longer than `max_frames`.
pub fn find(powers: &[f32], max_frames: usize) -> Vec<Range<usize>> {
    let threshold = silence_threshold(powers);
    let mut phrases: Vec<Range<usize>> = Vec::new();
    for frame in (0..powers.len()).filter(|&frame| powers[frame] > threshold) {
        match phrases.last_mut() {
            Some(last) if frame - last.end < MIN_PAUSE_FRAMES => last.end = frame + 1,
            _ => phrases.push(frame..frame + 1),
        }
    }
    phrases.retain(|phrase| phrase.len() >= MIN_PHRASE_FRAMES);

    let mut short_phrases = Vec::new();
    for mut phrase in phrases {
        while phrase.len() > max_frames {
            let dip = quietest_frame(
                powers,
                phrase.start + max_frames / 2..phrase.start + max_frames,
            );
            short_phrases.push(phrase.start..dip);
            phrase.start = dip;
        }
        short_phrases.push(phrase);
    }
    short_phrases
}

/// The loud level is that of the loudest second, since most of a recording may be silence.
fn silence_threshold(powers: &[f32]) -> f32 {
    let mut sorted = powers.to_vec();
    sorted.sort_by(|left, right| right.total_cmp(left));
    let Some(&loud) = sorted.get((sorted.len() / 20).min(FRAMES_PER_SECOND)) else {
        return 0.0;
    };
    let background = sorted[sorted.len() * 9 / 10];
    let in_noise = (background * ABOVE_BACKGROUND).min(loud * MAX_SILENT_SHARE);
    in_noise.max(loud * SILENT_SHARE)
}

fn quietest_frame(powers: &[f32], frames: Range<usize>) -> usize {
    let sums = powers[frames.clone()]
        .windows(DIP_FRAMES)
        .map(|dip| dip.iter().sum::<f32>());
    let quietest = sums
        .enumerate()
        .min_by(|(_, left), (_, right)| left.total_cmp(right));
    quietest.map_or(frames.end, |(offset, _)| {
        frames.start + offset + DIP_FRAMES / 2
    })
}
