//! 16-bit PCM with no header.

use super::codec::{Codec, Error};

/// Rounds a sample to the nearest 16-bit level, and clips it.
pub fn to_i16(sample: f32) -> i16 {
    (sample * 32768.0).round() as i16
}

/// The samples as signed 16-bit little-endian bytes, each rounded to the nearest level and clipped.
pub fn pcm16(samples: &[f32]) -> Vec<u8> {
    samples
        .iter()
        .flat_map(|&sample| to_i16(sample).to_le_bytes())
        .collect()
}

/// Gives each sample the value that it has after a round trip through [`pcm16`].
pub fn round_to_16_bits(samples: &mut [f32]) {
    for sample in samples {
        *sample = f32::from(to_i16(*sample)) / 32768.0;
    }
}

pub struct Pcm;

impl Codec for Pcm {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        Ok(pcm16(samples))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_round_and_clip() {
        let levels = [0i16, 1, -16384, i16::MAX, i16::MIN, i16::MAX];
        let expected = levels.map(i16::to_le_bytes).concat();
        assert_eq!(pcm16(&[0.0, 0.6 / 32768.0, -0.5, 1.0, -1.0, 7.0]), expected);
    }
}
