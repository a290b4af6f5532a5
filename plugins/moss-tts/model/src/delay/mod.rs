//! The Delay talker. A step picks one code of each codebook, each for another frame, and whether
//! the audio ends.
//!
//! The prompt opens the audio for the model, and generation stops before the model closes it. So
//! only two rows of the text head are read.

mod pattern;
mod prompt;

use pattern::Pattern;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, FinishReason, Graph, Host, Io, Result, Scope, Span, StageId, Tokenizer,
    Value, WeightFormat,
};

use crate::backbone::{Backbone, HeadInputValues, HeadInputs, runaway_frames};
use crate::config::DelayConfig;
use crate::rows::{Layout, row};
use crate::sampler::{ControlValues, Controls, PenaltySets, sample};
use crate::settings::Settings;
use crate::variant::Variant;
use crate::{Ports, TALKER_FILE};

/// Codebook 0 has its own penalty set, and all the other codebooks share one.
pub const PENALTY_SETS: usize = 2;
/// The default limit for a sound effect, whose text says nothing of its length: a minute.
const SOUND_EFFECT_FRAMES: usize = 750;
/// The text head chooses between two ids: 0 goes on, and [`END`] ends the audio.
const ENDING_CHOICES: usize = 2;
const END: i32 = 1;

/// The `talker` stage of every variant but Realtime.
pub struct Delay {
    config: DelayConfig,
    variant: Variant,
    tokenizer: Tokenizer,
    /// A step gives the text head's choice, and then a code of each codebook.
    backbone: Backbone,
    ports: Ports,
}

impl Delay {
    pub fn load(
        host: &Host,
        config: DelayConfig,
        variant: Variant,
        blueprint: &mut Blueprint,
        stage: StageId,
        ports: Ports,
    ) -> Result<Self> {
        let scope = Scope::file(TALKER_FILE);
        let Layout { codebooks, pad } = config.layout();
        let language = &config.language_config;
        let width = language.stack.hidden_size;
        let mut tables = vec![blueprint.stored(
            &scope,
            "language_model.embed_tokens.weight",
            &[language.vocab_size, width],
        )];
        for book in 0..codebooks {
            let scope = scope.at("emb_ext").at(book);
            tables.push(blueprint.stored(&scope, "weight", &[pad as usize + 1, width]));
        }
        let backbone = Backbone::new(language, blueprint, stage, &tables, |g, state| {
            heads(g, &config, state)
        });
        Ok(Self {
            tokenizer: host.tokenizer("", Tokenizer::QWEN_SPLIT)?,
            config,
            variant,
            backbone,
            ports,
        })
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        let text = self.ports.text.receive_all(io).await?;
        let tokenize = || self.tokenizer.encode(vec![Span::Text(text.clone())]);
        let input_tokens = io.blocking(tokenize).await?.len();
        self.backbone.check_fits(input_tokens)?;
        let mut recordings = self.ports.receive_recordings(io, settings).await?;
        let prefix = if settings.prefix().is_some() {
            recordings.pop()
        } else {
            None
        };
        let layout = self.config.layout();
        let mut pattern = Pattern::new(layout, prefix.as_deref());
        let prompt = io
            .blocking(|| self.prompt(settings, &text, &recordings, &pattern))
            .await?;
        self.backbone.check_fits(prompt.len() + layout.codebooks)?;

        let mut penalty_sets = PenaltySets::new(PENALTY_SETS, layout.pad as usize);
        for row in prompt.ids.chunks(layout.width()) {
            penalty_sets.add(&row[1..]);
        }
        let mut sender = FrameSender {
            io,
            ports: self.ports,
            unheard: pattern.unheard(),
            sent: 0,
        };
        sender.send_prefix(&pattern).await;
        let heads = self.inputs(settings, &pattern, &penalty_sets);
        let (mut sequence, mut rows) = self.backbone.begin(io, prompt, &heads).await?;
        let max_frames = settings
            .max_frames
            .unwrap_or(self.default_max_frames(settings, input_tokens));
        while !pattern.has_ended() && sender.heard() < max_frames && !sequence.is_full() {
            let heads = self.inputs(settings, &pattern, &penalty_sets);
            let picks = sequence.step(rows, heads).await?;
            let codes = pattern.push(picks[0] == END, &picks[1..]);
            penalty_sets.add(&codes);
            let slot = if pattern.is_draining() {
                self.config.drain
            } else {
                self.config.generate
            };
            rows = row(slot, &codes);
            sender.send(&pattern).await;
        }
        let reason = if pattern.has_ended() {
            FinishReason::Stop
        } else {
            FinishReason::Length
        };
        Ok(Finish {
            reason,
            input_tokens,
            output_tokens: sender.heard(),
        })
    }

