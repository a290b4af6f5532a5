//! 16-bit mono WAV.

use super::codec::{Codec, Delivery, Ending, Error};
use super::pcm::pcm16;

const INTEGER_PCM: u16 = 1;
const CHANNELS: u16 = 1;
const SAMPLE_BYTES: u16 = 2;
const SAMPLE_BITS: u16 = 16;
const FORMAT_CHUNK_BYTES: u32 = 16;
/// The part of the header that the RIFF chunk's size counts.
const COUNTED_HEADER_BYTES: usize = 36;
/// The size that stands for an unknown one.
const UNKNOWN_SIZE: u32 = u32::MAX;

/// A whole 16-bit mono WAV file of `samples` at `rate` Hz.
pub fn wav_file(rate: u32, samples: &[f32]) -> Vec<u8> {
    let data = pcm16(samples);
    [header(rate, Some(data.len())), data].concat()
}

/// `data_bytes` is `None` for a stream, whose length is not known.
fn header(rate: u32, data_bytes: Option<usize>) -> Vec<u8> {
    let riff_bytes = data_bytes.map(|bytes| bytes + COUNTED_HEADER_BYTES);
    let bytes_per_second = rate * u32::from(SAMPLE_BYTES);
    let fields: [&[u8]; 12] = [
        b"RIFF",
        &size_field(riff_bytes),
        b"WAVEfmt ",
        &FORMAT_CHUNK_BYTES.to_le_bytes(),
        &INTEGER_PCM.to_le_bytes(),
        &CHANNELS.to_le_bytes(),
        &rate.to_le_bytes(),
        &bytes_per_second.to_le_bytes(),
        &SAMPLE_BYTES.to_le_bytes(),
        &SAMPLE_BITS.to_le_bytes(),
        b"data",
        &size_field(data_bytes),
    ];
    fields.concat()
}

/// A size beyond what the format can count is written as unknown too.
fn size_field(bytes: Option<usize>) -> [u8; 4] {
    let size = bytes.and_then(|bytes| u32::try_from(bytes).ok());
    size.unwrap_or(UNKNOWN_SIZE).to_le_bytes()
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
        let data = pcm16(samples);
        self.data_bytes += data.len();
        let mut bytes = std::mem::take(&mut self.unsent_header);
        bytes.extend(data);
        Ok(bytes)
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
    fn the_header_is_the_canonical_one() {
        let expected = b"RIFF\x28\0\0\0WAVE\
            fmt \x10\0\0\0\x01\0\x01\0\xc0\x5d\0\0\x80\xbb\0\0\x02\0\x10\0\
            data\x04\0\0\0";
        assert_eq!(header(24_000, Some(4)), expected);
    }

    #[test]
    fn a_stream_states_both_sizes_as_unknown() {
        let header = header(24_000, None);
        assert_eq!(header[4..8], [0xFF; 4]);
        assert_eq!(header[40..], [0xFF; 4]);
    }
}
