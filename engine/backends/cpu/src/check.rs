//! Compares a set of kernels with the portable ones, in a few milliseconds, before it is trusted with a model.

use descant_backend::Tensor;
use plugin_api::random::Stream;
use plugin_api::{Result, WeightFormat, require};

use crate::arena::Arena;
use crate::matmul::{Epilogue, Layout, Matrix, Quantised, Target, Windows, multiply};
use crate::{Cpu, Isa};

/// With these outputs, they reach every shape of tile.
const MOST_ROWS: usize = 17;
const OUTPUTS: usize = 70;

pub fn against_portable(isa: Isa) -> Result<()> {
    use WeightFormat::*;
    let (tried, portable) = (Cpu::new(1, isa), Cpu::new(1, Isa::PORTABLE));
    for (format, width, taps) in [
        (Q4, 40, 1),
        (Q8, 40, 1),
        (F16, 133, 2),
        (Bf16, 5, 2),
        (F32, 5, 2),
    ] {
        let matrix = packed(
            &portable,
            &[OUTPUTS, width, taps],
            &noise("weights", OUTPUTS * width * taps),
            format,
        )?;
        let inputs = noise("inputs", (MOST_ROWS + taps) * width);
        let expected = product(&portable, &matrix, &inputs, MOST_ROWS);
        for rows in 1..=MOST_ROWS {
            // The terms are about 1, and only the rounding of their sums may differ.
            let agrees = product(&tried, &matrix, &inputs, rows)
                .iter()
                .zip(&expected)
                .all(|(a, b)| (a - b).abs() < 1e-4);
            require!(
                agrees,
                "they differ from the portable ones in a product of {rows} rows at {format:?}"
            );
        }
    }
    Ok(())
}

pub fn noise(name: &str, len: usize) -> Vec<f32> {
    let stream = Stream::named(name);
    (0..len).map(|at| 2.0 * stream.uniform(at) - 1.0).collect()
}

pub fn packed(cpu: &Cpu, shape: &[usize], values: &[f32], format: WeightFormat) -> Result<Matrix> {
    let (layout, weight) = (
        Layout::new(shape, 1, format),
        Tensor::from_floats(shape.into(), values),
    );
    Ok(Matrix::new(
        layout,
        Arena::default().allocate(layout.bytes(), |out| layout.pack(cpu, &weight, out))?,
    ))
}

/// The first `rows` rows of a convolution.
pub fn product(cpu: &Cpu, matrix: &Matrix, inputs: &[f32], rows: usize) -> Vec<f32> {
    let (Layout { outputs, width, .. }, starts) = (*matrix.layout(), Vec::from_iter(0..rows));
    let (x, mut out) = (
        Windows {
            values: inputs,
            write: None,
            row_len: width,
            starts: &starts,
            dilation: 1,
        },
        vec![0.0; rows * outputs],
    );
    let target = Target {
        values: &mut out,
        channels: outputs,
        first_channel: 0,
        epilogue: Epilogue::default(),
    };
    multiply(cpu, matrix, x, &mut Quantised::default(), target);
    out
}
