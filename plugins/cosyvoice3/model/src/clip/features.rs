//! The clip's three spectrograms. Each is resampled from the original, and each is slow Rust.

use std::f64::consts::TAU;

use plugin_api::mel::Mel;
use plugin_api::resample::resample;
use plugin_api::{Error, Reference, Result, Rows};
use realfft::RealFftPlanner;

use super::ENCODER_RATE;

/// Both encoders' frames are 25 ms long, and 10 ms apart.
const WINDOW: usize = 400;
const HOP: usize = 160;

/// The flow's.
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
    (samples + 2 * mel.padding)
        .checked_sub(mel.window)
        .map_or(0, |spare| spare / mel.hop + 1)
}

/// The speech tokenizer's.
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

/// The speaker encoder's: Kaldi's filter bank, less each band's mean.
pub fn kaldi_bands(clip: &Reference) -> Result<Rows> {
    const BANDS: usize = 80;
    const FFT_SIZE: usize = 512;
    let to_mel = |hz: f64| 1127.0 * (hz / 700.0).ln_1p();
    let (low, high) = (to_mel(20.0), to_mel(f64::from(ENCODER_RATE) / 2.0));
    // Each bin's place among the triangles, whose peaks are at 1 to `BANDS`.
    let place = |bin: usize| {
        (to_mel(bin as f64 * f64::from(ENCODER_RATE) / FFT_SIZE as f64) - low) / (high - low)
            * (BANDS + 1) as f64
    };
    let places: Vec<_> = (0..FFT_SIZE / 2).map(place).collect();
    let povey = |at: usize| (0.5 - 0.5 * (TAU * at as f64 / (WINDOW - 1) as f64).cos()).powf(0.85);
    let window: Vec<_> = (0..WINDOW).map(povey).collect();

    let fft = RealFftPlanner::new().plan_fft_forward(FFT_SIZE);
    let (mut padded, mut spectrum, mut levels) =
        (fft.make_input_vec(), fft.make_output_vec(), Vec::new());
    for frame in resample(&clip.samples, clip.sample_rate, ENCODER_RATE)
        .windows(WINDOW)
        .step_by(HOP)
    {
        let mean = frame.iter().copied().map(f64::from).sum::<f64>() / WINDOW as f64;
        let centred = |at: usize| f64::from(frame[at]) - mean;
        padded.fill(0.0);
        for (at, weight) in window.iter().enumerate() {
            padded[at] = weight * (centred(at) - 0.97 * centred(at.saturating_sub(1)));
        }
        fft.process(&mut padded, &mut spectrum)
            .map_err(Error::failed)?;
        let mut sums = [0.0; BANDS + 2];
        for (bin, place) in spectrum
            .iter()
            .zip(&places)
            .filter(|(_, place)| **place > 0.0)
        {
            sums[*place as usize] += (1.0 - place.fract()) * bin.norm_sqr();
            sums[*place as usize + 1] += place.fract() * bin.norm_sqr();
        }
        levels.extend(
            sums[1..=BANDS]
                .iter()
                .map(|sum| sum.max(f32::EPSILON.into()).ln()),
        );
    }
    let mean = |band: usize| {
        levels.iter().skip(band).step_by(BANDS).sum::<f64>() / (levels.len() / BANDS) as f64
    };
    let means: Vec<_> = (0..BANDS).map(mean).collect();
    Ok(Rows::floats(
        BANDS,
        levels
            .iter()
            .zip(means.iter().cycle())
            .map(|(level, mean)| (level - mean) as f32)
            .collect(),
    ))
}
