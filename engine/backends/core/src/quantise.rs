//! How a block of weights becomes integer levels and one f16 scale.
//!
//! A weight that is not finite gives a scale that is not finite, so damage is never hidden.

use half::f16;

/// The inputs that share a scale.
pub const BLOCK: usize = 32;

/// Returns the scale of a q8 block whose largest magnitude is given, and the factor that turns the
/// block's weights into levels.
#[inline(always)]
pub fn q8_scale(largest: f32) -> (f16, f32) {
    // The scale is rounded up, so that the largest weight still fits, even where f16 is coarse.
    let exact = largest / 127.0;
    let nearest = f16::from_f32(exact);
    let scale = if nearest.to_f32() < exact {
        f16::from_bits(nearest.to_bits() + 1)
    } else {
        nearest
    };
    let inverse = if exact == 0.0 {
        0.0
    } else {
        scale.to_f32().recip()
    };
    (scale, inverse)
}

/// Returns the scale of a q4 block, and its levels from -8 to 7. The weight of the largest
/// magnitude gets -8, so the scale may be negative.
#[inline(always)]
pub fn q4_block(values: &[f32; BLOCK]) -> (f16, [i8; BLOCK]) {
    /// 1.5 × 2²³. Adding it to a small float leaves the nearest integer in the sum's lowest bits.
    const ROUNDER: f32 = 12_582_912.0;

    // With the sign moved to the lowest bit, a float's bits order it by magnitude, and a NaN is the
    // largest.
    let mut extreme_bits = 0;
    for value in values {
        extreme_bits = value.to_bits().rotate_left(1).max(extreme_bits);
    }
    let extreme = f32::from_bits(extreme_bits.rotate_right(1));
    let scale = f16::from_f32(extreme / -8.0);
    let inverse = if scale == f16::ZERO {
        0.0
    } else {
        scale.to_f32().recip()
    };
    let mut levels = [0; BLOCK];
    for (level, value) in levels.iter_mut().zip(values) {
        *level = ((value * inverse).clamp(-8.0, 7.0) + ROUNDER).to_bits() as i8;
    }
    (scale, levels)
}

/// Replaces each weight of a matrix's row with the value that it has at q4.
pub fn round_to_q4(row: &mut [f32]) {
    for values in row.chunks_mut(BLOCK) {
        let mut padded = [0.0; BLOCK];
        padded[..values.len()].copy_from_slice(values);
        let (scale, levels) = q4_block(&padded);
        for (value, level) in values.iter_mut().zip(levels) {
            *value = scale.to_f32() * f32::from(level);
        }
    }
}

#[cfg(test)]
mod tests {
    use plugin_api::random::Stream;

    use super::*;

    #[test]
    fn q4_keeps_normal_weights_to_21_db() {
        let stream = Stream::named("weights");
        let exact: Vec<_> = (0..10_005).map(|at| 0.02 * stream.normal(at)).collect();
        let mut rounded = exact.clone();
        round_to_q4(&mut rounded);
        let signal: f32 = exact.iter().map(|value| value * value).sum();
        let noise: f32 = exact
            .iter()
            .zip(&rounded)
            .map(|(a, b)| (a - b).powi(2))
            .sum();
        let snr = 10.0 * (signal / noise).log10();
        assert!((21.0..22.0).contains(&snr), "{snr}");
    }

    #[test]
    fn q4_keeps_zeros() {
        let (_, levels) = q4_block(&[0.0; BLOCK]);
        assert_eq!(levels, [0; BLOCK]);
    }

    #[test]
    fn q4_hides_no_damage() {
        for damage in [f32::NAN, f32::INFINITY, -1e9] {
            let mut values = [1.0; BLOCK];
            values[5] = damage;
            let (scale, _) = q4_block(&values);
            assert!(!scale.is_finite(), "{damage}");
        }
    }
}
