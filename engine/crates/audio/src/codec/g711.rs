//! G.711. A sample goes to the nearest level, as in FFmpeg.

use super::wav::level;
use super::{Codec, Error};

const SIGN: u8 = 0x80;

pub struct G711 {
    /// Halfway from each level to the next, as 14-bit magnitudes.
    bounds: [i32; 127],
    /// The bits that are flipped in a positive sample's code.
    inverted: u8,
}

impl G711 {
    pub fn mu_law() -> Self {
        Self::new(0xFF, |segment, step| ((8 * step + 132) << segment) - 132)
    }

    pub fn a_law() -> Self {
        Self::new(0xD5, |segment, step| {
            if segment == 0 {
                16 * step + 8
            } else {
                (8 * step + 132) << segment
            }
        })
    }

    fn new(inverted: u8, magnitude: fn(i32, i32) -> i32) -> Self {
        let decoded = |code: usize| magnitude(code as i32 / 16, code as i32 % 16);
        Self {
            bounds: std::array::from_fn(|code| (decoded(code) + decoded(code + 1) + 4) / 8),
            inverted,
        }
    }

    fn code(&self, sample: f32) -> u8 {
        let value = i32::from(level(sample) >> 2);
        let code = self.bounds.partition_point(|&bound| bound <= value.abs()) as u8;
        code ^ self.inverted ^ if value < 0 { SIGN } else { 0 }
    }
}

impl Codec for G711 {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        Ok(samples.iter().map(|&sample| self.code(sample)).collect())
    }
}
