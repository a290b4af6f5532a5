//! The thinker's step.

use plugin_api::layers::linear;
use plugin_api::op::Extent;
use plugin_api::{Blueprint, Kind, ProgramId, Scope, StageId, WeightId};

use crate::MODEL_FILE;
use crate::decoder::{Decoder, TRAITS, sample};

/// Each takes ids, the encoders' rows, positions, and the sampler's inputs. It gives a token, and for a talker each row's
/// state.
pub struct Programs {
    pub plain: ProgramId,
    /// It also takes a bias for each logit, which is too much to send with every step of every request.
    pub biased: ProgramId,
}

pub fn embeddings(blueprint: &mut Blueprint, vocabulary: usize, width: usize) -> WeightId {
    blueprint.stored(
        &Scope::file(MODEL_FILE),
        "thinker.model.embed_tokens.weight",
        &[vocabulary, width],
    )
}

impl Programs {
    pub fn declare(
        decoder: &Decoder,
        has_talker: bool,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let (scope, width, vocabulary) = (
            Scope::file(MODEL_FILE).at("thinker"),
            decoder.config.hidden_size,
            decoder.config.vocab_size,
        );
        let table = embeddings(blueprint, vocabulary, width);
        let [plain, biased] =
            [("think", false), ("think_biased", true)].map(|(name, is_biased)| {
                blueprint.program(stage, name, TRAITS, |g| {
                    let ids = g.input(Kind::Ids, 1, Extent::Steps);
                    let media = g.input(Kind::Floats, width, Extent::Steps);
                    let positions = g.input(Kind::Ids, 3, Extent::Steps);
                    g.label(ids, "prompt_ids");
                    g.label(positions, "positions");
                    let words = g.gather(&[table], ids);
                    let x = g.add(words, media);
                    g.label(x, "thinker_inputs");
                    let states = decoder.apply(g, &scope.at("model"), x, positions);
                    let state = g.last_row(states);
                    g.label(state, "thinker_hidden");
                    let mut logits = linear(g, &scope.at("lm_head"), state, vocabulary, false);
                    g.label(logits, "thinker_logits");
                    if is_biased {
                        let biases = g.input(Kind::Floats, vocabulary, Extent::One);
                        logits = g.add(logits, biases);
                    }
                    let token = sample(g, logits);
                    g.label(token, "text_ids");
                    [token]
                        .into_iter()
                        .chain(has_talker.then(|| g.add(states, words)))
                        .collect()
                })
            });
        Self { plain, biased }
    }
}
