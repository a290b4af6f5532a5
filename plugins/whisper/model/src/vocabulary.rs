//! Whisper's tokens. Text comes first, then the end token, the control tokens and the timestamps.

use plugin_api::{Result, Span, Tokenizer, require};

use crate::config::GenerationConfig;

/// The only language of a checkpoint that is not multilingual.
pub const ENGLISH: &str = "en";

pub struct Vocabulary {
    tokenizer: Tokenizer,
    /// Every lower id is text.
    pub end: i32,
    pub start: i32,
    pub translate: i32,
    pub transcribe: i32,
    /// Introduces the text that came before a window.
    pub previous: i32,
    /// What the model predicts after `start` if nobody speaks.
    pub no_speech: i32,
    pub no_timestamps: i32,
    /// The timestamp of a window's start. Each later id is 20 ms later.
    pub first_timestamp: i32,
    /// The most steps into a window that its first timestamp may be.
    pub max_initial_timestamp: Option<usize>,
    /// Symbols that are not spoken, such as those of `[MUSIC]`.
    pub non_speech: Vec<i32>,
    /// The tokens with which a window's text may not begin.
    pub never_first: Vec<i32>,
    /// Each language's code and token. Empty for a checkpoint that knows only English.
    pub languages: Vec<(String, i32)>,
}

impl Vocabulary {
    pub fn new(config: &GenerationConfig, size: usize, tokenizer: Tokenizer) -> Result<Self> {
        let end = config.eos_token_id;
        let no_timestamps = config.no_timestamps_token_id;
        let mut languages = Vec::new();
        if config.is_multilingual {
            require!(!config.lang_to_id.is_empty(), "it lacks `lang_to_id`");
            for (token, &id) in &config.lang_to_id {
                let code = token.trim_start_matches("<|").trim_end_matches("|>");
                languages.push((code.to_owned(), id));
            }
        }
        let mut non_speech = config.suppress_tokens.clone().unwrap_or_default();
        non_speech.retain(|&id| id < end);

        // The control tokens before `<|notimestamps|>` have the same order in every checkpoint.
        let vocabulary = Self {
            tokenizer,
            end,
            start: config.decoder_start_token_id,
            translate: no_timestamps.saturating_sub(5),
            transcribe: no_timestamps.saturating_sub(4),
            previous: no_timestamps.saturating_sub(2),
            no_speech: no_timestamps.saturating_sub(1),
            no_timestamps,
            first_timestamp: no_timestamps.saturating_add(1),
            max_initial_timestamp: config.max_initial_timestamp_index,
            non_speech,
            never_first: config.begin_suppress_tokens.clone().unwrap_or_default(),
            languages,
        };
        vocabulary.check_ids(size)?;
        Ok(vocabulary)
    }

    fn check_ids(&self, size: usize) -> Result<()> {
        let mut ids = vec![self.end, self.start, self.first_timestamp];
        ids.extend(&self.non_speech);
        ids.extend(&self.never_first);
        ids.extend(self.languages.iter().map(|(_, id)| id));
        for id in ids {
            let exists = usize::try_from(id).is_ok_and(|id| id < size);
            require!(exists, "the token {id} is outside the vocabulary");
        }
        require!(
            self.end < self.start && self.start < self.translate,
            "its control tokens are not in Whisper's order"
        );
        Ok(())
    }

    pub fn is_multilingual(&self) -> bool {
        !self.languages.is_empty()
    }

    pub fn language_codes(&self) -> Vec<String> {
        if !self.is_multilingual() {
            return vec![ENGLISH.into()];
        }
        self.languages
            .iter()
            .map(|(code, _)| code.clone())
            .collect()
    }

    /// The tokens after [`Self::start`] that say what to write.
    pub fn task_tokens(&self, language: &str, translates: bool, has_timestamps: bool) -> Vec<i32> {
        let mut tokens = Vec::new();
        if let Some((_, id)) = self.languages.iter().find(|(code, _)| code == language) {
            tokens.push(*id);
            tokens.push(if translates {
                self.translate
            } else {
                self.transcribe
            });
        }
        if !has_timestamps {
            tokens.push(self.no_timestamps);
        }
        tokens
    }

    /// The steps of 20 ms that a timestamp stands for. `None` for any other token.
    pub fn timestamp(&self, token: i32) -> Option<usize> {
        usize::try_from(token - self.first_timestamp).ok()
    }

    pub fn is_text(&self, token: i32) -> bool {
        token < self.end
    }

    /// The tokens of a text. Whatever the text spells, none of them is a control token.
    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        self.tokenizer.encode(vec![Span::Text(text.into())])
    }

    /// The bytes of the tokens that are text.
    pub fn bytes(&self, tokens: &[i32]) -> Result<Vec<u8>> {
        let mut text_tokens = tokens.to_vec();
        text_tokens.retain(|&token| self.is_text(token));
        self.tokenizer.decode(&text_tokens)
    }

    /// The text that the tokens spell.
    pub fn text(&self, tokens: &[i32]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(tokens)?).into_owned())
    }
}
