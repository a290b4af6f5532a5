//! The speaker encoder, an ECAPA-TDNN.
//!
//! As one graph, a long clip would hold the device for a quarter of a second. So it is cut at each statistic over time:
//! the parts between run on overlapping windows of the clip, and the statistics are Rust.

use plugin_api::blueprint::Traits;
use plugin_api::mel::Mel;
use plugin_api::op::{Conv1d, Edge, Extent, Op, Unary};
use plugin_api::{
    Blueprint, Graph, Host, Io, Kind, ProgramId, Result, Rows, Scope, StageId, Value, WeightFormat,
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
const RELU: Unary = Unary::LeakyRelu(0.0);

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    speaker_encoder_config: Config,
}

/// The published files state none of these.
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

/// A convolution's outputs, taps and dilation.
#[derive(Clone, Copy)]
struct Layer(usize, usize, usize);

impl Layer {
    fn pointwise(out: usize) -> Self {
        Self(out, 1, 1)
    }

    /// The rows that it sees on each side.
    fn reach(self) -> usize {
        self.2 * (self.1 - 1) / 2
    }

    fn apply(self, g: &mut Graph, scope: &Scope, mut x: Value) -> Value {
        let Self(out, taps, dilation) = self;
        let weight = g.model.stored(scope, "weight", &[out, g.channels(x), taps]);
        let bias = Some(g.model.stored(scope, "bias", &[out]));
        if self.reach() > 0 {
            x = g.op(
                Op::PadRows {
                    before: self.reach(),
                    after: self.reach(),
                    edge: Edge::Reflect,
                },
                &[x],
            );
        }
        g.op(
            Op::Conv1d(Conv1d {
                weight,
                bias,
                stride: 1,
                dilation,
                groups: 1,
                history: None,
            }),
            &[x],
        )
    }

    fn tdnn(self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let y = self.apply(g, &scope.at("conv"), x);
        g.unary(RELU, y)
    }
}

/// A program whose rows each depend on `reach` rows to either side.
#[derive(Clone, Copy)]
struct Part {
    program: ProgramId,
    reach: usize,
}

impl Part {
    /// `more` are its further inputs.
    async fn run(self, io: &Io, x: &Rows, more: &[Rows]) -> Result<Rows> {
        let (lane, mut whole) = (io.lane(), Vec::new());
        for start in (0..x.len()).step_by(WINDOW) {
            let (first, end) = (
                start.saturating_sub(self.reach),
                x.len().min(start + WINDOW),
            );
            let inputs = [x.slice(first..x.len().min(end + self.reach))]
                .into_iter()
                .chain(more.iter().cloned())
                .collect();
            let made = io.call(self.program, &lane, inputs).await.remove(0);
            whole.extend(
                &made.as_floats()?[(start - first) * made.channels..(end - first) * made.channels],
            );
        }
        Ok(Rows::floats(whole.len() / x.len(), whole))
    }
}

pub struct Speaker {
    stem: Part,
    /// Each block's convolutions, and the gate that it makes of their mean.
    blocks: Vec<(Part, Part)>,
    merge: Part,
    attend: Part,
    project: Part,
}

impl Speaker {
    pub fn load(
        host: &Host,
        blueprint: &mut Blueprint,
        stage: StageId,
        size: usize,
    ) -> Result<Self> {
        let config = host.json::<File>("config.json")?.speaker_encoder_config;
        let shapes = config
            .enc_channels
            .iter()
            .zip(&config.enc_kernel_sizes)
            .zip(&config.enc_dilations);
        let layers: Vec<_> = shapes
            .map(|((&out, &taps), &dilation)| Layer(out, taps, dilation))
            .collect();
        let is_even = layers.len() >= 3
            && layers.len() == config.enc_channels.len()
            && config.enc_res2net_scale > 0;
        let is_centred = layers.iter().all(|&Layer(_, taps, _)| taps % 2 == 1);
        require!(
            is_even && is_centred,
            "config.json: speaker_encoder_config needs three or more layers, with odd kernels"
        );

        let (scope, last) = (
            Scope::file(TALKER_FILE).at("speaker_encoder"),
            layers[layers.len() - 1],
        );
        let mut part =
            |name: &str, width: usize, reach: usize, build: &dyn Fn(&mut Graph, Value) -> Value| {
                let traits = Traits {
                    lowest_format: WeightFormat::Bf16,
                    sliceable: false,
                    batch_rows: WINDOW,
                };
                let program = blueprint.program(stage, &format!("speaker {name}"), traits, |g| {
                    let x = g.input(Kind::Floats, width, Extent::Steps);
                    vec![build(g, x)]
                });
                Part { program, reach }
            };
        let stem = part("stem", MEL.bands, layers[0].reach(), &|g, x| {
            g.label(x, "mel");
            layers[0].tdnn(g, &scope.at("blocks.0"), x)
        });
        let mut blocks = Vec::new();
        for (index, &layer) in layers.iter().enumerate().take(layers.len() - 1).skip(1) {
            let (scope, width, pieces) = (
                scope.at("blocks").at(index),
                layer.0,
                config.enc_res2net_scale,
            );
            require!(
                width == layers[0].0,
                "config.json: all but the last of enc_channels must be equal"
            );
            let body = part("block", width, (pieces - 1) * layer.reach(), &|g, x| {
                res2net(g, &scope, layer, pieces, x)
            });
            let gate = part("gate", width, 0, &|g, mean| {
                let narrow = Layer::pointwise(config.enc_se_channels).apply(
                    g,
                    &scope.at("se_block.conv1"),
                    mean,
                );
                let narrow = g.unary(RELU, narrow);
                let gate = Layer::pointwise(width).apply(g, &scope.at("se_block.conv2"), narrow);
                g.unary(Unary::Sigmoid, gate)
            });
            blocks.push((body, gate));
        }
        let merge = part(
            "merge",
            blocks.len() * layers[0].0,
            last.reach(),
            &|g, x| last.tdnn(g, &scope.at("mfa"), x),
        );
        let attend = part("attention", last.0, 0, &|g, x| {
            let statistics = g.input(Kind::Floats, 2 * last.0, Extent::One);
            let context = g.concat(&[x, statistics]);
            let hidden = Layer::pointwise(config.enc_attention_channels).tdnn(
                g,
                &scope.at("asp.tdnn"),
                context,
            );
            let hidden = g.unary(Unary::Tanh, hidden);
            Layer::pointwise(last.0).apply(g, &scope.at("asp.conv"), hidden)
        });
        let project = part("projection", 2 * last.0, 0, &|g, statistics| {
            let embedding = Layer::pointwise(size).apply(g, &scope.at("fc"), statistics);
            g.label(embedding, "speaker_embedding")
        });
        Ok(Self {
            stem,
            blocks,
            merge,
            attend,
            project,
        })
    }

