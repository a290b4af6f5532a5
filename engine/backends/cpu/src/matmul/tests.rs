use plugin_api::WeightFormat::{self, *};

use super::{Epilogue, LAYOUT_VERSION, Quantised, Target, Windows, WriteRows, multiply};
use crate::check::{against_portable, noise, packed, product};
use crate::{Cpu, Isa};

const FORMATS: [WeightFormat; 5] = [Q4, Q8, F16, Bf16, F32];

fn taps_of(format: WeightFormat) -> usize {
    if format <= Q8 { 1 } else { 3 }
}

/// Against f64, in decibels.
fn snr(
    isa: Isa,
    shape @ [_, width, taps]: [usize; 3],
    weights: &[f32],
    inputs: &[f32],
    format: WeightFormat,
) -> f64 {
    let (cpu, rows) = (Cpu::new(1, isa), inputs.len() / width + 1 - taps);
    let found = product(
        &cpu,
        &packed(&cpu, &shape, weights, format).unwrap(),
        inputs,
        rows,
    );
    let exact = (0..rows).flat_map(|row| {
        weights.chunks(width * taps).map(move |weights| {
            let input = |at: usize| f64::from(inputs[(row + at % taps) * width + at / taps]);
            weights
                .iter()
                .enumerate()
                .map(|(at, &weight)| f64::from(weight) * input(at))
                .sum::<f64>()
        })
    });
    let (signal, noise) = exact
        .zip(found)
        .fold((0.0, 0.0), |(signal, noise), (exact, found)| {
            (
                signal + exact * exact,
                noise + (exact - f64::from(found)).powi(2),
            )
        });
    10.0 * (signal / noise).log10()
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
    for (isa, width) in Isa::available()
        .into_iter()
        .flat_map(|isa| [3, 17, 96, 300].map(|width| (isa, width)))
    {
        for (format, floor) in FORMATS.into_iter().zip([20.0, 45.0, 75.0, 53.0, 120.0]) {
            let shape = [37, width, taps_of(format)];
            let snr = snr(
                isa,
                shape,
                &noise("weights", shape.iter().product()),
                &noise("inputs", 20 * width),
                format,
            );
            assert!(
                snr > floor,
                "{isa:?}, {format:?}, {width} wide: {snr:.1} dB"
            );
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_every_tile_and_on_any_threads() {
    for (isa, format) in Isa::available()
        .into_iter()
        .flat_map(|isa| FORMATS.map(|format| (isa, format)))
    {
        let (shape, [one, many]) = (
            [150, 140, taps_of(format)],
            [1, 3].map(|threads| Cpu::new(threads, isa)),
        );
        let matrix = packed(
            &many,
            &shape,
            &noise("weights", shape.iter().product()),
            format,
        )
        .unwrap();
        let inputs = noise("inputs", 303 * 140);
        let alone = Vec::from_iter(
            (0..300).flat_map(|row| product(&one, &matrix, &inputs[row * 140..], 1)),
        );
        for rows in (2..=17).chain([300]) {
            assert!(
                product(&many, &matrix, &inputs, rows) == alone[..rows * 150],
                "{isa:?}, {format:?}, {rows} rows"
            );
        }
    }
}

/// So many rows that each task quantises its own, whether they are stored or computed.
#[test]
fn a_tall_product_has_the_bits_of_its_rows_alone() {
    let (rows, outputs, taps) = (2_000, 20, 3);
    for (isa, width) in Isa::available()
        .into_iter()
        .flat_map(|isa| [24, 32, 64].map(|width| (isa, width)))
    {
        let cpu = Cpu::new(2, isa);
        let matrix = packed(
            &cpu,
            &[outputs, width, taps],
            &noise("weights", outputs * width * taps),
            F16,
        )
        .unwrap();
        let inputs = noise("inputs", (rows + taps - 1) * width);
        let alone = Vec::from_iter(
            (0..rows).flat_map(|row| product(&cpu, &matrix, &inputs[row * width..], 1)),
        );
        assert!(
            product(&cpu, &matrix, &inputs, rows) == alone,
            "{isa:?}, {width} wide"
        );

        let write: WriteRows =
            &|first_row, out| out.copy_from_slice(&inputs[first_row * width..][..out.len()]);
        let starts = Vec::from_iter(0..rows);
        let x = Windows {
            values: &[],
            write: Some(write),
            row_len: width,
            starts: &starts,
            dilation: 1,
        };
        let mut out = vec![0.0; rows * outputs];
        let target = Target {
            values: &mut out,
            channels: outputs,
            first_channel: 0,
            epilogue: Epilogue::default(),
        };
        multiply(&cpu, &matrix, x, &mut Quantised::default(), target);
        assert!(out == alone, "{isa:?}, {width} wide, computed");
    }
}

/// A sum is largest where the inputs are a multiple of the weights.
#[test]
fn no_block_overflows() {
    let shapes: [fn(usize) -> f32; 4] = [
        |_| 1.0,
        |at| [1.0, -1.0][at % 2],
        |at| f32::from(at == 5),
        |at| f32::from(at < 4),
    ];
    for (isa, shape) in Isa::available()
        .into_iter()
        .flat_map(|isa| shapes.map(|shape| (isa, shape)))
    {
        let weights = Vec::from_iter((0..128).map(shape));
        let inputs = Vec::from_iter(
            [1e12, -1.0, 1e-12]
                .iter()
                .flat_map(|gain| weights.iter().map(move |w| w * gain)),
        );
        for (format, row) in [Q4, Q8, F16]
            .into_iter()
            .flat_map(|format| inputs.chunks(128).map(move |x| (format, x)))
        {
            let floor = if format == Q4 { 20.0 } else { 55.0 };
            assert!(
                snr(isa, [1, 128, 1], &weights, row, format) > floor,
                "{isa:?}, {format:?}"
            );
        }
    }
}

/// Rounding the weights to f16 leaves 74 dB, and rounding the inputs to bf16 55.
#[test]
fn sixteen_bits_withstand_the_outliers_of_trained_models() {
    let shape @ [_, width, taps] = [64, 256, 3];
    let (weights, inputs) = (
        noise("weights", shape.iter().product()),
        noise("inputs", 30 * width),
    );
    let rare = |at: usize| if at % 50 == 7 { 1e4 } else { 1.0 };
    let check = |name: &str,
                 of_weight: &dyn Fn(usize, usize) -> f32,
                 of_input: &dyn Fn(usize) -> f32| {
        let weight =
            |(at, weight): (usize, &f32)| weight * of_weight(at / taps / width, at / taps % width);
        let weights = Vec::from_iter(weights.iter().enumerate().map(weight));
        let inputs = Vec::from_iter(
            inputs
                .iter()
                .enumerate()
                .map(|(at, input)| input * of_input(at % width)),
        );
        let snr = snr(Isa::detect(), shape, &weights, &inputs, F16);
        assert!(snr > 72.0, "{name}: {snr:.1} dB");
    };
    check("loud channels", &|_, _| 1.0, &rare);
    check(
        "loud channels with faint weights",
        &|_, input| rare(input).recip(),
        &rare,
    );
    check(
        "faint channels with loud weights",
        &|_, input| rare(input),
        &|input| rare(input).recip(),
    );
    check(
        "loud channels with no weights",
        &|_, input| f32::from(rare(input) == 1.0),
        &rare,
    );
    check("loud outputs", &|output, _| rare(output), &|_| 1.0);
}

#[test]
fn damage_is_never_hidden_and_silence_stays_silent() {
    for (isa, format) in Isa::available()
        .into_iter()
        .flat_map(|isa| FORMATS.map(|format| (isa, format)))
    {
        let (cpu, weights, inputs) = (
            Cpu::new(1, isa),
            noise("weights", 3 * 40),
            noise("inputs", 40),
        );
        let run = |weights: &[f32], inputs: &[f32]| {
            product(
                &cpu,
                &packed(&cpu, &[3, 40], weights, format).unwrap(),
                inputs,
                1,
            )[0]
        };
        for damage in [f32::NAN, f32::INFINITY] {
            let [bad_weights, bad_inputs] =
                [&weights, &inputs].map(|all| [&all[..35], &[damage], &all[36..]].concat());
            assert!(
                !run(&bad_weights, &inputs).is_finite() && !run(&weights, &bad_inputs).is_finite(),
                "{format:?}"
            );
        }
        assert!(
            run(&weights, &[0.0; 40]) == 0.0 && run(&[0.0; 120], &inputs) == 0.0,
            "{isa:?}, {format:?}"
        );
    }
}

#[test]
fn the_packed_bytes_change_only_with_the_layout_version() {
    for isa in Isa::available() {
        let mut checksum = crc32fast::Hasher::new();
        for format in FORMATS {
            let shape = [21, 150, taps_of(format)];
            let matrix = packed(
                &Cpu::new(2, isa),
                &shape,
                &noise("weights", shape.iter().product()),
                format,
            )
            .unwrap();
            checksum.update(matrix.data.bytes());
        }
        assert_eq!(
            (LAYOUT_VERSION, checksum.finalize()),
            (1, 1_592_452_792),
            "caches hold the old bytes: raise the version"
        );
    }
}
