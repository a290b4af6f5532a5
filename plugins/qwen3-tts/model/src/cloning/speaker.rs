//! The speaker encoder, an ECAPA-TDNN.
//!
//! As one graph, a long clip would hold the device for a quarter of a second. So it is cut at each
//! statistic over time: the parts between run on overlapping windows of the clip, and the
//! statistics are Rust.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{Ecapa, TdnnLayer};
use plugin_api::mel::Mel;
use plugin_api::op::Extent;
use plugin_api::operands::Operands;
use plugin_api::windows::Window;
use plugin_api::{
    Blueprint, Graph, Host, Io, Kind, Program, Result, Rows, Scope, StageId, Value, WeightFormat,
    require,
};
use serde::Deserialize;

use super::SAMPLE_RATE;
use crate::TALKER_FILE;

const MEL: Mel = Mel {
    sample_rate: SAMPLE_RATE,
    window: 1024,
    hop: 256,
    padding: 384,
    bands: 128,
    top_hz: 12_000.0,
};
/// The rows that one call makes.
const WINDOW: usize = 256;
const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::Bf16,
    sliceable: false,
    batch_rows: WINDOW,
};
/// Keeps the square root of a variance that rounding made negative from being NaN.
const MIN_VARIANCE: f64 = 1e-12;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    speaker_encoder_config: Config,
}

/// The encoder's sizes. The published files state none of them, so the defaults matter.
#[derive(Deserialize)]
#[serde(default)]
struct Config {
    enc_channels: Vec<usize>,
    enc_kernel_sizes: Vec<usize>,
    enc_dilations: Vec<usize>,
    enc_res2net_scale: usize,
    enc_se_channels: usize,
    enc_attention_channels: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enc_channels: vec![512, 512, 512, 512, 1536],
            enc_kernel_sizes: vec![5, 3, 3, 3, 1],
            enc_dilations: vec![1, 2, 3, 4, 1],
            enc_res2net_scale: 8,
            enc_se_channels: 128,
            enc_attention_channels: 128,
        }
    }
}

impl Config {
    /// Checks the sizes, and describes the encoder that has them.
    fn ecapa(&self, embedding_size: usize) -> Result<Ecapa> {
        let layers = TdnnLayer::from_lists(
            &self.enc_channels,
            &self.enc_kernel_sizes,
            &self.enc_dilations,
        );
        let has_sizes = layers.len() >= 3
            && layers.len() == self.enc_channels.len()
            && self.enc_res2net_scale > 0;
        let has_odd_kernels = layers.iter().all(|layer| layer.taps % 2 == 1);
        require!(
            has_sizes && has_odd_kernels,
            "config.json: speaker_encoder_config needs three or more layers, with odd kernels"
        );
        for layer in &layers[1..layers.len() - 1] {
            require!(
                layer.channels == layers[0].channels,
                "config.json: all but the last of enc_channels must be equal"
            );
        }
        Ok(Ecapa {
            scope: Scope::file(TALKER_FILE).at("speaker_encoder"),
            layers,
            res2net_scale: self.enc_res2net_scale,
            se_channels: self.enc_se_channels,
            attention_channels: self.enc_attention_channels,
            embedding_size,
        })
    }
}

plugin_api::operands! {
    /// What the attention of the pooling reads.
    struct AttentionInputs, AttentionInputValues {
        x: Rows,
        /// One row: the [`statistics`] of the whole clip.
        statistics: Rows,
    }
}

/// A program whose output rows each depend on `context` input rows to either side.
struct Part<I: Operands = Rows> {
    program: Program<I, Rows>,
    context: usize,
}

