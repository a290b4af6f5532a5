//! The model's maths: one program from some tokens to the next.

use std::collections::BTreeSet;

use plugin_api::blueprint::Traits;
use plugin_api::op::{Extent, Op};
use plugin_api::{
    Blueprint, CacheId, Graph, Kind, ProgramId, Rows, Sampling, Scope, StageId, WeightFormat,
};

use crate::config::Config;

pub const WEIGHT_FILE: &str = "model";
/// Being sliceable lets the host spread a long prompt over batches, between other requests' steps.
const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::Q4,
    sliceable: true,
    batch_rows: 64,
};

/// It reads a whole prompt, or a reply's latest token.
pub struct Step {
    pub program: ProgramId,
    pub cache: CacheId,
}

impl Step {
    /// With `label_all_logits` the head runs on every row, not only the last, so that a text can be scored.
    pub fn declare(
        config: &Config,
        label_all_logits: bool,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let (file, shape) = (Scope::file(WEIGHT_FILE), [config.vocabulary, config.width]);
        let embeddings = blueprint.stored(&file, "model.embed_tokens.weight", &shape);
        let head = if config.is_tied {
            embeddings
        } else {
            blueprint.stored(&file, "lm_head.weight", &shape)
        };
        // The head's rounding goes straight into the logits, so it keeps 8 bits under `q4`.
        let apply_head =
            |g: &mut Graph, x| g.at_least(WeightFormat::Q8, |g| g.linear(x, head, None));
        let cache = blueprint.cache(config.stack.cache(false));
        let program = blueprint.program(stage, "step", TRAITS, |g| {
            let ids = g.input(Kind::Ids, 1, Extent::Steps);
            let [sampling, draw] = [Sampling::CHANNELS, 1]
                .map(|channels| g.input(Kind::Floats, channels, Extent::One));
            let [penalised, forbidden] =
                [1, 2].map(|channels| g.input(Kind::Ids, channels, Extent::List));

            let x = g.gather(&[embeddings], ids);
            let states = config.stack.apply(g, &file.at("model"), x, cache);
            let logits = if label_all_logits {
                let logits = apply_head(g, states);
                g.label(ids, "ids");
                g.label(logits, "logits");
                g.last_row(logits)
            } else {
                let state = g.last_row(states);
                apply_head(g, state)
            };
            vec![g.op(Op::Sample, &[logits, sampling, draw, penalised, forbidden])]
        });
        Self { program, cache }
    }

    /// In the order in which the program declares them.
    pub fn inputs(
        ids: Vec<i32>,
        sampling: Sampling,
        draw: f32,
        penalised: &BTreeSet<i32>,
        forbidden: &[i32],
    ) -> Vec<Rows> {
        vec![
            Rows::ids(1, ids),
            sampling.to_row(),
            Rows::floats(1, vec![draw]),
            Rows::ids(1, penalised.iter().copied().collect()),
            Rows::ids(2, forbidden.iter().flat_map(|&id| [id, id + 1]).collect()),
        ]
    }
}
