//! The speech tokenizer, which turns the clip into codes. Its ONNX file is read only for its
//! weights, which are found by the names of the nodes that use them.

use plugin_api::blueprint::Traits;
use plugin_api::layers::angles;
use plugin_api::mel::Mel;
use plugin_api::op::{Attention, AttentionMask, Conv1d, Extent, Norm, Op, RopeStyle, Unary};
use plugin_api::{
    Blueprint, Error, Finish, Graph, Host, Io, Kind, Program, Reference, Result, Rows, Scope,
    Value, WeightFormat, WeightId, require,
};

use super::features;
use crate::config::Config;
use crate::{Ports, files};

const HEAD_SIZE: usize = 64;

/// The `tokenizer` stage.
pub struct SpeechTokenizer {
    /// From a Whisper mel to a row of levels for each code.
    program: Program<Rows, Rows>,
    bands: usize,
    flow_mel: Mel,
    frames_per_code: usize,
    ports: Ports,
}

/// The tokenizer's sizes. No config states them, so they are read from the weights' shapes.
#[derive(Clone, Copy)]
struct Sizes {
    bands: usize,
    width: usize,
    blocks: usize,
    mlp_width: usize,
    memory_taps: usize,
    /// The base-3 digits of a code.
    digits: usize,
}

impl SpeechTokenizer {
    pub(crate) fn load(
        host: &Host,
        config: &Config,
        blueprint: &mut Blueprint,
        ports: Ports,
    ) -> Result<Self> {
        let sizes = Sizes::read(host)?;
        let codes = config.llm.speech_token_size;
        let fits = 3usize
            .checked_pow(sizes.digits as u32)
            .is_some_and(|count| count <= codes);
        require!(
            fits,
            "the speech tokenizer has {} digits, too many for a talker of {codes} codes",
            sizes.digits
        );
        let stage = blueprint.stage(
            "tokenizer",
            &[],
            &[ports.talker_prompt.id(), ports.flow_prompt.id()],
        );
        let traits = Traits {
            lowest_format: WeightFormat::F16,
            sliceable: false,
            batch_rows: 1000,
        };
        let program = Program::declare(blueprint, stage, "tokenize", traits, |g| {
            let mel = g.input(Kind::Floats, sizes.bands, Extent::Steps);
            (mel, sizes.graph(g, mel))
        });
        let frames_per_code = config.flow.token_mel_ratio;
        Ok(Self {
            program,
            bands: sizes.bands,
            flow_mel: config.mel,
            frames_per_code,
            ports,
        })
    }

    pub async fn run(&self, io: &Io, clip: &Reference) -> Result<Finish> {
        let codes = io.cached_rows(&clip.hash, self.encode(io, clip)).await?;
        let codes = codes.into_ids()?;
        self.ports.talker_prompt.send(io, codes.clone()).await;
        self.ports.flow_prompt.send(io, codes).await;
        Ok(Finish::default())
    }

    /// Gives the clip's codes, as far as the flow's mel covers them.
    async fn encode(&self, io: &Io, clip: &Reference) -> Result<Rows> {
        let mel = io
            .blocking(|| features::whisper_mel(clip, self.bands))
            .await?;
        let levels = self.program.call(io, &io.lane(), mel).await?;
        let covered = features::mel_frames(clip, self.flow_mel) / self.frames_per_code;
        let rows = levels.as_floats()?.chunks(levels.channels);
        Ok(Rows::ids(1, rows.take(covered).map(quantise).collect()))
    }
}

/// Finite scalar quantisation: each level is rounded to a base-3 digit, the lowest digit first.
fn quantise(levels: &[f32]) -> i32 {
    let mut code = 0;
    for level in levels.iter().rev() {
        let digit = (0.999 * level.tanh()).round() as i32 + 1;
        code = 3 * code + digit;
    }
    code
}

impl Sizes {
    fn read(host: &Host) -> Result<Self> {
        let shapes = host.tensors(files::TOKENIZER)?;
        let size = |node: &str, axis: usize| {
            let size = shapes
                .get(&format!("{node}.0"))
                .and_then(|shape| shape.get(axis).copied());
            size.ok_or_else(|| {
                Error::failed(format!(
                    "speech_tokenizer_v3.onnx has no weight for a node {node}"
                ))
            })
        };
        Ok(Self {
            bands: size("/conv1/Conv", 1)?,
            width: size("/conv1/Conv", 0)?,
            blocks: shapes
                .keys()
                .filter(|name| name.ends_with("/attn_ln/Mul.0"))
                .count(),
            mlp_width: size("/blocks.0/mlp/mlp.0/MatMul", 1)?,
            memory_taps: size("/blocks.0/attn/fsmn_block/Conv", 2)?,
            digits: size("/quantizer/project_in/MatMul", 1)?,
        })
    }

