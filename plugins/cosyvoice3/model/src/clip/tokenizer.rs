//! The speech tokenizer, which turns the clip into codes. Its ONNX file is read only for its weights, which are found
//! by the names of the nodes that use them.

use plugin_api::blueprint::Traits;
use plugin_api::layers::angles;
use plugin_api::mel::Mel;
use plugin_api::op::{Attention, AttentionMask, Conv1d, Extent, Norm, Op, RopeStyle, Unary};
use plugin_api::{
    Blueprint, Error, Finish, Graph, Host, Io, Kind, ProgramId, Reference, Result, Rows, Scope,
    Value, WeightFormat, WeightId, require,
};

use super::features;
use crate::config::Config;
use crate::{Ports, files};

const HEAD_SIZE: usize = 64;

pub struct SpeechTokenizer {
    program: ProgramId,
    bands: usize,
    flow_mel: Mel,
    frames_per_code: usize,
    ports: Ports,
}

/// No config states them.
#[derive(Clone, Copy)]
struct Sizes {
    bands: usize,
    width: usize,
    blocks: usize,
    mlp_width: usize,
    memory_taps: usize,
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
        let stage = blueprint.stage("tokenizer", &[], &[ports.talker_prompt, ports.flow_prompt]);
        let traits = Traits {
            lowest_format: WeightFormat::F16,
            sliceable: false,
            batch_rows: 1000,
        };
        let program = blueprint.program(stage, "tokenize", traits, |g| vec![sizes.graph(g)]);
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
        let codes = io
            .cached(&clip.hash, &[], self.encode(io, clip))
            .await?
            .remove(0);
        io.send(self.ports.talker_prompt, codes.clone()).await;
        io.send(self.ports.flow_prompt, codes).await;
        Ok(Finish::default())
    }

    /// Only the codes that the flow's mel covers.
    async fn encode(&self, io: &Io, clip: &Reference) -> Result<Vec<Rows>> {
        let mel = io
            .blocking(|| features::whisper_mel(clip, self.bands))
            .await?;
        let levels = io.call(self.program, &io.lane(), vec![mel]).await.remove(0);
        let digit = |level: &f32| (0.999 * level.tanh()).round() as i32 + 1;
        let code = |levels: &[f32]| {
            levels
                .iter()
                .rev()
                .fold(0, |code, level| 3 * code + digit(level))
        };
        let covered = features::mel_frames(clip, self.flow_mel) / self.frames_per_code;
        Ok(vec![Rows::ids(
            1,
            levels
                .as_floats()?
                .chunks(levels.channels)
                .map(code)
                .take(covered)
                .collect(),
        )])
    }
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

    fn graph(self, g: &mut Graph) -> Value {
        let mut x = g.input(Kind::Floats, self.bands, Extent::Steps);
        g.label(x, "ref_whisper_mel");
        for node in ["/conv1/Conv", "/conv2/Conv"] {
            let weight = initializer(g, node, 0, &[self.width, g.channels(x), 3]);
            let bias = Some(initializer(g, node, 1, &[self.width]));
            let padded = g.pad_rows(x, 1, 1);
            x = g.op(
                Op::Conv1d(Conv1d {
                    weight,
                    bias,
                    stride: 2,
                    dilation: 1,
                    groups: 1,
                    history: None,
                }),
                &[padded],
            );
            x = g.unary(Unary::Gelu, x);
        }
        let angles = angles(g, x, None, HEAD_SIZE, 10_000.0);
        for block in 0..self.blocks {
            x = self.attention(g, &format!("/blocks.{block}/attn"), x, angles);
            let normed = norm(g, &format!("/blocks.{block}/mlp_ln"), x);
            let wide = linear(
                g,
                &format!("/blocks.{block}/mlp/mlp.0"),
                normed,
                self.mlp_width,
                true,
            );
            let wide = g.unary(Unary::Gelu, wide);
            let branch = linear(
                g,
                &format!("/blocks.{block}/mlp/mlp.2"),
                wide,
                self.width,
                true,
            );
            x = g.add(x, branch);
        }
        linear(g, "/quantizer/project_in", x, self.digits, true)
    }

    /// Beside attention, the values and a depthwise convolution of them are added.
    fn attention(self, g: &mut Graph, name: &str, x: Value, angles: Value) -> Value {
        let (width, normed) = (self.width, norm(g, &format!("{name}_ln"), x));
        let [q, k, v] = ["query", "key", "value"]
            .map(|part| linear(g, &format!("{name}/{part}"), normed, width, part != "key"));
        let rope = Op::Rope {
            heads: width / HEAD_SIZE,
            pairing: RopeStyle::Halves,
        };
        let [q, k] = [q, k].map(|heads| g.op(rope.clone(), &[heads, angles]));
        let scale = (HEAD_SIZE as f32).sqrt().recip();
        let mixed = g.op(
            Op::Attention(Attention {
                head_size: HEAD_SIZE,
                scale,
                sight: AttentionMask::FULL,
                cache: None,
            }),
            &[q, k, v],
        );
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
        [attended, v, memory]
            .into_iter()
            .fold(x, |sum, branch| g.add(sum, branch))
    }
}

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
    let [weight, bias] =
        ["Mul", "Add_1"].map(|node| Some(initializer(g, &format!("{name}/{node}"), 0, &[width])));
    g.op(
        Op::Norm(Norm {
            centred: true,
            width,
            eps: 1e-5,
            weight,
            bias,
        }),
        &[x],
    )
}
