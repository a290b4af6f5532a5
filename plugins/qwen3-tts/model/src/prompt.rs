//! The talker's input. Each row pairs a text token with a frame of codec-side ids, and their embeddings are summed.

use std::collections::VecDeque;

use plugin_api::{Result, Span, Tokenizer, require};

use crate::config::Config;
use crate::settings::Settings;

/// An id that embeds as zeros.
const NONE: i32 = -1;

const ROLE_TOKENS: usize = 3;
const CLOSING_TOKENS: usize = 5;
const TRANSCRIPT_CLOSING_TOKENS: usize = 2;

pub struct Prompt {
    /// One token for each row.
    pub text: Vec<i32>,
    /// One id for each row and codebook.
    pub codes: Vec<i32>,
    /// The row for a cloned voice's embedding.
    pub speaker_row: Option<usize>,
    /// The first rows, which are the same for any text in this voice.
    pub shared_rows: usize,
    /// Text tokens that come one with each frame.
    pub queue: VecDeque<i32>,
    /// The tokens of the text to speak.
    pub words: usize,
}

impl Prompt {
    /// `reference` holds the frames from which the speech goes on.
    pub fn new(
        config: &Config,
        tokenizer: &Tokenizer,
        settings: &Settings,
        text: &str,
        reference: &[i32],
    ) -> Result<Self> {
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
        tags.extend(settings.speaker.or(settings.voice.as_ref().map(|_| NONE)));

        let heard = match settings.voice.as_ref().and_then(|voice| voice.transcript.as_ref()) {
            Some(transcript) => template("<|im_start|>assistant\n", transcript, "<|im_end|>\n")?,
            None => Vec::new(),
        };
        let heard = heard.get(ROLE_TOKENS..heard.len().saturating_sub(TRANSCRIPT_CLOSING_TOKENS)).unwrap_or_default();

        let (groups, pad) = (talker.num_code_groups, config.tts_pad_token_id);
        let mut rows: Vec<_> = instruction.iter().chain(role).map(|&token| (token, NONE)).collect();
        rows.extend(tags.into_iter().map(|tag| (pad, tag)));
        let speaker_row = settings.voice.as_ref().map(|_| rows.len() - 1);
        rows.push((config.tts_bos_token_id, talker.codec_pad_id));
        let shared_rows = rows.len() + heard.len();

        let mut queue: VecDeque<_> = heard.iter().chain(words).copied().chain([config.tts_eos_token_id]).collect();
        if settings.whole_text {
            rows.extend(queue.drain(..).map(|token| (token, talker.codec_pad_id)));
        }
        rows.push((queue.pop_front().unwrap_or(pad), talker.codec_bos_id));
        let alone = |id| (0..groups).map(move |group| if group == 0 { id } else { NONE });
        let codes: Vec<_> = rows.iter().flat_map(|row| alone(row.1)).chain(reference.iter().copied()).collect();
        let mut text: Vec<_> = rows.iter().map(|row| row.0).collect();
        text.resize_with(codes.len() / groups, || queue.pop_front().unwrap_or(pad));
        // The first frame is sampled from the last row, so that one is always computed.
        Ok(Self { shared_rows: shared_rows.min(text.len() - 1), text, codes, speaker_row, queue, words: words.len() })
    }
}
