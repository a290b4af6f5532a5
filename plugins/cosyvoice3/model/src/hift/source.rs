//! The harmonic source, as a custom op: a row of samples for each frame. A harmonic's phase is held
//! for the whole frame, and its noise is uniform in [0, 1), not centred. The model was trained so.

use std::f32::consts::TAU;

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, Scope, StageId, Value, WeightFormat};

use crate::config::HiftConfig;
use crate::files;

pub const NAME: &str = "harmonic_source";

plugin_api::operands! {
    /// What the source is made from, with a row for each mel frame.
    pub struct SourceInputs, SourceInputValues {
        /// The pitch, and then each harmonic's phase in turns.
        pub tones: Vec<f32>,
        /// A random number for each sample and harmonic.
        pub noise: Vec<f32>,
    }
}

/// How loud the source's parts are. The kernels read the fields in this order.
struct Levels {
    sine_amplitude: f32,
    /// The noise's amplitude in a voiced frame.
    voiced_noise: f32,
    /// The pitch above which a frame is voiced.
    voiced_threshold: f32,
}

/// Builds the source's graph, and gives its inputs and its samples.
pub fn graph(g: &mut Graph, scope: &Scope, config: &HiftConfig) -> (SourceInputValues, Value) {
    let tones = g.input(Kind::Floats, 1 + config.harmonics(), Extent::Steps);
    let noise_per_frame = config.frame_samples() * config.harmonics();
    let noise = g.input(Kind::Floats, noise_per_frame, Extent::Steps);
    let levels = Levels {
        sine_amplitude: config.nsf_alpha,
        voiced_noise: config.nsf_sigma,
        voiced_threshold: config.nsf_voiced_threshold,
    };
    let samples = apply(g, &scope.at("m_source.l_linear"), tones, noise, levels);
    (SourceInputValues { tones, noise }, samples)
}

/// Gives the graph's inputs for the frames from `first_frame` on, and advances `turns`, the
/// fundamental's phase.
pub fn inputs(
    config: &HiftConfig,
    pitches: &[f32],
    first_frame: usize,
    turns: &mut f64,
    noise: Stream,
) -> SourceInputs {
    let harmonics = config.harmonics();
    let mut tones = Vec::new();
    for &pitch in pitches {
        let advance =
            f64::from(pitch) * config.frame_samples() as f64 / f64::from(config.sampling_rate);
        *turns = (*turns + advance).fract();
        tones.push(pitch);
        for harmonic in 1..=harmonics {
            tones.push((*turns * harmonic as f64).fract() as f32);
        }
    }
    let noise_per_frame = config.frame_samples() * harmonics;
    let indices = first_frame * noise_per_frame..(first_frame + pitches.len()) * noise_per_frame;
    SourceInputs {
        tones,
        noise: indices.map(|index| noise.uniform(index)).collect(),
    }
}

fn apply(g: &mut Graph, scope: &Scope, tones: Value, noise: Value, levels: Levels) -> Value {
    let harmonics = g.channels(tones) - 1;
    let weights = g.model.stored(scope, "weight", &[1, harmonics]);
    let parts = [
        g.model.reshaped(weights, &[harmonics]),
        g.model.stored(scope, "bias", &[1]),
        g.model.literal(vec![
            levels.sine_amplitude,
            levels.voiced_noise,
            levels.voiced_threshold,
        ]),
    ];
    let mix = g.model.joined(&parts, 0);
    let mix = g.constant(mix);
    let samples = g.function(
        NAME,
        &[tones, noise, mix],
        Kind::Floats,
        g.channels(noise) / harmonics,
    );
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads: 96,
            tile_rows: 1,
            tile_channels: 96,
        })
    };
    let kernel = Kernel {
        cuda: shader(include_str!("source.cu")),
        wgsl: shader(include_str!("source.wgsl")),
        inputs: ["tones", "noise", "mixing"].map(String::from).into(),
        constants: vec![("HARMONICS".into(), harmonics as i32)],
        ..Kernel::default()
    };
    g.with_kernel(samples, kernel)
}

/// The op on the CPU. `mix` holds each harmonic's weight, the bias, and then the [`Levels`].
pub fn function(tones: &Rows, noise: &Rows, mix: &Rows) -> Result<Rows> {
    let harmonics = tones.channels - 1;
    let (weights, rest) = mix.as_floats()?.split_at(harmonics);
    let [bias, amplitude, voiced_noise, threshold] = std::array::from_fn(|at| rest[at]);
    let mixed = |parts: &[f32]| {
        parts
            .iter()
            .zip(weights)
            .map(|(part, weight)| part * weight)
            .sum::<f32>()
    };
    let mut samples = Vec::new();
    let tone_rows = tones.as_floats()?.chunks(tones.channels);
    let noise_rows = noise.as_floats()?.chunks(noise.channels);
    for (tone, noise) in tone_rows.zip(noise_rows) {
        let (sine_gain, noise_gain) = if tone[0] > threshold {
            (amplitude, voiced_noise)
        } else {
            (0.0, amplitude / 3.0)
        };
        let sines: Vec<_> = tone[1..].iter().map(|turns| (TAU * turns).sin()).collect();
        let level = bias + sine_gain * mixed(&sines);
        samples.extend(
            noise
                .chunks(harmonics)
                .map(|noise| (level + noise_gain * mixed(noise)).tanh()),
        );
    }
    Ok(Rows::floats(noise.channels / harmonics, samples))
}

/// Adds a program on which the host compares the op's kernels with [`function`].
pub fn example(model: &mut Blueprint, stage: StageId) {
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, "harmonic source", traits, |g| {
        let x = g.input(Kind::Floats, 4 + 3 * 100, Extent::Steps);
        let tones = g.slice(x, 0..4);
        let noise = g.slice(x, 4..g.channels(x));
        let levels = Levels {
            sine_amplitude: 0.8,
            voiced_noise: 0.1,
            voiced_threshold: 0.2,
        };
        vec![apply(g, &Scope::file(files::HIFT), tones, noise, levels)]
    });
}
