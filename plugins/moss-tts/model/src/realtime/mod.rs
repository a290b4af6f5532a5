//! The Realtime talker. A step takes one text token, and a small transformer makes a whole frame
//! from its state.

mod prompt;

use plugin_api::layers::linear;
use plugin_api::random::Stream;
use plugin_api::text::Tokens;
use plugin_api::{
    Blueprint, Error, Finish, FinishReason, Graph, Host, Io, Result, Scope, StageId, Tokenizer,
    Value,
};

use crate::backbone::{Backbone, HeadInputValues, HeadInputs, runaway_frames};
use crate::config::RealtimeConfig;
use crate::rows::{Layout, row};
use crate::sampler::{ControlValues, Controls, PenaltySets, sample};
use crate::settings::Settings;
use crate::{Ports, TALKER_FILE};

/// The text runs this many tokens ahead of the frames.
const LEAD: usize = 12;
/// An id for which a gather reads no row of its table.
const NO_ID: i32 = -1;

/// The `talker` stage of MOSS-TTS-Realtime.
pub struct Realtime {
    config: RealtimeConfig,
    tokenizer: Tokenizer,
    backbone: Backbone,
    ports: Ports,
}

impl Layout {
    fn begin_code(self) -> i32 {
        self.pad + 1
    }

    fn end_code(self) -> i32 {
        self.pad + 2
    }

    /// Replaces each pad code with [`NO_ID`]: a pad adds nothing to its row, whatever embedding the
    /// file holds for it.
    fn blank_pads(self, rows: &mut [i32]) {
        for row in rows.chunks_mut(self.width()) {
            for code in &mut row[1..] {
                if *code == self.pad {
                    *code = NO_ID;
                }
            }
        }
    }
}

impl Realtime {
    pub fn load(
        host: &Host,
        config: RealtimeConfig,
        blueprint: &mut Blueprint,
        stage: StageId,
        ports: Ports,
    ) -> Result<Self> {
        let scope = Scope::file(TALKER_FILE).at("embed_tokens");
        let language = &config.language_config;
        let mut tables = Vec::new();
        for column in 0..config.layout().width() {
            let ids = if column == 0 {
                language.vocab_size
            } else {
                config.audio_vocab_size
            };
            let shape = [ids, language.stack.hidden_size];
            tables.push(blueprint.stored(&scope.at(column), "weight", &shape));
        }
        let backbone = Backbone::new(language, blueprint, stage, &tables, |g, state| {
            frame(g, &config, state)
        });
        Ok(Self {
            tokenizer: host.tokenizer("", Tokenizer::QWEN_SPLIT)?,
            config,
            backbone,
            ports,
        })
    }

    pub async fn run(&self, io: &Io, settings: &Settings) -> Result<Finish> {
        let layout = self.config.layout();
        let recordings = self.ports.receive_recordings(io, settings).await?;
        // All that comes before the text is fed while the text may still be on its way.
        let mut prompt = io
            .blocking(|| self.prompt(settings.shown(), &recordings))
            .await?;
        layout.blank_pads(&mut prompt.ids);
        let before_text = prompt.len();
        let heads = self.inputs(settings, &[]);
        let (mut sequence, mut rows) = self.backbone.begin(io, prompt, &heads).await?;
        let mut text = Tokens::new(io, self.ports.text.id(), &self.tokenizer);
        let mut lead = Vec::new();
        while lead.len() < LEAD
            && let Some(token) = text.next().await?
        {
            lead.push(token);
        }
        self.backbone.check_fits(before_text + text.so_far())?;
        rows.extend(prompt::lead_rows(layout, &lead));

        let mut frames = Vec::new();
        let mut heard = 0;
        let reason = loop {
            layout.blank_pads(&mut rows);
            let frame = sequence.step(rows, self.inputs(settings, &frames)).await?;
            if frame[0] == layout.end_code() {
                break FinishReason::Stop;
            }
            frames.extend(&frame);
            // The model is told of any frame, but the codec has no sound for a control code.
            if frame.iter().all(|&code| code < layout.pad) {
                heard += 1;
                self.ports.frames.send(io, frame.clone()).await;
            }
            let max_frames = settings.max_frames.unwrap_or(runaway_frames(text.so_far()));
            if frames.len() / layout.codebooks >= max_frames || sequence.is_full() {
                break FinishReason::Length;
            }
            let token = text.next().await?.unwrap_or(self.config.text_pad);
            rows = row(token, &frame);
        };
        if heard == 0 && reason == FinishReason::Stop {
            return Err(Error::failed(
                "the model stopped before it made any speech; try another seed, \
                 or set `min_tokens`",
            ));
        }
        Ok(Finish {
            reason,
            input_tokens: text.so_far(),
            output_tokens: heard,
        })
    }

    /// The inputs of the step that follows `frames`.
    fn inputs(&self, settings: &Settings, frames: &[i32]) -> HeadInputs {
        let Layout { codebooks, pad } = self.config.layout();
        let ids = self.config.audio_vocab_size;
        let stream = Stream::seeded(settings.seed, "codes");
        let draws = (0..codebooks)
            .map(|book| stream.uniform(frames.len() + book))
            .collect();
        let allowed = if frames.len() / codebooks < settings.min_frames {
            pad as usize
        } else {
            ids
        };
        let penalty_sets = PenaltySets::in_window(frames, codebooks, ids, settings.penalty_window);
        HeadInputs {
            ending: None,
            codes: Controls::new(settings.codes, allowed, draws, &penalty_sets),
        }
    }
}

/// The local transformer, unrolled: each pass takes the last code, and picks the next. Gives the
/// sampler's inputs and the frame.
fn frame(g: &mut Graph, config: &RealtimeConfig, state: Value) -> (HeadInputValues, Value) {
    let scope = Scope::file(TALKER_FILE).at("local_transformer");
    let local = config.local_config.transformer();
    let codebooks = config.layout().codebooks;
    let ids = config.audio_vocab_size;
    let cache = g.model.cache(local.cache(true));
    let controls = ControlValues::declare(g, codebooks, ids, codebooks);
    let mut x = state;
    let mut codes = Vec::new();
    for book in 0..codebooks {
        if let Some(&code) = codes.last() {
            let table = scope.at("model.embed_tokens").at(book - 1);
            let table = g
                .model
                .stored(&table, "weight", &[ids, config.local_config.hidden_size]);
            x = g.gather(&[table], code);
        }
        let state = local.apply(g, &scope.at("model"), x, cache);
        let logits = linear(g, &scope.at("local_lm_heads").at(book), state, ids, false);
        g.label(logits, "logits");
        let own = controls.of_head(g, book, ids);
        codes.push(sample(g, logits, &own));
    }
    let inputs = HeadInputValues {
        ending: None,
        codes: controls,
    };
    (inputs, g.concat(&codes))
}
