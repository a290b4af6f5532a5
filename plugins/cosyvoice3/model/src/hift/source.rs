//! The harmonic source, as a custom op: a row of samples for each frame. A harmonic's phase is held for the whole frame,
//! and its noise is uniform in [0, 1), not centred. The model was trained so.

use std::f32::consts::TAU;

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::Extent;
use plugin_api::random::Stream;
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, Scope, StageId, Value, WeightFormat};

use crate::config::HiftConfig;
use crate::files;

pub const NAME: &str = "harmonic_source";

pub fn graph(g: &mut Graph, scope: &Scope, config: &HiftConfig) -> Value {
    let tones = g.input(Kind::Floats, 1 + config.harmonics(), Extent::Steps);
    let noise = g.input(
        Kind::Floats,
        config.frame_samples() * config.harmonics(),
        Extent::Steps,
    );
    apply(
        g,
        &scope.at("m_source.l_linear"),
        tones,
        noise,
        [
            config.nsf_alpha,
            config.nsf_sigma,
            config.nsf_voiced_threshold,
        ],
    )
}

/// The graph's inputs for the frames from `first_frame` on. `turns` is the fundamental's phase, which it moves on.
pub fn inputs(
    config: &HiftConfig,
    pitches: &[f32],
    first_frame: usize,
    turns: &mut f64,
    noise: Stream,
) -> Vec<Rows> {
    let (harmonics, mut tones) = (config.harmonics(), Vec::new());
    for &pitch in pitches {
        *turns = (*turns
            + f64::from(pitch) * config.frame_samples() as f64 / f64::from(config.sampling_rate))
        .fract();
        tones.push(pitch);
        tones.extend((1..=harmonics).map(|harmonic| (*turns * harmonic as f64).fract() as f32));
    }
    let each = config.frame_samples() * harmonics;
    let noise = (first_frame * each..(first_frame + pitches.len()) * each)
        .map(|index| noise.uniform(index));
    vec![
        Rows::floats(1 + harmonics, tones),
        Rows::floats(each, noise.collect()),
    ]
}

/// A row of `tones` is the pitch, and each harmonic's phase in turns. `levels` are the sine's amplitude, the noise's
/// where a frame is voiced, and the pitch above which it is.
fn apply(g: &mut Graph, scope: &Scope, tones: Value, noise: Value, levels: [f32; 3]) -> Value {
    let harmonics = g.channels(tones) - 1;
    let weights = g.model.stored(scope, "weight", &[1, harmonics]);
    let parts = [
        g.model.reshaped(weights, &[harmonics]),
        g.model.stored(scope, "bias", &[1]),
        g.model.literal(levels.into()),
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
    for (tone, noise) in tones
        .as_floats()?
        .chunks(tones.channels)
        .zip(noise.as_floats()?.chunks(noise.channels))
    {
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

pub fn example(model: &mut Blueprint, stage: StageId) {
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, "harmonic source", traits, |g| {
        let x = g.input(Kind::Floats, 4 + 3 * 100, Extent::Steps);
        let (tones, noise) = (g.slice(x, 0..4), g.slice(x, 4..g.channels(x)));
        vec![apply(
            g,
            &Scope::file(files::HIFT),
            tones,
            noise,
            [0.8, 0.1, 0.2],
        )]
    });
}
