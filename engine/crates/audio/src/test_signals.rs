//! Signals and measures that the crate's tests share.

use std::f64::consts::TAU;

/// Samples a function of the time in seconds.
fn sampled(rate: u32, length: usize, signal: impl Fn(f64) -> f64) -> Vec<f32> {
    (0..length)
        .map(|index| signal(index as f64 / f64::from(rate)) as f32)
        .collect()
}

/// A sine at half of full scale.
pub fn tone(hertz: f64, rate: u32, length: usize) -> Vec<f32> {
    sampled(rate, length, |time| 0.5 * (TAU * hertz * time).sin())
}

/// The signal in every fixture: 1.2 s of a sine that rises from 200 Hz to 1400 Hz.
pub fn sweep(rate: u32) -> Vec<f32> {
    sampled(rate, rate as usize * 6 / 5, |time| {
        0.5 * (TAU * (200.0 * time + 500.0 * time * time)).sin()
    })
}

/// Harmonics of a rising pitch, in syllables that start sharply.
pub fn voice(rate: u32, length: usize) -> Vec<f32> {
    sampled(rate, length, |time| {
        let phase = TAU * (140.0 * time + 30.0 * time * time);
        let harmonics: f64 = (1..=10)
            .map(|k| (f64::from(k) * phase + 1.0).sin() / f64::from(k))
            .sum();
        0.3 * harmonics * (-15.0 * (time % 0.23)).exp()
    })
}

/// The mean square.
pub fn power(samples: &[f32]) -> f64 {
    let energy: f64 = samples
        .iter()
        .map(|&sample| f64::from(sample).powi(2))
        .sum();
    energy / samples.len() as f64
}

/// The signal-to-noise ratio in decibels, over the length of `expected`.
pub fn snr(expected: &[f32], actual: &[f32]) -> f64 {
    let noise: Vec<f32> = expected
        .iter()
        .zip(&actual[..expected.len()])
        .map(|(expected, actual)| expected - actual)
        .collect();
    10.0 * (power(expected) / power(&noise)).log10()
}
