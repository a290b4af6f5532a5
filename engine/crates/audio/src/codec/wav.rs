//! 16-bit mono PCM, bare or as WAV.

use super::{Codec, Delivery, Error};
use crate::Ending;

/// Rounded to the nearest level, and clipped.
pub fn level(sample: f32) -> i16 {
    (sample * 32768.0).round() as i16
}

/// Little-endian, rounded to the nearest level, and clipped.
pub fn pcm16(samples: &[f32]) -> Vec<u8> {
    samples
        .iter()
        .flat_map(|&sample| level(sample).to_le_bytes())
        .collect()
}

pub fn wav_file(rate: u32, samples: &[f32]) -> Vec<u8> {
    [header(rate, Some(2 * samples.len())), pcm16(samples)].concat()
}

/// For a stream, whose length is not known, and for more data than the format can count, both sizes are `0xFFFFFFFF`.
fn header(sample_rate: u32, data_bytes: Option<usize>) -> Vec<u8> {
    let size = |extra: usize| {
        data_bytes
            .and_then(|bytes| u32::try_from(bytes + extra).ok())
            .unwrap_or(u32::MAX)
    };
    let (integer_pcm, channels, frame_bytes, bits) = (1u16, 1u16, 2u16, 16u16);
    let fields: [&[u8]; 12] = [
        b"RIFF",
        &size(36).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &integer_pcm.to_le_bytes(),
        &channels.to_le_bytes(),
        &sample_rate.to_le_bytes(),
        &(sample_rate * u32::from(frame_bytes)).to_le_bytes(),
        &frame_bytes.to_le_bytes(),
        &bits.to_le_bytes(),
        b"data",
        &size(0).to_le_bytes(),
    ];
    fields.concat()
}

pub struct Pcm;

impl Codec for Pcm {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        Ok(pcm16(samples))
    }
}

pub struct Wav {
    rate: u32,
    delivery: Delivery,
    unsent_header: Vec<u8>,
    data_bytes: usize,
}

impl Wav {
    pub fn new(rate: u32, delivery: Delivery) -> Self {
        Self {
            rate,
            delivery,
            unsent_header: header(rate, None),
            data_bytes: 0,
        }
    }
}

impl Codec for Wav {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        self.data_bytes += 2 * samples.len();
        Ok([std::mem::take(&mut self.unsent_header), pcm16(samples)].concat())
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let head = match self.delivery {
            Delivery::Stream => Vec::new(),
            Delivery::File => header(self.rate, Some(self.data_bytes)),
        };
        Ok(Ending {
            tail: Vec::new(),
            head,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_round_and_clip() {
        let expected = [0i16, 1, -16384, i16::MAX, i16::MIN, i16::MAX]
            .map(i16::to_le_bytes)
            .concat();
        assert_eq!(pcm16(&[0.0, 0.6 / 32768.0, -0.5, 1.0, -1.0, 7.0]), expected);
    }

    #[test]
    fn the_header_is_the_canonical_one() {
        let expected =
            b"RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\xc0\x5d\0\0\x80\xbb\0\0\x02\0\x10\0data\x04\0\0\0";
        assert_eq!(header(24_000, Some(4)), expected);
        let open = header(24_000, None);
        assert_eq!([&open[4..8], &open[40..]], [[0xFF; 4]; 2]);
    }
}
