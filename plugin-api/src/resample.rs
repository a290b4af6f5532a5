//! Resampling as torchaudio does it by default, for models whose encoders must hear what their publisher's did. It is
//! slow Rust: run it in [`Io::blocking`](crate::Io::blocking).

use std::f64::consts::PI;

/// On each side of the windowed sinc.
const ZERO_CROSSINGS: f64 = 6.0;
const ROLL_OFF: f64 = 0.99;

/// Gives `ceil(len × to / from)` samples. The input is zero outside its range.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Vec<f32> {
    if from == to {
        return samples.into();
    }
    let divisor = greatest_common_divisor(from, to);
    let (from, to) = ((from / divisor) as usize, (to / divisor) as usize);
    let cut_off = ROLL_OFF * from.min(to) as f64 / from as f64;
    let reach = (ZERO_CROSSINGS / cut_off).ceil() as usize;
    let tap = |offset: f64| match cut_off * offset {
        0.0 => cut_off,
        t if t.abs() < ZERO_CROSSINGS => {
            cut_off * (PI * t).sin() / (PI * t) * (PI * t / (2.0 * ZERO_CROSSINGS)).cos().powi(2)
        }
        _ => 0.0,
    };
    // An output falls at one of `to` places between two inputs.
    let filter = |place: usize| {
        (0..2 * reach + 2)
            .map(|at| tap(at as f64 - reach as f64 - place as f64 / to as f64))
            .collect()
    };
    let filters: Vec<Vec<f64>> = (0..to).map(filter).collect();

    let padded = [&vec![0.0; reach][..], samples].concat();
    let output = |index: usize| {
        let terms = padded[index * from / to..]
            .iter()
            .zip(&filters[index * from % to]);
        terms
            .map(|(&sample, tap)| f64::from(sample) * tap)
            .sum::<f64>() as f32
    };
    (0..(samples.len() * to).div_ceil(from))
        .map(output)
        .collect()
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
