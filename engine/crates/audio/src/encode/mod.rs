//! Encodes a reply, a chunk at a time: resamples it, limits or clips its peaks, and runs a codec.

mod aac;
mod codec;
mod flac;
mod format;
mod g711;
mod mp3;
mod opus;
mod pcm;
#[cfg(test)]
mod tests;
mod wav;

pub(crate) use aac::adts_payloads;
pub use codec::Ending;
use codec::{Codec, Delivery, Error};
pub use format::Format;
pub use g711::{a_law_level, mu_law_level};
pub use pcm::{pcm16, round_to_16_bits};
pub use wav::wav_file;

use crate::limiter::Limiter;
use crate::resample::StreamResampler;

const FULL_SCALE: f32 = 1.0;
/// A limiter takes samples above full scale, but no infinite ones.
const MAX_LIMITER_INPUT: f32 = 100.0;

/// Turns mono samples into the bytes of one [`Format`].
///
/// The output decodes to the same samples however the input is cut into chunks.
pub struct Encoder {
    format: Format,
    output_rate: u32,
    resampler: Option<StreamResampler>,
    limiter: Option<Limiter>,
    codec: Box<dyn Codec>,
}

impl Encoder {
    /// Starts an output whose bytes cannot be changed once they are sent.
    ///
    /// Without `asked_rate`, the rate is the input's, or the format's nearest choice. An error ends
    /// a sentence about the sample rate.
    pub fn streamed(
        format: Format,
        input_rate: u32,
        asked_rate: Option<u32>,
    ) -> Result<Self, String> {
        Self::new(format, input_rate, asked_rate, Delivery::Stream)
    }

    /// Starts an output whose first bytes can be overwritten with [`Ending::head`].
    ///
    /// The rate and the errors are as for [`Encoder::streamed`].
    pub fn file(format: Format, input_rate: u32, asked_rate: Option<u32>) -> Result<Self, String> {
        Self::new(format, input_rate, asked_rate, Delivery::File)
    }

    fn new(
        format: Format,
        input_rate: u32,
        asked_rate: Option<u32>,
        delivery: Delivery,
    ) -> Result<Self, String> {
        let output_rate = format.output_rate(input_rate, asked_rate)?;
        let refuse = |error| format!("cannot be {output_rate} for {}: {error}", format.name());
        let codec = open_codec(format, output_rate, delivery).map_err(refuse)?;
        let resampler = if output_rate == input_rate {
            None
        } else {
            Some(StreamResampler::new(input_rate, output_rate).map_err(refuse)?)
        };
        Ok(Self {
            format,
            output_rate,
            resampler,
            limiter: None,
            codec,
        })
    }

    /// Lowers loud passages smoothly instead of clipping them, so that the decoded output has no
    /// true peak above this many dBTP. Call it before the first [`Encoder::push`].
    pub fn limit_true_peak(&mut self, decibels: f32) {
        let ceiling = decibels - self.format.peak_headroom_db();
        self.limiter = Some(Limiter::new(self.output_rate, ceiling));
    }

    /// The sample rate of the output, in Hz.
    pub fn rate(&self) -> u32 {
        self.output_rate
    }

    /// Gives the bytes that are ready, which may be none. The first call gives the header too.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, String> {
        let highest = match self.limiter {
            Some(_) => MAX_LIMITER_INPUT,
            None => FULL_SCALE,
        };
        let mut samples = clipped(samples, highest);
        if let Some(resampler) = &mut self.resampler {
            samples = resampler.push(&samples).map_err(encoding_failed)?;
        }
        if let Some(limiter) = &mut self.limiter {
            samples = limiter.push(&samples);
        }
        // The resampler's filter can overshoot.
        let samples = clipped(&samples, FULL_SCALE);
        self.codec.push(&samples).map_err(encoding_failed)
    }

    /// Encodes the samples that were held back, and ends the output.
    pub fn finish(mut self) -> Result<Ending, String> {
        let mut held_back = match self.resampler {
            Some(resampler) => resampler.finish().map_err(encoding_failed)?,
            None => Vec::new(),
        };
        if let Some(mut limiter) = self.limiter {
            held_back = limiter.push(&held_back);
            held_back.extend(limiter.finish());
        }
        let mut tail = self
            .codec
            .push(&clipped(&held_back, FULL_SCALE))
            .map_err(encoding_failed)?;
        let ending = self.codec.finish().map_err(encoding_failed)?;
        tail.extend(ending.tail);
        Ok(Ending {
            tail,
            head: ending.head,
        })
    }

    /// Gives the whole output for `samples`. The encoder must have had no [`Encoder::push`].
    pub fn whole(mut self, samples: &[f32]) -> Result<Vec<u8>, String> {
        let mut bytes = self.push(samples)?;
        let Ending { tail, head } = self.finish()?;
        bytes.extend(tail);
        bytes.splice(..head.len().min(bytes.len()), head);
        Ok(bytes)
    }
}

fn open_codec(format: Format, rate: u32, delivery: Delivery) -> Result<Box<dyn Codec>, Error> {
    Ok(match format {
        Format::Wav => Box::new(wav::Wav::new(rate, delivery)),
        Format::Pcm => Box::new(pcm::Pcm),
        Format::Mp3 => Box::new(mp3::Mp3::new(rate, delivery)?),
        Format::Opus => Box::new(opus::Opus::new(rate, delivery)?),
        Format::Aac => Box::new(aac::Aac::new(rate)),
        Format::Flac => Box::new(flac::Flac::new(rate, delivery)?),
        Format::Mulaw => Box::new(g711::G711::mu_law()),
        Format::Alaw => Box::new(g711::G711::a_law()),
    })
}

fn clipped(samples: &[f32], highest: f32) -> Vec<f32> {
    samples
        .iter()
        .map(|&sample| clip(sample, highest))
        .collect()
}

fn clip(sample: f32, highest: f32) -> f32 {
    if sample.is_nan() {
        0.0
    } else {
        sample.clamp(-highest, highest)
    }
}

fn encoding_failed(error: Error) -> String {
    format!("the audio could not be encoded: {error}")
}
