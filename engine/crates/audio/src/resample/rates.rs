//! Checks and arithmetic on sample rates.

use std::ops::RangeInclusive;

const CLIP_RATES: RangeInclusive<u32> = 8_000..=192_000;

/// Refuses a sample rate that a clip may not have.
pub(crate) fn check_clip_rate(rate: u32) -> Result<(), String> {
    if CLIP_RATES.contains(&rate) {
        return Ok(());
    }
    let (lowest, highest) = CLIP_RATES.into_inner();
    Err(format!(
        "has a sample rate of {rate} Hz, outside the range of {lowest} to {highest} Hz"
    ))
}

pub fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