    fn graph(self, g: &mut Graph, mel: Value) -> Value {
        let mut x = mel;
        g.label(x, "ref_whisper_mel");
        for node in ["/conv1/Conv", "/conv2/Conv"] {
            let weight = initializer(g, node, 0, &[self.width, g.channels(x), 3]);
            let bias = Some(initializer(g, node, 1, &[self.width]));
            let padded = g.pad_rows(x, 1, 1);
            let conv = Conv1d {
                weight,
                bias,
                stride: 2,
                dilation: 1,
                groups: 1,
                history: None,
            };
            x = g.op(Op::Conv1d(conv), &[padded]);
            x = g.unary(Unary::Gelu, x);
        }
        let angles = angles(g, x, None, HEAD_SIZE, 10_000.0);
        for block in 0..self.blocks {
            let name = format!("/blocks.{block}");
            x = self.attention(g, &format!("{name}/attn"), x, angles);
            let normed = norm(g, &format!("{name}/mlp_ln"), x);
            let wide = linear(
                g,
                &format!("{name}/mlp/mlp.0"),
                normed,
                self.mlp_width,
                true,
            );
            let wide = g.unary(Unary::Gelu, wide);
            let branch = linear(g, &format!("{name}/mlp/mlp.2"), wide, self.width, true);
            x = g.add(x, branch);
        }
        linear(g, "/quantizer/project_in", x, self.digits, true)
    }

    /// Adds three branches to `x`: attention, its values, and a depthwise convolution of the
    /// values.
    fn attention(self, g: &mut Graph, name: &str, x: Value, angles: Value) -> Value {
        let width = self.width;
        let normed = norm(g, &format!("{name}_ln"), x);
        let q = linear(g, &format!("{name}/query"), normed, width, true);
        let k = linear(g, &format!("{name}/key"), normed, width, false);
        let v = linear(g, &format!("{name}/value"), normed, width, true);
        let rope = Op::Rope {
            heads: width / HEAD_SIZE,
            style: RopeStyle::Halves,
        };
        let q = g.op(rope.clone(), &[q, angles]);
        let k = g.op(rope, &[k, angles]);
        let attention = Attention {
            head_size: HEAD_SIZE,
            scale: (HEAD_SIZE as f32).sqrt().recip(),
            mask: AttentionMask::FULL,
            cache: None,
        };
        let mixed = g.op(Op::Attention(attention), &[q, k, v]);
        let attended = linear(g, &format!("{name}/out"), mixed, width, true);

        let weight = initializer(
            g,
            &format!("{name}/fsmn_block/Conv"),
            0,
            &[width, 1, self.memory_taps],
        );
        let padded = g.pad_rows(
            v,
            self.memory_taps.saturating_sub(1) / 2,
            self.memory_taps / 2,
        );
        let conv = Conv1d {
            weight,
            bias: None,
            stride: 1,
            dilation: 1,
            groups: width,
            history: None,
        };
        let memory = g.op(Op::Conv1d(conv), &[padded]);
        let x = g.add(x, attended);
        let x = g.add(x, v);
        g.add(x, memory)
    }
}

/// The stored tensor number `index` among the inputs of an ONNX node.
fn initializer(g: &mut Graph, node: &str, index: usize, shape: &[usize]) -> WeightId {
    g.model.stored(
        &Scope::file(files::TOKENIZER),
        &format!("{node}.{index}"),
        shape,
    )
}

fn linear(g: &mut Graph, name: &str, x: Value, out: usize, biased: bool) -> Value {
    let stored = initializer(g, &format!("{name}/MatMul"), 0, &[g.channels(x), out]);
    let weight = g.model.permuted(stored, &[1, 0]);
    let bias = biased.then(|| initializer(g, &format!("{name}/Add"), 0, &[out]));
    g.linear(x, weight, bias)
}

fn norm(g: &mut Graph, name: &str, x: Value) -> Value {
    let width = g.channels(x);
    let weight = initializer(g, &format!("{name}/Mul"), 0, &[width]);
    let bias = initializer(g, &format!("{name}/Add_1"), 0, &[width]);
    let norm = Norm {
        centred: true,
        width,
        eps: 1e-5,
        weight: Some(weight),
        bias: Some(bias),
    };
    g.op(Op::Norm(norm), &[x])
}
