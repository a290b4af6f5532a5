//! Resamples a clip or a recording, for which latency does not matter.

use std::error::Error;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

use super::rates::{check_clip_rate, greatest_common_divisor};

/// The least length of the filter, in samples at the lower rate.
const FILTER_TAPS: usize = 512;
const CHANNELS: usize = 1;

/// Converts a clip between two rates in Hz. Gives `ceil(len * to / from)` samples, with no delay.
///
/// An error continues a sentence that starts with the name of a field.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>, String> {
    if samples.is_empty() {
        return Ok(Vec::new());
    }
    let mut resampler = BlockResampler::new(from, to)?;
    let mut output = resampler.push(samples)?;
    output.extend(resampler.finish()?);
    Ok(output)
}

/// Resamples whole blocks of its input, so it gives the same samples however the input is cut.
pub(crate) struct BlockResampler {
    /// `None` if the rates are equal.
    filter: Option<Fft<f32>>,
    from: u32,
    to: u32,
    /// Input that does not fill a block yet.
    pending: Vec<f32>,
    /// How many samples of the filter's delay are still to be dropped.
    delay: usize,
    input_length: u64,
    output_length: u64,
}

impl BlockResampler {
    pub(crate) fn new(from: u32, to: u32) -> Result<Self, String> {
        let mut filter = None;
        if from != to {
            check_clip_rate(from)?;
            check_clip_rate(to)?;
            let made = new_filter(from as usize, to as usize);
            filter = Some(made.map_err(|error| explain(from, to, &*error))?);
        }
        Ok(Self {
            delay: filter.as_ref().map_or(0, Resampler::output_delay),
            filter,
            from,
            to,
            pending: Vec::new(),
            input_length: 0,
            output_length: 0,
        })
    }

    /// Gives the output of every block that is now complete.
    pub(crate) fn push(&mut self, samples: &[f32]) -> Result<Vec<f32>, String> {
        self.input_length += samples.len() as u64;
        self.pending.extend_from_slice(samples);
        self.convert_pending()
    }

    /// Gives the last samples, as if silence followed the input.
    pub(crate) fn finish(&mut self) -> Result<Vec<f32>, String> {
        let total = (self.input_length * u64::from(self.to)).div_ceil(self.from.into());
        let missing = total.saturating_sub(self.output_length) as usize;
        let block_length = self.filter.as_ref().map_or(1, Resampler::input_frames_next);
        let mut output = Vec::new();
        while output.len() < missing {
            self.pending.resize(block_length, 0.0);
            output.extend(self.convert_pending()?);
        }
        output.truncate(missing);
        Ok(output)
    }

    fn convert_pending(&mut self) -> Result<Vec<f32>, String> {
        let mut output = match &mut self.filter {
            Some(filter) => filter_blocks(filter, &mut self.pending)
                .map_err(|error| explain(self.from, self.to, &*error))?,
            None => std::mem::take(&mut self.pending),
        };
        let dropped = self.delay.min(output.len());
        output.drain(..dropped);
        self.delay -= dropped;
        self.output_length += output.len() as u64;
        Ok(output)
    }
}

fn new_filter(from: usize, to: usize) -> Result<Fft<f32>, Box<dyn Error>> {
    let divisor = greatest_common_divisor(from, to);
    // The delay is half a block, so it can be removed exactly only if the block's length is even at
    // both rates.
    let periods = FILTER_TAPS
        .div_ceil(from.min(to) / divisor)
        .next_multiple_of(2);
    let block_length = periods * (from / divisor);
    let sub_chunks = 1;
    Ok(Fft::new_custom(
        from,
        to,
        block_length,
        sub_chunks,
        CHANNELS,
        WindowFunction::BlackmanHarris2,
        FixedSync::Both,
    )?)
}

/// Filters the whole blocks of `input`, and leaves only the remainder in it.
fn filter_blocks(filter: &mut Fft<f32>, input: &mut Vec<f32>) -> Result<Vec<f32>, Box<dyn Error>> {
    let input_block = filter.input_frames_next();
    let output_block = filter.output_frames_next();
    let blocks = input.len() / input_block;
    let mut output = vec![0.0; blocks * output_block];
    let sources = input.chunks_exact(input_block);
    for (source, target) in sources.zip(output.chunks_exact_mut(output_block)) {
        filter.process_into_buffer(
            &InterleavedSlice::new(source, CHANNELS, input_block)?,
            &mut InterleavedSlice::new_mut(target, CHANNELS, output_block)?,
            None,
        )?;
    }
    input.drain(..blocks * input_block);
    Ok(output)
}

fn explain(from: u32, to: u32, error: &dyn Error) -> String {
    format!("cannot be resampled from {from} to {to} Hz: {error}")
}
