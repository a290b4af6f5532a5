//! A look-ahead limiter for true peaks, which may lie between two samples.

use std::f32::consts::PI;

/// The gain starts to fall this long before a peak.
const ATTACK_SECONDS: f32 = 0.005;
/// The time constant with which the gain returns after a peak.
const RELEASE_SECONDS: f32 = 0.04;
/// The waveform is computed at this many points from one sample to the next. BS.1770 takes four at
/// 48 kHz, and models have about half that rate.
const PHASES: usize = 8;
/// The samples on each side of a point that its interpolation reads.
const HALF_TAPS: usize = 16;
/// Between two samples that are both under this share of the ceiling, speech has no peak to limit.
const SAFE_SHARE: f32 = 1.0 / 3.0;

/// Keeps true peaks at or below a ceiling, and leaves audio that is far from any peak as it is.
///
/// It gives as many samples as it takes, and the same ones however the input is cut into chunks.
pub(crate) struct Limiter {
    ceiling: f32,
    /// For each tap of the interpolation filter, its weight in each phase.
    taps: [[f32; PHASES]; 2 * HALF_TAPS],
    /// The share of a peak's reduction that applies at each distance before the peak.
    attack: Vec<f32>,
    /// The share of the reduction that is left after one sample.
    release: f32,
    /// The last `HALF_TAPS` samples that were given, and then those that are held back.
    samples: Vec<f32>,
    /// For each held sample that has been examined, the share that must be taken off it.
    reductions: Vec<f32>,
    /// The share that was taken off the last sample that was given.
    reduction: f32,
}

impl Limiter {
    pub(crate) fn new(rate: u32, ceiling_db: f32) -> Self {
        let attack_length = (ATTACK_SECONDS * rate as f32).ceil() as usize;
        let attack = (0..attack_length)
            .map(|distance| raised_cosine(distance as f32 / attack_length as f32))
            .collect();
        Self {
            ceiling: amplitude(ceiling_db),
            taps: std::array::from_fn(|tap| std::array::from_fn(|phase| weight(tap, phase))),
            attack,
            release: (-1.0 / (RELEASE_SECONDS * rate as f32)).exp(),
            samples: vec![0.0; HALF_TAPS],
            reductions: Vec::new(),
            reduction: 0.0,
        }
    }

    /// Gives the samples that no later peak can affect.
    pub(crate) fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        self.samples.extend_from_slice(samples);
        self.examine();
        self.give(self.reductions.len().saturating_sub(self.attack.len()))
    }

    /// Gives the last samples, as if silence followed them.
    pub(crate) fn finish(mut self) -> Vec<f32> {
        self.samples.extend([0.0; HALF_TAPS]);
        self.examine();
        self.give(self.reductions.len())
    }

    /// Finds the reduction for each sample that has enough samples after it.
    fn examine(&mut self) {
        let examinable = self.samples.len().saturating_sub(2 * HALF_TAPS);
        let first = self.reductions.len();
        self.reductions.resize(examinable, 0.0);
        for index in first..examinable {
            let peak = self.peak_after(index);
            if peak <= self.ceiling {
                continue;
            }
            let needed = 1.0 - self.ceiling / peak;
            let earlier = self.reductions[..=index].iter_mut().rev();
            for (reduction, share) in earlier.zip(&self.attack) {
                *reduction = reduction.max(needed * share);
            }
        }
    }

    /// The height of the waveform from the held sample at `index` up to the next sample.
    fn peak_after(&self, index: usize) -> f32 {
        let window = &self.samples[index + 1..][..2 * HALF_TAPS];
        let higher_sample = window[HALF_TAPS - 1].abs().max(window[HALF_TAPS].abs());
        if higher_sample < SAFE_SHARE * self.ceiling {
            return higher_sample;
        }
        let mut points = [0.0; PHASES];
        for (sample, weights) in window.iter().zip(&self.taps) {
            for (point, weight) in points.iter_mut().zip(weights) {
                *point += sample * weight;
            }
        }
        points.into_iter().map(f32::abs).fold(0.0, f32::max)
    }

    fn give(&mut self, count: usize) -> Vec<f32> {
        let mut output = self.samples[HALF_TAPS..][..count].to_vec();
        for (sample, needed) in output.iter_mut().zip(self.reductions.drain(..count)) {
            let released = self.reduction * self.release;
            // A reduction that decayed for ever would become a denormal number, which is slow.
            let released = if released < f32::EPSILON {
                0.0
            } else {
                released
            };
            self.reduction = needed.max(released);
            *sample *= 1.0 - self.reduction;
        }
        self.samples.drain(..count);
        output
    }
}

/// The factor by which a gain in decibels multiplies samples.
pub(crate) fn amplitude(decibels: f32) -> f32 {
    10f32.powf(decibels / 20.0)
}

/// Falls from 1 to 0 as `position` goes from 0 to 1.
fn raised_cosine(position: f32) -> f32 {
    0.5 + 0.5 * (PI * position).cos()
}

/// A windowed sinc, for the point that lies `phase / PHASES` of a sample after the middle tap.
fn weight(tap: usize, phase: usize) -> f32 {
    let distance = tap as f32 - (HALF_TAPS - 1) as f32 - phase as f32 / PHASES as f32;
    if distance == 0.0 {
        return 1.0;
    }
    let sinc = (PI * distance).sin() / (PI * distance);
    sinc * raised_cosine(distance / HALF_TAPS as f32)
}

#[cfg(test)]
mod tests {
    use ebur128::{EbuR128, Mode};

    use super::*;
    use crate::test_signals::{tone, voice};

    const RATE: u32 = 22_050;

    fn limited(samples: &[f32], chunk_length: usize) -> Vec<f32> {
        let mut limiter = Limiter::new(RATE, -3.0);
        let mut output = Vec::new();
        for chunk in samples.chunks(chunk_length) {
            output.extend(limiter.push(chunk));
        }
        output.extend(limiter.finish());
        output
    }

    fn true_peak_db(samples: &[f32]) -> f64 {
        let mut meter = EbuR128::new(1, RATE, Mode::TRUE_PEAK).unwrap();
        meter.add_frames_f32(samples).unwrap();
        20.0 * meter.true_peak(0).unwrap().log10()
    }

    #[test]
    fn audio_under_the_ceiling_is_unchanged() {
        for length in [0, 1, 20, 5000] {
            let samples = tone(440.0, RATE, length);
            assert_eq!(limited(&samples, 7), samples);
        }
    }

    #[test]
    fn a_peak_between_two_samples_is_limited() {
        // Each sample of this tone is 3 dB below its peak, and under the ceiling.
        let samples = [0.7, 0.7, -0.7, -0.7].repeat(1000);
        assert!(true_peak_db(&samples) > -0.2);
        let peak = true_peak_db(&limited(&samples, 500));
        assert!((peak + 3.0).abs() < 0.15, "{peak}");
    }

    #[test]
    fn loud_speech_is_limited_alike_however_it_is_cut() {
        let samples: Vec<f32> = voice(RATE, 20_000).iter().map(|x| 6.0 * x).collect();
        let whole = limited(&samples, usize::MAX);
        assert_eq!(whole.len(), samples.len());
        assert!((true_peak_db(&whole) + 3.0).abs() < 0.15);
        for chunk_length in [1, 31, 1000] {
            assert!(limited(&samples, chunk_length) == whole);
        }
    }
}
