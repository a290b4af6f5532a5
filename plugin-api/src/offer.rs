//! What a loaded checkpoint can do: its voices, languages, and what it takes to clone a voice.

use serde::{Deserialize, Serialize};

use crate::chat::Chat;
use crate::fields::Fields;
use crate::transcription::Recogniser;

/// What a loaded checkpoint can do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    /// The built-in voices. A request may name one in any case.
    pub voices: Vec<String>,
    /// What is known about the `voices`. A voice may be left out.
    pub speakers: Vec<Speaker>,
    /// The languages, for clients to list. A plugin with the request field `language` checks that
    /// field itself. For any other plugin, the host refuses a language that is not listed.
    pub languages: Vec<String>,
    /// The request field `language` may name any real language, and the host refuses other values.
    pub takes_any_language: bool,
    /// The fields of [`Description::request_fields`](crate::Description::request_fields) that this
    /// checkpoint does not follow. The host refuses a request with one of them, or warns if stock
    /// clients send that field to every model.
    pub unused_fields: Vec<String>,
    /// The request fields without which this checkpoint refuses a request. The page asks for them.
    pub required_fields: Vec<String>,
    /// A sentence on how to write a text for this model, such as with its speakers' tags. The page
    /// shows it.
    pub text_hint: Option<String>,
    /// The rate of the reply's audio, in Hz. A model with an audio port must set it.
    pub sample_rate: u32,
    /// A request may have blank text.
    pub takes_blank_text: bool,
    /// Request fields with which the host can speak a few words, to warm the model up or to time
    /// it. The host adds a voice to clone.
    pub trial_fields: Fields,
    /// The model makes a voice from the description in `instructions`.
    pub designs_voices: bool,
    /// The model honours [`Request::speed`](crate::Request::speed) in a whole reply.
    pub has_native_speed: bool,
    /// `None` if the model cannot clone a voice.
    pub cloning: Option<Cloning>,
    /// Other names for some of the `voices`: the alias, then the voice.
    pub voice_aliases: Vec<(String, String)>,
    /// The model answers conversations, and takes no text to speak.
    pub chat: Option<Chat>,
    /// The model turns speech into text, and takes no text to speak.
    pub recogniser: Option<Recogniser>,
    /// The model begins to speak before its text has ended. Other models get live text as a request
    /// for each sentence.
    pub takes_live_text: bool,
    /// Request fields that describe the whole text, such as its duration. With one of them a long
    /// text is not split.
    pub whole_text_fields: Vec<String>,
    /// The silence that the host puts between the segments of a text, for a model that ends with
    /// none of its own.
    pub segment_gap_seconds: f32,
    /// A request field that gives those seconds, and wins over `segment_gap_seconds`.
    pub segment_gap_field: Option<String>,
    /// With one seed, a streamed reply has the same samples as a whole one. `engine plugin check`
    /// tests it.
    pub streams_exactly: bool,
    /// The model's own tags, such as `<strong>` or `[breath]`, which the host never reads as HTML
    /// or Markdown. Each starts with `<` or `[`.
    pub markup: Vec<String>,
    /// The model cannot tell a telephone number, a unit or a sign from its context. The host then
    /// writes `5 min` as `5 minutes`, and a telephone number as single digits. The plugin still
    /// spells the digits.
    pub needs_written_forms_expanded: bool,
}

/// What a model takes as a [`Reference`](crate::Reference). The host fetches, decodes and checks
/// it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cloning {
    /// The rate, in Hz, to which the host resamples each clip.
    pub sample_rate: u32,
    /// The plugin resamples, so a clip comes at its own rate, and `sample_rate` is the least that
    /// it may have.
    pub keeps_rate: bool,
    /// The shortest that a clip may be.
    pub min_seconds: f32,
    /// The longest that a clip may be.
    pub max_seconds: f32,
    /// The most speakers' clips in one request.
    pub max_clips: usize,
    /// The model also speaks with no reference.
    pub is_optional: bool,
    /// A request may give a clip for each of `max_clips` speakers, and earlier turns up to
    /// `max_turns`.
    pub takes_dialogue: bool,
    /// The most earlier turns in a dialogue.
    pub max_turns: usize,
    /// The size of an embedding that can stand for a clip.
    pub embedding_size: Option<usize>,
    /// `None` if it takes no precomputed voices.
    pub profiles: Option<Profiles>,
    /// The stored voice of a request that brings none.
    pub default_voice: Option<String>,
    /// Request fields that the host removes when it gives the model a sample of the host's own
    /// making to clone.
    pub fields_to_drop: Vec<String>,
    /// Request fields that the host sets when a sample of its own making has no transcript.
    pub fields_without_transcript: Fields,
    /// The model refuses a clip that has no transcript, so the host has a recogniser write one.
    pub needs_transcript: bool,
    /// A request that has any of these fields, with the value given here, needs no transcript.
    pub transcript_is_optional_with: Fields,
    /// The model refuses a request that has both `ref_text` and one of these fields.
    pub fields_that_exclude_transcript: Vec<String>,
}

/// The precomputed voices of vLLM-Omni that fit a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profiles {
    /// The model type that the voices' manifest must name.
    pub model_type: String,
    /// The codes in one frame.
    pub code_groups: usize,
    /// Every code is less than this.
    pub codebook_size: usize,
}

/// How a voice sounds. The host uses it to choose a voice for each of OpenAI's voice names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sex {
    /// A woman's voice.
    Female,
    /// A man's voice.
    Male,
}

/// What is known about the speaker of a built-in voice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Speaker {
    /// One of [`Offer::voices`].
    pub voice: String,
    /// `None` if it is not known.
    pub sex: Option<Sex>,
    /// The speaker's own language, by its English name or its code.
    pub native_language: Option<String>,
    /// The speaker has a regional dialect, so the voice is chosen only where no other fits.
    pub has_dialect: bool,
}
