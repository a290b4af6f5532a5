//! The talker stage's loop: prefill, then a frame at a time until the end code or the bound.

use std::collections::BTreeSet;

use plugin_api::random::Stream;
use plugin_api::text::Tokens;
use plugin_api::{Error, Finish, FinishReason, Io, Lane, Result};

use crate::Qwen3Tts;
use crate::config::{CONTROL_IDS, TalkerConfig};
use crate::frame::FrameInputs;
use crate::prompt::{Prompt, Script};
use crate::settings::Settings;

/// Real checkpoints sometimes never pick the end code. Speech takes about four frames for each text
/// token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;

/// Room in the cache is asked for this far ahead.
const RESERVED_FRAMES: usize = 256;

/// What the utterances of one request share.
struct Generation<'a> {
    model: &'a Qwen3Tts,
    io: &'a Io,
    settings: &'a Settings,
    draws: Stream,
    /// A cloned voice's embedding.
    embedding: Option<Vec<f32>>,
    /// The frames from which the speech goes on.
    reference: Vec<i32>,
    /// The totals so far. The reason is `Length` if any utterance was cut.
    finish: Finish,
}

impl Qwen3Tts {
    /// Runs the `talker` stage for one request.
    pub(crate) async fn talk(&self, io: Io, settings: Settings) -> Result<Finish> {
        let mut generation = Generation {
            model: self,
            io: &io,
            settings: &settings,
            draws: Stream::seeded(settings.seed, "codes"),
            embedding: None,
            reference: Vec::new(),
            finish: Finish::default(),
        };
        if let Some(encoders) = &self.encoders
            && let Some(voice) = &settings.cloned_voice
        {
            generation.embedding = Some(encoders.embedding(&io, voice).await?.into_floats()?);
            if voice.transcript.is_some() {
                let codes = encoders.codes(&io, voice).await?;
                generation.reference = codes.as_ids()?.to_vec();
                self.reference.send(&io, codes).await;
            }
        }
        let mut tokens = Tokens::new(&io, self.text.id(), &self.tokenizer);
        if settings.splits_text {
            tokens = tokens.in_utterances();
        }
        let mut script = Script::new(&self.config, tokens);
        loop {
            generation.speak_utterance(&mut script).await?;
            if generation.is_at_limit() || !script.start_next_utterance().await? {
                return Ok(generation.finish);
            }
        }
    }
}

impl Generation<'_> {
    async fn speak_utterance(&mut self, script: &mut Script<'_>) -> Result<()> {
        let Self {
            model,
            io,
            settings,
            ..
        } = *self;
        let config = &model.config.talker_config;
        let prompt = Prompt::new(
            &model.config,
            &model.tokenizer,
            settings,
            script,
            &self.reference,
        )
        .await?;
        let rows = prompt.text.len();
        let context = config.max_position_embeddings;
        check_fits(rows.max(script.tokens_so_far()), context)?;
        tracing::debug!(rows, "prompt built");
        io.reserve(model.cache, rows + RESERVED_FRAMES).await;

        let lane = io.lane();
        let (mut text, mut codes) = self.feed_shared_rows(&lane, prompt).await?;
        let mut first_codes = BTreeSet::new();
        let mut frame_count = 0;
        loop {
            let inputs = self.inputs(text, codes, frame_count, &first_codes);
            codes = model.frame.call(io, &lane, inputs).await?;
            if codes[0] == config.codec_eos_token_id {
                break;
            }
            first_codes.insert(codes[0]);
            model.codes.send(io, codes.clone()).await;
            frame_count += 1;
            self.finish.output_tokens += 1;
            let runaway = RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * script.tokens_so_far());
            let has_run_away = settings.max_frames.is_none() && frame_count >= runaway;
            if has_run_away || self.is_at_limit() || rows + frame_count >= context {
                self.finish.reason = FinishReason::Length;
                break;
            }
            if frame_count % RESERVED_FRAMES == 0 {
                io.reserve(model.cache, rows + frame_count + RESERVED_FRAMES)
                    .await;
            }
            let token = script.next().await?;
            text = vec![token.unwrap_or(model.config.tts_pad_token_id)];
        }
        self.finish.input_tokens += script.tokens_so_far();
        Ok(())
    }

    /// Starts the lane with the rows that are the same for any text, from the cache if it has them.
    /// Gives the text and the codes of the other rows.
    async fn feed_shared_rows(&self, lane: &Lane, prompt: Prompt) -> Result<(Vec<i32>, Vec<i32>)> {
        let Prompt {
            mut text,
            mut codes,
            speaker_row,
            shared_rows,
        } = prompt;
        let config = &self.model.config.talker_config;
        let shared_text: Vec<_> = text.drain(..shared_rows).collect();
        let shared_codes: Vec<_> = codes
            .drain(..shared_rows * config.num_code_groups)
            .collect();
        let mut key = format!("prefix {shared_text:?} {shared_codes:?}");
        if let Some(voice) = &self.settings.cloned_voice {
            key = voice.key(&key);
        }
        if !self.io.recall_state(&key, [lane]).await {
            let mut prefix = self.inputs(shared_text, shared_codes, 0, &BTreeSet::new());
            if let Some((embedding, row)) = self.embedding.as_ref().zip(speaker_row) {
                let width = config.stack.hidden_size;
                let mut speaker = vec![0.0; shared_rows * width];
                speaker[row * width..][..width].copy_from_slice(embedding);
                prefix.speaker = Some(speaker);
            }
            self.model.frame.call_prefix(self.io, lane, prefix).await?;
            self.io.keep_state(&key, [lane]).await;
        }
        Ok((text, codes))
    }

    /// `frame_count` counts the frames of this utterance, and `first_codes` holds their first
    /// codes.
    fn inputs(
        &self,
        text: Vec<i32>,
        codes: Vec<i32>,
        frame_count: usize,
        first_codes: &BTreeSet<i32>,
    ) -> FrameInputs {
        let config = &self.model.config.talker_config;
        let groups = config.num_code_groups;
        let width = config.stack.hidden_size;
        let first_draw = self.finish.output_tokens * groups;
        FrameInputs {
            speaker: self
                .embedding
                .as_ref()
                .map(|_| vec![0.0; text.len() * width]),
            text,
            codes,
            talker_sampling: self.settings.talker,
            predictor_sampling: self.settings.predictor,
            draws: (0..groups)
                .map(|group| self.draws.uniform(first_draw + group))
                .collect(),
            penalised: first_codes.iter().copied().collect(),
            forbidden: forbidden(config, frame_count >= self.settings.min_frames).concat(),
        }
    }

    /// Whether the request has as many frames as its `max_new_tokens` allows.
    fn is_at_limit(&self) -> bool {
        self.settings
            .max_frames
            .is_some_and(|frames| self.finish.output_tokens >= frames)
    }
}

fn check_fits(needed: usize, context: usize) -> Result<()> {
    if needed < context {
        return Ok(());
    }
    let problem = format!(
        "is too long: it takes {needed} tokens, and the model holds {context}; send it in parts"
    );
    Err(Error::invalid("input", problem))
}

/// The ranges of ids that cannot be a frame's first code.
fn forbidden(config: &TalkerConfig, may_end: bool) -> [[i32; 2]; 2] {
    let controls = (config.vocab_size - CONTROL_IDS) as i32;
    let vocabulary = config.vocab_size as i32;
    let end = config.codec_eos_token_id;
    if may_end {
        [[controls, end], [controls.max(end + 1), vocabulary]]
    } else {
        [[controls, vocabulary], [end, end + 1]]
    }
}
