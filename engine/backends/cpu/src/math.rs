//! Branch-free arithmetic that the compiler can vectorise. A NaN always comes out as a NaN, so that
//! damage is reported and never turns into silence.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_PI_2, LOG2_E};

use plugin_api::op::Unary;

use crate::isa::Isa;

/// The independent sums that a reduction keeps, which fill one AVX2 vector.
const LANES: usize = 8;

/// 1.5 × 2²³. Adding this rounds a small float to the nearest integer, which is then in the low
/// bits of the sum.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    polynomial_with::<false, N>(x, highest_first)
}

#[inline(always)]
fn polynomial_with<const FUSED: bool, const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for &coefficient in &highest_first[1..] {
        sum = multiply_add::<FUSED>(sum, x, coefficient);
    }
    sum
}

/// `eˣ`, with a relative error below 2e-7. The result saturates for arguments outside ±87.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // ln 2 in two parts, so that multiples of the first part are exact.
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
    // The doublings are in the low bits of `shifted`, and become the exponent of a float.
    let power_of_two = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    polynomial(rest, taylor) * power_of_two
}

/// `a × b + c`, in one instruction if `FUSED`. A CPU that lacks that instruction must not set
/// `FUSED`, since `mul_add` is then a slow library call.
#[inline(always)]
fn multiply_add<const FUSED: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// `sin²(x)`, within 5e-7 for arguments up to about 1e4.
#[inline(always)]
fn sin_squared<const FUSED: bool>(x: f32) -> f32 {
    // π in two parts, so that multiples of the first part are exact.
    const PI_HIGH: f32 = 201.0 / 64.0;
    const PI_LOW: f32 = 9.676_536e-4;
    let half_turns = multiply_add::<FUSED>(x, FRAC_1_PI, ROUNDER) - ROUNDER;
    let rest = multiply_add::<FUSED>(half_turns, -PI_HIGH, x);
    let rest = multiply_add::<FUSED>(half_turns, -PI_LOW, rest);
    // An infinite argument has left a NaN, which `clamp` keeps.
    let rest = rest.clamp(-FRAC_PI_2, FRAC_PI_2);
    let taylor = [
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let sine = rest * polynomial_with::<FUSED, _>(rest * rest, taylor);
    sine * sine
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// The hyperbolic tangent, with a relative error below 5e-7. Near 0 the exponential form would
/// cancel, so a Taylor series takes over.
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

/// GELU, by Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    const COEFFICIENTS: [f32; 5] = [
        1.061_405_4,
        -1.453_152_1,
        1.421_413_8,
        -0.284_496_72,
        0.254_829_6,
    ];
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let tail = 0.5 * t * polynomial(t, COEFFICIENTS) * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// The tanh approximation of GELU, written with a sigmoid.
#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    /// 2 × √(2 / π).
    const SLOPE: f32 = 1.595_769_2;
    const CUBIC: f32 = 0.044_715;
    x * sigmoid(SLOPE * (x + CUBIC * x * x * x))
}

/// `x × tanh(ln(1 + eˣ))`, with one exponential. Above 20 the factor is 1, and would overflow.
#[inline(always)]
fn mish(x: f32) -> f32 {
    let grown = exp(x.min(20.0));
    let squared_less_one = grown * (grown + 2.0);
    x * (squared_less_one / (squared_less_one + 2.0))
}

/// Applies a function to each item. `read` gives an item's value, and the place for its result.
#[inline(always)]
fn apply<'a, T>(
    function: Unary,
    items: impl Iterator<Item = T>,
    read: impl Fn(T) -> (f32, &'a mut f32),
) {
    // Each function gets a loop of its own, which the compiler can then vectorise.
    macro_rules! each {
        ($x:ident => $result:expr) => {
            for item in items {
                let ($x, out) = read(item);
                *out = $result;
            }
        };
    }
    match function {
        Unary::Silu => each!(x => x * sigmoid(x)),
        Unary::Gelu => each!(x => gelu(x)),
        Unary::GeluTanh => each!(x => gelu_tanh(x)),
        Unary::LeakyRelu(slope) => each!(x => if x < 0.0 { x * slope } else { x }),
        Unary::Elu => each!(x => if x < 0.0 { exp(x) - 1.0 } else { x }),
        Unary::Mish => each!(x => mish(x)),
        Unary::Tanh => each!(x => tanh(x)),
        Unary::Sigmoid => each!(x => sigmoid(x)),
        Unary::Exp => each!(x => x.exp()),
        Unary::Sin => each!(x => x.sin()),
        Unary::Sqrt => each!(x => x.sqrt()),
        Unary::Affine { scale, shift } => each!(x => x * scale + shift),
        Unary::Clamp { min, max } => {
            each!(x => if x < min { min } else if x > max { max } else { x })
        }
    }
}

