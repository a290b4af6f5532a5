//! What the estimator is told about each frame: the clip's mel or zeros, the codes' `mu`, and the
//! speaker.

use std::ops::Range;

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, linear};
use plugin_api::op::{Conv1d, Extent, Norm, Op, Unary};
use plugin_api::{Blueprint, Io, Kind, Lane, Program, Result, Rows, Scope, StageId, WeightFormat};

use super::Voice;
use crate::config::FlowConfig;
use crate::{NO_ID, files};

plugin_api::operands! {
    struct Inputs, InputValues {
        /// The codes to condition on, followed by their look-ahead.
        codes: Vec<i32>,
        speaker: Rows,
    }
}

plugin_api::operands! {
    struct Outputs, OutputValues {
        /// A row of mel bands for each code.
        mu: Vec<f32>,
        /// The speaker embedding, projected to one row of mel bands.
        speaker: Vec<f32>,
    }
}

/// Makes the estimator's condition from codes and a voice.
pub struct Conditioner {
    program: Program<Inputs, Outputs>,
    /// The later codes that a code's `mu` depends on.
    pub look_ahead: usize,
    frames_per_code: usize,
}

impl Conditioner {
    pub fn load(config: &FlowConfig, blueprint: &mut Blueprint, stage: StageId) -> Self {
        let scope = Scope::file(files::FLOW);
        let bands = config.output_size;
        let look_ahead = config.pre_lookahead_layer.pre_lookahead_len;
        let width = config.pre_lookahead_layer.channels;
        let traits = Traits {
            lowest_format: WeightFormat::F32,
            sliceable: false,
            batch_rows: 1024,
        };
        let program = Program::declare(blueprint, stage, "condition", traits, |g| {
            let codes = g.input(Kind::Ids, 1, Extent::Steps);
            g.label(codes, "flow_codes");
            let table = g.model.stored(
                &scope,
                "input_embedding.weight",
                &[config.vocab_size, bands],
            );
            let embedded = g.gather(&[table], codes);
            let layer = scope.at("pre_lookahead_layer");
            let weight = g
                .model
                .stored(&layer, "conv1.weight", &[width, bands, look_ahead + 1]);
            let bias = Some(g.model.stored(&layer, "conv1.bias", &[width]));
            let conv = Conv1d {
                weight,
                bias,
                stride: 1,
                dilation: 1,
                groups: 1,
                history: None,
            };
            let wide = g.op(Op::Conv1d(conv), &[embedded]);
            let wide = g.unary(Unary::LeakyRelu(0.01), wide);
            let branch = CausalConv::new(bands, 3).apply(g, &layer.at("conv2"), wide);
            let own = g.trim_rows(embedded, 0, look_ahead);
            let mu = g.add(own, branch);

            let size = config.spk_embed_dim;
            let speaker = g.input(Kind::Floats, size, Extent::One);
            g.label(speaker, "speaker");
            let to_unit_length = Some(g.model.literal(vec![(size as f32).sqrt().recip(); size]));
            let norm = Norm {
                centred: false,
                width: size,
                eps: 1e-24,
                weight: to_unit_length,
                bias: None,
            };
            let unit = g.op(Op::Norm(norm), &[speaker]);
            let outputs = OutputValues {
                mu: g.label(mu, "mu"),
                speaker: linear(g, &scope.at("spk_embed_affine_layer"), unit, bands, true),
            };
            (InputValues { codes, speaker }, outputs)
        });
        Self {
            program,
            look_ahead,
            frames_per_code: config.token_mel_ratio,
        }
    }

    /// A row for each frame of the `next` codes, which go on from those that the lane has seen.
    pub(super) async fn rows(
        &self,
        io: &Io,
        lane: &Lane,
        voice: &Voice,
        codes: &[i32],
        next: Range<usize>,
    ) -> Result<Rows> {
        let codes = (next.start..next.end + self.look_ahead)
            .map(|at| codes.get(at).copied().unwrap_or(NO_ID))
            .collect();
        let inputs = Inputs {
            codes,
            speaker: voice.speaker.clone(),
        };
        let Outputs { mu, speaker } = self.program.call(io, lane, inputs).await?;

        let bands = speaker.len();
        let mut clip_frames = voice
            .mel
            .chunks(bands)
            .skip(next.start * self.frames_per_code);
        let mut rows = Vec::new();
        for code_mu in mu.chunks(bands) {
            for _ in 0..self.frames_per_code {
                match clip_frames.next() {
                    Some(frame) => rows.extend(frame),
                    None => rows.resize(rows.len() + bands, 0.0),
                }
                rows.extend(code_mu);
                rows.extend(&speaker);
            }
        }
        Ok(Rows::floats(3 * bands, rows))
    }
}
