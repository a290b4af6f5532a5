//! The talker stage's loop: prefill, then a frame at a time until the end code or the bound.

use std::collections::BTreeSet;

use plugin_api::random::Stream;
use plugin_api::text::Tokens;
use plugin_api::{Error, Finish, FinishReason, Io, Lane, Result, Rows};

use crate::config::{CONTROL_IDS, TalkerConfig};
use crate::prompt::{Prompt, Script};
use crate::settings::Settings;
use crate::{Qwen3Tts, frame};

/// Real checkpoints sometimes never pick the end code. Speech takes about four frames for each text token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;

/// Room in the cache is asked for this far ahead.
const RESERVED_FRAMES: usize = 256;

/// What the utterances of one request share.
struct Talk<'a> {
    model: &'a Qwen3Tts,
    io: &'a Io,
    settings: &'a Settings,
    /// A cloned voice's embedding.
    embedding: Option<Rows>,
    /// The frames from which the speech goes on.
    reference: Vec<i32>,
    /// The totals so far. The reason is `Length` if any utterance was cut.
    finish: Finish,
}

impl Qwen3Tts {
    pub(crate) async fn talk(&self, io: Io, settings: Settings) -> Result<Finish> {
        let mut talk = Talk {
            model: self,
            io: &io,
            settings: &settings,
            embedding: None,
            reference: Vec::new(),
            finish: Finish::default(),
        };
        if let Some((encoders, voice)) = self.encoders.as_ref().zip(settings.voice.as_ref()) {
            talk.embedding = Some(encoders.embedding(&io, voice).await?);
            if voice.transcript.is_some() {
                let codes = encoders.codes(&io, voice).await?;
                talk.reference = codes.as_ids()?.to_vec();
                io.send(self.reference, codes).await;
            }
        }
        let words = Tokens::new(&io, self.text, &self.tokenizer);
        let mut script = Script::new(
            &self.config,
            if settings.splits_text {
                words.in_utterances()
            } else {
                words
            },
        );
        loop {
            talk.speak_utterance(&mut script).await?;
            if talk.is_at_limit() || !script.start_next_utterance().await? {
                return Ok(talk.finish);
            }
        }
    }
}

impl Talk<'_> {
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
        check_fits(rows.max(script.words_so_far()), context)?;
        tracing::debug!(rows, "prompt built");
        io.reserve(model.cache, rows + RESERVED_FRAMES).await;

        let lane = io.lane();
        let (mut text, mut codes) = self.feed_shared_rows(&lane, prompt).await?;
        let mut said = BTreeSet::new();
        let mut made = 0;
        loop {
            let inputs = self.inputs(text, codes, made, &said);
            let frame = io
                .call(model.frame, &lane, inputs.into_rows())
                .await
                .remove(0);
            codes = frame.as_ids()?.to_vec();
            if codes[0] == config.codec_eos_token_id {
                break;
            }
            said.insert(codes[0]);
            io.send(model.codes, frame).await;
            made += 1;
            self.finish.output_tokens += 1;
            let runaway = RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * script.words_so_far());
            let has_run_away = settings.max_frames.is_none() && made >= runaway;
            if has_run_away || self.is_at_limit() || rows + made >= context {
                self.finish.reason = FinishReason::Length;
                break;
            }
            if made % RESERVED_FRAMES == 0 {
                io.reserve(model.cache, rows + made + RESERVED_FRAMES).await;
            }
            text = vec![
                script
                    .next()
                    .await?
                    .unwrap_or(model.config.tts_pad_token_id),
            ];
        }
        self.finish.input_tokens += script.words_so_far();
        Ok(())
    }

    /// Starts the lane with the rows that are the same for any text, from the cache if it has them. Gives the text and
    /// the codes of the other rows.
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
        let key = format!("prefix {shared_text:?} {shared_codes:?}");
        let key = self
            .settings
            .voice
            .as_ref()
            .map_or(key.clone(), |voice| voice.key(&key));
        if self.io.recall(&key, Some(lane)).await.is_none() {
            let mut prefix = self.inputs(shared_text, shared_codes, 0, &BTreeSet::new());
            if let Some((embedding, row)) = self.embedding.as_ref().zip(speaker_row) {
                let width = config.stack.hidden_size;
                let mut speaker = vec![0.0; shared_rows * width];
                speaker[row * width..][..width].copy_from_slice(embedding.as_floats()?);
                prefix.speaker = Some(Rows::floats(width, speaker));
            }
            self.io
                .call_prefix(self.model.frame, lane, prefix.into_rows())
                .await;
            self.io.keep(&key, Some(lane), Vec::new()).await;
        }
        Ok((text, codes))
    }

    /// `made` counts the frames of this utterance, and `said` holds their first codes.
    fn inputs(
        &self,
        text: Vec<i32>,
        codes: Vec<i32>,
        made: usize,
        said: &BTreeSet<i32>,
    ) -> frame::Inputs {
        let config = &self.model.config.talker_config;
        let groups = config.num_code_groups;
        let width = config.stack.hidden_size;
        let draws = Stream::seeded(self.settings.seed, "codes");
        frame::Inputs {
            speaker: self
                .embedding
                .as_ref()
                .map(|_| Rows::floats(width, vec![0.0; text.len() * width])),
            text,
            codes,
            talker: self.settings.talker,
            predictor: self.settings.predictor,
            draws: (0..groups)
                .map(|group| draws.uniform(self.finish.output_tokens * groups + group))
                .collect(),
            penalised: said.iter().copied().collect(),
            forbidden: forbidden(config, made >= self.settings.min_frames),
        }
    }

    fn is_at_limit(&self) -> bool {
        self.settings
            .max_frames
            .is_some_and(|frames| self.finish.output_tokens >= frames)
    }
}

fn check_fits(needed: usize, context: usize) -> Result<()> {
    let problem = format!(
        "is too long: it takes {needed} tokens, and the model holds {context}; send it in parts"
    );
    if needed < context {
        Ok(())
    } else {
        Err(Error::invalid("input", problem))
    }
}

/// The ranges of ids that cannot be a frame's first code.
fn forbidden(config: &TalkerConfig, may_end: bool) -> Vec<[i32; 2]> {
    let (controls, vocabulary) = (
        (config.vocab_size - CONTROL_IDS) as i32,
        config.vocab_size as i32,
    );
    let end = config.codec_eos_token_id;
    if may_end {
        vec![[controls, end], [controls.max(end + 1), vocabulary]]
    } else {
        vec![[controls, vocabulary], [end, end + 1]]
    }
}
