//! The talker's input. Each row pairs a text token with a frame of codec-side ids, and their embeddings are summed.

use std::collections::VecDeque;

use plugin_api::text::Tokens;
use plugin_api::{Result, Span, Tokenizer, require};

use crate::config::Config;
use crate::settings::Settings;

/// An id that embeds as zeros.
const NONE: i32 = -1;

const ROLE: &str = "<|im_start|>assistant\n";
const ROLE_TOKENS: usize = 3;
const TRANSCRIPT_CLOSING_TOKENS: usize = 2;

/// The text side of the rows that follow the prompt's head: the clip's transcript, the words, and the mark of their end.
pub struct Script<'a> {
    heard: VecDeque<i32>,
    words: Tokens<'a>,
    end_mark: i32,
    has_ended: bool,
}

impl<'a> Script<'a> {
    pub fn new(config: &Config, words: Tokens<'a>) -> Self {
        // Tokenised with its template, since a leading newline in the text merges with the template's.
        Self {
            heard: VecDeque::new(),
            words: words.after(ROLE),
            end_mark: config.tts_eos_token_id,
            has_ended: false,
        }
    }

    /// Waits while the text is still being written.
    pub async fn next(&mut self) -> Result<Option<i32>> {
        if let Some(token) = self.heard.pop_front() {
            return Ok(Some(token));
        }
        if let Some(token) = self.words.next().await? {
            return Ok(Some(token));
        }
        let has_ended = std::mem::replace(&mut self.has_ended, true);
        Ok((!has_ended).then_some(self.end_mark))
    }

    /// Says whether the text has another utterance.
    pub async fn start_next_utterance(&mut self) -> Result<bool> {
        self.heard.clear();
        self.has_ended = false;
        self.words.start_next_utterance().await
    }

    pub fn words_so_far(&self) -> usize {
        self.words.so_far() - ROLE_TOKENS
    }
}

pub struct Prompt {
    /// One token for each row.
    pub text: Vec<i32>,
    /// One id for each row and codebook.
    pub codes: Vec<i32>,
    /// The row for a cloned voice's embedding.
    pub speaker_row: Option<usize>,
    /// The first rows, which are the same for any text in this voice.
    pub shared_rows: usize,
}

impl Prompt {
    /// `reference` holds the frames from which the speech goes on. What is left of the script comes one token a frame.
    pub async fn new(
        config: &Config,
        tokenizer: &Tokenizer,
        settings: &Settings,
        script: &mut Script<'_>,
        reference: &[i32],
    ) -> Result<Self> {
        let talker = &config.talker_config;
        let template = |before: &str, text: &str, after: &str| {
            tokenizer.encode(vec![
                Span::Trusted(before.into()),
                Span::Text(text.into()),
                Span::Trusted(after.into()),
            ])
        };
        let mut role = Vec::new();
        for _ in 0..ROLE_TOKENS {
            role.extend(script.words.next().await?);
        }
        require!(
            role.len() == ROLE_TOKENS,
            "the tokenizer does not know the prompt's template"
        );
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

        let heard = match settings
            .voice
            .as_ref()
            .and_then(|voice| voice.transcript.as_ref())
        {
            Some(transcript) => template(ROLE, transcript, "<|im_end|>\n")?,
            None => Vec::new(),
        };
        let heard = heard
            .get(ROLE_TOKENS..heard.len().saturating_sub(TRANSCRIPT_CLOSING_TOKENS))
            .unwrap_or_default();

        let (groups, pad) = (talker.num_code_groups, config.tts_pad_token_id);
        let mut rows: Vec<_> = instruction
            .iter()
            .chain(&role)
            .map(|&token| (token, NONE))
            .collect();
        rows.extend(tags.into_iter().map(|tag| (pad, tag)));
        let speaker_row = settings.voice.as_ref().map(|_| rows.len() - 1);
        rows.push((config.tts_bos_token_id, talker.codec_pad_id));
        let shared_rows = rows.len() + heard.len();

        script.heard.extend(heard);
        while settings.whole_text
            && let Some(token) = script.next().await?
        {
            rows.push((token, talker.codec_pad_id));
        }
        rows.push((script.next().await?.unwrap_or(pad), talker.codec_bos_id));
        let alone = |id| (0..groups).map(move |group| if group == 0 { id } else { NONE });
        let codes: Vec<_> = rows
            .iter()
            .flat_map(|row| alone(row.1))
            .chain(reference.iter().copied())
            .collect();
        let mut text: Vec<_> = rows.iter().map(|row| row.0).collect();
        while text.len() < codes.len() / groups {
            text.push(script.next().await?.unwrap_or(pad));
        }
        // The first frame is sampled from the last row, so that one is always computed.
        Ok(Self {
            shared_rows: shared_rows.min(text.len() - 1),
            text,
            codes,
            speaker_row,
        })
    }
}
