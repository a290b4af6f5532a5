//! The `thinker` stage: the encoders, and the decoder that writes the text.

mod audio;
mod graph;
mod prompt;
mod sampler;
mod vision;

use std::ops::Range;

use audio::AudioEncoder;
use graph::{Programs, StepInputs, StepOutputs};

use plugin_api::chat::{Chat, Message};
use plugin_api::text::Detokenizer;
use plugin_api::{
    Blueprint, Error, Fields, Finish, FinishReason, Host, Io, Lane, Port, Result, Rows, Tokenizer,
};
use prompt::{Processor, Prompt, Token};
use sampler::Sampler;
use vision::VisionEncoder;

use crate::config::{Config, Preprocessor, ThinkerConfig};
use crate::decoder::{Decoder, ROWS_WORTH_KEEPING, recall_longest};
use crate::settings::Settings;
use crate::states::{self, StateRow};

/// A conversation takes about 50 KB for each token.
const WANTED_CACHE_BYTES: usize = 2 << 30;

/// The language model that reads the conversation and writes the reply's text.
pub struct Thinker {
    config: ThinkerConfig,
    tokenizer: Tokenizer,
    audio: AudioEncoder,
    vision: VisionEncoder,
    decoder: Decoder,
    programs: Programs,
    text: Port<String>,
    /// The port to the talker, if the deployment has one.
    states: Option<Port<Rows>>,
}

/// One request's state in the decoder.
struct Sequence<'a> {
    thinker: &'a Thinker,
    io: &'a Io,
    lane: Lane,
    /// The talker's input for each row so far. They are cached with the keys and values, for the
    /// next turn's speech.
    states: Vec<f32>,
    reserved: usize,
}

impl Thinker {
    /// Declares the stage, its ports and its programs.
    pub fn load(
        host: &Host,
        config: &Config,
        options: &Fields,
        blueprint: &mut Blueprint,
        states: Option<Port<Rows>>,
    ) -> Result<Self> {
        let config = config.thinker_config.clone();
        let preprocessor = Preprocessor::read(host)?;
        let text = Port::text(blueprint, "text");
        let mut outputs = vec![text.id()];
        if let Some(states) = states {
            outputs.push(states.id());
        }
        let stage = blueprint.stage("thinker", &[], &outputs);
        blueprint.stages[stage.0].wanted_cache_bytes = Some(WANTED_CACHE_BYTES);
        let decoder = Decoder::declare(&config.text_config, blueprint);
        let width = config.text_config.hidden_size;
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

    /// The number of token ids.
    pub fn vocabulary(&self) -> usize {
        self.decoder.config.vocab_size
    }

    /// The channels of a hidden state.
    pub fn width(&self) -> usize {
        self.decoder.config.hidden_size
    }

    /// The conversations that the host may accept: their length and their media.
    pub fn offer(&self) -> Chat {
        let context = self.decoder.config.max_position_embeddings;
        Chat {
            context,
            sound: Some(self.audio.offer()),
            images: Some(self.vision.image_spec()),
            video: Some(self.vision.video_spec()),
        }
    }

    /// Runs the stage for one request.
    pub async fn run(
        &self,
        io: &Io,
        settings: &Settings,
        messages: Vec<Message>,
    ) -> Result<Finish> {
        let processor = Processor {
            config: &self.config,
            tokenizer: &self.tokenizer,
            audio: &self.audio,
            vision: &self.vision,
        };
        let mut prompt = io
            .blocking(|| Prompt::new(&processor, &messages, settings.speaks))
            .await?;
        let input_tokens = prompt.tokens.len();
        let context = self.decoder.config.max_position_embeddings;
        if input_tokens >= context {
            let problem = format!(
                "are too long: they take {input_tokens} tokens, \
                 and the model's context holds {context}"
            );
            return Err(Error::invalid("messages", problem));
        }
        let mut sampler = Sampler::new(&self.config, settings, &prompt);
        let mut sequence = Sequence {
            thinker: self,
            io,
            lane: io.lane(),
            states: Vec::new(),
            reserved: 0,
        };
        let mut token = sequence.prefill(&prompt, &sampler).await?;
        let talker = self.states.filter(|_| settings.speaks);
        let width = self.width();
        if let Some(port) = talker {
            let rows = io
                .blocking(|| self.prompt_states(&prompt, &sequence.states))
                .await;
            port.send(io, rows).await;
        }

        let mut detokenizer = Detokenizer::new(&settings.stops);
        let mut spoken = 0;
        let max_tokens = settings.max_tokens.min(context - input_tokens);
        let reason = loop {
            sampler.accept(token);
            let is_end = token == self.config.eos_token_id;
            let is_last = is_end || sampler.generated == max_tokens;
            let bytes = if is_end {
                Vec::new()
            } else {
                self.tokenizer.decode(&[token])?
            };
            let (text, has_stopped) = detokenizer.push(&bytes, is_last);
            if !text.is_empty() {
                self.text.send(io, text).await;
            }
            if !is_last && !has_stopped {
                prompt.push_reply(token);
                let last = &prompt.tokens[prompt.tokens.len() - 1..];
                token = sequence
                    .next_token(last, vec![0.0; width], &sampler)
                    .await?;
            }
            // The last token is never fed, and so never spoken. Nor is one that is part of a stop
            // string.
            let speakable = detokenizer
                .tokens_given()
                .min(prompt.tokens.len() - input_tokens);
            if let Some(port) = talker {
                let unspoken = (input_tokens + spoken) * width..(input_tokens + speakable) * width;
                let rows = sequence.states[unspoken]
                    .chunks(width)
                    .map(StateRow::of_reply);
                port.send(io, states::encode(rows, width)).await;
                spoken = speakable;
            }
            if is_end || has_stopped {
                break FinishReason::Stop;
            }
            if is_last {
                break FinishReason::Length;
            }
        };
        sequence.keep(&prompt.key()).await;
        Ok(Finish {
            reason,
            input_tokens,
            output_tokens: sampler.generated,
        })
    }

    /// The talker's rows for the prompt, given the state of each of its tokens.
    fn prompt_states(&self, prompt: &Prompt, hidden: &[f32]) -> Rows {
        let pairs = hidden.chunks(self.width()).zip(&prompt.tokens);
        let rows = pairs.map(|(state, token)| StateRow {
            state,
            position: token.position,
            ends_turn: token.id == self.config.eos_token_id,
        });
        states::encode(rows, self.width())
    }
}

impl Sequence<'_> {
    /// Feeds what is not cached, keeps what the next turn may share, and gives the first token.
    async fn prefill(&mut self, prompt: &Prompt<'_>, sampler: &Sampler<'_>) -> Result<i32> {
        self.thinker
            .decoder
            .reserve(self.io, &mut self.reserved, prompt.tokens.len())
            .await;
        let (mut done, kept) = recall_longest(self.io, &self.lane, &prompt.prefixes).await;
        if let Some(states) = kept.into_iter().next() {
            self.states = states.into_floats()?;
        }
        let first = done;
        let width = self.thinker.width();
        let media = self.encode(prompt, first).await?;
        let media_of = |rows: Range<usize>| {
            media[(rows.start - first) * width..(rows.end - first) * width].to_vec()
        };
        for prefix in prompt.prefixes_to_keep() {
            if prefix.length >= done + ROWS_WORTH_KEEPING {
                let rows = done..prefix.length;
                self.feed_prefix(&prompt.tokens[rows.clone()], media_of(rows), sampler)
                    .await?;
                self.keep(&prefix.key).await;
                done = prefix.length;
            }
        }
        let rows = done..prompt.tokens.len();
        self.next_token(&prompt.tokens[rows.clone()], media_of(rows), sampler)
            .await
    }

