//! The output formats, and the sample rates that each can carry.

use std::ops::RangeInclusive;

/// The rates that a client may ask for, in a format that has no list of rates.
const ASKED_RATES: RangeInclusive<u32> = 8000..=48_000;
const INPUT_RATES: RangeInclusive<u32> = 1..=768_000;
const HIGHEST_FLAC_RATE: u32 = 96_000;
const TELEPHONE_RATE: u32 = 8000;

/// A codec and its container. Every format is mono.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 16-bit PCM in a WAV file.
    Wav,
    /// Signed 16-bit little-endian PCM, with no header.
    Pcm,
    /// MP3 at a constant bit rate.
    Mp3,
    /// Opus in Ogg.
    Opus,
    /// AAC-LC in ADTS.
    Aac,
    /// 16-bit FLAC.
    Flac,
    /// G.711 µ-law, with no header.
    Mulaw,
    /// G.711 A-law, with no header.
    Alaw,
}

impl Format {
    /// The names that requests use, in the order of the variants.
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

    /// The format with one of [`Format::NAMES`], in any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(name))
    }

    /// The format that a file extension stands for. The extension comes without its dot.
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

    /// The name that requests use for this format.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The value of `Content-Type` for this format.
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

    /// How far below a true-peak limit the encoder's input must stay, in decibels. A codec's noise
    /// adds to the peaks, and meters differ a little.
    pub(crate) fn peak_headroom_db(self) -> f32 {
        match self {
            Self::Wav | Self::Pcm | Self::Flac | Self::Mulaw | Self::Alaw => 0.5,
            Self::Mp3 | Self::Aac => 1.0,
            Self::Opus => 3.5,
        }
    }

    /// The rates of a format that takes only some, in rising order.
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

    /// The rate to encode at. An error ends a sentence about the sample rate.
    pub(crate) fn output_rate(self, input: u32, asked: Option<u32>) -> Result<u32, String> {
        if !INPUT_RATES.contains(&input) {
            return Err(format!("cannot be made from audio at {input} Hz"));
        }
        let Some(asked) = asked else {
            return Ok(self.default_rate(input));
        };
        if let Some(rates) = self.listed_rates() {
            if rates.contains(&asked) {
                return Ok(asked);
            }
            let rates: Vec<_> = rates.iter().map(u32::to_string).collect();
            return Err(format!(
                "must be one of {} for {}",
                rates.join(", "),
                self.name()
            ));
        }
        let carries_input = self != Self::Flac || input <= HIGHEST_FLAC_RATE;
        if ASKED_RATES.contains(&asked) || (asked == input && carries_input) {
            return Ok(asked);
        }
        let (lowest, highest) = ASKED_RATES.into_inner();
        Err(format!("must be from {lowest} to {highest}"))
    }

    fn default_rate(self, input: u32) -> u32 {
        if let Some(rates) = self.listed_rates() {
            let next_up = rates.iter().find(|&&rate| rate >= input);
            return *next_up.unwrap_or(ASKED_RATES.end());
        }
        match self {
            Self::Mulaw | Self::Alaw => TELEPHONE_RATE,
            Self::Flac => input.min(HIGHEST_FLAC_RATE),
            _ => input,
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
        assert_eq!(Format::of_extension("OGG"), Some(Opus));
        assert_eq!(Format::of_extension("ulaw"), Some(Mulaw));
        assert_eq!(Format::of_extension("txt"), None);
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
    }

    #[test]
    fn the_rate_of_the_input_may_be_asked_for() {
        assert_eq!(Wav.output_rate(96_000, Some(96_000)), Ok(96_000));
    }
}
