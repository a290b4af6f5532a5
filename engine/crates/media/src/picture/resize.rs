//! Antialiased bicubic resizing of RGB bytes, in the two ways that models were trained with.

use super::Size;

/// Pillow's weights are multiples of one over two to this power.
const BITS: u32 = 22;

/// As Pillow: each pass rounds to bytes.
pub fn in_bytes(pixels: &[u8], from: Size, to: Size) -> Vec<u8> {
    let byte = |sum: i32| ((sum + (1 << (BITS - 1))) >> BITS).clamp(0, 255) as u8;
    resize(pixels, from, to, byte, byte)
}

/// As PyTorch: only the result is rounded. Smooth frames have many sums near a half, so the arithmetic is its own too.
pub fn in_floats(pixels: &[u8], from: Size, to: Size) -> Vec<u8> {
    resize(
        pixels,
        from,
        to,
        |sum: f32| sum,
        |sum| sum.round_ties_even() as u8,
    )
}

fn resize<Between: Copy, Sum: Number + From<Between>>(
    pixels: &[u8],
    from: Size,
    to: Size,
    first: impl Fn(Sum) -> Between,
    second: impl Fn(Sum) -> u8,
) -> Vec<u8> {
    if from == to {
        return pixels.into();
    }
    let narrowed = across(pixels, from.width, &filters(from.width, to.width), first);
    down(
        &narrowed,
        3 * to.width,
        &filters(from.height, to.height),
        second,
    )
}

trait Number: Copy + Default + From<u8> {
    /// Rounds a place among the inputs.
    fn held(place: f64) -> f64;
    /// The filter at these distances, normalised.
    fn weights(distances: impl Iterator<Item = f64>) -> Vec<Self>;
    fn plus_product(self, a: Self, b: Self) -> Self;
}

impl Number for i32 {
    fn held(place: f64) -> f64 {
        place
    }

    fn weights(distances: impl Iterator<Item = f64>) -> Vec<Self> {
        let cubic = |distance: f64| match distance.abs() {
            x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            _ => 0.0,
        };
        let weights: Vec<_> = distances.map(cubic).collect();
        let total: f64 = weights.iter().sum();
        weights
            .iter()
            .map(|weight| (weight / total * f64::from(1 << BITS)).round() as i32)
            .collect()
    }

    fn plus_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Number for f32 {
    fn held(place: f64) -> f64 {
        (place as f32).into()
    }

    fn weights(distances: impl Iterator<Item = f64>) -> Vec<Self> {
        let cubic = |distance: f64| match distance.abs() as f32 {
            x @ ..1.0 => (x.mul_add(1.5, -2.5) * x).mul_add(x, 1.0),
            x @ ..2.0 => x.mul_add(-0.5, 2.5).mul_add(x, -4.0).mul_add(x, 2.0),
            _ => 0.0,
        };
        let weights: Vec<_> = distances.map(cubic).collect();
        let total: f32 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    /// Fused, in a way that needs no such instruction.
    fn plus_product(self, a: Self, b: Self) -> Self {
        (f64::from(self) + f64::from(a) * f64::from(b)) as f32
    }
}

/// For each output, its first input and the weights from there on.
type Filters<Sum> = Vec<(usize, Vec<Sum>)>;

fn filters<Sum: Number>(inputs: usize, outputs: usize) -> Filters<Sum> {
    let scale = Sum::held(inputs as f64 / outputs as f64);
    let (reach, squeeze) = (2.0 * scale.max(1.0), Sum::held(scale.max(1.0).recip()));
    let filter = |output: usize| {
        let centre = Sum::held((output as f64 + 0.5) * scale);
        let seen = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(inputs);
        (
            seen.start,
            Sum::weights(seen.map(|input| (Sum::held(input as f64 - centre) + 0.5) * squeeze)),
        )
    };
    (0..outputs).map(filter).collect()
}

fn across<Sum: Number, Out>(
    pixels: &[u8],
    width: usize,
    filters: &Filters<Sum>,
    finish: impl Fn(Sum) -> Out,
) -> Vec<Out> {
    let mut out = Vec::with_capacity(pixels.len() / width * filters.len());
    for row in pixels.as_chunks::<3>().0.chunks(width) {
        for (first, weights) in filters {
            let mut sums = [Sum::default(); 3];
            for (pixel, &weight) in row[*first..].iter().zip(weights) {
                sums = std::array::from_fn(|colour| {
                    sums[colour].plus_product(weight, pixel[colour].into())
                });
            }
            out.extend(sums.map(&finish));
        }
    }
    out
}

fn down<In: Copy, Sum: Number + From<In>>(
    values: &[In],
    row_len: usize,
    filters: &Filters<Sum>,
    finish: impl Fn(Sum) -> u8,
) -> Vec<u8> {
    let (mut out, mut sums) = (
        Vec::with_capacity(row_len * filters.len()),
        vec![Sum::default(); row_len],
    );
    for (first, weights) in filters {
        sums.fill(Sum::default());
        for (row, &weight) in values[first * row_len..].chunks(row_len).zip(weights) {
            sums.iter_mut()
                .zip(row)
                .for_each(|(sum, &value)| *sum = sum.plus_product(weight, value.into()));
        }
        out.extend(sums.iter().map(|&sum| finish(sum)));
    }
    out
}
