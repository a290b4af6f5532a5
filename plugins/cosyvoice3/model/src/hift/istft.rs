//! The inverse STFT, as a custom op. A frame is log magnitudes, then values whose sines are the angles. Each row gives
//! the hop of samples that starts with its frame, from that frame and those before it.

use std::f32::consts::TAU;

use plugin_api::blueprint::{HistoryId, Traits};
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Extent, Op, Unary};
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, StageId, Value, WeightFormat};

use crate::config::Stft;

pub const NAME: &str = "inverse_stft";
/// The logarithm of the largest magnitude, which is 100.
const LOUDEST: f32 = 4.605_170_2;

pub fn hann(size: usize) -> Vec<f32> {
    (0..size)
        .map(|at| 0.5 - 0.5 * (TAU * at as f32 / size as f32).cos())
        .collect()
}

/// The frames that reach into the next call. Each has a last channel of 1, so that zeros are no frame at all.
pub fn overlap(model: &mut Blueprint, stft: Stft) -> HistoryId {
    model.history(stft.n_fft / stft.hop_len - 1, stft.n_fft + 3)
}

/// After the frames' own rows come those that end the signal, if no more frames follow. A call must have as many frames
/// as the overlap holds.
pub fn apply(g: &mut Graph, frames: Value, stft: Stft, overlap: HistoryId) -> Value {
    let (Stft { n_fft, hop_len }, any) = (stft, g.slice(frames, 0..1));
    let present = g.unary(
        Unary::Affine {
            scale: 0.0,
            shift: 1.0,
        },
        any,
    );
    let marked = g.concat(&[frames, present]);
    let earlier = g.op(Op::Delay(overlap), &[marked]);
    let padded = g.pad_rows(marked, 0, n_fft / hop_len / 2 - 1);
    let window = g.model.literal(hann(n_fft));
    let window = g.model.reshaped(window, &[n_fft / hop_len, hop_len]);
    let window = g.constant(window);

    let samples = g.function(NAME, &[padded, earlier, window], Kind::Floats, hop_len);
    let tile_channels = hop_len.min(128);
    let tile_rows = 128 / tile_channels;
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads: tile_rows * tile_channels,
            tile_rows,
            tile_channels,
        })
    };
    let kernel = Kernel {
        cuda: shader(include_str!("istft.cu")),
        wgsl: shader(include_str!("istft.wgsl")),
        inputs: ["frames", "earlier", "window"].map(String::from).into(),
        constants: vec![("SIZE".into(), n_fft as i32)],
        ..Kernel::default()
    };
    g.with_kernel(samples, kernel)
}

pub fn function(frames: &Rows, earlier: &Rows, window: &Rows) -> Result<Rows> {
    let (hop, before, window) = (window.channels, window.len() - 1, window.as_floats()?);
    let (size, bins) = (window.len(), window.len() / 2 + 1);
    // For each bin, its windowed sine and cosine. All but the first and the last stand for their mirror images too.
    let wave = |at: usize| {
        let (bin, sample) = (at / size, at % size);
        let gain = window[sample] * if bin % (bins - 1) == 0 { 1.0 } else { 2.0 } / size as f32;
        let (sine, cosine) = (TAU * (bin * sample % size) as f32 / size as f32).sin_cos();
        (gain * sine, gain * cosine)
    };
    let (sines, cosines): (Vec<_>, Vec<_>) = (0..bins * size).map(wave).unzip();

    let all = earlier
        .as_floats()?
        .chunks(frames.channels)
        .take(before)
        .chain(frames.as_floats()?.chunks(frames.channels));
    let mut sums = vec![0.0; (frames.len() + 2 * before) * hop];
    let mut weights = sums.clone();
    for (index, frame) in all.enumerate().filter(|(_, frame)| frame[2 * bins] != 0.0) {
        for (bin, (sines, cosines)) in sines.chunks(size).zip(cosines.chunks(size)).enumerate() {
            let magnitude = frame[bin].clamp(f32::MIN, LOUDEST).exp();
            let (imaginary, real) = frame[bins + bin].sin().sin_cos();
            for ((sum, sine), cosine) in sums[index * hop..].iter_mut().zip(sines).zip(cosines) {
                *sum += magnitude * (real * cosine - imaginary * sine);
            }
        }
        weights[index * hop..]
            .iter_mut()
            .zip(window)
            .for_each(|(weight, window)| *weight += window * window);
    }
    // Only the signal's first sample has no weight.
    let samples = sums
        .iter()
        .zip(weights)
        .map(|(sum, weight)| sum / weight.max(1e-11));
    Ok(Rows::floats(
        hop,
        samples
            .skip(before * hop)
            .take(frames.len() * hop)
            .collect(),
    ))
}

pub fn example(model: &mut Blueprint, stage: StageId) {
    let (stft, frames_per_row) = (
        Stft {
            n_fft: 16,
            hop_len: 4,
        },
        3,
    );
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, "inverse STFT", traits, |g| {
        let x = g.input(
            Kind::Floats,
            frames_per_row * (stft.n_fft + 2),
            Extent::Steps,
        );
        let loud = g.unary(
            Unary::Affine {
                scale: 2.0,
                shift: 0.0,
            },
            x,
        );
        let (frames, overlap) = (g.split_rows(loud, frames_per_row), overlap(g.model, stft));
        let samples = apply(g, frames, stft, overlap);
        // Without the row that ends the signal, any chunking gives the same.
        vec![g.trim_rows(samples, 0, 1)]
    });
}
