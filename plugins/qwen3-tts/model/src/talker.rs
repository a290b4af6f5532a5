//! The talker stage's loop: prefill, then a frame at a time until the end code or the bound.

use std::collections::BTreeSet;

use plugin_api::random::Stream;
use plugin_api::{Error, Finish, FinishReason, Io, Result};

use crate::config::{CONTROL_IDS, TalkerConfig};
use crate::prompt::{NONE, Prompt};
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
        let build = || Prompt::new(&self.config, &self.tokenizer, &settings, &text);
        let mut prompt = if text.len() <= SHORT_TEXT_BYTES { build() } else { io.blocking(build).await }?;
        let max_frames = frame_limit(config, &prompt, &settings)?;
        tracing::debug!(rows = prompt.rows.len(), max_frames, "prompt built");

        let groups = config.num_code_groups;
        let lane = io.lane();
        let draws = Stream::seeded(settings.seed, "codes");
        let mut said = BTreeSet::new();
        let mut text: Vec<_> = prompt.rows.iter().map(|row| row.0).collect();
        let alone = |id| (0..groups).map(move |group| if group == 0 { id } else { NONE });
        let mut codes: Vec<_> = prompt.rows.iter().flat_map(|row| alone(row.1)).collect();
        let input_tokens = prompt.words;

        for made in 0..max_frames {
            let inputs = frame::Inputs {
                text,
                codes,
                talker: settings.talker,
                predictor: settings.predictor,
                draws: (0..groups).map(|group| draws.uniform(made * groups + group)).collect(),
                penalised: said.iter().copied().collect(),
                forbidden: forbidden(config, made >= settings.min_frames),
            };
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
    let (needed, context) = (prompt.rows.len() + prompt.queue.len(), config.max_position_embeddings);
    if needed >= context {
        let problem = format!("is too long: it takes {needed} tokens, and the model holds {context}; send it in parts");
        return Err(Error::invalid("input", problem));
    }
    let runaway = RUNAWAY_FLOOR.max(RUNAWAY_FRAMES_PER_TOKEN * prompt.words);
    Ok(settings.max_frames.unwrap_or(runaway).min(context - prompt.rows.len()))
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