impl<I: Operands> Part<I> {
    /// Runs the program on each window of `x`. `inputs` makes a call's inputs from a window's rows.
    async fn run_with(&self, io: &Io, x: &Rows, inputs: impl Fn(Rows) -> I) -> Result<Rows> {
        let lane = io.lane();
        let mut joined = Vec::new();
        for window in Window::covering(x.len(), WINDOW, self.context) {
            let rows = x.slice(window.input.clone());
            let output = self.program.call(io, &lane, inputs(rows)).await?;
            joined.extend(&output.as_floats()?[window.kept_outputs(output.channels)]);
        }
        Ok(Rows::floats(joined.len() / x.len(), joined))
    }
}

impl Part {
    /// Declares a part with one input, which is `width` channels wide.
    fn declare(
        blueprint: &mut Blueprint,
        stage: StageId,
        name: &str,
        width: usize,
        context: usize,
        build: impl FnOnce(&mut Graph, Value) -> Value,
    ) -> Self {
        let program = Program::declare(blueprint, stage, &format!("speaker {name}"), TRAITS, |g| {
            let x = g.input(Kind::Floats, width, Extent::Steps);
            (x, build(g, x))
        });
        Self { program, context }
    }

    async fn run(&self, io: &Io, x: &Rows) -> Result<Rows> {
        self.run_with(io, x, std::convert::identity).await
    }
}

/// An SE-Res2Net block: its convolutions, and the gate that it computes from their mean.
struct Block {
    res2net: Part,
    gate: Part,
}

impl Block {
    async fn run(&self, io: &Io, x: &Rows) -> Result<Rows> {
        let y = self.res2net.run(io, x).await?;
        let statistics = io.blocking(|| statistics(&y, None)).await?;
        let mean = Rows::floats(y.channels, statistics.as_floats()?[..y.channels].into());
        let gate = self.gate.run(io, &mean).await?;
        io.blocking(|| add_gated(x, &y, gate.as_floats()?)).await
    }
}

/// The encoder's programs, in the order in which they run.
pub struct SpeakerEncoder {
    stem: Part,
    blocks: Vec<Block>,
    merge: Part,
    attention: Part<AttentionInputs>,
    projection: Part,
}

impl SpeakerEncoder {
    /// Reads the encoder's config, and declares its programs in `stage`.
    pub fn load(
        host: &Host,
        blueprint: &mut Blueprint,
        stage: StageId,
        embedding_size: usize,
    ) -> Result<Self> {
        let config = host.json::<File>("config.json")?.speaker_encoder_config;
        let ecapa = config.ecapa(embedding_size)?;
        let width = ecapa.layers[0].channels;
        let merged_width = ecapa.merge_layer().channels;

        let context = ecapa.layers[0].context();
        let stem = Part::declare(blueprint, stage, "stem", MEL.bands, context, |g, mel| {
            g.label(mel, "mel");
            ecapa.stem(g, mel)
        });
        let mut blocks = Vec::new();
        for block in ecapa.blocks() {
            let context = ecapa.res2net_context(block);
            let res2net = Part::declare(blueprint, stage, "block", width, context, |g, x| {
                ecapa.res2net(g, block, x)
            });
            let gate = Part::declare(blueprint, stage, "gate", width, 0, |g, mean| {
                ecapa.gate(g, block, mean)
            });
            blocks.push(Block { res2net, gate });
        }
        let joined_width = blocks.len() * width;
        let context = ecapa.merge_layer().context();
        let merge = Part::declare(blueprint, stage, "merge", joined_width, context, |g, x| {
            ecapa.merge(g, x)
        });
        let program = Program::declare(blueprint, stage, "speaker attention", TRAITS, |g| {
            let x = g.input(Kind::Floats, merged_width, Extent::Steps);
            let statistics = g.input(Kind::Floats, 2 * merged_width, Extent::One);
            let scores = ecapa.attention_scores(g, x, statistics);
            (AttentionInputValues { x, statistics }, scores)
        });
        let attention = Part {
            program,
            context: 0,
        };
        let pooled_width = 2 * merged_width;
        let projection = Part::declare(blueprint, stage, "projection", pooled_width, 0, |g, x| {
            let embedding = ecapa.project(g, x);
            g.label(embedding, "speaker_embedding")
        });
        Ok(Self {
            stem,
            blocks,
            merge,
            attention,
            projection,
        })
    }

