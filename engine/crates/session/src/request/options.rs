//! The request fields that mean the same for every model.
//!
//! To add one, give [`Options`] a field with the name that clients use, and a line in
//! [`Options::read`]. Every protocol and the command line's `--set` then take it.

use std::time::Duration;

use descant_text::{CueLimits, TextFormat};
use plugin_api::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::fields::FieldReader;

/// In dBTP. EBU R 128 allows no higher peak.
const DEFAULT_TRUE_PEAK: f32 = -1.0;
const DEFAULT_VERIFY_TRIES: usize = 3;
const MAX_VERIFY_TRIES: i64 = 10;

/// The common fields of a request, each under its name in the API. `None` is a field left out.
#[derive(Clone, Default, Serialize)]
pub struct Options {
    /// The same seed gives the same audio. Without one, each segment draws its own.
    pub seed: Option<i64>,
    /// How fast to speak, at the same pitch. 1 is the model's own pace.
    pub speed: Option<f32>,
    /// The integrated loudness to reach, in LUFS. Only the host reads it.
    #[serde(skip)]
    pub loudness: Option<f32>,
    /// The highest true peak, in dBTP. Only the host reads it. See [`Self::peak_limit`].
    #[serde(skip)]
    pub true_peak: Option<f32>,
    /// The text's language, by name or code. See [`Self::asked_language`].
    pub language: Option<String>,
    /// How the text is written. Only the host reads it.
    #[serde(skip)]
    pub text_format: Option<TextFormat>,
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
    /// Has a recogniser check each segment, and makes it again if it has a fault. `None` leaves
    /// that to the deploy file.
    pub verify: Option<bool>,
    /// The most times that `verify` makes a segment.
    pub verify_tries: Option<usize>,
    /// Asks for the time of each word, and has subtitles cut by words.
    pub word_timestamps: Option<bool>,
    /// The most characters in a line of a subtitle that is cut by words.
    pub subtitle_line_length: Option<usize>,
    /// The most lines in such a subtitle.
    pub subtitle_lines: Option<usize>,
    /// The longest that such a subtitle lasts.
    pub subtitle_seconds: Option<f32>,
}

impl Options {
    pub(super) fn read(fields: &mut FieldReader) -> Result<Self> {
        Ok(Self {
            seed: fields.integer("seed")?,
            speed: fields.number("speed", 0.25..=4.0)?,
            loudness: fields.number("loudness", -40.0..=-10.0)?,
            true_peak: fields.number("true_peak", -12.0..=0.0)?,
            language: fields.text("language")?,
            text_format: read_text_format(fields)?,
            instructions: fields.text("instructions")?,
            max_new_tokens: fields.count("max_new_tokens", 1)?,
            max_audio_tokens: fields.count("max_audio_tokens", 1)?,
            ignore_eos: fields.flag("ignore_eos")?,
            initial_codec_chunk_frames: fields.count("initial_codec_chunk_frames", 0)?,
            verify: fields.flag("verify")?,
            verify_tries: fields.count_within("verify_tries", 1..=MAX_VERIFY_TRIES)?,
            word_timestamps: fields.flag("word_timestamps")?,
            subtitle_line_length: fields.count_within("subtitle_line_length", 1..=200)?,
            subtitle_lines: fields.count_within("subtitle_lines", 1..=4)?,
            subtitle_seconds: fields.number("subtitle_seconds", 0.1..=60.0)?,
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

    /// The true peak at which the audio is limited, in dBTP. A gain always comes with a limit.
    pub(crate) fn peak_limit(&self) -> Option<f32> {
        self.true_peak.or(self.loudness.map(|_| DEFAULT_TRUE_PEAK))
    }

    /// Whether each segment is checked by a recogniser.
    pub fn verifies(&self) -> bool {
        self.verify == Some(true)
    }

    /// The most times that a segment is made, if it is checked.
    pub(crate) fn max_tries(&self) -> usize {
        self.verify_tries.unwrap_or(DEFAULT_VERIFY_TRIES)
    }

    /// Whether the reply has word times. A limit on subtitles cannot be kept without them.
    pub fn times_words(&self) -> bool {
        self.word_timestamps == Some(true)
            || self.subtitle_line_length.is_some()
            || self.subtitle_lines.is_some()
            || self.subtitle_seconds.is_some()
    }

    /// The limits of a subtitle that is cut by words.
    pub(crate) fn cue_limits(&self) -> CueLimits {
        let usual = CueLimits::default();
        CueLimits {
            line_length: self.subtitle_line_length.unwrap_or(usual.line_length),
            lines: self.subtitle_lines.unwrap_or(usual.lines),
            duration: self
                .subtitle_seconds
                .map_or(usual.duration, Duration::from_secs_f32),
        }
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

fn read_text_format(fields: &mut FieldReader) -> Result<Option<TextFormat>> {
    let Some(name) = fields.text("text_format")?.filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let known = TextFormat::NAMES.map(|(name, _)| name);
    let format = TextFormat::named(&name);
    let format = format.ok_or_else(|| Error::not_one_of("text_format", &name, known))?;
    Ok(Some(format))
}
