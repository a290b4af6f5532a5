//! The talker's input. Each row pairs a text token with a frame of codec-side ids, and their embeddings are summed.

use std::collections::VecDeque;

use plugin_api::{Result, Span, Tokenizer, require};

use crate::config::Config;
use crate::settings::Settings;

/// An id that embeds as zeros.
pub const NONE: i32 = -1;

const ROLE_TOKENS: usize = 3;
const CLOSING_TOKENS: usize = 5;

pub struct Prompt {
    /// The text token and the first codec-side id of each row.
    pub rows: Vec<(i32, i32)>,
    /// Text tokens that come one with each frame.
    pub queue: VecDeque<i32>,
    /// The tokens of the text to speak.
    pub words: usize,
}

impl Prompt {
    pub fn new(config: &Config, tokenizer: &Tokenizer, settings: &Settings, text: &str) -> Result<Self> {
        let talker = &config.talker_config;
        // Whole templates are tokenised, since a leading newline in the text merges with the template's.
        let template = |before: &str, text: &str, after: &str| {
            tokenizer.encode(vec![Span::Trusted(before.into()), Span::Text(text.into()), Span::Trusted(after.into())])
        };
        let ids = template("<|im_start|>assistant\n", text, "<|im_end|>\n<|im_start|>assistant\n")?;
        require!(ids.len() >= ROLE_TOKENS + CLOSING_TOKENS, "the tokenizer does not know the prompt's template");
        let (role, words) = ids[..ids.len() - CLOSING_TOKENS].split_at(ROLE_TOKENS);
        let instruction = match &settings.instructions {
            Some(instructions) => template("<|im_start|>user\n", instructions, "<|im_end|>\n")?,
            None => Vec::new(),
        };

        let mut tags = match settings.language {
            Some(language) => vec![talker.codec_think_id, talker.codec_think_bos_id, language],
            None => vec![talker.codec_nothink_id, talker.codec_think_bos_id],
        };
        tags.push(talker.codec_think_eos_id);
        tags.extend(settings.speaker);

        let mut rows: Vec<_> = instruction.iter().chain(role).map(|&token| (token, NONE)).collect();
        rows.extend(tags.into_iter().map(|tag| (config.tts_pad_token_id, tag)));
        rows.push((config.tts_bos_token_id, talker.codec_pad_id));
        let mut queue: VecDeque<_> = words.iter().copied().chain([config.tts_eos_token_id]).collect();
        if settings.whole_text {
            rows.extend(queue.drain(..).map(|token| (token, talker.codec_pad_id)));
        }
        rows.push((queue.pop_front().unwrap_or(config.tts_pad_token_id), talker.codec_bos_id));
        Ok(Self { rows, queue, words: words.len() })
    }
}