    /// The limit on frames for a request that sets none.
    fn default_max_frames(&self, settings: &Settings, text_tokens: usize) -> usize {
        let usual = if self.variant == Variant::SoundEffect {
            SOUND_EFFECT_FRAMES
        } else {
            runaway_frames(text_tokens)
        };
        usual.max(2 * settings.wanted_frames.unwrap_or(0))
    }

    fn inputs(
        &self,
        settings: &Settings,
        pattern: &Pattern,
        penalty_sets: &PenaltySets,
    ) -> HeadInputs {
        let Layout { codebooks, pad } = self.config.layout();
        let step = pattern.rows();

        let choices = if pattern.may_end(settings.min_frames) {
            ENDING_CHOICES
        } else {
            1
        };
        let draw = Stream::seeded(settings.seed, "ending").uniform(step);
        let no_penalty = PenaltySets::new(1, ENDING_CHOICES);
        let ending = Controls::new(settings.ending, choices, vec![draw], &no_penalty);

        let random = Stream::seeded(settings.seed, "codes");
        let draws = (0..codebooks)
            .map(|book| random.uniform(step * codebooks + book))
            .collect();
        HeadInputs {
            ending: Some(ending),
            codes: Controls::new(settings.codes, pad as usize, draws, penalty_sets),
        }
    }
}

/// Builds the text head and the codebooks' heads, and gives their inputs and their picks.
fn heads(g: &mut Graph, config: &DelayConfig, state: Value) -> (HeadInputValues, Value) {
    let scope = Scope::file(TALKER_FILE).at("lm_heads");
    let Layout { codebooks, pad } = config.layout();
    let ids = pad as usize;
    let width = g.channels(state);
    let text = g.model.stored(
        &scope,
        "0.weight",
        &[config.language_config.vocab_size, width],
    );
    let slots = [config.generate, config.drain]
        .map(|id| g.model.narrowed(text, 0, id as usize..id as usize + 1));
    let slots = g.model.joined(&slots, 0);
    let logits = g.at_least(WeightFormat::F32, |g| g.linear(state, slots, None));
    let ending = ControlValues::declare(g, 1, ENDING_CHOICES, 1);
    let ends = sample(g, logits, &ending);

    let mut code_heads = Vec::new();
    for book in 0..codebooks {
        let head = g
            .model
            .stored(&scope.at(book + 1), "weight", &[ids + 1, width]);
        // The last row of each head is the pad's, which is never picked.
        code_heads.push(g.model.narrowed(head, 0, 0..ids));
    }
    let joined = g.model.joined(&code_heads, 0);
    let logits = g.linear(state, joined, None);
    g.label(logits, "logits");
    let controls = ControlValues::declare(g, codebooks, ids, PENALTY_SETS);
    let codes = sample(g, logits, &controls);
    let inputs = HeadInputValues {
        ending: Some(ending),
        codes: controls,
    };
    (inputs, g.concat(&[ends, codes]))
}

/// Sends each frame on once it is complete.
struct FrameSender<'a> {
    io: &'a Io,
    ports: Ports,
    /// How many of the first frames only prime the decoder.
    unheard: usize,
    /// The frames sent so far, heard or not.
    sent: usize,
}

impl FrameSender<'_> {
    fn heard(&self) -> usize {
        self.sent.saturating_sub(self.unheard)
    }

    /// Sends the frames that the clips alone decide, so that the decoder can cache its state after
    /// them.
    async fn send_prefix(&mut self, pattern: &Pattern) {
        self.sent = pattern.complete_frames();
        self.ports
            .unheard
            .send(self.io, pattern.frames(0..self.sent))
            .await;
    }

    /// Sends the newly complete frames: the remaining unheard ones in one message, and later ones
    /// one by one.
    async fn send(&mut self, pattern: &Pattern) {
        let complete = pattern.complete_frames();
        if complete > self.sent && complete >= self.unheard {
            let port = if complete == self.unheard {
                self.ports.unheard
            } else {
                self.ports.frames
            };
            port.send(self.io, pattern.frames(self.sent..complete))
                .await;
            self.sent = complete;
        }
    }
}