/// Applies a function to each value, in place.
#[inline(always)]
pub(crate) fn unary(function: Unary, values: &mut [f32]) {
    apply(function, values.iter_mut(), |value| (*value, value));
}

/// Writes a function of each value to `out`.
#[inline(always)]
pub(crate) fn unary_into(function: Unary, values: &[f32], out: &mut [f32]) {
    apply(function, values.iter().zip(out), |(value, out)| {
        (*value, out)
    });
}

/// `values += terms`, element by element.
#[inline(always)]
pub(crate) fn add_assign(values: &mut [f32], terms: &[f32]) {
    for (value, term) in values.iter_mut().zip(terms) {
        *value += term;
    }
}

/// `values *= factors`, element by element.
#[inline(always)]
pub(crate) fn mul_assign(values: &mut [f32], factors: &[f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}

/// `x + gain × sin²(frequency × x)`, for one row.
#[inline(always)]
pub(crate) fn snake(isa: Isa, frequency: &[f32], gain: &[f32], row: &[f32], out: &mut [f32]) {
    if isa.has_fma() {
        snake_with::<true>(frequency, gain, row, out);
    } else {
        snake_with::<false>(frequency, gain, row, out);
    }
}

#[inline(always)]
fn snake_with<const FUSED: bool>(frequency: &[f32], gain: &[f32], row: &[f32], out: &mut [f32]) {
    for (((out, &x), frequency), &gain) in out.iter_mut().zip(row).zip(frequency).zip(gain) {
        *out = multiply_add::<FUSED>(gain, sin_squared::<FUSED>(x * frequency), x);
    }
}

/// The sum of `term` over pairs, in an order that depends only on the length.
#[inline(always)]
pub(crate) fn sum_pairs<A: Copy, B: Copy>(a: &[A], b: &[B], term: impl Fn(A, B) -> f32) -> f32 {
    let (a_runs, a_rest) = a.as_chunks::<LANES>();
    let (b_runs, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum();
    lanes.iter().sum::<f32>() + rest
}

/// The sum of the values, in an order that depends only on their number.
#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    sum_pairs(values, values, |value, _| value)
}

/// The largest magnitude. Comparing bits ranks a NaN above everything.
#[inline(always)]
pub(crate) fn largest_magnitude(values: &[f32]) -> f32 {
    let bits = values
        .iter()
        .fold(0, |largest, value| largest.max(value.abs().to_bits()));
    f32::from_bits(bits)
}

/// The reciprocal of a scale, which is not negative. A scale too small to invert gives 0.
#[inline(always)]
pub(crate) fn inverse_or_zero(value: f32) -> f32 {
    if value < f32::MIN_POSITIVE {
        0.0
    } else {
        value.recip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest magnitude of `error`, from `-limit` to `limit`.
    fn worst_error(limit: f32, error: impl Fn(f32) -> f64) -> f64 {
        (-100_000..=100_000)
            .map(|step| error(step as f32 * limit / 1e5).abs())
            .fold(0.0, f64::max)
    }

    #[test]
    fn exp_holds_its_bound() {
        let error = |x| f64::from(exp(x)) / f64::from(x).exp() - 1.0;
        assert!(worst_error(87.0, error) < 2e-7);
    }

    #[test]
    fn sin_squared_holds_its_bound() {
        for sin_squared in [sin_squared::<false>, sin_squared::<true>] {
            let error = |x| f64::from(sin_squared(x)) - f64::from(x).sin().powi(2);
            assert!(worst_error(1e3, error) < 5e-7);
        }
    }

    #[test]
    fn tanh_holds_its_bound() {
        let error = |x: f32| {
            if x == 0.0 {
                f64::from(tanh(x))
            } else {
                f64::from(tanh(x)) / f64::from(x).tanh() - 1.0
            }
        };
        assert!(worst_error(1.0, error) < 5e-7);
        assert!(worst_error(100.0, error) < 5e-7);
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
        for damaged in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            assert!(sin_squared::<false>(damaged).is_nan());
            assert!(sin_squared::<true>(damaged).is_nan());
        }
        assert!(largest_magnitude(&[1.0, f32::NAN, -3.0]).is_nan());
    }
}
