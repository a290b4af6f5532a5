//! The request fields that mean the same for every model.
//!
//! To add one, give [`Options`] a field with the name that clients use, and a line in
//! [`Options::read`]. Every protocol and the command line's `--set` then take it.

use plugin_api::Result;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::fields::FieldReader;

/// The common fields of a request, each under its name in the API. `None` is a field left out.
#[derive(Clone, Default, Serialize)]
pub struct Options {
    /// The same seed gives the same audio. Without one, each segment draws its own.
    pub seed: Option<i64>,
    /// How fast to speak, at the same pitch. 1 is the model's own pace.
    pub speed: Option<f32>,
    /// The text's language, by name or code. See [`Self::asked_language`].
    pub language: Option<String>,
    /// How to speak. For a model that designs voices, it describes the voice.
    pub instructions: Option<String>,
    /// The most frames of speech, or in a chat the most tokens of text.
    pub max_new_tokens: Option<usize>,
    /// The most frames of speech in a chat's reply.
    pub max_audio_tokens: Option<usize>,
    /// Forbids the model to stop before its limit.
    pub ignore_eos: Option<bool>,
    /// The frames in a stream's first chunk. 0 leaves that to the deploy file.
    pub initial_codec_chunk_frames: Option<usize>,
}

impl Options {
    pub(super) fn read(fields: &mut FieldReader) -> Result<Self> {
        Ok(Self {
            seed: fields.integer("seed")?,
            speed: fields.number("speed", 0.25..=4.0)?,
            language: fields.text("language")?,
            instructions: fields.text("instructions")?,
            max_new_tokens: fields.count("max_new_tokens", 1)?,
            max_audio_tokens: fields.count("max_audio_tokens", 1)?,
            ignore_eos: fields.flag("ignore_eos")?,
            initial_codec_chunk_frames: fields.count("initial_codec_chunk_frames", 0)?,
        })
    }

    /// The names of all the common fields.
    pub(crate) fn names() -> Vec<&'static str> {
        let mut no_fields = FieldReader::new(Map::new());
        Self::read(&mut no_fields).expect("every common field may be left out");
        no_fields.asked_names
    }

    /// The request's language, unless it leaves the choice to the model.
    pub fn asked_language(&self) -> Option<&str> {
        let language = self.language.as_deref()?;
        let is_automatic = ["", "auto"]
            .iter()
            .any(|name| language.trim().eq_ignore_ascii_case(name));
        if is_automatic { None } else { Some(language) }
    }

    /// The fields that were given, as JSON.
    pub(super) fn to_fields(&self) -> Map<String, Json> {
        let Ok(Json::Object(mut fields)) = serde_json::to_value(self) else {
            unreachable!("a struct of plain values is a JSON object");
        };
        fields.retain(|_, value| !value.is_null());
        fields
    }
}
