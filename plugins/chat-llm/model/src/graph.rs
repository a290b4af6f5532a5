//! The model's maths: one program from some tokens to the next.

use plugin_api::blueprint::Traits;
use plugin_api::op::{Extent, Op};
use plugin_api::{
    Blueprint, CacheId, Graph, Kind, Program, Sampling, Scope, StageId, Value, WeightFormat,
    WeightId,
};

use crate::config::Config;

pub const WEIGHT_FILE: &str = "model";
/// Being sliceable lets the host spread a long prompt over batches, between other requests' steps.
const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::Q4,
    sliceable: true,
    batch_rows: 64,
};

plugin_api::operands! {
    /// What one step reads.
    pub struct StepInputs, StepInputValues {
        /// A whole prompt, or a reply's latest token.
        pub tokens: Vec<i32>,
        pub sampling: Sampling,
        /// A uniform random number, which picks the token.
        pub draw: f32,
        /// The tokens that the repetition penalty applies to.
        pub penalised: Vec<i32>,
        /// The start and the end of each range of tokens that must not be picked.
        pub forbidden: Vec<i32>,
    }
}

/// The program that gives the next token, and the KV cache that it fills.
pub struct Step {
    pub program: Program<StepInputs, i32>,
    pub cache: CacheId,
}

impl Step {
    /// With `label_all_logits` the head runs on every row, so that a text can be scored.
    pub fn declare(
        config: &Config,
        label_all_logits: bool,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let file = Scope::file(WEIGHT_FILE);
        let shape = [config.vocabulary, config.width];
        let embeddings = blueprint.stored(&file, "model.embed_tokens.weight", &shape);
        let head = if config.is_tied {
            embeddings
        } else {
            blueprint.stored(&file, "lm_head.weight", &shape)
        };
        let cache = blueprint.cache(config.stack.cache(false));
        let program = Program::declare(blueprint, stage, "step", TRAITS, |g| {
            let inputs = StepInputValues {
                tokens: g.input(Kind::Ids, 1, Extent::Steps),
                sampling: g.input(Kind::Floats, Sampling::CHANNELS, Extent::One),
                draw: g.input(Kind::Floats, 1, Extent::One),
                penalised: g.input(Kind::Ids, 1, Extent::List),
                forbidden: g.input(Kind::Ids, 2, Extent::List),
            };
            let x = g.gather(&[embeddings], inputs.tokens);
            let states = config.stack.apply(g, &file.at("model"), x, cache);
            let logits = if label_all_logits {
                let logits = apply_head(g, head, states);
                g.label(inputs.tokens, "ids");
                g.label(logits, "logits");
                g.last_row(logits)
            } else {
                let state = g.last_row(states);
                apply_head(g, head, state)
            };
            let operands = [
                logits,
                inputs.sampling,
                inputs.draw,
                inputs.penalised,
                inputs.forbidden,
            ];
            (inputs, g.op(Op::Sample, &operands))
        });
        Self { program, cache }
    }
}

/// The head's rounding goes straight into the logits, so the head keeps 8 bits under `q4`.
fn apply_head(g: &mut Graph, head: WeightId, states: Value) -> Value {
    g.at_least(WeightFormat::Q8, |g| g.linear(states, head, None))
}
