//! The precision of every kernel, and that a row's bits do not depend on how the work is shared.

use plugin_api::WeightFormat::{self, Bf16, F16, F32, Q4, Q8};

use super::input::WriteRows;
use super::{Epilogue, Input, LAYOUT_VERSION, Layout, Matrix, Output, Quantised, multiply};
use crate::check::{against_portable, convolve, noise, packed_as};
use crate::isa::Isa;
use crate::workers::Workers;

const FORMATS: [WeightFormat; 5] = [Q4, Q8, F16, Bf16, F32];

/// Weights of 8 bits or fewer have only one tap.
fn taps_of(format: WeightFormat) -> usize {
    if format <= Q8 { 1 } else { 3 }
}

/// Every instruction set of this CPU, with each of some cases.
fn on_every_isa<T: Copy>(cases: &[T]) -> Vec<(Isa, T)> {
    let mut pairs = Vec::new();
    for isa in Isa::available() {
        for &case in cases {
            pairs.push((isa, case));
        }
    }
    pairs
}

fn packed(
    workers: &Workers,
    shape: &[usize],
    values: &[f32],
    format: WeightFormat,
) -> plugin_api::Result<Matrix> {
    packed_as(workers, Layout::new(shape, 1, format), values)
}

fn random_matrix(workers: &Workers, shape: [usize; 3], format: WeightFormat) -> Matrix {
    let weights = noise("weights", shape.iter().product());
    packed(workers, &shape, &weights, format).unwrap()
}

/// Computes each output row in a matmul of its own.
fn convolve_row_by_row(
    workers: &Workers,
    matrix: &Matrix,
    inputs: &[f32],
    rows: usize,
) -> Vec<f32> {
    let mut out = Vec::new();
    for row in 0..rows {
        out.extend(convolve(
            workers,
            matrix,
            &inputs[row * matrix.layout.width..],
            1,
        ));
    }
    out
}

/// The signal-to-noise ratio of a convolution against f64, in decibels.
fn snr(isa: Isa, shape: [usize; 3], weights: &[f32], inputs: &[f32], format: WeightFormat) -> f64 {
    let [outputs, width, taps] = shape;
    let workers = Workers::new(1, isa);
    let rows = inputs.len() / width + 1 - taps;
    let matrix = packed(&workers, &shape, weights, format).unwrap();
    let found = convolve(&workers, &matrix, inputs, rows);

    let mut signal = 0.0;
    let mut error = 0.0;
    for row in 0..rows {
        for (output, weights) in weights.chunks(width * taps).enumerate() {
            let mut exact = 0.0;
            for (at, &weight) in weights.iter().enumerate() {
                let input = inputs[(row + at % taps) * width + at / taps];
                exact += f64::from(weight) * f64::from(input);
            }
            signal += exact * exact;
            error += (exact - f64::from(found[row * outputs + output])).powi(2);
        }
    }
    10.0 * f64::log10(signal / error)
}

#[test]
fn every_set_of_kernels_agrees_with_the_portable_one() {
    for isa in Isa::available() {
        against_portable(isa).unwrap();
        println!("checked the {} kernels", isa.name());
    }
}