    /// A row for each token from `first` on: an encoder's, or else zeros.
    async fn encode(&self, prompt: &Prompt<'_>, first: usize) -> Result<Vec<f32>> {
        let thinker = self.thinker;
        let width = self.thinker.width();
        let mut rows = vec![0.0; (prompt.tokens.len() - first) * width];
        for slot in &prompt.slots {
            if slot.rows.first().is_none_or(|&row| row < first) {
                continue;
            }
            let encoded = if slot.is_sound {
                thinker.audio.encode(self.io, &slot.media.samples).await?
            } else {
                thinker.vision.encode(self.io, slot.media).await?
            };
            for (row, values) in slot.rows.iter().zip(encoded.chunks(width)) {
                rows[(row - first) * width..][..width].copy_from_slice(values);
            }
        }
        Ok(rows)
    }

    /// Feeds tokens, and samples the one that follows them.
    async fn next_token(
        &mut self,
        tokens: &[Token],
        media: Vec<f32>,
        sampler: &Sampler<'_>,
    ) -> Result<i32> {
        let inputs = self.prepare_step(tokens, media, sampler).await;
        let program = self.thinker.programs.for_inputs(&inputs);
        let StepOutputs { token, states } = program.call(self.io, &self.lane, inputs).await?;
        self.states.extend(states.unwrap_or_default());
        Ok(token[0])
    }

    /// Feeds tokens that more of the prompt will follow.
    async fn feed_prefix(
        &mut self,
        tokens: &[Token],
        media: Vec<f32>,
        sampler: &Sampler<'_>,
    ) -> Result<()> {
        let inputs = self.prepare_step(tokens, media, sampler).await;
        let program = self.thinker.programs.for_inputs(&inputs);
        let outputs = program
            .call_prefix_with_outputs(self.io, &self.lane, inputs)
            .await?;
        self.states.extend(outputs.states.unwrap_or_default());
        Ok(())
    }

    /// Makes room in the KV cache for a step, and builds the step's inputs.
    async fn prepare_step(
        &mut self,
        tokens: &[Token],
        media: Vec<f32>,
        sampler: &Sampler<'_>,
    ) -> StepInputs {
        let rows = sampler.prompt_tokens + sampler.generated;
        let decoder = &self.thinker.decoder;
        decoder.reserve(self.io, &mut self.reserved, rows).await;
        StepInputs {
            ids: tokens.iter().map(|token| token.id).collect(),
            media,
            positions: tokens.iter().flat_map(|token| token.position).collect(),
            biases: sampler.biases(),
            sampler: sampler.inputs(),
        }
    }

    /// Puts the lane and the talker's states in the stage's cache.
    async fn keep(&self, key: &str) {
        let states = Rows::floats(self.thinker.width(), self.states.clone());
        self.io.keep(key, [&self.lane], vec![states]).await;
    }
}
