//! How a block of weights becomes integers and one f16 scale. A value that is not finite makes the scale so.

use half::f16;

/// The inputs that share a scale.
pub const BLOCK: usize = 32;

/// The scale of a q8 block whose largest magnitude is given, and the factor that turns its weights into levels.
#[inline(always)]
pub fn q8_scale(largest: f32) -> (f16, f32) {
    // Rounded up, so that the largest weight still fits, even where f16 is coarse.
    let exact = largest / 127.0;
    let nearest = f16::from_f32(exact);
    let scale = if nearest.to_f32() < exact {
        f16::from_bits(nearest.to_bits() + 1)
    } else {
        nearest
    };
    (
        scale,
        if exact == 0.0 {
            0.0
        } else {
            scale.to_f32().recip()
        },
    )
}

/// Levels from -8 to 7. The weight of the largest magnitude gets -8, so the scale may be negative.
#[inline(always)]
pub fn q4_block(values: &[f32; BLOCK]) -> (f16, [i8; BLOCK]) {
    /// Adding it leaves a small number, rounded, in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    // With the sign as its lowest bit, a float's bits order it by magnitude, and a NaN is the largest.
    let extreme = values.iter().fold(0, |largest, value| {
        value.to_bits().rotate_left(1).max(largest)
    });
    let scale = f16::from_f32(f32::from_bits(extreme.rotate_right(1)) / -8.0);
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

/// What is left of a matrix's row at q4.
pub fn round_to_q4(row: &mut [f32]) {
    for values in row.chunks_mut(BLOCK) {
        let (scale, levels) = q4_block(&std::array::from_fn(|at| {
            values.get(at).copied().unwrap_or(0.0)
        }));
        values
            .iter_mut()
            .zip(levels)
            .for_each(|(value, level)| *value = scale.to_f32() * f32::from(level));
    }
}

#[cfg(test)]
mod tests {
    use plugin_api::random::Stream;

    use super::*;

    #[test]
    fn q4_keeps_normal_weights_to_21_db_and_hides_no_damage() {
        let stream = Stream::named("weights");
        let exact: Vec<_> = (0..10_005).map(|at| 0.02 * stream.normal(at)).collect();
        let mut rounded = exact.clone();
        round_to_q4(&mut rounded);
        let noise: f32 = exact
            .iter()
            .zip(&rounded)
            .map(|(a, b)| (a - b).powi(2))
            .sum();
        let snr = 10.0 * (exact.iter().map(|value| value * value).sum::<f32>() / noise).log10();
        assert!((21.0..22.0).contains(&snr), "{snr}");

        assert_eq!(q4_block(&[0.0; BLOCK]).1, [0; BLOCK]);
        for damage in [f32::NAN, f32::INFINITY, -1e9] {
            assert!(
                !q4_block(&std::array::from_fn(|at| if at == 5 {
                    damage
                } else {
                    1.0
                }))
                .0
                .is_finite()
            );
        }
    }
}
