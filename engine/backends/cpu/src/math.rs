//! Branch-free arithmetic that the compiler can vectorise. A NaN always comes out as a NaN, so that damage is reported
//! and never turns into silence.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_PI_2, LOG2_E};

use plugin_api::op::Unary;

const LANES: usize = 8;

/// Adding this rounds a small float to the nearest integer, which is then in the low bits of the sum.
pub const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for coefficient in &highest_first[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// Within 2e-7, relatively. It saturates outside ±87.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let x = x.clamp(-87.0, 87.0);
    let shifted = x * LOG2_E + ROUNDER;
    let doublings = shifted - ROUNDER;
    let rest = x - doublings * LN_2_HIGH - doublings * LN_2_LOW;
    let taylor = [
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
        1.0,
        1.0,
    ];
    polynomial(rest, taylor) * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// Within 5e-7 for arguments up to about 1e4.
#[inline(always)]
pub fn sin_squared(x: f32) -> f32 {
    const PI_HIGH: f32 = 201.0 / 64.0;
    const PI_LOW: f32 = 9.676_536e-4;
    let half_turns = (x * FRAC_1_PI + ROUNDER) - ROUNDER;
    // `x * 0.0` keeps an infinite argument from being clamped into range.
    let rest =
        (x - half_turns * PI_HIGH - half_turns * PI_LOW).clamp(-FRAC_PI_2, FRAC_PI_2) + x * 0.0;
    let taylor = [
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let sine = rest * polynomial(rest * rest, taylor);
    sine * sine
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Within 5e-7, relatively. Near 0 the exponential form would cancel, so a Taylor series takes over.
#[inline(always)]
fn tanh(x: f32) -> f32 {
    let taylor = [
        -1382.0 / 155_925.0,
        62.0 / 2835.0,
        -17.0 / 315.0,
        2.0 / 15.0,
        -1.0 / 3.0,
        1.0,
    ];
    let near_zero = x * polynomial(x * x, taylor);
    let elsewhere = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.4 { near_zero } else { elsewhere }
}

/// By Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let tail = 0.5
        * t
        * polynomial(
            t,
            [
                1.061_405_4,
                -1.453_152_1,
                1.421_413_8,
                -0.284_496_72,
                0.254_829_6,
            ],
        )
        * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// `read` gives an item's value, and the place for the function's result.
#[inline(always)]
fn map<'a, T>(
    function: Unary,
    items: impl Iterator<Item = T>,
    read: impl Fn(T) -> (f32, &'a mut f32),
) {
    macro_rules! map {
        ($x:ident => $result:expr) => {
            for item in items {
                let ($x, out) = read(item);
                *out = $result;
            }
        };
    }
    match function {
        Unary::Silu => map!(x => x * sigmoid(x)),
        Unary::Gelu => map!(x => gelu(x)),
        Unary::GeluTanh => map!(x => x * sigmoid(1.595_769_2 * (x + 0.044_715 * x * x * x))),
        Unary::LeakyRelu(slope) => map!(x => if x < 0.0 { x * slope } else { x }),
        Unary::Elu => map!(x => if x < 0.0 { exp(x) - 1.0 } else { x }),
        Unary::Mish => map!(x => {
            let grown = exp(x.min(20.0));
            let squared_less_one = grown * (grown + 2.0);
            x * (squared_less_one / (squared_less_one + 2.0))
        }),
        Unary::Tanh => map!(x => tanh(x)),
        Unary::Sigmoid => map!(x => sigmoid(x)),
        Unary::Exp => map!(x => x.exp()),
        Unary::Sin => map!(x => x.sin()),
        Unary::Sqrt => map!(x => x.sqrt()),
        Unary::Affine { scale, shift } => map!(x => x * scale + shift),
        Unary::Clamp { min, max } => {
            map!(x => if x < min { min } else if x > max { max } else { x })
        }
    }
}

#[inline(always)]
pub fn unary(function: Unary, values: &mut [f32]) {
    map(function, values.iter_mut(), |value| (*value, value));
}

#[inline(always)]
pub fn unary_into(function: Unary, values: &[f32], out: &mut [f32]) {
    map(function, values.iter().zip(out), |(value, out)| {
        (*value, out)
    });
}

/// Of one row.
#[inline(always)]
pub fn snake(frequency: &[f32], gain: &[f32], row: &[f32], out: &mut [f32]) {
    for (((out, x), frequency), gain) in out.iter_mut().zip(row).zip(frequency).zip(gain) {
        *out = x + gain * sin_squared(x * frequency);
    }
}

/// The sum of `term` over pairs, in an order that depends only on the length.
#[inline(always)]
pub fn sum_pairs<A: Copy, B: Copy>(a: &[A], b: &[B], term: impl Fn(A, B) -> f32) -> f32 {
    let ((a_runs, a_rest), (b_runs, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    lanes.iter().sum::<f32>() + rest
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    sum_pairs(values, values, |value, _| value)
}

/// The largest magnitude. Comparing bits ranks a NaN above everything.
#[inline(always)]
pub fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(
        values
            .iter()
            .fold(0, |largest, value| largest.max(value.abs().to_bits())),
    )
}

/// Of a scale, which is not negative.
#[inline(always)]
pub fn inverse_or_zero(value: f32) -> f32 {
    if value < f32::MIN_POSITIVE {
        0.0
    } else {
        value.recip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_error(limit: f32, error: impl Fn(f32) -> f64) -> f64 {
        (-100_000..=100_000)
            .map(|step| error(step as f32 * limit / 1e5).abs())
            .fold(0.0, f64::max)
    }

    #[test]
    fn approximations_hold_their_bounds() {
        assert!(worst_error(87.0, |x| f64::from(exp(x)) / f64::from(x).exp() - 1.0) < 2e-7);
        assert!(
            worst_error(1e3, |x| f64::from(sin_squared(x))
                - f64::from(x).sin().powi(2))
                < 5e-7
        );
        let tanh_error = |x: f32| {
            if x == 0.0 {
                f64::from(tanh(x))
            } else {
                f64::from(tanh(x)) / f64::from(x).tanh() - 1.0
            }
        };
        assert!(worst_error(1.0, tanh_error) < 5e-7 && worst_error(100.0, tanh_error) < 5e-7);
    }

    #[test]
    fn damage_is_never_hidden() {
        use Unary::*;
        let clamp = Clamp {
            min: -1.0,
            max: 1.0,
        };
        for function in [
            Silu,
            Gelu,
            GeluTanh,
            LeakyRelu(0.0),
            Elu,
            Mish,
            Tanh,
            Sigmoid,
            Exp,
            Sin,
            Sqrt,
            clamp,
        ] {
            let mut values = [f32::NAN; 9];
            unary(function, &mut values);
            assert!(values.iter().all(|value| value.is_nan()), "{function:?}");
        }
        assert!(sin_squared(f32::NAN).is_nan() && sin_squared(f32::INFINITY).is_nan());
        assert!(largest_magnitude(&[1.0, f32::NAN, -3.0]).is_nan());
    }
}
