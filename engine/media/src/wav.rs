//! 16-bit mono PCM, bare or as WAV.

/// Little-endian, rounded to the nearest level, and clipped.
pub fn pcm16(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|sample| ((sample * 32768.0).round() as i16).to_le_bytes()).collect()
}

/// For a stream, whose length is not known, and for more data than the format can count, both sizes are `0xFFFFFFFF`.
pub fn header(sample_rate: u32, data_bytes: Option<usize>) -> Vec<u8> {
    let size = |extra: usize| data_bytes.and_then(|bytes| u32::try_from(bytes + extra).ok()).unwrap_or(u32::MAX);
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Wav,
    Pcm,
}

impl Format {
    pub const NAMES: [&str; 2] = ["wav", "pcm"];

    pub fn named(name: &str) -> Option<Self> {
        let index = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name))?;
        Some([Self::Wav, Self::Pcm][index])
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Wav => "audio/wav",
            Self::Pcm => "audio/pcm",
        }
    }

    /// What comes before the PCM.
    pub fn preamble(self, sample_rate: u32, data_bytes: Option<usize>) -> Vec<u8> {
        match self {
            Self::Wav => header(sample_rate, data_bytes),
            Self::Pcm => Vec::new(),
        }
    }

    pub fn file(self, sample_rate: u32, pcm: &[u8]) -> Vec<u8> {
        [&self.preamble(sample_rate, Some(pcm.len())), pcm].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_round_and_clip() {
        let expected = [0i16, 1, -16384, i16::MAX, i16::MIN, i16::MAX].map(i16::to_le_bytes).concat();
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
