//! G.711 µ-law and A-law. A sample goes to the nearest level, as in FFmpeg.
//!
//! A code is a sign bit, a 3-bit segment and a 4-bit step within the segment.

use super::codec::{Codec, Error};
use super::pcm::to_i16;

const SIGN_BIT: u8 = 0x80;
const STEPS_PER_SEGMENT: i32 = 16;
const BIAS: i32 = 132;
const MU_LAW_INVERTED_BITS: u8 = 0xFF;
const A_LAW_INVERTED_BITS: u8 = 0xD5;

pub struct G711 {
    /// The points halfway from each level to the next, as 14-bit magnitudes.
    thresholds: [i32; 127],
    /// The bits that are flipped in a positive sample's code.
    inverted_bits: u8,
}

impl G711 {
    pub fn mu_law() -> Self {
        Self::new(MU_LAW_INVERTED_BITS, mu_law_magnitude)
    }

    pub fn a_law() -> Self {
        Self::new(A_LAW_INVERTED_BITS, a_law_magnitude)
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

/// The 16-bit sample that a µ-law code stands for.
pub fn mu_law_level(code: u8) -> i16 {
    level_of(code ^ MU_LAW_INVERTED_BITS, mu_law_magnitude)
}

/// The 16-bit sample that an A-law code stands for.
pub fn a_law_level(code: u8) -> i16 {
    level_of(code ^ A_LAW_INVERTED_BITS, a_law_magnitude)
}

fn level_of(plain_code: u8, magnitude: fn(i32, i32) -> i32) -> i16 {
    let unsigned = i32::from(plain_code & !SIGN_BIT);
    let level = magnitude(unsigned / STEPS_PER_SEGMENT, unsigned % STEPS_PER_SEGMENT) as i16;
    if plain_code & SIGN_BIT == 0 {
        level
    } else {
        -level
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_has_the_level_that_encodes_to_it() {
        assert_eq!([0x00, 0x80, 0xFF].map(mu_law_level), [-32124, 32124, 0]);
        assert_eq!([0x2A, 0xAA, 0xD5].map(a_law_level), [-32256, 32256, 8]);
        assert_round_trips(&G711::mu_law(), mu_law_level);
        assert_round_trips(&G711::a_law(), a_law_level);
    }

    fn assert_round_trips(law: &G711, level: fn(u8) -> i16) {
        for code in 0..=u8::MAX {
            let again = law.encode(f32::from(level(code)) / 32768.0);
            assert_eq!(level(again), level(code));
        }
    }
}
