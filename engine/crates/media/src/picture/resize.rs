//! Antialiased bicubic resizing of RGB bytes, in the two ways that models were trained with.
//!
//! Both ways filter along the rows and then along the columns. They differ in their arithmetic,
//! which is followed step for step so that the bytes come out the same.

use super::size::Size;

const CHANNELS: usize = 3;
/// Pillow's weights are fixed-point numbers with this many fractional bits.
const FRACTION_BITS: u32 = 22;

/// Resizes as Pillow does: in fixed point, and with each pass rounded to bytes.
pub fn like_pillow(pixels: &[u8], from: Size, to: Size) -> Vec<u8> {
    resize(pixels, from, to, fixed_point_to_byte, fixed_point_to_byte)
}

/// Resizes as PyTorch does: in `f32`, and with only the result rounded. Smooth frames have many
/// sums near a half, so even the rounding of each operation must be PyTorch's.
pub fn like_pytorch(pixels: &[u8], from: Size, to: Size) -> Vec<u8> {
    let unrounded = |sum: f32| sum;
    let to_byte = |sum: f32| sum.round_ties_even() as u8;
    resize(pixels, from, to, unrounded, to_byte)
}

fn fixed_point_to_byte(sum: i32) -> u8 {
    let half = 1 << (FRACTION_BITS - 1);
    ((sum + half) >> FRACTION_BITS).clamp(0, 255) as u8
}

/// The two functions turn a sum into the output of the first pass and of the second.
fn resize<Intermediate: Copy, Sum: Accumulator + From<Intermediate>>(
    pixels: &[u8],
    from: Size,
    to: Size,
    finish_horizontal: impl Fn(Sum) -> Intermediate,
    finish_vertical: impl Fn(Sum) -> u8,
) -> Vec<u8> {
    if from == to {
        return pixels.into();
    }
    let horizontal = filters(from.width, to.width);
    let vertical = filters(from.height, to.height);
    let rows = horizontal_pass(pixels, from.width, &horizontal, finish_horizontal);
    vertical_pass(&rows, CHANNELS * to.width, &vertical, finish_vertical)
}

/// The type of the weights and the sums: `i32` for Pillow, and `f32` for PyTorch.
trait Accumulator: Copy + Default + From<u8> {
    /// Rounds a coordinate to the precision in which the library holds coordinates.
    fn round_coordinate(coordinate: f64) -> f64;
    /// The cubic kernel at these distances, normalised to a sum of one.
    fn weights(distances: impl Iterator<Item = f64>) -> Vec<Self>;
    /// Gives `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
}

impl Accumulator for i32 {
    fn round_coordinate(coordinate: f64) -> f64 {
        coordinate
    }

    fn weights(distances: impl Iterator<Item = f64>) -> Vec<Self> {
        let cubic = |distance: f64| match distance.abs() {
            x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            _ => 0.0,
        };
        let weights: Vec<_> = distances.map(cubic).collect();
        let total: f64 = weights.iter().sum();
        let one = f64::from(1 << FRACTION_BITS);
        weights
            .iter()
            .map(|weight| (weight / total * one).round() as i32)
            .collect()
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Accumulator for f32 {
    fn round_coordinate(coordinate: f64) -> f64 {
        (coordinate as f32).into()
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

    /// Working in `f64` stands in for a fused multiply-add, and needs no such instruction.
    fn add_product(self, a: Self, b: Self) -> Self {
        (f64::from(self) + f64::from(a) * f64::from(b)) as f32
    }
}

/// How one output pixel is made from a run of input pixels along one axis.
struct Filter<Sum> {
    first_input: usize,
    weights: Vec<Sum>,
}

/// One filter for each output pixel along an axis.
fn filters<Sum: Accumulator>(input_length: usize, output_length: usize) -> Vec<Filter<Sum>> {
    let scale = Sum::round_coordinate(input_length as f64 / output_length as f64);
    // When the image shrinks, the kernel is widened by the same factor to prevent aliasing.
    let kernel_scale = scale.max(1.0);
    let support = 2.0 * kernel_scale;
    let inverse_kernel_scale = Sum::round_coordinate(kernel_scale.recip());

    let mut filters = Vec::with_capacity(output_length);
    for output in 0..output_length {
        let centre = Sum::round_coordinate((output as f64 + 0.5) * scale);
        let first_input = (centre - support + 0.5) as usize;
        let end = ((centre + support + 0.5) as usize).min(input_length);
        let distances = (first_input..end).map(|input| {
            (Sum::round_coordinate(input as f64 - centre) + 0.5) * inverse_kernel_scale
        });
        filters.push(Filter {
            first_input,
            weights: Sum::weights(distances),
        });
    }
    filters
}

fn horizontal_pass<Sum: Accumulator, Output>(
    bytes: &[u8],
    width: usize,
    filters: &[Filter<Sum>],
    finish: impl Fn(Sum) -> Output,
) -> Vec<Output> {
    let mut output = Vec::with_capacity(bytes.len() / width * filters.len());
    let (pixels, _) = bytes.as_chunks::<CHANNELS>();
    for row in pixels.chunks(width) {
        for filter in filters {
            let mut sums = [Sum::default(); CHANNELS];
            for (pixel, &weight) in row[filter.first_input..].iter().zip(&filter.weights) {
                sums = std::array::from_fn(|channel| {
                    sums[channel].add_product(weight, pixel[channel].into())
                });
            }
            output.extend(sums.map(&finish));
        }
    }
    output
}

fn vertical_pass<Input: Copy, Sum: Accumulator + From<Input>>(
    values: &[Input],
    row_length: usize,
    filters: &[Filter<Sum>],
    finish: impl Fn(Sum) -> u8,
) -> Vec<u8> {
    let mut output = Vec::with_capacity(row_length * filters.len());
    let mut sums = vec![Sum::default(); row_length];
    for filter in filters {
        sums.fill(Sum::default());
        let rows = values[filter.first_input * row_length..].chunks(row_length);
        for (row, &weight) in rows.zip(&filter.weights) {
            for (sum, &value) in sums.iter_mut().zip(row) {
                *sum = sum.add_product(weight, value.into());
            }
        }
        output.extend(sums.iter().map(|&sum| finish(sum)));
    }
    output
}
