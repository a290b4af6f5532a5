//! The estimator, a diffusion transformer.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{self, CausalConv, linear};
use plugin_api::op::{AttentionMask, Conv1d, Extent, Op, Unary};
use plugin_api::{Blueprint, CacheId, Kind, ProgramId, Scope, StageId, WeightFormat, WeightId};

use crate::config::DitConfig;
use crate::files;

const POSITION_TAPS: usize = 31;
const POSITION_GROUPS: usize = 16;

pub struct Dit {
    blocks: layers::Dit,
    position_convs: [Conv1d; 2],
    /// A row for each step.
    modulations: WeightId,
}

impl Dit {
    pub fn declare(model: &mut Blueprint, config: &DitConfig, bands: usize, times: &[f32]) -> Self {
        let (scope, width) = (Scope::file(files::FLOW).at("decoder.estimator"), config.dim);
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

    /// It takes `x`, the condition and the step, and gives the velocity.
    pub fn program(
        &self,
        model: &mut Blueprint,
        stage: StageId,
        name: &str,
        sight: AttentionMask,
        cache: Option<CacheId>,
    ) -> ProgramId {
        let traits = Traits {
            lowest_format: WeightFormat::Q8,
            sliceable: false,
            batch_rows: 400,
        };
        model.program(stage, name, traits, |g| {
            let layers::Dit {
                ref scope,
                width,
                head_size,
                outputs: bands,
                ..
            } = self.blocks;
            let inputs = [1, 3].map(|parts| g.input(Kind::Floats, parts * bands, Extent::Steps));
            g.label(inputs[1], "condition");
            let step = g.input(Kind::Ids, 1, Extent::One);
            let modulations = g.gather(&[self.modulations], step);

            let joined = g.concat(&inputs);
            let x = linear(g, &scope.at("input_embed.proj"), joined, width, true);
            let position = self.position_convs.into_iter().fold(x, |x, conv| {
                let mixed = g.op(Op::Conv1d(conv), &[x]);
                g.unary(Unary::Mish, mixed)
            });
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
                (sight, cache.map(|id| (id, layer)))
            });
            vec![g.label(velocity, "velocity")]
        })
    }
}
