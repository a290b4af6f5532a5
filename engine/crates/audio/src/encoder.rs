//! Clips, resamples and encodes, a chunk at a time.

use crate::codec::{self, Codec, Delivery};
use crate::format::Format;
use crate::resample::Resampler;

/// What it gives decodes to the same samples however the input is cut into chunks.
pub struct Encoder {
    rate: u32,
    resampler: Option<Resampler>,
    codec: Box<dyn Codec>,
}

#[derive(Debug)]
pub struct Ending {
    /// The last bytes of the output.
    pub tail: Vec<u8>,
    /// Overwrites the first bytes of the output, once the tail is written, with true lengths. Empty for a stream.
    pub head: Vec<u8>,
}

impl Encoder {
    /// For bytes that cannot be changed once they are sent. An error ends a sentence about the sample rate.
    pub fn streamed(
        format: Format,
        input_rate: u32,
        asked_rate: Option<u32>,
    ) -> Result<Self, String> {
        Self::new(format, input_rate, asked_rate, Delivery::Stream)
    }

    /// For bytes whose start can be overwritten with [`Ending::head`]. An error ends a sentence about the sample rate.
    pub fn file(format: Format, input_rate: u32, asked_rate: Option<u32>) -> Result<Self, String> {
        Self::new(format, input_rate, asked_rate, Delivery::File)
    }

    fn new(
        format: Format,
        input_rate: u32,
        asked_rate: Option<u32>,
        delivery: Delivery,
    ) -> Result<Self, String> {
        let rate = format.output_rate(input_rate, asked_rate)?;
        let codec = codec::open(format, rate, delivery)
            .map_err(|error| format!("cannot be {rate} for {}: {error}", format.name()))?;
        Ok(Self {
            rate,
            resampler: (rate != input_rate).then(|| Resampler::new(input_rate, rate)),
            codec,
        })
    }

    /// The sample rate of the output.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// Gives the bytes that are ready, which may be none. The first call gives the format's header too.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, String> {
        let mut samples = clipped(samples);
        if let Some(resampler) = &mut self.resampler {
            // The filter can overshoot.
            samples = clipped(&resampler.push(&samples));
        }
        self.codec.push(&samples).map_err(failed)
    }

    pub fn finish(mut self) -> Result<Ending, String> {
        let rest = self.resampler.map(Resampler::finish).unwrap_or_default();
        let ready = self.codec.push(&clipped(&rest)).map_err(failed)?;
        let Ending { tail, head } = self.codec.finish().map_err(failed)?;
        Ok(Ending {
            tail: [ready, tail].concat(),
            head,
        })
    }

    /// All of the output, from an encoder that has had no `push`.
    pub fn whole(mut self, samples: &[f32]) -> Result<Vec<u8>, String> {
        let mut bytes = self.push(samples)?;
        let Ending { tail, head } = self.finish()?;
        bytes.extend(tail);
        bytes.splice(..head.len().min(bytes.len()), head);
        Ok(bytes)
    }
}

fn clipped(samples: &[f32]) -> Vec<f32> {
    samples
        .iter()
        .map(|sample| {
            if sample.is_nan() {
                0.0
            } else {
                sample.clamp(-1.0, 1.0)
            }
        })
        .collect()
}

fn failed(error: codec::Error) -> String {
    format!("the audio could not be encoded: {error}")
}
