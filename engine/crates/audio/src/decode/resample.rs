//! Changes the sample rate.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

use super::mono::check_rate;

/// The least length of the filter, counted at the lower rate.
const FILTER_TAPS: usize = 512;

/// Gives `ceil(len * to / from)` samples, with no delay.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>, String> {
    if from == to || samples.is_empty() {
        return Ok(samples.to_vec());
    }
    check_rate(from)?;
    check_rate(to)?;
    convert(samples, from as usize, to as usize)
        .map_err(|error| format!("cannot be resampled from {from} to {to} Hz: {error}"))
}

fn convert(
    samples: &[f32],
    from: usize,
    to: usize,
) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
    let divisor = greatest_common_divisor(from, to);
    // The delay is half a block. It can be removed exactly only if the block is even at both rates.
    let periods = FILTER_TAPS
        .div_ceil(from.min(to) / divisor)
        .next_multiple_of(2);
    let block = periods * (from / divisor);
    let mut resampler = Fft::<f32>::new_custom(
        from,
        to,
        block,
        1,
        1,
        WindowFunction::BlackmanHarris2,
        FixedSync::Both,
    )?;
    let input = InterleavedSlice::new(samples, 1, samples.len())?;
    let mut output = resampler
        .process_all(&input, samples.len(), None)?
        .take_data();
    // Rubato works the length out in floating point, which can add a sample.
    output.truncate((samples.len() * to).div_ceil(from));
    Ok(output)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
