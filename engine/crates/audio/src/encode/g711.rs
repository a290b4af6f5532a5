//! G.711 µ-law and A-law. A sample goes to the nearest level, as in FFmpeg.
//!
//! A code is a sign bit, a 3-bit segment and a 4-bit step within the segment.

use super::codec::{Codec, Error};
use super::pcm::to_i16;

const SIGN_BIT: u8 = 0x80;
const STEPS_PER_SEGMENT: i32 = 16;
const BIAS: i32 = 132;

pub struct G711 {
    /// The points halfway from each level to the next, as 14-bit magnitudes.
    thresholds: [i32; 127],
    /// The bits that are flipped in a positive sample's code.
    inverted_bits: u8,
}

impl G711 {
    pub fn mu_law() -> Self {
        Self::new(0xFF, mu_law_magnitude)
    }

    pub fn a_law() -> Self {
        Self::new(0xD5, a_law_magnitude)
    }

    /// `magnitude` gives the 16-bit level of a segment and a step.
    fn new(inverted_bits: u8, magnitude: fn(i32, i32) -> i32) -> Self {
        let level = |code: i32| magnitude(code / STEPS_PER_SEGMENT, code % STEPS_PER_SEGMENT);
        let thresholds = std::array::from_fn(|code| {
            let code = code as i32;
            // Dividing by 8 takes the mean and drops two bits. Adding 4 rounds the result.
            (level(code) + level(code + 1) + 4) / 8
        });
        Self {
            thresholds,
            inverted_bits,
        }
    }

    fn encode(&self, sample: f32) -> u8 {
        let value = i32::from(to_i16(sample) >> 2);
        let code = self
            .thresholds
            .partition_point(|&threshold| threshold <= value.abs()) as u8;
        let sign = if value < 0 { SIGN_BIT } else { 0 };
        code ^ self.inverted_bits ^ sign
    }
}

fn mu_law_magnitude(segment: i32, step: i32) -> i32 {
    ((8 * step + BIAS) << segment) - BIAS
}

fn a_law_magnitude(segment: i32, step: i32) -> i32 {
    if segment == 0 {
        16 * step + 8
    } else {
        (8 * step + BIAS) << segment
    }
}

impl Codec for G711 {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        Ok(samples.iter().map(|&sample| self.encode(sample)).collect())
    }
}
