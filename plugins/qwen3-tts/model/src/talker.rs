//! The talker stage's loop: prefill, then a frame at a time until the end code or the bound.

use std::collections::BTreeSet;

use plugin_api::random::Stream;
use plugin_api::{Error, Finish, FinishReason, Io, Result, Rows};

use crate::config::{CONTROL_IDS, TalkerConfig};
use crate::prompt::Prompt;
use crate::settings::Settings;
use crate::{Qwen3Tts, frame};

/// Real checkpoints sometimes never pick the end code. Speech takes about four frames for each text token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;

/// Text up to this long is tokenised in well under a millisecond, so it need not wait for a worker.
const SHORT_TEXT_BYTES: usize = 1024;

impl Qwen3Tts {
    pub(crate) async fn talk(&self, io: Io, settings: Settings) -> Result<Finish> {
        let config = &self.config.talker_config;
        let text = io.receive_all_text(self.text).await?;
        let (mut reference, mut embedding) = (Vec::new(), None);
        if let Some((encoders, voice)) = self.encoders.as_ref().zip(settings.voice.as_ref()) {
            embedding = Some(encoders.embedding(&io, voice).await?);
            if voice.transcript.is_some() {
                let codes = encoders.codes(&io, voice).await?;
                reference = codes.as_ids()?.to_vec();
                io.send(self.reference, codes).await;
            }
        }
        let build = || Prompt::new(&self.config, &self.tokenizer, &settings, &text, &reference);
        let mut prompt = if text.len() <= SHORT_TEXT_BYTES { build() } else { io.blocking(build).await }?;
        let max_frames = frame_limit(config, &prompt, &settings)?;
        tracing::debug!(rows = prompt.text.len(), max_frames, "prompt built");

        let (groups, width, input_tokens) = (config.num_code_groups, config.stack.hidden_size, prompt.words);
        let (lane, draws) = (io.lane(), Stream::seeded(settings.seed, "codes"));
        let inputs = |text: Vec<i32>, codes, made: usize, said: &BTreeSet<i32>| frame::Inputs {
            speaker: embedding.as_ref().map(|_| Rows::floats(width, vec![0.0; text.len() * width])),
            text,
            codes,
            talker: settings.talker,
            predictor: settings.predictor,
            draws: (0..groups).map(|group| draws.uniform(made * groups + group)).collect(),
            penalised: said.iter().copied().collect(),
            forbidden: forbidden(config, made >= settings.min_frames),
        };
        let (mut text, mut codes, mut said) = (prompt.text, prompt.codes, BTreeSet::new());
        if let (Some(voice), Some(embedding), Some(row)) = (&settings.voice, &embedding, prompt.speaker_row) {
            let shared_text: Vec<_> = text.drain(..prompt.shared_rows).collect();
            let shared_codes: Vec<_> = codes.drain(..prompt.shared_rows * groups).collect();
            let key = voice.key(&format!("prefix {shared_text:?} {shared_codes:?}"));
            if io.recall(&key, Some(&lane)).await.is_none() {
                let mut speaker = vec![0.0; prompt.shared_rows * width];
                speaker[row * width..][..width].copy_from_slice(embedding.as_floats()?);
                let prefix = frame::Inputs {
                    speaker: Some(Rows::floats(width, speaker)),
                    ..inputs(shared_text, shared_codes, 0, &said)
                };
                io.call_prefix(self.frame, &lane, prefix.into_rows()).await;
                io.keep(&key, Some(&lane), Vec::new()).await;
            }
        }

        for made in 0..max_frames {
            let inputs = inputs(text, codes, made, &said);
            let frame = io.call(self.frame, &lane, inputs.into_rows()).await.remove(0);
            codes = frame.as_ids()?.to_vec();
            if codes[0] == config.codec_eos_token_id {
                return Ok(Finish { reason: FinishReason::Stop, input_tokens, output_tokens: made });
            }
            said.insert(codes[0]);
            text = vec![prompt.queue.pop_front().unwrap_or(self.config.tts_pad_token_id)];
            io.send(self.codes, frame).await;
        }
        Ok(Finish { reason: FinishReason::Length, input_tokens, output_tokens: max_frames })
    }
}

fn frame_limit(config: &TalkerConfig, prompt: &Prompt, settings: &Settings) -> Result<usize> {
    let (needed, context) = (prompt.text.len() + prompt.queue.len(), config.max_position_embeddings);
    if needed >= context {
        let problem = format!("is too long: it takes {needed} tokens, and the model holds {context}; send it in parts");
        return Err(Error::invalid("input", problem));
    }
    let runaway = RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * prompt.words);
    Ok(settings.max_frames.unwrap_or(runaway).min(context - prompt.text.len()))
}

/// The ranges of ids that cannot be a frame's first code.
fn forbidden(config: &TalkerConfig, may_end: bool) -> Vec<[i32; 2]> {
    let (controls, vocabulary) = ((config.vocab_size - CONTROL_IDS) as i32, config.vocab_size as i32);
    let end = config.codec_eos_token_id;
    if may_end {
        vec![[controls, end], [controls.max(end + 1), vocabulary]]
    } else {
        vec![[controls, vocabulary], [end, end + 1]]
    }
}
