//! The `encoder` stage: from clips to codes.

use plugin_api::op::{Axis, Binary, Extent, Norm, Op, Reduction};
use plugin_api::resample::resample;
use plugin_api::{
    Blueprint, Finish, Graph, Io, Kind, ProgramId, Reference, Result, Rows, Value, WeightFormat,
};

use super::modules::{self, Footprint, Side};
use super::{Config, TRAITS, codebook, projection};
use crate::Ports;
use crate::settings::Settings;

/// The level to which a clip is brought, and the most that its gain may be either way, in decibels.
const LEVEL: f64 = -20.0;
const MOST_GAIN: f64 = 3.0;

pub struct Encoder {
    /// It takes frames of samples, and for each a 1 if it is whole.
    encode: ProgramId,
    footprint: Footprint,
    rate: u32,
    frame_samples: usize,
    ports: Ports,
}

impl Encoder {
    pub fn load(config: &Config, books: usize, blueprint: &mut Blueprint, ports: Ports) -> Self {
        let stage = blueprint.stage("encoder", &[], &[ports.recordings]);
        blueprint.stages[stage.0].is_for_references = true;
        let mut footprint = Footprint::default();
        let encode = blueprint.program(stage, "encode", TRAITS, |g| {
            let frames = g.input(Kind::Floats, config.downsample_rate, Extent::Steps);
            let is_whole = g.input(Kind::Floats, 1, Extent::Steps);
            let samples = g.split_rows(frames, config.downsample_rate);
            let latent;
            (latent, footprint) = modules::apply(g, config, Side::Encoder, samples);
            g.label(latent, "reference_latent");
            // A near tie between two codewords should not hang on rounded weights.
            vec![g.at_least(WeightFormat::F32, |g| {
                quantise(g, config, books, latent, is_whole)
            })]
        });
        Self {
            encode,
            footprint,
            rate: config.sampling_rate,
            frame_samples: config.downsample_rate,
            ports,
        }
    }

    /// Of some clips, joined.
    pub fn whole_frames(&self, clips: &[Reference]) -> usize {
        let samples = |clip: &Reference| {
            (clip.samples.len() * self.rate as usize).div_ceil(clip.sample_rate as usize)
        };
        clips.iter().map(samples).sum::<usize>() / self.frame_samples
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        for clips in settings.recordings() {
            let key = clips
                .iter()
                .map(|clip| &*clip.hash)
                .collect::<Vec<_>>()
                .join(" ");
            let encode = async {
                let inputs = io
                    .blocking(|| self.inputs(clips, settings.keeps_clips_whole()))
                    .await;
                Ok(io.call(self.encode, &io.lane(), inputs).await)
            };
            // Before the claim, so that whoever waits for this clip never waits for room too.
            self.footprint.reserve(io).await;
            io.send(
                self.ports.recordings,
                io.cached(&key, &[], encode).await?.remove(0),
            )
            .await;
        }
        Ok(Finish::default())
    }

    fn inputs(&self, clips: &[Reference], keeps_whole: bool) -> Vec<Rows> {
        let mut samples: Vec<_> = clips
            .iter()
            .flat_map(|clip| resample(&clip.samples, clip.sample_rate, self.rate))
            .collect();
        let mut is_whole = vec![1.0; samples.len() / self.frame_samples];
        if keeps_whole {
            is_whole.resize(samples.len().div_ceil(self.frame_samples), 0.0);
        } else {
            level(&mut samples);
        }
        samples.resize(is_whole.len() * self.frame_samples, 0.0);
        vec![
            Rows::floats(self.frame_samples, samples),
            Rows::floats(1, is_whole),
        ]
    }
}

fn level(samples: &mut [f32]) {
    let power = samples
        .iter()
        .map(|&sample| f64::from(sample).powi(2))
        .sum::<f64>()
        / samples.len() as f64;
    let gain = 10f64
        .powf((LEVEL - 10.0 * (power + 1e-9).log10()).clamp(-MOST_GAIN, MOST_GAIN) / 20.0)
        as f32;
    samples.iter_mut().for_each(|sample| *sample *= gain);
}

fn quantise(g: &mut Graph, config: &Config, books: usize, latent: Value, is_whole: Value) -> Value {
    let (wide, narrow) = (
        config.quantizer_kwargs.rvq_dim,
        config.quantizer_kwargs.codebook_dim,
    );
    let project = |g: &mut Graph, name: &str, x, outputs| {
        let inputs = g.channels(x);
        let (weight, bias) = projection(g.model, name, inputs, outputs);
        g.linear(x, weight, Some(bias))
    };
    let (mut rest, mut codes) = (project(g, "input_proj", latent, wide), Vec::new());
    for book in 0..books {
        let words = codebook(g.model, config, book);
        // The greatest cosine is the greatest product with words of equal length.
        let directions = g
            .model
            .computed(&[config.quantizer_kwargs.codebook_size, narrow], |g| {
                let words = g.constant(words);
                g.op(
                    Op::Norm(Norm {
                        centred: false,
                        width: narrow,
                        eps: 1e-24,
                        weight: None,
                        bias: None,
                    }),
                    &[words],
                )
            });
        // The publisher picks each code of a partial frame for a residual of zero.
        let seen = g.binary(Binary::Mul, rest, is_whole);
        let query = project(g, &format!("quantizers.{book}.in_proj"), seen, narrow);
        let nearness = g.linear(query, directions, None);
        let code = g.op(
            Op::Reduce {
                how: Reduction::ArgMax,
                over: Axis::Channels,
            },
            &[nearness],
        );
        codes.push(code);
        if book + 1 < books {
            let word = g.gather(&[words], code);
            let explained = project(g, &format!("quantizers.{book}.out_proj"), word, wide);
            rest = g.binary(Binary::Sub, rest, explained);
        }
    }
    g.concat(&codes)
}
