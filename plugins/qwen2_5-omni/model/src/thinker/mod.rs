//! The `thinker` stage: the encoders, and the decoder that writes the text.

mod audio;
mod graph;
mod picker;
mod prompt;
mod vision;

use std::ops::Range;

use audio::AudioEncoder;
use graph::Programs;
pub use graph::embeddings;
use picker::Picker;
use plugin_api::chat::{Chat, Message};
use plugin_api::text::Detokenizer;
use plugin_api::{
    Blueprint, Error, Fields, Finish, FinishReason, Host, Io, Lane, PortId, PortKind, Result, Rows,
    Tokenizer,
};
use prompt::{Prompt, Token};
use vision::VisionEncoder;

use crate::config::{Config, Preprocessor, ThinkerConfig};
use crate::decoder::{Decoder, ROWS_WORTH_KEEPING, recall_longest};
use crate::settings::Settings;
use crate::talker::state_rows;

/// A conversation takes about 50 KB for each token.
const WANTED_CACHE_BYTES: usize = 2 << 30;

pub struct Thinker {
    config: ThinkerConfig,
    tokenizer: Tokenizer,
    audio: AudioEncoder,
    vision: VisionEncoder,
    decoder: Decoder,
    programs: Programs,
    text: PortId,
    /// To the talker, if there is one.
    states: Option<PortId>,
}

/// One request's place in the decoder.
struct Thread<'a> {
    thinker: &'a Thinker,
    io: &'a Io,
    lane: Lane,
    /// The talker's input for each row so far. They are cached with the keys and values, for the next turn's speech.
    states: Vec<f32>,
    reserved: usize,
}

