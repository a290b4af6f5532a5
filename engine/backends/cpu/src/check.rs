//! Compares a set of kernels with the portable ones, in a few milliseconds, before the set is
//! trusted with a model.

use descant_backend::Tensor;
use plugin_api::random::Stream;
use plugin_api::{Result, WeightFormat, require};

use crate::arena::Arena;
use crate::isa::Isa;
use crate::matmul::{Epilogue, Input, Layout, Matrix, Output, Quantised, multiply};
use crate::workers::Workers;

/// Matmuls of 1 to this many rows, with [`OUTPUTS`] outputs, reach every shape of tile.
const MOST_ROWS: usize = 17;
const OUTPUTS: usize = 70;
/// The terms are about 1, and only the rounding of their sums may differ.
const TOLERANCE: f32 = 1e-4;

/// Each format, with the width and the taps of its matrix.
const CASES: [(WeightFormat, usize, usize); 5] = [
    (WeightFormat::Q4, 40, 1),
    (WeightFormat::Q8, 40, 1),
    (WeightFormat::F16, 133, 2),
    (WeightFormat::Bf16, 5, 2),
    (WeightFormat::F32, 5, 2),
];

/// Fails if any of an instruction set's matmul kernels disagrees with the portable one.
pub(crate) fn against_portable(isa: Isa) -> Result<()> {
    let mut layouts = Vec::new();
    for (format, width, taps) in CASES {
        layouts.push(Layout::new(&[OUTPUTS, width, taps], 1, format));
    }
    if isa.multiplies_bytes() {
        layouts.push(Layout::new(&[OUTPUTS, 64], 1, WeightFormat::Q8).with_8_bit_inputs());
    }
    let tried = Workers::new(1, isa);
    let portable = Workers::new(1, Isa::PORTABLE);
    for layout in layouts {
        let Layout {
            encoding,
            width,
            taps,
            ..
        } = layout;
        let weights = noise("weights", OUTPUTS * width * taps);
        let matrix = packed_as(&portable, layout, &weights)?;
        let inputs = noise("inputs", (MOST_ROWS + taps) * width);
        let expected = convolve(&portable, &matrix, &inputs, MOST_ROWS);
        for rows in 1..=MOST_ROWS {
            let found = convolve(&tried, &matrix, &inputs, rows);
            let agrees = found
                .iter()
                .zip(&expected)
                .all(|(a, b)| (a - b).abs() < TOLERANCE);
            require!(
                agrees,
                "they differ from the portable ones in a product of {rows} rows at {encoding:?}"
            );
        }
    }
    Ok(())
}

/// Uniform values from -1 to 1, which depend only on `name`.
pub(crate) fn noise(name: &str, len: usize) -> Vec<f32> {
    let stream = Stream::named(name);
    (0..len).map(|at| 2.0 * stream.uniform(at) - 1.0).collect()
}

/// Packs a weight that has one group.
pub(crate) fn packed_as(workers: &Workers, layout: Layout, values: &[f32]) -> Result<Matrix> {
    let weight = Tensor::from_floats(vec![layout.outputs, layout.width, layout.taps], values);
    let data =
        Arena::default().allocate(layout.bytes(), |out| layout.pack(workers, &weight, out))?;
    Ok(Matrix::new(layout, data))
}

/// The first `rows` rows of a convolution that has no stride, dilation or bias.
pub(crate) fn convolve(
    workers: &Workers,
    matrix: &Matrix,
    inputs: &[f32],
    rows: usize,
) -> Vec<f32> {
    let Layout { outputs, width, .. } = matrix.layout;
    let starts: Vec<_> = (0..rows).collect();
    let x = Input {
        values: inputs,
        write: None,
        row_len: width,
        starts: &starts,
        dilation: 1,
    };
    let mut out = vec![0.0; rows * outputs];
    let output = Output {
        values: &mut out,
        channels: outputs,
        first_channel: 0,
        epilogue: Epilogue::default(),
    };
    multiply(workers, matrix, x, &mut Quantised::default(), output);
    out
}
