//! The inverse STFT, as a custom op. A frame is log magnitudes, then values whose sines are the
//! angles. Each row gives the hop of samples that starts with its frame, from that frame and those
//! before it.

use std::f32::consts::TAU;

use plugin_api::blueprint::{HistoryId, Traits};
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Extent, Op};
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, StageId, Value, WeightFormat};

use crate::config::Stft;

pub const NAME: &str = "inverse_stft";
/// The logarithm of the largest magnitude, which is 100.
const MAX_LOG_MAGNITUDE: f32 = 4.605_170_2;

/// A periodic Hann window.
pub fn hann(size: usize) -> Vec<f32> {
    (0..size)
        .map(|at| 0.5 - 0.5 * (TAU * at as f32 / size as f32).cos())
        .collect()
}

/// The frames that reach into the next call. Each has a last channel of 1, so that zeros are no
/// frame at all.
pub fn overlap(model: &mut Blueprint, stft: Stft) -> HistoryId {
    model.history(stft.n_fft / stft.hop_len - 1, stft.n_fft + 3)
}

/// Gives a hop of samples for each frame, and then the rows that end the signal if no more frames
/// follow. A call must have at least as many frames as the overlap holds.
pub fn apply(g: &mut Graph, frames: Value, stft: Stft, overlap: HistoryId) -> Value {
    let Stft { n_fft, hop_len } = stft;
    let first_channel = g.slice(frames, 0..1);
    let present = g.affine(first_channel, 0.0, 1.0);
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

/// For each bin, its windowed sine and cosine over one frame, scaled for the inverse transform.
struct Basis {
    sines: Vec<f32>,
    cosines: Vec<f32>,
}

impl Basis {
    fn new(window: &[f32]) -> Self {
        let size = window.len();
        let bins = size / 2 + 1;
        let mut sines = Vec::with_capacity(bins * size);
        let mut cosines = Vec::with_capacity(bins * size);
        for bin in 0..bins {
            // All bins but the first and the last stand for their mirror images too.
            let copies = if bin == 0 || bin == bins - 1 {
                1.0
            } else {
                2.0
            };
            for (sample, weight) in window.iter().enumerate() {
                let gain = weight * copies / size as f32;
                let (sine, cosine) = (TAU * (bin * sample % size) as f32 / size as f32).sin_cos();
                sines.push(gain * sine);
                cosines.push(gain * cosine);
            }
        }
        Self { sines, cosines }
    }
}

/// The op on the CPU, by overlap-add. `window` comes in rows of one hop.
pub fn function(frames: &Rows, earlier: &Rows, window: &Rows) -> Result<Rows> {
    let hop = window.channels;
    let overlap = window.len() - 1;
    let window = window.as_floats()?;
    let size = window.len();
    let bins = size / 2 + 1;
    let basis = Basis::new(window);

    let earlier_frames = earlier.as_floats()?.chunks(frames.channels).take(overlap);
    let own_frames = frames.as_floats()?.chunks(frames.channels);
    let mut sums = vec![0.0f32; (frames.len() + 2 * overlap) * hop];
    let mut weights = sums.clone();
    for (index, frame) in earlier_frames.chain(own_frames).enumerate() {
        let is_present = frame[2 * bins] != 0.0;
        if !is_present {
            continue;
        }
        let waves = basis.sines.chunks(size).zip(basis.cosines.chunks(size));
        for (bin, (sines, cosines)) in waves.enumerate() {
            let magnitude = frame[bin].clamp(f32::MIN, MAX_LOG_MAGNITUDE).exp();
            let (imaginary, real) = frame[bins + bin].sin().sin_cos();
            for ((sum, sine), cosine) in sums[index * hop..].iter_mut().zip(sines).zip(cosines) {
                *sum += magnitude * (real * cosine - imaginary * sine);
            }
        }
        for (weight, window) in weights[index * hop..].iter_mut().zip(window) {
            *weight += window * window;
        }
    }
    let own = overlap * hop..(overlap + frames.len()) * hop;
    // The floor is for the signal's first sample, which alone has no weight.
    let samples = own.map(|at| sums[at] / weights[at].max(1e-11)).collect();
    Ok(Rows::floats(hop, samples))
}

/// Adds a program on which the host compares the op's kernels with [`function`].
pub fn example(model: &mut Blueprint, stage: StageId) {
    let stft = Stft {
        n_fft: 16,
        hop_len: 4,
    };
    let frames_per_row = 3;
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
        let loud = g.affine(x, 2.0, 0.0);
        let frames = g.split_rows(loud, frames_per_row);
        let overlap = overlap(g.model, stft);
        let samples = apply(g, frames, stft, overlap);
        // Without the row that ends the signal, any chunking gives the same.
        vec![g.trim_rows(samples, 0, 1)]
    });
}
