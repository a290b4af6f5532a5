//! From a request's words to the talker's tokens.

use plugin_api::{Error, Host, Result, Span, Tokenizer};

use crate::config::QWEN_FOLDER;
use crate::settings::{Mode, Settings};
use crate::text::Rules;

const SYSTEM: &str = "You are a helpful assistant.";
const END_OF_PROMPT: &str = "<|endofprompt|>";

/// The most bytes of a prompt that is written into the text, since it is repeated before every
/// piece.
const LONGEST_OWN_PROMPT: usize = 2048;

/// Sound tags, English phonemes and pinyin. No checkpoint lists them: they are from the code of
/// github.com/FunAudioLLM/CosyVoice (Apache-2.0), in its order.
pub const MARKUP: &str = include_str!("../added_tokens.txt");

/// Wraps a request's text in the talker's prompt, splits it into pieces and tokenizes them.
pub struct Prompter {
    tokenizer: Tokenizer,
    markup: Vec<&'static str>,
}

/// A request's words as text tokens.
pub struct TokenizedText {
    /// What comes before each piece.
    pub prompt: Vec<i32>,
    /// The pieces of the text, each of which is spoken on its own. There is at least one.
    pub pieces: Vec<Vec<i32>>,
}

impl Prompter {
    pub fn load(host: &Host) -> Result<Self> {
        let markup: Vec<_> = MARKUP.split_whitespace().collect();
        Ok(Self {
            tokenizer: host.tokenizer_with_markup(QWEN_FOLDER, Tokenizer::QWEN_SPLIT, &markup)?,
            markup,
        })
    }

    /// A field that has its own end of the prompt is not wrapped.
    pub fn tokenize(&self, settings: &Settings, text: &str) -> Result<TokenizedText> {
        let opening = format!("{SYSTEM}{END_OF_PROMPT}");
        let (prompt, before_piece, text) = match &settings.mode {
            Mode::ZeroShot(own) | Mode::Instruct(own) if own.contains(END_OF_PROMPT) => {
                (own.clone(), "", text)
            }
            Mode::ZeroShot(transcript) => (opening + transcript, "", text),
            Mode::Instruct(instructions) => {
                (format!("{SYSTEM} {instructions}{END_OF_PROMPT}"), "", text)
            }
            Mode::CrossLingual => match split_own_prompt(text)? {
                Some((own, spoken)) => (String::new(), own, spoken),
                None => (String::new(), opening.as_str(), text),
            },
        };
        let encode = |text: String| self.tokenizer.encode(vec![Span::Text(text)]);
        let rules = Rules {
            markup: &self.markup,
            // The publisher's cross-lingual text holds the end of the prompt, which turns its rules
            // off.
            rewrites: before_piece.is_empty(),
            is_english: settings.is_english,
            count_tokens: &|text| encode(text.into()).map_or(text.len(), |ids| ids.len()),
        };
        let pieces = rules.pieces(text);
        if pieces.is_empty() {
            return Err(Error::invalid(
                "input",
                "has nothing to speak: it is only punctuation",
            ));
        }
        let pieces = pieces
            .into_iter()
            .map(|piece| encode(format!("{before_piece}{piece}")))
            .collect::<Result<_>>()?;
        Ok(TokenizedText {
            prompt: encode(prompt)?,
            pieces,
        })
    }
}

/// Splits a text that holds the end of a prompt into that prompt and the words to speak.
fn split_own_prompt(text: &str) -> Result<Option<(&str, &str)>> {
    let Some(at) = text.find(END_OF_PROMPT) else {
        return Ok(None);
    };
    let (prompt, spoken) = text.split_at(at + END_OF_PROMPT.len());
    if prompt.len() > LONGEST_OWN_PROMPT {
        let problem =
            format!("must have at most {LONGEST_OWN_PROMPT} bytes up to its {END_OF_PROMPT}");
        return Err(Error::invalid("input", problem));
    }
    Ok(Some((prompt, spoken)))
}
