//! The Delay talker. A step picks one code of each codebook, each for another frame, and whether the audio ends.
//!
//! The audio is opened for the model, and left before the model closes it. So only two rows of the text head are read.

mod pattern;
mod prompt;

use pattern::Pattern;
use plugin_api::random::Stream;
use plugin_api::{
    Blueprint, Finish, FinishReason, Graph, Host, Io, Result, Rows, Scope, StageId, Tokenizer,
    Value, WeightFormat,
};

use crate::backbone::{Backbone, runaway_frames};
use crate::config::DelayConfig;
use crate::rows::Layout;
use crate::sampler::{Controls, Said, sample};
use crate::settings::Settings;
use crate::variant::Variant;
use crate::{Ports, TALKER_FILE};

/// Codebook 0 has its own, and all the others share one.
pub const PENALTY_SETS: usize = 2;
/// Its text says nothing of a sound's length: a minute.
const SOUND_EFFECT_FRAMES: usize = 750;

pub struct Delay {
    config: DelayConfig,
    variant: Variant,
    tokenizer: Tokenizer,
    /// It gives 1 if the audio ends, and then the codes.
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
        let (scope, Layout { books, pad }, language) = (
            Scope::file(TALKER_FILE),
            config.layout(),
            &config.language_config,
        );
        let width = language.stack.hidden_size;
        let mut tables = vec![blueprint.stored(
            &scope,
            "language_model.embed_tokens.weight",
            &[language.vocab_size, width],
        )];
        tables.extend((0..books).map(|book| {
            blueprint.stored(
                &scope.at("emb_ext").at(book),
                "weight",
                &[pad as usize + 1, width],
            )
        }));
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
        let text = io.receive_all_text(self.ports.text).await?;
        let input_tokens = io
            .blocking(|| {
                self.tokenizer
                    .encode(vec![plugin_api::Span::Text(text.clone())])
            })
            .await?
            .len();
        self.backbone.check_fits(input_tokens)?;
        let mut recordings = Vec::new();
        for _ in 0..settings.recordings().count() {
            recordings.push(
                io.receive_rows(self.ports.recordings)
                    .await?
                    .as_ids()?
                    .to_vec(),
            );
        }
        let (layout, prefix) = (
            self.config.layout(),
            settings.prefix().and_then(|_| recordings.pop()),
        );
        let mut pattern = Pattern::new(layout, prefix.as_deref());
        let prompt = io
            .blocking(|| self.prompt(settings, &text, &recordings, &pattern))
            .await?;
        self.backbone.check_fits(prompt.len() + layout.books)?;

        let mut said = Said::new(PENALTY_SETS, layout.pad as usize);
        prompt
            .ids
            .chunks(layout.width())
            .for_each(|row| said.add(&row[1..]));
        let mut output = Output {
            io,
            ports: self.ports,
            unheard: pattern.unheard(),
            sent: 0,
        };
        output.send_prefix(&pattern).await;
        let (mut thread, mut rows) = self
            .backbone
            .begin(io, prompt, &self.inputs(settings, &pattern, &said))
            .await?;
        let max_frames = settings
            .max_frames
            .unwrap_or(self.runaway(settings, input_tokens));
        while !pattern.has_ended() && output.heard() < max_frames && !thread.is_full() {
            let picks = thread
                .step(rows, self.inputs(settings, &pattern, &said))
                .await?;
            let codes = pattern.push(picks[0] == 1, &picks[1..]);
            said.add(&codes);
            rows = [
                &[if pattern.is_draining() {
                    self.config.drain
                } else {
                    self.config.generate
                }],
                &codes[..],
            ]
            .concat();
            output.send(&pattern).await;
        }
        let reason = if pattern.has_ended() {
            FinishReason::Stop
        } else {
            FinishReason::Length
        };
        Ok(Finish {
            reason,
            input_tokens,
            output_tokens: output.heard(),
        })
    }

    fn runaway(&self, settings: &Settings, text_tokens: usize) -> usize {
        let usual = if self.variant == Variant::SoundEffect {
            SOUND_EFFECT_FRAMES
        } else {
            runaway_frames(text_tokens)
        };
        usual.max(2 * settings.wanted_frames.unwrap_or(0))
    }

    fn inputs(&self, settings: &Settings, pattern: &Pattern, said: &Said) -> Vec<Rows> {
        let (Layout { books, pad }, row) = (self.config.layout(), pattern.rows());
        let [ending, codes] =
            ["ending", "codes"].map(|purpose| Stream::seeded(settings.seed, purpose));
        let choices = if pattern.may_end(settings.min_frames) {
            2
        } else {
            1
        };
        let mut inputs = Controls::inputs(
            settings.ending,
            choices,
            vec![ending.uniform(row)],
            &Said::new(1, 2),
        );
        let draws = (0..books)
            .map(|book| codes.uniform(row * books + book))
            .collect();
        inputs.extend(Controls::inputs(settings.codes, pad as usize, draws, said));
        inputs
    }
}

fn heads(g: &mut Graph, config: &DelayConfig, state: Value) -> Value {
    let (scope, Layout { books, pad }) = (Scope::file(TALKER_FILE).at("lm_heads"), config.layout());
    let (ids, width) = (pad as usize, g.channels(state));
    let text = g.model.stored(
        &scope,
        "0.weight",
        &[config.language_config.vocab_size, width],
    );
    let slots = [config.generate, config.drain]
        .map(|id| g.model.narrowed(text, 0, id as usize..id as usize + 1));
    let slots = g.model.joined(&slots, 0);
    let logits = g.at_least(WeightFormat::F32, |g| g.linear(state, slots, None));
    let controls = Controls::declare(g, 1, 2, 1);
    let ends = sample(g, logits, controls);

    // The last row of each head is the pad's, which is never picked.
    let head = |book: usize| {
        let head = g
            .model
            .stored(&scope.at(book + 1), "weight", &[ids + 1, width]);
        g.model.narrowed(head, 0, 0..ids)
    };
    let each: Vec<_> = (0..books).map(head).collect();
    let all = g.model.joined(&each, 0);
    let logits = g.linear(state, all, None);
    g.label(logits, "logits");
    let controls = Controls::declare(g, books, ids, PENALTY_SETS);
    let codes = sample(g, logits, controls);
    g.concat(&[ends, codes])
}

/// Sends each frame on once it is complete.
struct Output<'a> {
    io: &'a Io,
    ports: Ports,
    unheard: usize,
    sent: usize,
}

impl Output<'_> {
    fn heard(&self) -> usize {
        self.sent.saturating_sub(self.unheard)
    }

    /// The frames that the clips alone decide, so that the decoder can cache its state after them.
    async fn send_prefix(&mut self, pattern: &Pattern) {
        self.sent = pattern.complete_frames();
        self.io
            .send(self.ports.unheard, pattern.frames(0..self.sent))
            .await;
    }

    /// The rest of the unheard frames go in one piece, and the others one by one.
    async fn send(&mut self, pattern: &Pattern) {
        let complete = pattern.complete_frames();
        if complete > self.sent && complete >= self.unheard {
            let port = if complete == self.unheard {
                self.ports.unheard
            } else {
                self.ports.frames
            };
            self.io
                .send(port, pattern.frames(self.sent..complete))
                .await;
            self.sent = complete;
        }
    }
}
