//! The thinker's sampler settings and penalties, as a reply goes on.

use std::collections::{BTreeMap, BTreeSet};

use plugin_api::random::Stream;
use plugin_api::{ProgramId, Rows};

use super::{Prompt, Thinker};
use crate::decoder::Pick;
use crate::settings::Settings;

/// What the next pick depends on, beside the logits.
pub struct Picker<'a> {
    thinker: &'a Thinker,
    settings: &'a Settings,
    pub prompt_tokens: usize,
    pub made: usize,
    /// Of the prompt and the reply, if there is a repetition penalty.
    seen: Option<BTreeSet<i32>>,
    /// Of the reply.
    counts: BTreeMap<i32, usize>,
}

impl<'a> Picker<'a> {
    pub fn new(thinker: &'a Thinker, settings: &'a Settings, prompt: &Prompt) -> Self {
        let seen = (settings.thinker.repetition_penalty != 1.0)
            .then(|| prompt.tokens.iter().map(|token| token.id).collect());
        Self {
            thinker,
            settings,
            prompt_tokens: prompt.tokens.len(),
            made: 0,
            seen,
            counts: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, token: i32) {
        self.made += 1;
        *self.counts.entry(token).or_default() += 1;
        self.seen.iter_mut().for_each(|seen| _ = seen.insert(token));
    }

    /// Gives the program that takes them.
    pub fn add_inputs(&self, inputs: &mut Vec<Rows>) -> ProgramId {
        let (
            Settings {
                presence_penalty,
                frequency_penalty,
                logit_bias,
                ..
            },
            thinker,
        ) = (self.settings, self.thinker);
        let is_biased =
            *presence_penalty != 0.0 || *frequency_penalty != 0.0 || !logit_bias.is_empty();
        if is_biased {
            let mut biases = vec![0.0; thinker.vocabulary()];
            logit_bias.iter().for_each(|&(id, bias)| biases[id] = bias);
            self.counts.iter().for_each(|(&id, &count)| {
                biases[id as usize] -= presence_penalty + frequency_penalty * count as f32
            });
            inputs.push(Rows::floats(biases.len(), biases));
        }
        let end = thinker.config.eos_token_id;
        let pick = Pick {
            sampling: self.settings.thinker,
            draw: Stream::seeded(self.settings.seed, "text").uniform(self.made),
            penalised: self.seen.iter().flatten().copied().collect(),
            forbidden: Vec::from_iter(self.settings.ignore_eos.then_some([end, end + 1])),
        };
        inputs.extend(pick.inputs());
        if is_biased {
            thinker.programs.biased
        } else {
            thinker.programs.plain
        }
    }
}