    pub async fn embed(&self, io: &Io, samples: &[f32]) -> Result<Rows> {
        let mel = io
            .blocking(|| {
                MEL.apply(
                    samples,
                    |power| (power + 1e-9).sqrt(),
                    |sum| sum.max(1e-5).ln(),
                )
            })
            .await?;
        let mut outputs = vec![self.stem.run(io, &mel, &[]).await?];
        for (body, gate) in &self.blocks {
            let x = &outputs[outputs.len() - 1];
            let y = body.run(io, x, &[]).await?;
            let mean = Rows::floats(
                y.channels,
                io.blocking(|| statistics(&y, None)).await?[..y.channels].into(),
            );
            let gate = gate.run(io, &mean, &[]).await?;
            let (terms, gate) = (
                x.as_floats()?.iter().zip(y.as_floats()?),
                gate.as_floats()?.iter().cycle(),
            );
            let sum = io
                .blocking(|| terms.zip(gate).map(|((x, y), gate)| x + y * gate).collect())
                .await;
            outputs.push(Rows::floats(y.channels, sum));
        }
        let x = self
            .merge
            .run(io, &io.blocking(|| side_by_side(&outputs[1..])).await?, &[])
            .await?;
        let plain = Rows::floats(2 * x.channels, io.blocking(|| statistics(&x, None)).await?);
        let scores = self.attend.run(io, &x, &[plain]).await?;
        let attended = Rows::floats(
            2 * x.channels,
            io.blocking(|| statistics(&x, Some(&scores))).await?,
        );
        self.project.run(io, &attended, &[]).await
    }
}

fn res2net(
    g: &mut Graph,
    scope: &Scope,
    Layer(width, taps, dilation): Layer,
    pieces: usize,
    x: Value,
) -> Value {
    let (x, each) = (
        Layer::pointwise(width).tdnn(g, &scope.at("tdnn1"), x),
        width / pieces,
    );
    let mut results = vec![g.slice(x, 0..each)];
    for index in 1..pieces {
        let mut piece = g.slice(x, index * each..(index + 1) * each);
        if index > 1 {
            piece = g.add(piece, results[index - 1]);
        }
        results.push(Layer(each, taps, dilation).tdnn(
            g,
            &scope.at("res2net_block.blocks").at(index - 1),
            piece,
        ));
    }
    let joined = g.concat(&results);
    Layer::pointwise(width).tdnn(g, &scope.at("tdnn2"), joined)
}

/// The parts are equally wide.
fn side_by_side(parts: &[Rows]) -> Result<Rows> {
    let (width, values) = (
        parts[0].channels,
        parts
            .iter()
            .map(Rows::as_floats)
            .collect::<Result<Vec<_>>>()?,
    );
    let rows = (0..parts[0].len())
        .flat_map(|row| values.iter().map(move |part| &part[row * width..][..width]));
    Ok(Rows::floats(
        parts.len() * width,
        rows.collect::<Vec<_>>().concat(),
    ))
}

/// Each channel's mean over time, then each one's deviation. With scores, time is weighted by their softmax.
fn statistics(x: &Rows, scores: Option<&Rows>) -> Result<Vec<f32>> {
    let (width, scores) = (x.channels, scores.map(Rows::as_floats).transpose()?);
    let mut tops = vec![f32::MIN; width];
    for row in scores.unwrap_or_default().chunks(width) {
        tops.iter_mut()
            .zip(row)
            .for_each(|(top, &score)| *top = top.max(score));
    }
    // The weights, and the weighted values and squares. In f64 their difference keeps enough digits.
    let mut sums = vec![[0.0; 3]; width];
    for (row, values) in x.as_floats()?.chunks(width).enumerate() {
        for (channel, (&value, [total, sum, squares])) in values.iter().zip(&mut sums).enumerate() {
            let weight = f64::from(scores.map_or(1.0, |scores| {
                (scores[row * width + channel] - tops[channel]).exp()
            }));
            *total += weight;
            *sum += weight * f64::from(value);
            *squares += weight * f64::from(value).powi(2);
        }
    }
    let deviation = |[total, sum, squares]: &[f64; 3]| {
        (squares / total - (sum / total).powi(2)).max(1e-12).sqrt()
    };
    Ok(sums
        .iter()
        .map(|[total, sum, _]| sum / total)
        .chain(sums.iter().map(deviation))
        .map(|value| value as f32)
        .collect())
}