impl Thinker {
    pub fn load(
        host: &Host,
        config: &Config,
        options: &Fields,
        blueprint: &mut Blueprint,
        states: Option<PortId>,
    ) -> Result<Self> {
        let (config, preprocessor) = (config.thinker_config.clone(), Preprocessor::read(host)?);
        let text = blueprint.port("text", PortKind::Text);
        let stage = blueprint.stage(
            "thinker",
            &[],
            &Vec::from_iter([text].into_iter().chain(states)),
        );
        blueprint.stages[stage.0].wanted_cache_bytes = Some(WANTED_CACHE_BYTES);
        let (decoder, width) = (
            Decoder::declare(&config.text_config, blueprint),
            config.text_config.hidden_size,
        );
        Ok(Self {
            tokenizer: host.tokenizer("", Tokenizer::QWEN_SPLIT)?,
            programs: Programs::declare(&decoder, states.is_some(), blueprint, stage),
            audio: AudioEncoder::load(&config.audio_config, preprocessor, width, blueprint, stage),
            vision: VisionEncoder::load(
                &config.vision_config,
                preprocessor,
                width,
                options,
                blueprint,
                stage,
            ),
            config,
            decoder,
            text,
            states,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.decoder.config.vocab_size
    }

    fn width(&self) -> usize {
        self.decoder.config.hidden_size
    }

    pub fn offer(&self) -> Chat {
        let (context, (images, video)) = (
            self.decoder.config.max_position_embeddings,
            self.vision.offer(),
        );
        Chat {
            context,
            sound: Some(self.audio.offer()),
            images: Some(images),
            video: Some(video),
        }
    }

    pub async fn run(
        &self,
        io: &Io,
        settings: &Settings,
        messages: Vec<Message>,
    ) -> Result<Finish> {
        let mut prompt = io
            .blocking(|| Prompt::new(self, &messages, settings.speaks))
            .await?;
        let (input_tokens, context) = (
            prompt.tokens.len(),
            self.decoder.config.max_position_embeddings,
        );
        if input_tokens >= context {
            let problem = format!(
                "are too long: they take {input_tokens} tokens, and the model's context holds {context}"
            );
            return Err(Error::invalid("messages", problem));
        }
        let mut picker = Picker::new(self, settings, &prompt);
        let mut thread = Thread {
            thinker: self,
            io,
            lane: io.lane(),
            states: Vec::new(),
            reserved: 0,
        };
        let mut token = thread.prefill(&prompt, &picker).await?;
        let (talker, width) = (self.states.filter(|_| settings.speaks), self.width());
        if let Some(port) = talker {
            let places = prompt
                .tokens
                .iter()
                .map(|token| (token.position, token.id == self.config.eos_token_id));
            io.send(
                port,
                io.blocking(|| state_rows(&thread.states, width, places))
                    .await,
            )
            .await;
        }

        let (mut transcript, mut spoken) = (Detokenizer::new(&settings.stops), 0);
        let max_tokens = settings.max_tokens.min(context - input_tokens);
        let reason = loop {
            picker.note(token);
            let is_end = token == self.config.eos_token_id;
            let is_last = is_end || picker.made == max_tokens;
            let bytes = if is_end {
                Vec::new()
            } else {
                self.tokenizer.decode(&[token])?
            };
            let (text, has_stopped) = transcript.push(&bytes, is_last);
            if !text.is_empty() {
                io.send_text(self.text, text).await;
            }
            if !is_last && !has_stopped {
                prompt.push_reply(token);
                token = thread
                    .feed(
                        &prompt.tokens[prompt.tokens.len() - 1..],
                        vec![0.0; width],
                        &picker,
                        true,
                    )
                    .await?[0];
            }
            // The last token is never fed, and so never spoken. Nor is one that is part of a stop string.
            let speakable = transcript
                .tokens_given()
                .min(prompt.tokens.len() - input_tokens);
            if let Some(port) = talker {
                let states = &thread.states
                    [(input_tokens + spoken) * width..(input_tokens + speakable) * width];
                io.send(
                    port,
                    state_rows(states, width, std::iter::repeat(([0; 3], false))),
                )
                .await;
                spoken = speakable;
            }
            if is_last || has_stopped {
                break if is_end || has_stopped {
                    FinishReason::Stop
                } else {
                    FinishReason::Length
                };
            }
        };
        thread.keep(&prompt.key()).await;
        Ok(Finish {
            reason,
            input_tokens,
            output_tokens: picker.made,
        })
    }
}

impl Thread<'_> {
    /// Feeds what is not cached, keeps what the next turn may share, and gives the first token.
    async fn prefill(&mut self, prompt: &Prompt<'_>, picker: &Picker<'_>) -> Result<i32> {
        self.thinker
            .decoder
            .reserve(self.io, &mut self.reserved, prompt.tokens.len())
            .await;
        let (mut done, kept) = recall_longest(self.io, &self.lane, &prompt.prefixes).await;
        self.states = kept.first().map_or(Ok(&[][..]), Rows::as_floats)?.into();
        let (first, width) = (done, self.thinker.width());
        let media = self.encode(prompt, first).await?;
        let media_of = |rows: Range<usize>| {
            media[(rows.start - first) * width..(rows.end - first) * width].to_vec()
        };
        for (length, key) in prompt.milestones() {
            if *length >= done + ROWS_WORTH_KEEPING {
                self.feed(
                    &prompt.tokens[done..*length],
                    media_of(done..*length),
                    picker,
                    false,
                )
                .await?;
                self.keep(key).await;
                done = *length;
            }
        }
        Ok(self
            .feed(
                &prompt.tokens[done..],
                media_of(done..prompt.tokens.len()),
                picker,
                true,
            )
            .await?[0])
    }

    /// A row for each token from `first` on: an encoder's, or else zeros.
    async fn encode(&self, prompt: &Prompt<'_>, first: usize) -> Result<Vec<f32>> {
        let (thinker, width) = (self.thinker, self.thinker.width());
        let mut rows = vec![0.0; (prompt.tokens.len() - first) * width];
        for slot in prompt
            .slots
            .iter()
            .filter(|slot| slot.rows.first().is_some_and(|&row| row >= first))
        {
            let encoded = match slot.is_sound {
                true => thinker.audio.encode(self.io, &slot.media.samples).await?,
                false => thinker.vision.encode(self.io, slot.media).await?,
            };
            for (row, values) in slot.rows.iter().zip(encoded.chunks(width)) {
                rows[(row - first) * width..][..width].copy_from_slice(values);
            }
        }
        Ok(rows)
    }

    /// Gives the next token, if it `picks` one.
    async fn feed(
        &mut self,
        tokens: &[Token],
        media: Vec<f32>,
        picker: &Picker<'_>,
        picks: bool,
    ) -> Result<Vec<i32>> {
        let rows = picker.prompt_tokens + picker.made;
        self.thinker
            .decoder
            .reserve(self.io, &mut self.reserved, rows)
            .await;
        let mut inputs = vec![
            Rows::ids(1, tokens.iter().map(|token| token.id).collect()),
            Rows::floats(self.thinker.width(), media),
            Rows::ids(3, tokens.iter().flat_map(|token| token.position).collect()),
        ];
        let program = picker.add_inputs(&mut inputs);
        let outputs = match picks {
            true => self.io.call(program, &self.lane, inputs).await,
            false => self.io.call_prefix(program, &self.lane, inputs).await,
        };
        self.states
            .extend(outputs.get(1).map_or(Ok(&[][..]), Rows::as_floats)?);
        Ok(outputs[0].as_ids()?.into())
    }

    async fn keep(&self, key: &str) {
        self.io
            .keep(
                key,
                [&self.lane],
                vec![Rows::floats(self.thinker.width(), self.states.clone())],
            )
            .await;
    }
}
