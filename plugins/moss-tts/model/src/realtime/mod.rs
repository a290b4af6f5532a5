//! The Realtime talker. A step takes one text token, and a small transformer makes a whole frame from its state.

mod prompt;

use plugin_api::layers::linear;
use plugin_api::random::Stream;
use plugin_api::text::Tokens;
use plugin_api::{
    Blueprint, Error, Finish, FinishReason, Graph, Host, Io, Result, Rows, Scope, StageId,
    Tokenizer, Value,
};

use crate::backbone::{Backbone, runaway_frames};
use crate::config::RealtimeConfig;
use crate::rows::Layout;
use crate::sampler::{Controls, Said, sample};
use crate::settings::Settings;
use crate::{Ports, TALKER_FILE};

/// The text runs this many tokens ahead of the frames.
const LEAD: usize = 12;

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

    /// The pad adds nothing to a row, whatever the file holds for it.
    fn blank_pads(self, rows: &mut [i32]) {
        let codes = rows.chunks_mut(self.width()).flat_map(|row| &mut row[1..]);
        codes
            .filter(|code| **code == self.pad)
            .for_each(|code| *code = -1);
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
        let (scope, language) = (
            Scope::file(TALKER_FILE).at("embed_tokens"),
            &config.language_config,
        );
        let table = |column: usize| {
            let rows = if column == 0 {
                language.vocab_size
            } else {
                config.audio_vocab_size
            };
            blueprint.stored(
                &scope.at(column),
                "weight",
                &[rows, language.stack.hidden_size],
            )
        };
        let tables: Vec<_> = (0..config.layout().width()).map(table).collect();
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
        let (layout, mut recordings) = (self.config.layout(), Vec::new());
        for _ in 0..settings.recordings().count() {
            recordings.push(
                io.receive_rows(self.ports.recordings)
                    .await?
                    .as_ids()?
                    .to_vec(),
            );
        }
        // All that comes before the text is fed while the text may still be on its way.
        let mut prompt = io
            .blocking(|| self.prompt(settings.shown(), &recordings))
            .await?;
        layout.blank_pads(&mut prompt.ids);
        let before_text = prompt.len();
        let (mut thread, mut rows) = self
            .backbone
            .begin(io, prompt, &self.inputs(settings, &[]))
            .await?;
        let (mut text, mut lead) = (
            Tokens::new(io, self.ports.text, &self.tokenizer),
            Vec::new(),
        );
        while lead.len() < LEAD
            && let Some(token) = text.next().await?
        {
            lead.push(token);
        }
        self.backbone.check_fits(before_text + text.so_far())?;
        rows.extend(prompt::lead_rows(layout, &lead));

        let (mut frames, mut heard) = (Vec::new(), 0);
        let reason = loop {
            layout.blank_pads(&mut rows);
            let frame = thread.step(rows, self.inputs(settings, &frames)).await?;
            if frame[0] == layout.end_code() {
                break FinishReason::Stop;
            }
            frames.extend(&frame);
            // The model is told of any frame, but the codec has no sound for a control code.
            if frame.iter().all(|&code| code < layout.pad) {
                heard += 1;
                io.send(self.ports.frames, Rows::ids(layout.books, frame.clone()))
                    .await;
            }
            let max_frames = settings.max_frames.unwrap_or(runaway_frames(text.so_far()));
            if frames.len() / layout.books >= max_frames || thread.is_full() {
                break FinishReason::Length;
            }
            rows = [
                &[text.next().await?.unwrap_or(self.config.text_pad)],
                &frame[..],
            ]
            .concat();
        };
        if heard == 0 && reason == FinishReason::Stop {
            return Err(Error::failed(
                "the model stopped before it made any speech; try another seed, or set `min_tokens`",
            ));
        }
        Ok(Finish {
            reason,
            input_tokens: text.so_far(),
            output_tokens: heard,
        })
    }

    fn inputs(&self, settings: &Settings, frames: &[i32]) -> Vec<Rows> {
        let (Layout { books, pad }, ids) = (self.config.layout(), self.config.audio_vocab_size);
        let stream = Stream::seeded(settings.seed, "codes");
        let draws = (0..books)
            .map(|book| stream.uniform(frames.len() + book))
            .collect();
        let allowed = if frames.len() / books < settings.min_frames {
            pad as usize
        } else {
            ids
        };
        Controls::inputs(
            settings.codes,
            allowed,
            draws,
            &Said::in_window(frames, books, ids, settings.penalty_window),
        )
    }
}

/// The local transformer, unrolled: each pass takes the last code, and picks the next.
fn frame(g: &mut Graph, config: &RealtimeConfig, state: Value) -> Value {
    let (scope, local) = (
        Scope::file(TALKER_FILE).at("local_transformer"),
        config.local_config.transformer(),
    );
    let (books, ids) = (config.layout().books, config.audio_vocab_size);
    let (cache, controls) = (
        g.model.cache(local.cache(true)),
        Controls::declare(g, books, ids, books),
    );
    let (mut x, mut codes) = (state, Vec::new());
    for book in 0..books {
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
        codes.push(sample(g, logits, own));
    }
    g.concat(&codes)
}
