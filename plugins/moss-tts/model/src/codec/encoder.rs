//! The `encoder` stage: from clips to codes.

use plugin_api::op::{Axis, Binary, Extent, Norm, Op, Reduction};
use plugin_api::resample::resample;
use plugin_api::{
    Blueprint, Finish, Graph, Io, Kind, Program, Reference, Result, Rows, Value, WeightFormat,
};

use super::modules::{self, Footprint, Side};
use super::{Config, TRAITS, codebook, projection};
use crate::Ports;
use crate::settings::Settings;

/// The loudness to which a clip is brought.
const TARGET_DB: f64 = -20.0;
/// The most that a clip is made louder or quieter.
const MAX_GAIN_DB: f64 = 3.0;

plugin_api::operands! {
    struct Inputs, InputValues {
        /// Samples, in rows of one frame.
        frames: Vec<f32>,
        /// For each frame, 1 if it is whole and 0 if it was padded.
        is_whole: Vec<f32>,
    }
}

/// Turns clips into frames of codes, and caches them by the clips' hashes.
pub struct Encoder {
    encode: Program<Inputs, Rows>,
    footprint: Footprint,
    rate: u32,
    frame_samples: usize,
    ports: Ports,
}

impl Encoder {
    pub fn load(
        config: &Config,
        codebooks: usize,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Self {
        let stage = blueprint.stage("encoder", &[], &[ports.recordings.id()]);
        blueprint.stages[stage.0].is_for_references = true;
        let mut footprint = Footprint::default();
        let encode = Program::declare(blueprint, stage, "encode", TRAITS, |g| {
            let frames = g.input(Kind::Floats, config.downsample_rate, Extent::Steps);
            let is_whole = g.input(Kind::Floats, 1, Extent::Steps);
            let samples = g.split_rows(frames, config.downsample_rate);
            let latent = modules::apply(g, config, Side::Encoder, samples, &mut footprint);
            g.label(latent, "reference_latent");
            // A near tie between two codewords should not hang on rounded weights.
            let codes = g.at_least(WeightFormat::F32, |g| {
                quantise(g, config, codebooks, latent, is_whole)
            });
            (InputValues { frames, is_whole }, codes)
        });
        Self {
            encode,
            footprint,
            rate: config.sampling_rate,
            frame_samples: config.downsample_rate,
            ports,
        }
    }

    /// The number of whole frames in some clips, once they are joined.
    pub fn whole_frames(&self, clips: &[Reference]) -> usize {
        let samples = |clip: &Reference| {
            (clip.samples.len() * self.rate as usize).div_ceil(clip.sample_rate as usize)
        };
        clips.iter().map(samples).sum::<usize>() / self.frame_samples
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        for clips in settings.recordings() {
            let hashes: Vec<&str> = clips.iter().map(|clip| clip.hash.as_str()).collect();
            let key = hashes.join(" ");
            let encode = async {
                let inputs = io
                    .blocking(|| self.inputs(clips, settings.keeps_clips_whole()))
                    .await;
                self.encode.call(io, &io.lane(), inputs).await
            };
            // Memory is reserved before the cache key is claimed, so that another request that
            // waits for this clip never waits for memory too.
            self.footprint.reserve(io).await;
            let codes = io.cached_rows(&key, encode).await?;
            self.ports.recordings.send(io, codes.into_ids()?).await;
        }
        Ok(Finish::default())
    }

    fn inputs(&self, clips: &[Reference], keeps_whole: bool) -> Inputs {
        let mut samples: Vec<_> = clips
            .iter()
            .flat_map(|clip| resample(&clip.samples, clip.sample_rate, self.rate))
            .collect();
        let mut is_whole = vec![1.0; samples.len() / self.frame_samples];
        if keeps_whole {
            is_whole.resize(samples.len().div_ceil(self.frame_samples), 0.0);
        } else {
            normalise_loudness(&mut samples);
        }
        samples.resize(is_whole.len() * self.frame_samples, 0.0);
        Inputs {
            frames: samples,
            is_whole,
        }
    }
}

fn normalise_loudness(samples: &mut [f32]) {
    let energy: f64 = samples
        .iter()
        .map(|&sample| f64::from(sample).powi(2))
        .sum();
    let power = energy / samples.len() as f64;
    let loudness_db = 10.0 * (power + 1e-9).log10();
    let gain_db = (TARGET_DB - loudness_db).clamp(-MAX_GAIN_DB, MAX_GAIN_DB);
    let gain = 10f64.powf(gain_db / 20.0) as f32;
    for sample in samples {
        *sample *= gain;
    }
}

/// Residual vector quantisation: each codebook encodes what the earlier codebooks left over.
fn quantise(
    g: &mut Graph,
    config: &Config,
    codebooks: usize,
    latent: Value,
    is_whole: Value,
) -> Value {
    let quantiser = &config.quantizer_kwargs;
    let residual_width = quantiser.rvq_dim;
    let word_width = quantiser.codebook_dim;
    let mut residual = project(g, "input_proj", latent, residual_width);
    let mut codes = Vec::new();
    for book in 0..codebooks {
        let words = codebook(g.model, config, book);
        // The greatest cosine is the greatest dot product with codewords of equal length.
        let directions = g
            .model
            .computed(&[quantiser.codebook_size, word_width], |g| {
                let words = g.constant(words);
                let norm = Norm {
                    centred: false,
                    width: word_width,
                    eps: 1e-24,
                    weight: None,
                    bias: None,
                };
                g.op(Op::Norm(norm), &[words])
            });
        // The publisher picks each code of a partial frame for a residual of zero.
        let masked = g.binary(Binary::Mul, residual, is_whole);
        let query = project(g, &format!("quantizers.{book}.in_proj"), masked, word_width);
        let similarity = g.linear(query, directions, None);
        let arg_max = Op::Reduce {
            how: Reduction::ArgMax,
            over: Axis::Channels,
        };
        let code = g.op(arg_max, &[similarity]);
        codes.push(code);
        if book + 1 < codebooks {
            let word = g.gather(&[words], code);
            let name = format!("quantizers.{book}.out_proj");
            let quantised = project(g, &name, word, residual_width);
            residual = g.binary(Binary::Sub, residual, quantised);
        }
    }
    g.concat(&codes)
}

fn project(g: &mut Graph, name: &str, x: Value, outputs: usize) -> Value {
    let inputs = g.channels(x);
    let (weight, bias) = projection(g.model, name, inputs, outputs);
    g.linear(x, weight, Some(bias))
}
