//! The checkpoints that a family's publisher has put on the hub, which users ask for by short names.

use serde::{Deserialize, Serialize};

/// A checkpoint that `--model` takes by a short name, and that `engine models list` shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishedModel {
    /// The short name, such as `whisper-small`.
    pub name: String,
    /// The hub id.
    pub checkpoint: String,
    /// What the model takes and gives.
    pub purpose: Purpose,
    /// What the model is for, in a few words.
    pub summary: String,
    /// Roughly what a first start downloads, in millions of bytes.
    pub megabytes: u32,
    /// Its languages in a few words, such as `English` or `99 languages`.
    pub languages: String,
    /// The licence of its weights.
    pub licence: String,
    /// The hub id of a second checkpoint that it needs, which other models may need too.
    pub shared_checkpoint: Option<String>,
    /// Its built-in voices.
    pub voices: Vec<PublishedVoice>,
    /// Set if each voice is a download of its own.
    pub catalogue: Option<Catalogue>,
}

/// What a [`PublishedModel`] takes and gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// It reads a text aloud.
    #[default]
    Speech,
    /// It turns speech into text.
    Transcription,
    /// It answers a conversation in text.
    TextChat,
    /// Anything else, such as a chat that speaks or a sound effect.
    #[serde(other)]
    Other,
}

/// A voice of a [`PublishedModel`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishedVoice {
    /// What a request's `voice` calls it.
    pub name: String,
    /// What a user needs to choose it, such as its language.
    pub summary: String,
}

/// How a deployment gets voices that are downloaded one by one.
/// [`Model::voice_catalogue`](crate::Model::voice_catalogue) lists them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalogue {
    /// The option that takes the list of the voices to serve.
    pub option: String,
    /// A regular expression that the name of each voice matches. With it, `--voice` finds its model
    /// without the hub.
    pub name_pattern: String,
}

impl PublishedVoice {
    /// A voice with its name and its summary.
    pub fn new(name: &str, summary: &str) -> Self {
        Self {
            name: name.into(),
            summary: summary.into(),
        }
    }
}