#[test]
fn every_format_is_as_precise_as_its_bits_allow() {
    let floors = [
        (Q4, 20.0),
        (Q8, 45.0),
        (F16, 75.0),
        (Bf16, 53.0),
        (F32, 120.0),
    ];
    for (isa, width) in on_every_isa(&[3, 17, 96, 300]) {
        for (format, floor) in floors {
            let shape = [37, width, taps_of(format)];
            let weights = noise("weights", shape.iter().product());
            let inputs = noise("inputs", 20 * width);
            let snr = snr(isa, shape, &weights, &inputs, format);
            assert!(
                snr > floor,
                "{isa:?}, {format:?}, {width} wide: {snr:.1} dB"
            );
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_every_tile_and_on_any_threads() {
    const OUTPUTS: usize = 150;
    const WIDTH: usize = 140;
    const MOST_ROWS: usize = 300;
    for (isa, format) in on_every_isa(&FORMATS) {
        let one_thread = Workers::new(1, isa);
        let three_threads = Workers::new(3, isa);
        let matrix = random_matrix(&three_threads, [OUTPUTS, WIDTH, taps_of(format)], format);
        let inputs = noise("inputs", (MOST_ROWS + 3) * WIDTH);
        let alone = convolve_row_by_row(&one_thread, &matrix, &inputs, MOST_ROWS);
        for rows in (2..=17).chain([MOST_ROWS]) {
            let together = convolve(&three_threads, &matrix, &inputs, rows);
            assert!(
                together == alone[..rows * OUTPUTS],
                "{isa:?}, {format:?}, {rows} rows"
            );
        }
    }
}

/// The rows are so many that each task quantises its own, whether they are stored or computed.
#[test]
fn a_tall_matmul_has_the_bits_of_its_rows_alone() {
    const ROWS: usize = 2_000;
    const OUTPUTS: usize = 20;
    const TAPS: usize = 3;
    for (isa, width) in on_every_isa(&[24, 32, 64]) {
        let workers = Workers::new(2, isa);
        let matrix = random_matrix(&workers, [OUTPUTS, width, TAPS], F16);
        let inputs = noise("inputs", (ROWS + TAPS - 1) * width);
        let alone = convolve_row_by_row(&workers, &matrix, &inputs, ROWS);
        assert!(
            convolve(&workers, &matrix, &inputs, ROWS) == alone,
            "{isa:?}, {width} wide"
        );

        let write: WriteRows =
            &|first_row, out| out.copy_from_slice(&inputs[first_row * width..][..out.len()]);
        let starts: Vec<_> = (0..ROWS).collect();
        let x = Input {
            values: &[],
            write: Some(write),
            row_len: width,
            starts: &starts,
            dilation: 1,
        };
        let mut out = vec![0.0; ROWS * OUTPUTS];
        let output = Output {
            values: &mut out,
            channels: OUTPUTS,
            first_channel: 0,
            epilogue: Epilogue::default(),
        };
        multiply(&workers, &matrix, x, &mut Quantised::default(), output);
        assert!(out == alone, "{isa:?}, {width} wide, computed");
    }
}

/// A sum is largest where the inputs are a multiple of the weights.
#[test]
fn no_block_overflows() {
    const WIDTH: usize = 128;
    let patterns: [fn(usize) -> f32; 4] = [
        |_| 1.0,
        |at| [1.0, -1.0][at % 2],
        |at| f32::from(at == 5),
        |at| f32::from(at < 4),
    ];
    for (isa, pattern) in on_every_isa(&patterns) {
        let weights: Vec<_> = (0..WIDTH).map(pattern).collect();
        for gain in [1e12, -1.0, 1e-12] {
            let inputs: Vec<_> = weights.iter().map(|weight| weight * gain).collect();
            for (format, floor) in [(Q4, 20.0), (Q8, 55.0), (F16, 55.0)] {
                let snr = snr(isa, [1, WIDTH, 1], &weights, &inputs, format);
                assert!(snr > floor, "{isa:?}, {format:?}");
            }
        }
    }
}

/// Winograd's inner product adds a weight to an input, which must not wrap around. The plain kernel
/// computes a single row, so it shows the right sums.
#[test]
fn the_largest_weights_and_inputs_may_meet_in_a_tile() {
    const ROWS: usize = 8;
    const OUTPUTS: usize = 32;
    const WIDTH: usize = 128;
    let spikes = |rows: usize| {
        let mut values = vec![0.0; rows * WIDTH];
        for (row, values) in values.chunks_mut(WIDTH).enumerate() {
            values[row % 4] = [1.0, -1.0][row / 4 % 2];
        }
        values
    };
    let inputs = spikes(ROWS);
    for (isa, format) in on_every_isa(&[Q8, F16]) {
        let workers = Workers::new(1, isa);
        let matrix = packed(&workers, &[OUTPUTS, WIDTH], &spikes(OUTPUTS), format).unwrap();
        let together = convolve(&workers, &matrix, &inputs, ROWS);
        let alone = convolve_row_by_row(&workers, &matrix, &inputs, ROWS);
        assert!(together == alone, "{isa:?}, {format:?}");
    }
}

/// `weight_gain` takes an output and an input channel, and `input_gain` an input channel.
#[track_caller]
fn assert_precise_at_16_bits(
    name: &str,
    weight_gain: impl Fn(usize, usize) -> f32,
    input_gain: impl Fn(usize) -> f32,
) {
    const WIDTH: usize = 256;
    const TAPS: usize = 3;
    let shape = [64, WIDTH, TAPS];
    let mut weights = noise("weights", shape.iter().product());
    for (at, weight) in weights.iter_mut().enumerate() {
        *weight *= weight_gain(at / TAPS / WIDTH, at / TAPS % WIDTH);
    }
    let mut inputs = noise("inputs", 30 * WIDTH);
    for (at, input) in inputs.iter_mut().enumerate() {
        *input *= input_gain(at % WIDTH);
    }
    let snr = snr(Isa::detect(), shape, &weights, &inputs, F16);
    assert!(snr > 72.0, "{name}: {snr:.1} dB");
}

/// For comparison, rounding the weights to f16 leaves 74 dB, and rounding the inputs to bf16 55.
#[test]
fn sixteen_bits_withstand_the_outliers_of_trained_models() {
    let loud = |channel: usize| if channel % 50 == 7 { 1e4 } else { 1.0 };
    let faint = |channel: usize| f32::recip(loud(channel));
    assert_precise_at_16_bits("loud channels", |_, _| 1.0, loud);
    assert_precise_at_16_bits(
        "loud channels with faint weights",
        |_, input| faint(input),
        loud,
    );
    assert_precise_at_16_bits(
        "faint channels with loud weights",
        |_, input| loud(input),
        faint,
    );
    assert_precise_at_16_bits(
        "loud channels with no weights",
        |_, input| f32::from(loud(input) == 1.0),
        loud,
    );
    assert_precise_at_16_bits("loud outputs", |output, _| loud(output), |_| 1.0);
}

#[test]
fn damage_is_never_hidden_and_silence_stays_silent() {
    let weights = noise("weights", 3 * 40);
    let inputs = noise("inputs", 40);
    for (isa, format) in on_every_isa(&FORMATS) {
        let workers = Workers::new(1, isa);
        let first_output = |weights: &[f32], inputs: &[f32]| {
            let matrix = packed(&workers, &[3, 40], weights, format).unwrap();
            convolve(&workers, &matrix, inputs, 1)[0]
        };
        let case = format!("{isa:?}, {format:?}");
        for damage in [f32::NAN, f32::INFINITY] {
            let mut bad_weights = weights.clone();
            bad_weights[35] = damage;
            assert!(!first_output(&bad_weights, &inputs).is_finite(), "{case}");
            let mut bad_inputs = inputs.clone();
            bad_inputs[35] = damage;
            assert!(!first_output(&weights, &bad_inputs).is_finite(), "{case}");
        }
        assert_eq!(first_output(&weights, &[0.0; 40]), 0.0, "{case}");
        assert_eq!(first_output(&[0.0; 120], &inputs), 0.0, "{case}");
    }
}

#[test]
fn the_packed_bytes_change_only_with_the_layout_version() {
    for isa in Isa::available() {
        let workers = Workers::new(2, isa);
        let mut checksum = crc32fast::Hasher::new();
        for format in FORMATS {
            let matrix = random_matrix(&workers, [21, 150, taps_of(format)], format);
            checksum.update(matrix.bytes());
        }
        assert_eq!(
            (LAYOUT_VERSION, checksum.finalize()),
            (2, 3_751_734_869),
            "caches hold the old bytes: raise the version"
        );
    }
}

#[test]
fn eight_bit_inputs_add_about_the_weights_own_error_and_hide_no_damage() {
    const ROWS: usize = 19;
    const WIDTH: usize = 96;
    let shape = [70, WIDTH];
    let weights = noise("weights", shape.iter().product());
    let mut inputs = noise("inputs", ROWS * WIDTH);
    inputs[..WIDTH].fill(0.0);
    let mut isas = Isa::available();
    isas.retain(|&isa| isa.multiplies_bytes() || isa == Isa::PORTABLE);
    for isa in isas {
        let workers = Workers::new(2, isa);
        let exact = packed(&workers, &shape, &weights, F32).unwrap();
        let exact = convolve(&workers, &exact, &inputs, ROWS);
        let layout = Layout::new(&shape, 1, Q8).with_8_bit_inputs();
        let matrix = packed_as(&workers, layout, &weights).unwrap();
        let found = convolve(&workers, &matrix, &inputs, ROWS);
        assert!(
            found == convolve_row_by_row(&workers, &matrix, &inputs, ROWS),
            "{isa:?}"
        );
        assert_eq!(found[..shape[0]], [0.0; 70]);

        let signal: f32 = exact.iter().map(|value| value * value).sum();
        let error: f32 = exact.iter().zip(&found).map(|(a, b)| (a - b).powi(2)).sum();
        let snr = 10.0 * (signal / error).log10();
        assert!((44.0..47.0).contains(&snr), "{isa:?}: {snr:.1} dB");

        for damage in [f32::NAN, f32::INFINITY] {
            let mut damaged = inputs[WIDTH..].to_vec();
            damaged[35] = damage;
            assert!(
                !convolve(&workers, &matrix, &damaged, 1)[0].is_finite(),
                "{isa:?}"
            );
        }
    }
}