    /// The speaker embedding of a clip, as one row.
    pub async fn embed(&self, io: &Io, samples: &[f32]) -> Result<Rows> {
        let mel = io.blocking(|| log_mel(samples)).await?;
        let mut outputs = vec![self.stem.run(io, &mel).await?];
        for block in &self.blocks {
            let output = block.run(io, &outputs[outputs.len() - 1]).await?;
            outputs.push(output);
        }
        let joined = io.blocking(|| concat_channels(&outputs[1..])).await?;
        let x = self.merge.run(io, &joined).await?;

        let unweighted = io.blocking(|| statistics(&x, None)).await?;
        let inputs = |x| AttentionInputs {
            x,
            statistics: unweighted.clone(),
        };
        let scores = self.attention.run_with(io, &x, inputs).await?;
        let weighted = io.blocking(|| statistics(&x, Some(&scores))).await?;
        self.projection.run(io, &weighted).await
    }
}

fn log_mel(samples: &[f32]) -> Result<Rows> {
    MEL.apply(
        samples,
        |power| (power + 1e-9).sqrt(),
        |sum| sum.max(1e-5).ln(),
    )
}

/// `x + y * gate`, where `gate` has one factor for each channel.
fn add_gated(x: &Rows, y: &Rows, gate: &[f32]) -> Result<Rows> {
    let terms = x.as_floats()?.iter().zip(y.as_floats()?);
    let sum = terms
        .zip(gate.iter().cycle())
        .map(|((x, y), gate)| x + y * gate)
        .collect();
    Ok(Rows::floats(y.channels, sum))
}

/// Puts parts of the same shape side by side.
fn concat_channels(parts: &[Rows]) -> Result<Rows> {
    let width = parts[0].channels;
    let mut joined = Vec::with_capacity(parts[0].len() * parts.len() * width);
    for row in 0..parts[0].len() {
        for part in parts {
            joined.extend_from_slice(&part.as_floats()?[row * width..][..width]);
        }
    }
    Ok(Rows::floats(parts.len() * width, joined))
}

/// One channel's weighted sums over time. In f64, the variance keeps enough digits.
#[derive(Clone, Default)]
struct Moments {
    weights: f64,
    values: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64, weight: f64) {
        self.weights += weight;
        self.values += weight * value;
        self.squares += weight * value.powi(2);
    }

    fn mean(&self) -> f64 {
        self.values / self.weights
    }

    fn deviation(&self) -> f64 {
        let variance = self.squares / self.weights - self.mean().powi(2);
        variance.max(MIN_VARIANCE).sqrt()
    }
}

/// One row: each channel's mean over time, then each channel's standard deviation. With `scores`,
/// time is weighted by their softmax.
fn statistics(x: &Rows, scores: Option<&Rows>) -> Result<Rows> {
    let width = x.channels;
    let scores = scores.map(Rows::as_floats).transpose()?;
    let mut max_scores = vec![f32::MIN; width];
    for row in scores.unwrap_or_default().chunks(width) {
        for (max, &score) in max_scores.iter_mut().zip(row) {
            *max = max.max(score);
        }
    }
    let mut moments = vec![Moments::default(); width];
    for (row, values) in x.as_floats()?.chunks(width).enumerate() {
        for (channel, &value) in values.iter().enumerate() {
            let weight = match scores {
                Some(scores) => (scores[row * width + channel] - max_scores[channel]).exp(),
                None => 1.0,
            };
            moments[channel].add(f64::from(value), f64::from(weight));
        }
    }
    let means = moments.iter().map(|channel| channel.mean() as f32);
    let deviations = moments.iter().map(|channel| channel.deviation() as f32);
    Ok(Rows::floats(2 * width, means.chain(deviations).collect()))
}
