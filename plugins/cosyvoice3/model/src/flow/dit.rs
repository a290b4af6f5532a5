//! The estimator, a diffusion transformer.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{self, CausalConv, linear};
use plugin_api::op::{AttentionMask, Conv1d, Extent, Op, Unary};
use plugin_api::{Blueprint, CacheId, Kind, Program, Scope, StageId, WeightFormat, WeightId};

use crate::config::DitConfig;
use crate::files;

const POSITION_TAPS: usize = 31;
const POSITION_GROUPS: usize = 16;

plugin_api::operands! {
    /// What the estimator reads for one branch of one solver step.
    pub struct EstimatorInputs, EstimatorInputValues {
        /// The solution so far, as mel frames.
        pub noisy_mel: Vec<f32>,
        /// For each frame: the clip's mel, `mu` and the speaker. All zeros in the unguided branch.
        pub condition: Vec<f32>,
        /// The index of the solver's step.
        pub step: i32,
    }
}

/// A program that gives the velocity of each frame.
pub type EstimatorProgram = Program<EstimatorInputs, Vec<f32>>;

/// The estimator's weights, which the program for whole pieces and the one for chunks share.
pub struct Dit {
    blocks: layers::Dit,
    position_convs: [Conv1d; 2],
    /// A row for each step.
    modulations: WeightId,
}

impl Dit {
    pub fn declare(model: &mut Blueprint, config: &DitConfig, bands: usize, times: &[f32]) -> Self {
        let scope = Scope::file(files::FLOW).at("decoder.estimator");
        let width = config.dim;
        let conv = CausalConv {
            groups: POSITION_GROUPS,
            ..CausalConv::new(width, POSITION_TAPS)
        };
        let position_convs = [1, 2].map(|index| {
            conv.declare(
                model,
                &scope.at(format!("input_embed.conv_pos_embed.conv{index}.0")),
                width,
            )
        });
        let blocks = layers::Dit {
            scope,
            width,
            depth: config.depth,
            heads: config.heads,
            head_size: config.dim_head,
            mlp_width: (width as f64 * config.ff_mult) as usize,
            mlp_names: ["ff.ff.0.0", "ff.ff.2"],
            outputs: bands,
        };
        Self {
            position_convs,
            modulations: blocks.modulations(model, times),
            blocks,
        }
    }

    /// Declares the estimator with the given attention mask and KV cache.
    pub fn program(
        &self,
        model: &mut Blueprint,
        stage: StageId,
        name: &str,
        mask: AttentionMask,
        cache: Option<CacheId>,
    ) -> EstimatorProgram {
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: false,
            batch_rows: 400,
        };
        Program::declare(model, stage, name, traits, |g| {
            let layers::Dit {
                ref scope,
                width,
                head_size,
                outputs: bands,
                ..
            } = self.blocks;
            let noisy_mel = g.input(Kind::Floats, bands, Extent::Steps);
            let condition = g.input(Kind::Floats, 3 * bands, Extent::Steps);
            g.label(condition, "condition");
            let step = g.input(Kind::Ids, 1, Extent::One);
            let modulations = g.gather(&[self.modulations], step);

            let joined = g.concat(&[noisy_mel, condition]);
            let x = linear(g, &scope.at("input_embed.proj"), joined, width, true);
            let mut position = x;
            for conv in self.position_convs {
                let mixed = g.op(Op::Conv1d(conv), &[position]);
                position = g.unary(Unary::Mish, mixed);
            }
            let x = g.add(x, position);
            let frequencies = g
                .model
                .stored(scope, "rotary_embed.inv_freq", &[head_size / 2]);
            let positions = g.op(Op::Positions { cache }, &[x]);
            let angles = g.op(
                Op::Angles {
                    frequencies,
                    columns: vec![0; head_size / 2],
                },
                &[positions],
            );
            let velocity = self.blocks.apply(g, [x, modulations, angles], |layer| {
                (mask, cache.map(|id| (id, layer)))
            });
            let inputs = EstimatorInputValues {
                noisy_mel,
                condition,
                step,
            };
            (inputs, g.label(velocity, "velocity"))
        })
    }
}
