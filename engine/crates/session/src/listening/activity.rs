//! Tells where a piece of speech has sound and where it is silent.

use std::ops::Range;

const FRAME_SECONDS: f64 = 0.01;
/// The share of frames that are louder than the level from which silence is judged.
const LOUD_SHARE: f64 = 0.05;
/// A frame is silent if its power is below this share of the loud frames', which is -30 dB.
const SILENT_RATIO: f32 = 1e-3;
/// A frame below this power is silent however quiet the others are. It is -60 dB of full scale.
const SILENT_POWER: f32 = 1e-6;

/// Which frames of some audio have sound.
pub struct Activity {
    has_sound: Vec<bool>,
    frame_seconds: f64,
    seconds: f64,
}

impl Activity {
    pub fn of(samples: &[f32], rate: u32) -> Self {
        let frame_length = (f64::from(rate) * FRAME_SECONDS).ceil() as usize;
        let powers: Vec<f32> = samples.chunks(frame_length).map(power).collect();
        let mut sorted = powers.clone();
        sorted.sort_by(|left, right| right.total_cmp(left));
        let loud = sorted.get((sorted.len() as f64 * LOUD_SHARE) as usize);
        let threshold = loud.map_or(SILENT_POWER, |loud| SILENT_POWER.max(loud * SILENT_RATIO));
        Self {
            has_sound: powers.iter().map(|&power| power > threshold).collect(),
            frame_seconds: frame_length as f64 / f64::from(rate),
            seconds: samples.len() as f64 / f64::from(rate),
        }
    }

    /// The length of all the audio.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// How many of the seconds in `span` have sound.
    pub fn sound_within(&self, span: Range<f64>) -> f64 {
        let frame_at =
            |time: f64| ((time / self.frame_seconds).round() as usize).min(self.has_sound.len());
        let start = frame_at(span.start);
        let frames = &self.has_sound[start..frame_at(span.end).max(start)];
        frames.iter().filter(|&&has_sound| has_sound).count() as f64 * self.frame_seconds
    }

    pub fn is_all_silent(&self) -> bool {
        !self.has_sound.contains(&true)
    }

    /// The stretches with no sound, in seconds and in order.
    pub fn silences(&self) -> Vec<Range<f64>> {
        let mut silences = Vec::new();
        let mut start = 0.0;
        for frames in self.has_sound.chunk_by(|left, right| left == right) {
            let end = self
                .seconds
                .min(start + frames.len() as f64 * self.frame_seconds);
            if !frames[0] {
                silences.push(start..end);
            }
            start = end;
        }
        silences
    }
}

/// The variance of the samples, so that a constant offset is no sound.
fn power(frame: &[f32]) -> f32 {
    let count = frame.len() as f32;
    let mean = frame.iter().sum::<f32>() / count;
    frame
        .iter()
        .map(|sample| (sample - mean).powi(2))
        .sum::<f32>()
        / count
}
