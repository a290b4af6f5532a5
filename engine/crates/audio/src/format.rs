//! The output formats, and the sample rates that each can carry.

use std::ops::RangeInclusive;

const ASKED_RATES: RangeInclusive<u32> = 8000..=48_000;
const INPUT_RATES: RangeInclusive<u32> = 1..=768_000;
const HIGHEST_FLAC_RATE: u32 = 96_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Wav,
    /// Bare, signed, 16-bit and little-endian.
    Pcm,
    Mp3,
    /// In Ogg.
    Opus,
    /// AAC-LC in ADTS.
    Aac,
    Flac,
    /// Bare G.711.
    Mulaw,
    /// Bare G.711.
    Alaw,
}

impl Format {
    pub const NAMES: [&str; 8] = ["wav", "pcm", "mp3", "opus", "aac", "flac", "mulaw", "alaw"];
    pub(crate) const ALL: [Self; 8] = [
        Self::Wav,
        Self::Pcm,
        Self::Mp3,
        Self::Opus,
        Self::Aac,
        Self::Flac,
        Self::Mulaw,
        Self::Alaw,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(name))
    }

    /// The extension comes without its dot.
    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "wave" => Some(Self::Wav),
            "raw" => Some(Self::Pcm),
            "ogg" | "oga" => Some(Self::Opus),
            "adts" => Some(Self::Aac),
            "ulaw" | "ul" => Some(Self::Mulaw),
            "al" => Some(Self::Alaw),
            name => Self::named(name),
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Wav => "audio/wav",
            Self::Pcm => "audio/pcm",
            Self::Mp3 => "audio/mpeg",
            Self::Opus => "audio/ogg",
            Self::Aac => "audio/aac",
            Self::Flac => "audio/flac",
            Self::Mulaw => "audio/pcmu",
            Self::Alaw => "audio/pcma",
        }
    }

    /// In rising order, for a format that takes only some.
    fn listed_rates(self) -> Option<&'static [u32]> {
        match self {
            Self::Mp3 | Self::Aac => Some(&[
                8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000,
            ]),
            // At 12 kHz the encoder's CELT packets decode to noise.
            Self::Opus => Some(&[8000, 16_000, 24_000, 48_000]),
            Self::Wav | Self::Pcm | Self::Flac | Self::Mulaw | Self::Alaw => None,
        }
    }

    pub(crate) fn output_rate(self, input: u32, asked: Option<u32>) -> Result<u32, String> {
        if !INPUT_RATES.contains(&input) {
            return Err(format!("cannot be made from audio at {input} Hz"));
        }
        let (lowest, highest) = ASKED_RATES.into_inner();
        let takes_input = self != Self::Flac || input <= HIGHEST_FLAC_RATE;
        match (self.listed_rates(), asked) {
            (Some(rates), None) => Ok(rates
                .iter()
                .copied()
                .find(|&rate| rate >= input)
                .unwrap_or(highest)),
            (Some(rates), Some(rate)) if rates.contains(&rate) => Ok(rate),
            (Some(rates), Some(_)) => {
                let rates: Vec<_> = rates.iter().map(u32::to_string).collect();
                Err(format!(
                    "must be one of {} for {}",
                    rates.join(", "),
                    self.name()
                ))
            }
            (None, None) if matches!(self, Self::Mulaw | Self::Alaw) => Ok(lowest),
            (None, None) => Ok(if takes_input {
                input
            } else {
                HIGHEST_FLAC_RATE
            }),
            (None, Some(rate)) if ASKED_RATES.contains(&rate) || (rate == input && takes_input) => {
                Ok(rate)
            }
            (None, Some(_)) => Err(format!("must be from {lowest} to {highest}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Format::{self, *};

    #[test]
    fn names_and_extensions_find_their_format() {
        for format in Format::ALL {
            assert_eq!(format.name(), format!("{format:?}").to_lowercase());
            assert_eq!(Format::named(&format.name().to_uppercase()), Some(format));
            assert_eq!(Format::of_extension(format.name()), Some(format));
        }
        assert_eq!(
            ["OGG", "ulaw", "txt"].map(Format::of_extension),
            [Some(Opus), Some(Mulaw), None]
        );
        assert_eq!(Format::named("ogg"), None);
    }

    #[test]
    fn the_default_rate_is_the_inputs_or_the_next_that_fits() {
        let cases = [
            (Wav, 96_000, 96_000),
            (Mp3, 22_050, 22_050),
            (Opus, 22_050, 24_000),
            (Opus, 44_100, 48_000),
            (Aac, 96_000, 48_000),
            (Flac, 192_000, 96_000),
            (Alaw, 24_000, 8000),
        ];
        for (format, input, expected) in cases {
            assert_eq!(format.output_rate(input, None), Ok(expected), "{format:?}");
        }
    }

    #[test]
    fn a_rate_that_does_not_fit_is_refused() {
        let refusal = |format: Format, input, asked| format.output_rate(input, asked).unwrap_err();
        assert_eq!(
            refusal(Opus, 22_050, Some(22_050)),
            "must be one of 8000, 16000, 24000, 48000 for opus"
        );
        assert_eq!(
            refusal(Wav, 24_000, Some(7999)),
            "must be from 8000 to 48000"
        );
        assert_eq!(
            refusal(Pcm, 24_000, Some(48_001)),
            "must be from 8000 to 48000"
        );
        assert_eq!(refusal(Wav, 0, None), "cannot be made from audio at 0 Hz");
        assert_eq!(Wav.output_rate(96_000, Some(96_000)), Ok(96_000));
    }
}
