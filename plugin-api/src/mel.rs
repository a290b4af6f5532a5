//! Mel spectrograms, as librosa's filters and PyTorch's STFT make them. They are slow Rust: run
//! them in [`Io::blocking`](crate::Io::blocking).

use std::f64::consts::TAU;

use realfft::RealFftPlanner;

use crate::{Error, Result, Rows, require};

/// The settings of a mel spectrogram. It has a periodic Hann window, and triangular filters of
/// equal area on Slaney's scale from 0 Hz.
#[derive(Clone, Copy, Debug)]
pub struct Mel {
    /// The rate of the samples, in Hz.
    pub sample_rate: u32,
    /// The samples in one frame, which is also the size of the FFT.
    pub window: usize,
    /// The samples from the start of one frame to that of the next.
    pub hop: usize,
    /// The samples that are reflected at each end.
    pub padding: usize,
    /// The channels of the result.
    pub bands: usize,
    /// Where the highest filter ends.
    pub top_hz: f64,
}

impl Mel {
    /// A row of bands for each hop. `before` maps a bin's power to what the filters sum, and
    /// `after` each sum. It fails unless there are more samples than `padding`.
    pub fn apply(
        &self,
        samples: &[f32],
        before: impl Fn(f64) -> f64,
        after: impl Fn(f64) -> f64,
    ) -> Result<Rows> {
        let count = samples.len();
        let padding = self.padding;
        require!(
            count > padding,
            "{count} samples are too few to reflect {padding}"
        );
        let order = (1..=padding)
            .rev()
            .chain(0..count)
            .chain((count - 1 - padding..count - 1).rev());
        let padded: Vec<_> = order.map(|at| f64::from(samples[at])).collect();

        let hann: Vec<_> = (0..self.window)
            .map(|at| 0.5 - 0.5 * (TAU * at as f64 / self.window as f64).cos())
            .collect();
        let fft = RealFftPlanner::new().plan_fft_forward(self.window);
        let filters: Vec<_> = (0..self.bands).map(|band| self.filter(band)).collect();
        let mut frame = fft.make_input_vec();
        let mut spectrum = fft.make_output_vec();
        let mut bands = Vec::new();
        for window in padded.windows(self.window).step_by(self.hop) {
            for (slot, (sample, weight)) in frame.iter_mut().zip(window.iter().zip(&hann)) {
                *slot = sample * weight;
            }
            fft.process(&mut frame, &mut spectrum)
                .map_err(Error::failed)?;
            for filter in &filters {
                let terms = filter
                    .iter()
                    .map(|&(bin, weight)| weight * before(spectrum[bin].norm_sqr()));
                bands.push(after(terms.sum()) as f32);
            }
        }
        Ok(Rows::floats(self.bands, bands))
    }

    /// Whisper's features: logarithms within 8 decades of the loudest, scaled to about ±1, and
    /// without the last frame.
    pub fn whisper(&self, samples: &[f32]) -> Result<Rows> {
        let frames = self.apply(samples, |power| power, |band| band.max(1e-10).log10())?;
        let levels = &frames.as_floats()?[..frames.len().saturating_sub(1) * self.bands];
        let floor = levels.iter().copied().fold(f32::MIN, f32::max) - 8.0;
        Ok(Rows::floats(
            self.bands,
            levels
                .iter()
                .map(|level| (level.max(floor) + 4.0) / 4.0)
                .collect(),
        ))
    }

    /// The FFT bins that one band sums, each with its weight.
    fn filter(&self, band: usize) -> Vec<(usize, f64)> {
        let top = hz_to_mel(self.top_hz);
        let edge = |index: usize| mel_to_hz(top * index as f64 / (self.bands + 1) as f64);
        let [low, middle, high] = [band, band + 1, band + 2].map(edge);
        let mut weights = Vec::new();
        for bin in 0..=self.window / 2 {
            let hz = bin as f64 * f64::from(self.sample_rate) / self.window as f64;
            let rising = (hz - low) / (middle - low);
            let falling = (high - hz) / (high - middle);
            let weight = rising.min(falling) * 2.0 / (high - low);
            if weight > 0.0 {
                weights.push((bin, weight));
            }
        }
        weights
    }
}

/// Slaney's scale is linear below this frequency, and logarithmic above.
const KNEE_HZ: f64 = 1000.0;
const KNEE_MEL: f64 = 15.0;

/// The logarithm of the ratio between frequencies that are one mel apart, above the knee.
fn log_step() -> f64 {
    6.4f64.ln() / 27.0
}

fn hz_to_mel(hz: f64) -> f64 {
    if hz < KNEE_HZ {
        hz * 3.0 / 200.0
    } else {
        KNEE_MEL + (hz / KNEE_HZ).ln() / log_step()
    }
}

fn mel_to_hz(mel: f64) -> f64 {
    if mel < KNEE_MEL {
        mel * 200.0 / 3.0
    } else {
        KNEE_HZ * (log_step() * (mel - KNEE_MEL)).exp()
    }
}
