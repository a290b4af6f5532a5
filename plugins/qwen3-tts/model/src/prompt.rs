//! The talker's input. Each row pairs a text token with a frame of codec-side ids, and their
//! embeddings are summed.

use std::collections::VecDeque;

use plugin_api::text::Tokens;
use plugin_api::{Result, Span, Tokenizer, require};

use crate::config::Config;
use crate::settings::Settings;

/// An id that embeds as zeros.
const NO_ID: i32 = -1;

const ROLE: &str = "<|im_start|>assistant\n";
const ROLE_TOKENS: usize = 3;
const TRANSCRIPT_CLOSING_TOKENS: usize = 2;

/// The text side of the rows that follow the prompt's head: the clip's transcript, the text to
/// speak, and the end token.
pub struct Script<'a> {
    transcript: VecDeque<i32>,
    tokens: Tokens<'a>,
    end_token: i32,
    has_given_end_token: bool,
}

impl<'a> Script<'a> {
    pub fn new(config: &Config, tokens: Tokens<'a>) -> Self {
        // Tokenised with its template, since a leading newline in the text merges with the
        // template's.
        Self {
            transcript: VecDeque::new(),
            tokens: tokens.after(ROLE),
            end_token: config.tts_eos_token_id,
            has_given_end_token: false,
        }
    }

    /// The next token, or `None` after the end token. Waits while the text is still being written.
    pub async fn next(&mut self) -> Result<Option<i32>> {
        if let Some(token) = self.transcript.pop_front() {
            return Ok(Some(token));
        }
        if let Some(token) = self.tokens.next().await? {
            return Ok(Some(token));
        }
        if self.has_given_end_token {
            return Ok(None);
        }
        self.has_given_end_token = true;
        Ok(Some(self.end_token))
    }

    /// Says whether the text has another utterance.
    pub async fn start_next_utterance(&mut self) -> Result<bool> {
        self.transcript.clear();
        self.has_given_end_token = false;
        self.tokens.start_next_utterance().await
    }

    /// How many tokens of this utterance's text are known, without the template's.
    pub fn tokens_so_far(&self) -> usize {
        self.tokens.so_far() - ROLE_TOKENS
    }
}

/// The rows that the talker reads before it makes an utterance's first frame.
#[derive(Default)]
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
    /// `reference` holds the frames from which the speech goes on. What is left of the script comes
    /// one token a frame.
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
            role.extend(script.tokens.next().await?);
        }
        require!(
            role.len() == ROLE_TOKENS,
            "the tokenizer does not know the prompt's template"
        );
        let instruction = match &settings.instructions {
            Some(instructions) => template("<|im_start|>user\n", instructions, "<|im_end|>\n")?,
            None => Vec::new(),
        };

        let mut transcript = Vec::new();
        if let Some(voice) = &settings.cloned_voice
            && let Some(text) = &voice.transcript
        {
            let tokens = template(ROLE, text, "<|im_end|>\n")?;
            let end = tokens.len().saturating_sub(TRANSCRIPT_CLOSING_TOKENS);
            transcript.extend_from_slice(tokens.get(ROLE_TOKENS..end).unwrap_or_default());
        }

        let groups = talker.num_code_groups;
        let pad = config.tts_pad_token_id;
        let mut prompt = Self::default();
        for &token in instruction.iter().chain(&role) {
            prompt.push_row(token, NO_ID, groups);
        }
        for tag in codec_tags(config, settings) {
            prompt.push_row(pad, tag, groups);
        }
        if settings.cloned_voice.is_some() {
            prompt.speaker_row = Some(prompt.text.len() - 1);
        }
        prompt.push_row(config.tts_bos_token_id, talker.codec_pad_id, groups);
        let shared_rows = prompt.text.len() + transcript.len();

        script.transcript.extend(transcript);
        while settings.whole_text
            && let Some(token) = script.next().await?
        {
            prompt.push_row(token, talker.codec_pad_id, groups);
        }
        prompt.push_row(
            script.next().await?.unwrap_or(pad),
            talker.codec_bos_id,
            groups,
        );
        prompt.codes.extend(reference);
        while prompt.text.len() < prompt.codes.len() / groups {
            prompt.text.push(script.next().await?.unwrap_or(pad));
        }
        // The first frame is sampled from the last row, so that row is never taken from the cache.
        prompt.shared_rows = shared_rows.min(prompt.text.len() - 1);
        Ok(prompt)
    }

    /// Adds a row that has an id in the first of its `groups` codebooks only.
    fn push_row(&mut self, token: i32, first_code: i32, groups: usize) {
        self.text.push(token);
        self.codes.push(first_code);
        self.codes.extend(std::iter::repeat_n(NO_ID, groups - 1));
    }
}

/// The codec-side ids that choose the language and then the speaker.
fn codec_tags(config: &Config, settings: &Settings) -> Vec<i32> {
    let talker = &config.talker_config;
    let mut tags = match settings.language {
        Some(language) => vec![talker.codec_think_id, talker.codec_think_bos_id, language],
        None => vec![talker.codec_nothink_id, talker.codec_think_bos_id],
    };
    tags.push(talker.codec_think_eos_id);
    if let Some(speaker) = settings.speaker {
        tags.push(speaker);
    } else if settings.cloned_voice.is_some() {
        // An empty row, to which the cloned voice's embedding is added.
        tags.push(NO_ID);
    }
    tags
}
