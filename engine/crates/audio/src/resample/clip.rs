//! Resamples a whole clip.

use std::error::Error;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

use super::rates::{check_clip_rate, greatest_common_divisor};

/// The least length of the filter, in samples at the lower rate.
const FILTER_TAPS: usize = 512;

/// Converts a clip between two rates in Hz. Gives `ceil(len * to / from)` samples, with no delay.
///
/// An error continues a sentence that starts with the name of a field.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>, String> {
    if from == to || samples.is_empty() {
        return Ok(samples.to_vec());
    }
    check_clip_rate(from)?;
    check_clip_rate(to)?;
    resample_by_fft(samples, from as usize, to as usize)
        .map_err(|error| format!("cannot be resampled from {from} to {to} Hz: {error}"))
}

fn resample_by_fft(samples: &[f32], from: usize, to: usize) -> Result<Vec<f32>, Box<dyn Error>> {
    let divisor = greatest_common_divisor(from, to);
    // The delay is half a block, so it can be removed exactly only if the block's length is even at
    // both rates.
    let periods = FILTER_TAPS
        .div_ceil(from.min(to) / divisor)
        .next_multiple_of(2);
    let block_length = periods * (from / divisor);
    let sub_chunks = 1;
    let channels = 1;
    let mut resampler = Fft::<f32>::new_custom(
        from,
        to,
        block_length,
        sub_chunks,
        channels,
        WindowFunction::BlackmanHarris2,
        FixedSync::Both,
    )?;
    let input = InterleavedSlice::new(samples, channels, samples.len())?;
    let mut output = resampler
        .process_all(&input, samples.len(), None)?
        .take_data();
    // Rubato works the length out in floating point, which can add a sample.
    output.truncate((samples.len() * to).div_ceil(from));
    Ok(output)
}
