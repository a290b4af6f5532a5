//! The talker stage's loop: prefill, then a frame at a time until the end code or the bound.

use std::collections::BTreeSet;

use plugin_api::random::Stream;
use plugin_api::text::Tokens;
use plugin_api::{Error, Finish, FinishReason, Io, Result, Rows};

use crate::config::{CONTROL_IDS, TalkerConfig};
use crate::prompt::{Prompt, Script};
use crate::settings::Settings;
use crate::{Qwen3Tts, frame};

/// Real checkpoints sometimes never pick the end code. Speech takes about four frames for each text token.
const RUNAWAY_FRAMES_PER_TOKEN: usize = 12;
const RUNAWAY_FLOOR: usize = 192;

/// Room in the cache is asked for this far ahead.
const RESERVED_FRAMES: usize = 256;

impl Qwen3Tts {
    pub(crate) async fn talk(&self, io: Io, settings: Settings) -> Result<Finish> {
        let config = &self.config.talker_config;
        let (mut reference, mut embedding) = (Vec::new(), None);
        if let Some((encoders, voice)) = self.encoders.as_ref().zip(settings.voice.as_ref()) {
            embedding = Some(encoders.embedding(&io, voice).await?);
            if voice.transcript.is_some() {
                let codes = encoders.codes(&io, voice).await?;
                reference = codes.as_ids()?.to_vec();
                io.send(self.reference, codes).await;
            }
        }
        let mut script = Script::new(&self.config, Tokens::new(&io, self.text, &self.tokenizer));
        let prompt = Prompt::new(&self.config, &self.tokenizer, &settings, &mut script, &reference).await?;
        let (rows, context) = (prompt.text.len(), config.max_position_embeddings);
        check_fits(rows.max(script.words_so_far()), context)?;
        tracing::debug!(rows, "prompt built");
        io.reserve(self.cache, rows + RESERVED_FRAMES).await;

        let (groups, width) = (config.num_code_groups, config.stack.hidden_size);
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
        let shared_text: Vec<_> = text.drain(..prompt.shared_rows).collect();
        let shared_codes: Vec<_> = codes.drain(..prompt.shared_rows * groups).collect();
        let key = format!("prefix {shared_text:?} {shared_codes:?}");
        let key = settings.voice.as_ref().map_or(key.clone(), |voice| voice.key(&key));
        if io.recall(&key, Some(&lane)).await.is_none() {
            let mut prefix = inputs(shared_text, shared_codes, 0, &said);
            if let Some((embedding, row)) = embedding.as_ref().zip(prompt.speaker_row) {
                let mut speaker = vec![0.0; prompt.shared_rows * width];
                speaker[row * width..][..width].copy_from_slice(embedding.as_floats()?);
                prefix.speaker = Some(Rows::floats(width, speaker));
            }
            io.call_prefix(self.frame, &lane, prefix.into_rows()).await;
            io.keep(&key, Some(&lane), Vec::new()).await;
        }

        let mut made = 0;
        let reason = loop {
            let frame = io.call(self.frame, &lane, inputs(text, codes, made, &said).into_rows()).await.remove(0);
            codes = frame.as_ids()?.to_vec();
            if codes[0] == config.codec_eos_token_id {
                break FinishReason::Stop;
            }
            said.insert(codes[0]);
            io.send(self.codes, frame).await;
            made += 1;
            let runaway = RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * script.words_so_far());
            if made >= settings.max_frames.unwrap_or(runaway).min(context - rows) {
                break FinishReason::Length;
            }
            if made % RESERVED_FRAMES == 0 {
                io.reserve(self.cache, rows + made + RESERVED_FRAMES).await;
            }
            text = vec![script.next().await?.unwrap_or(self.config.tts_pad_token_id)];
        };
        Ok(Finish { reason, input_tokens: script.words_so_far(), output_tokens: made })
    }
}

fn check_fits(needed: usize, context: usize) -> Result<()> {
    let problem = format!("is too long: it takes {needed} tokens, and the model holds {context}; send it in parts");
    if needed < context { Ok(()) } else { Err(Error::invalid("input", problem)) }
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
