//! Resampling as torchaudio does it by default, for models whose encoders must get the samples that
//! their publisher's did. It is slow: run it in [`Io::blocking`](crate::Io::blocking).

use std::f64::consts::PI;

/// The zero crossings on each side of the windowed sinc.
const ZERO_CROSSINGS: f64 = 6.0;
/// The cut-off, as a share of the lower Nyquist frequency.
const ROLL_OFF: f64 = 0.99;

/// Gives `ceil(len × to / from)` samples. The input is zero outside its range.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Vec<f32> {
    if from == to {
        return samples.into();
    }
    let divisor = greatest_common_divisor(from, to);
    let from = (from / divisor) as usize;
    let to = (to / divisor) as usize;
    let cut_off = ROLL_OFF * from.min(to) as f64 / from as f64;
    let half_width = (ZERO_CROSSINGS / cut_off).ceil() as usize;

    // An output falls at one of `to` phases between two inputs, and each phase has its own filter.
    let mut filters: Vec<Vec<f64>> = Vec::with_capacity(to);
    for phase in 0..to {
        let offset = |tap: usize| tap as f64 - half_width as f64 - phase as f64 / to as f64;
        let taps = (0..2 * half_width + 2).map(|tap| windowed_sinc(offset(tap), cut_off));
        filters.push(taps.collect());
    }

    let mut padded = vec![0.0; half_width];
    padded.extend_from_slice(samples);
    let count = (samples.len() * to).div_ceil(from);
    let mut output = Vec::with_capacity(count);
    for index in 0..count {
        let inputs = &padded[index * from / to..];
        let filter = &filters[index * from % to];
        let terms = inputs
            .iter()
            .zip(filter)
            .map(|(&sample, tap)| f64::from(sample) * tap);
        output.push(terms.sum::<f64>() as f32);
    }
    output
}

/// A low-pass filter under a Hann window, at `offset` input samples from its centre.
fn windowed_sinc(offset: f64, cut_off: f64) -> f64 {
    let t = cut_off * offset;
    if t == 0.0 {
        return cut_off;
    }
    if t.abs() >= ZERO_CROSSINGS {
        return 0.0;
    }
    let window = (PI * t / (2.0 * ZERO_CROSSINGS)).cos().powi(2);
    cut_off * (PI * t).sin() / (PI * t) * window
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
