//! The clip's three spectrograms. Each resamples the original clip, and is slow enough to need a
//! worker.

use std::f64::consts::TAU;

use plugin_api::mel::Mel;
use plugin_api::resample::resample;
use plugin_api::{Error, Reference, Result, Rows};
use realfft::RealFftPlanner;

use super::ENCODER_RATE;

/// Both encoders' frames are 25 ms long, and 10 ms apart.
const WINDOW: usize = 400;
const HOP: usize = 160;

const KALDI_BANDS: usize = 80;
const KALDI_FFT_SIZE: usize = 512;
const PRE_EMPHASIS: f64 = 0.97;

/// The log mel that the flow is conditioned on.
pub fn mel(clip: &Reference, mel: Mel) -> Result<Rows> {
    let samples = resample(&clip.samples, clip.sample_rate, mel.sample_rate);
    mel.apply(
        &samples,
        |power| (power + 1e-9).sqrt(),
        |band| band.max(1e-5).ln(),
    )
}

/// How many rows [`mel`] gives.
pub fn mel_frames(clip: &Reference, mel: Mel) -> usize {
    let samples =
        (clip.samples.len() * mel.sample_rate as usize).div_ceil(clip.sample_rate as usize);
    match (samples + 2 * mel.padding).checked_sub(mel.window) {
        Some(spare) => spare / mel.hop + 1,
        None => 0,
    }
}

/// The speech tokenizer's input: Whisper's log mel.
pub fn whisper_mel(clip: &Reference, bands: usize) -> Result<Rows> {
    let mel = Mel {
        sample_rate: ENCODER_RATE,
        window: WINDOW,
        hop: HOP,
        padding: WINDOW / 2,
        bands,
        top_hz: 8000.0,
    };
    mel.whisper(&resample(&clip.samples, clip.sample_rate, ENCODER_RATE))
}

/// The speaker encoder's input: Kaldi's log filter bank, less each band's mean.
pub fn kaldi_bands(clip: &Reference) -> Result<Rows> {
    let bin_positions = kaldi_bin_positions();
    let window = povey_window();
    let fft = RealFftPlanner::new().plan_fft_forward(KALDI_FFT_SIZE);
    let mut padded = fft.make_input_vec();
    let mut spectrum = fft.make_output_vec();
    let mut levels = Vec::new();
    let samples = resample(&clip.samples, clip.sample_rate, ENCODER_RATE);
    for frame in samples.windows(WINDOW).step_by(HOP) {
        let mean = frame.iter().copied().map(f64::from).sum::<f64>() / WINDOW as f64;
        let centred = |at: usize| f64::from(frame[at]) - mean;
        padded.fill(0.0);
        for (at, weight) in window.iter().enumerate() {
            padded[at] = weight * (centred(at) - PRE_EMPHASIS * centred(at.saturating_sub(1)));
        }
        fft.process(&mut padded, &mut spectrum)
            .map_err(Error::failed)?;

        // Each bin is shared between the two triangles whose peaks it lies between.
        let mut sums = [0.0; KALDI_BANDS + 2];
        for (bin, &position) in spectrum.iter().zip(&bin_positions) {
            if position > 0.0 {
                sums[position as usize] += (1.0 - position.fract()) * bin.norm_sqr();
                sums[position as usize + 1] += position.fract() * bin.norm_sqr();
            }
        }
        for sum in &sums[1..=KALDI_BANDS] {
            levels.push(sum.max(f32::EPSILON.into()).ln());
        }
    }
    Ok(Rows::floats(KALDI_BANDS, subtract_band_means(&levels)))
}

/// Each FFT bin's position among the triangular filters, whose peaks are at 1 to [`KALDI_BANDS`].
fn kaldi_bin_positions() -> Vec<f64> {
    let to_mel = |hz: f64| 1127.0 * (hz / 700.0).ln_1p();
    let low = to_mel(20.0);
    let high = to_mel(f64::from(ENCODER_RATE) / 2.0);
    let position = |bin: usize| {
        let hz = bin as f64 * f64::from(ENCODER_RATE) / KALDI_FFT_SIZE as f64;
        (to_mel(hz) - low) / (high - low) * (KALDI_BANDS + 1) as f64
    };
    (0..KALDI_FFT_SIZE / 2).map(position).collect()
}

/// Kaldi's default window: a symmetric Hann window to the power of 0.85.
fn povey_window() -> Vec<f64> {
    let hann = |at: usize| 0.5 - 0.5 * (TAU * at as f64 / (WINDOW - 1) as f64).cos();
    (0..WINDOW).map(|at| hann(at).powf(0.85)).collect()
}

fn subtract_band_means(levels: &[f64]) -> Vec<f32> {
    let frames = levels.len() / KALDI_BANDS;
    let mut means = Vec::new();
    for band in 0..KALDI_BANDS {
        let sum: f64 = levels.iter().skip(band).step_by(KALDI_BANDS).sum();
        means.push(sum / frames as f64);
    }
    let mut centred = Vec::with_capacity(levels.len());
    for frame in levels.chunks(KALDI_BANDS) {
        for (level, mean) in frame.iter().zip(&means) {
            centred.push((level - mean) as f32);
        }
    }
    centred
}
