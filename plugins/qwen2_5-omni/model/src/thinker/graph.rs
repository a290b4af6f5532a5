//! The graph of the thinker's step.

use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::{Blueprint, Kind, Program, Scope, StageId};

use crate::MODEL_FILE;
use crate::decoder::{Decoder, SamplerInputs, TRAITS, embeddings, sample};

plugin_api::operands! {
    /// What one step of the thinker reads.
    pub struct StepInputs, StepInputValues {
        /// One token for each row.
        pub ids: Vec<i32>,
        /// An encoder's output for each row of media, and zeros for each row of text.
        pub media: Vec<f32>,
        /// Three for each row.
        pub positions: Vec<i32>,
        /// Added to the logits, by the biased program only.
        pub biases: Option<Vec<f32>>,
        /// How the next token is chosen.
        pub sampler: SamplerInputs,
    }
}

plugin_api::operands! {
    /// What one step of the thinker gives.
    pub struct StepOutputs, StepOutputValues {
        /// The next token, or nothing if the call was for a prefix.
        pub token: Vec<i32>,
        /// The talker's input for each row, if the deployment has a talker.
        pub states: Option<Vec<f32>>,
    }
}

/// The two forms of the step.
pub struct Programs {
    plain: Program<StepInputs, StepOutputs>,
    /// Also takes a bias for each logit, which is too much to send with every request's steps.
    biased: Program<StepInputs, StepOutputs>,
}

impl Programs {
    /// Declares both programs, which share their weights and the decoder's KV cache.
    pub fn declare(
        decoder: &Decoder,
        has_talker: bool,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let scope = Scope::file(MODEL_FILE).at("thinker");
        let width = decoder.config.hidden_size;
        let vocabulary = decoder.config.vocab_size;
        let table = embeddings(blueprint, vocabulary, width);
        let mut declare = |name: &str, is_biased: bool| {
            Program::declare(blueprint, stage, name, TRAITS, |g| {
                let ids = g.input(Kind::Ids, 1, Extent::Steps);
                let media = g.input(Kind::Floats, width, Extent::Steps);
                let positions = g.input(Kind::Ids, 3, Extent::Steps);
                g.label(ids, "prompt_ids");
                g.label(positions, "positions");
                let embedded = g.gather(&[table], ids);
                let x = g.add(embedded, media);
                g.label(x, "thinker_inputs");
                let hidden = decoder.apply(g, &scope.at("model"), x, positions);
                let last = g.last_row(hidden);
                g.label(last, "thinker_hidden");
                let mut logits = linear(g, &scope.at("lm_head"), last, vocabulary, false);
                g.label(logits, "thinker_logits");
                let biases = is_biased.then(|| g.input(Kind::Floats, vocabulary, Extent::One));
                if let Some(biases) = biases {
                    logits = g.add(logits, biases);
                }
                let (sampler, token) = sample(g, logits);
                g.label(token, "text_ids");
                let states = has_talker.then(|| g.add(hidden, embedded));
                let inputs = StepInputValues {
                    ids,
                    media,
                    positions,
                    biases,
                    sampler,
                };
                (inputs, StepOutputValues { token, states })
            })
        };
        Self {
            plain: declare("think", false),
            biased: declare("think_biased", true),
        }
    }

    /// The program that takes these inputs.
    pub fn for_inputs(&self, inputs: &StepInputs) -> &Program<StepInputs, StepOutputs> {
        if inputs.biases.is_some() {
            &self.biased
        } else {
            &self.plain
        }
    }
}
