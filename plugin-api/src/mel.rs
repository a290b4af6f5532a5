//! Mel spectrograms, as librosa's filters and PyTorch's STFT make them. They are slow Rust: run them in
//! [`Io::blocking`](crate::Io::blocking).

use std::f64::consts::TAU;

use realfft::RealFftPlanner;

use crate::{Error, Result, Rows, require};

/// With a periodic Hann window, and triangular filters of equal area on Slaney's scale from 0 Hz.
#[derive(Clone, Copy, Debug)]
pub struct Mel {
    /// Of the samples, in Hz.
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
    /// A row of bands for each hop. `before` maps a bin's power to what the filters sum, and `after` each sum. It fails
    /// unless there are more samples than `padding`.
    pub fn apply(
        &self,
        samples: &[f32],
        before: impl Fn(f64) -> f64,
        after: impl Fn(f64) -> f64,
    ) -> Result<Rows> {
        let (count, padding) = (samples.len(), self.padding);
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
        let (fft, filters) = (
            RealFftPlanner::new().plan_fft_forward(self.window),
            self.filters(),
        );
        let (mut frame, mut spectrum, mut bands) =
            (fft.make_input_vec(), fft.make_output_vec(), Vec::new());
        for window in padded.windows(self.window).step_by(self.hop) {
            frame
                .iter_mut()
                .zip(window.iter().zip(&hann))
                .for_each(|(slot, (sample, weight))| *slot = sample * weight);
            fft.process(&mut frame, &mut spectrum)
                .map_err(Error::failed)?;
            let band = |filter: &Vec<(usize, f64)>| {
                filter
                    .iter()
                    .map(|&(bin, weight)| weight * before(spectrum[bin].norm_sqr()))
                    .sum()
            };
            bands.extend(filters.iter().map(|filter| after(band(filter)) as f32));
        }
        Ok(Rows::floats(self.bands, bands))
    }

    /// Whisper's features: logarithms within 8 decades of the loudest, scaled to about ±1, and without the last frame.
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

    /// Each band's bins, with their weights.
    fn filters(&self) -> Vec<Vec<(usize, f64)>> {
        let step = 6.4f64.ln() / 27.0;
        let top = if self.top_hz < 1000.0 {
            self.top_hz * 3.0 / 200.0
        } else {
            15.0 + (self.top_hz / 1000.0).ln() / step
        };
        let edge = |index: usize| match top * index as f64 / (self.bands + 1) as f64 {
            mel @ ..15.0 => mel * 200.0 / 3.0,
            mel => 1000.0 * (step * (mel - 15.0)).exp(),
        };
        let filter = |band: usize| {
            let [low, middle, high] = [band, band + 1, band + 2].map(edge);
            let weight = |bin: usize| {
                let hz = bin as f64 * f64::from(self.sample_rate) / self.window as f64;
                ((hz - low) / (middle - low)).min((high - hz) / (high - middle)) * 2.0
                    / (high - low)
            };
            (0..=self.window / 2)
                .map(|bin| (bin, weight(bin)))
                .filter(|(_, weight)| *weight > 0.0)
                .collect()
        };
        (0..self.bands).map(filter).collect()
    }
}
