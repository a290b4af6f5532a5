//! The thinker's sampler settings and penalties, as a reply goes on.

use std::collections::{BTreeMap, BTreeSet};

use plugin_api::random::Stream;

use super::prompt::Prompt;
use crate::config::ThinkerConfig;
use crate::decoder::SamplerInputs;
use crate::settings::Settings;

/// What the choice of the next token depends on, beside the logits.
pub struct Sampler<'a> {
    config: &'a ThinkerConfig,
    settings: &'a Settings,
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// The length of the reply so far.
    pub generated: usize,
    /// The tokens of the prompt and the reply, if there is a repetition penalty.
    seen: Option<BTreeSet<i32>>,
    /// How often each token is in the reply.
    counts: BTreeMap<i32, usize>,
}

impl<'a> Sampler<'a> {
    /// The state before the reply's first token.
    pub fn new(config: &'a ThinkerConfig, settings: &'a Settings, prompt: &Prompt) -> Self {
        let has_penalty = settings.thinker.repetition_penalty != 1.0;
        let seen = has_penalty.then(|| prompt.tokens.iter().map(|token| token.id).collect());
        Self {
            config,
            settings,
            prompt_tokens: prompt.tokens.len(),
            generated: 0,
            seen,
            counts: BTreeMap::new(),
        }
    }

    /// Counts a token of the reply.
    pub fn accept(&mut self, token: i32) {
        self.generated += 1;
        *self.counts.entry(token).or_default() += 1;
        if let Some(seen) = &mut self.seen {
            seen.insert(token);
        }
    }

    /// What to add to each logit, if the request has biases or presence or frequency penalties.
    pub fn biases(&self) -> Option<Vec<f32>> {
        let Settings {
            presence_penalty,
            frequency_penalty,
            logit_bias,
            ..
        } = self.settings;
        if *presence_penalty == 0.0 && *frequency_penalty == 0.0 && logit_bias.is_empty() {
            return None;
        }
        let mut biases = vec![0.0; self.config.text_config.vocab_size];
        for &(id, bias) in logit_bias {
            biases[id] = bias;
        }
        for (&id, &count) in &self.counts {
            biases[id as usize] -= presence_penalty + frequency_penalty * count as f32;
        }
        Some(biases)
    }

    /// The inputs of the graph's sampling op, for the next token.
    pub fn inputs(&self) -> SamplerInputs {
        let end = self.config.eos_token_id;
        let mut forbidden = Vec::new();
        if self.settings.ignore_eos {
            forbidden.extend([end, end + 1]);
        }
        SamplerInputs {
            sampling: self.settings.thinker,
            draw: Stream::seeded(self.settings.seed, "text").uniform(self.generated),
            penalised: self.seen.iter().flatten().copied().collect(),
            forbidden,
        }
    }
}
