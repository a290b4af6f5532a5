//! Test signals, and the tests that go through a whole encoder.

mod bytes;
mod ffmpeg;

use std::f64::consts::TAU;

use crate::Encoder;

pub fn tone(hertz: f64, rate: u32, length: usize) -> Vec<f32> {
    (0..length)
        .map(|index| (0.5 * (TAU * hertz * index as f64 / f64::from(rate)).sin()) as f32)
        .collect()
}

/// Harmonics of a rising pitch, in syllables that start sharply.
pub fn voice(rate: u32, length: usize) -> Vec<f32> {
    let sample = |index: usize| {
        let time = index as f64 / f64::from(rate);
        let phase = TAU * (140.0 * time + 30.0 * time * time);
        let harmonics: f64 = (1..=10)
            .map(|k| (f64::from(k) * phase + 1.0).sin() / f64::from(k))
            .sum();
        (0.3 * harmonics * (-15.0 * (time % 0.23)).exp()) as f32
    };
    (0..length).map(sample).collect()
}

pub fn power(samples: &[f32]) -> f32 {
    samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32
}

/// In decibels.
pub fn snr(expected: &[f32], actual: &[f32]) -> f32 {
    let noise: Vec<f32> = expected
        .iter()
        .zip(actual)
        .map(|(expected, actual)| expected - actual)
        .collect();
    10.0 * (power(expected) / power(&noise)).log10()
}

fn in_chunks(mut encoder: Encoder, samples: &[f32], chunk: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = samples
        .chunks(chunk)
        .flat_map(|chunk| encoder.push(chunk).unwrap())
        .collect();
    let ending = encoder.finish().unwrap();
    bytes.extend(ending.tail);
    bytes[..ending.head.len()].copy_from_slice(&ending.head);
    bytes
}
