//! A request, parsed once from a client's fields. Parsing needs no model, and fetches nothing.

mod chat;
mod fields;
mod live_text;
mod options;
mod transcription;
mod voice;

pub use chat::{Conversation, ToolCall};
pub(crate) use chat::{MediaKind, MessageRequest, PartRequest};
use descant_audio::Format;
use fields::FieldReader;
pub(crate) use fields::{checked_text, is_set, unusable_field};
pub use live_text::{TextReader, TextWriter, live_text};
pub use options::Options;
use plugin_api::transcription::TranscriptionTask;
use plugin_api::{Error, Result};
use serde_json::{Map, Value as Json};
pub use transcription::{Recording, Transcription};
pub use voice::VoiceRequest;
pub(crate) use voice::{ClipRequest, ClipSource, DIALOGUE_FIELDS, PART_FIELDS, REFERENCE_FIELDS};

/// Everything that a client asks for: speech, a chat reply that may be spoken, or a transcript.
#[derive(Clone, Default)]
pub struct Request {
    /// The name or alias of a model or a pipeline. `None` asks for the default one.
    pub model: Option<String>,
    /// What to speak, to answer or to transcribe.
    pub input: Input,
    /// For a whole text that has chapters: the byte at which each one after the first starts, in
    /// rising order. Each chapter is a document of its own, whose markup ends with it.
    pub chapter_starts: Vec<usize>,
    /// Rows of codes, in place of a text, for a pipeline that begins after a model's first stage.
    /// Their shape depends on that pipeline, so they are read when the request is prepared.
    pub codes: Option<Json>,
    /// Who speaks.
    pub voice: VoiceRequest,
    /// The fields that mean the same for every model.
    pub options: Options,
    /// All other fields. They are checked against the plugin's schema, and the names that it does
    /// not know are ignored.
    pub plugin_fields: Map<String, Json>,
    /// Somebody plays the audio as it comes.
    pub is_streamed: bool,
    /// Where the text is cut into segments.
    pub split: Split,
    /// How the audio is encoded. With `None`, the session gives plain samples.
    pub encoding: Option<Encoding>,
}

/// What a request gives its model.
#[derive(Clone)]
pub enum Input {
    /// A whole text to speak.
    Text(String),
    /// A text to speak that is still being written. See [`live_text`].
    LiveText(TextReader),
    /// Messages for a chat model to answer.
    Chat(Conversation),
    /// A recording for a recogniser to transcribe.
    Recording(Transcription),
}

impl Default for Input {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

/// Where a text is cut, apart from at its pauses.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Split {
    /// Only where the model needs it.
    #[default]
    Auto,
    /// Nowhere.
    Never,
    /// After each sentence.
    Sentence,
    /// After each clause.
    Clause,
}

/// How a reply's audio becomes bytes.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// The codec and its container.
    pub format: Format,
    /// In Hz. `None` keeps the model's rate, or the nearest that the format has.
    pub sample_rate: Option<u32>,
    /// How many files the reply has.
    pub files: Files,
}

/// How a reply's audio is divided into files.
#[derive(Clone, Copy, PartialEq)]
pub enum Files {
    /// All the audio is one file.
    One,
    /// Each segment is a file of its own.
    PerSegment,
    /// Each chunk is a whole file, as in vLLM-Omni's chat stream.
    PerChunk,
}

impl Request {
    /// Reads a request to speak `text`. In `fields`, a null counts as absent.
    pub fn speech(text: String, fields: Map<String, Json>) -> Result<Self> {
        Self::read(Input::Text(text), FieldReader::new(fields))
    }

    /// Reads a chat request, whose `fields` have `messages` and `modalities` as OpenAI spells them.
    pub fn chat(fields: Map<String, Json>) -> Result<Self> {
        let mut fields = FieldReader::new(fields);
        let conversation = Conversation::read(&mut fields)?;
        Self::read(Input::Chat(conversation), fields)
    }

    /// Reads a request for the text of `recording`, whose `fields` may have OpenAI's `language`,
    /// `prompt` and `temperature`.
    pub fn transcription(
        recording: Recording,
        task: TranscriptionTask,
        wants_word_times: bool,
        fields: Map<String, Json>,
    ) -> Result<Self> {
        let mut fields = FieldReader::new(fields);
        let mut transcription = Transcription::read(recording, &mut fields)?;
        transcription.request.task = task;
        transcription.request.wants_word_times = wants_word_times;
        Self::read(Input::Recording(transcription), fields)
    }

    fn read(input: Input, mut fields: FieldReader) -> Result<Self> {
        Ok(Self {
            model: fields.text("model")?,
            input,
            codes: fields.take("codes"),
            options: Options::read(&mut fields)?,
            voice: VoiceRequest::read(&mut fields)?,
            plugin_fields: fields.into_rest(),
            ..Self::default()
        })
    }

    /// Whether the reply is to have audio. A chat's may be text alone, as a transcript is.
    pub fn wants_audio(&self) -> bool {
        match &self.input {
            Input::Chat(conversation) => conversation.wants_audio,
            Input::Text(_) | Input::LiveText(_) => true,
            Input::Recording(_) => false,
        }
    }

    /// The options and the plugin's fields together, since a plugin's schema may name any of them.
    pub(crate) fn all_fields(&self) -> Map<String, Json> {
        let mut fields = self.plugin_fields.clone();
        fields.extend(self.options.to_fields());
        fields
    }
}

impl Split {
    const NAMES: [(&str, Self); 4] = [
        ("auto", Self::Auto),
        ("none", Self::Never),
        ("sentence", Self::Sentence),
        ("clause", Self::Clause),
    ];

    /// Reads a value of the field `split_granularity`.
    pub fn named(name: &str) -> Result<Self> {
        match Self::NAMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
        {
            Some((_, split)) => Ok(*split),
            None => Err(Error::not_one_of(
                "split_granularity",
                name,
                Self::NAMES.map(|(name, _)| name),
            )),
        }
    }
}

/// Whether a text has nothing but spaces and invisible characters.
pub fn is_blank(text: &str) -> bool {
    let is_zero_width = |character| matches!(character, '\u{200b}' | '\u{feff}');
    text.chars()
        .all(|c| c.is_whitespace() || c.is_control() || is_zero_width(c))
}

pub(crate) fn blank_text_error() -> Error {
    Error::invalid("input", "is blank: give the text to speak")
}
