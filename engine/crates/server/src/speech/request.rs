//! A speech request, in OpenAI's and vLLM-Omni's spelling.

use descant_audio::Format;
use descant_session::request::{Encoding, Files, Split};
use descant_session::{Input, Request, is_openai_model};
use descant_text::Cue;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Result};

use crate::body::{Object, flatten};

/// Bare PCM does not say its rate, and OpenAI's clients assume this one.
pub const PCM_RATE: u32 = 24_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Whole,
    Raw,
    Events,
}

pub type Subtitler = fn(&[Cue]) -> String;

pub struct SpeechRequest {
    pub request: Request,
    pub format: Format,
    pub transport: Transport,
    pub subtitler: Option<Subtitler>,
}

/// Reads the fields that every protocol has for speech. The request has no text yet, and is for a
/// whole reply in one file.
pub fn read_speech_fields(fields: Object, usual_format: Format) -> Result<Request> {
    let fields = flatten(fields)?;
    let schema = [
        Field::new("response_format", FieldType::Text),
        Field::count("sample_rate", 1),
        Field::new("split_granularity", FieldType::Text),
        Field::new("word_timestamps", FieldType::Flag),
    ];
    let own = Fields::checked(&schema, &fields)?;
    // Ignoring it would give a reply that is not what was asked for.
    if own.flag("word_timestamps") == Some(true) {
        let problem = "must be false; `subtitle_format` gives the sentences' times";
        return Err(Error::invalid("word_timestamps", problem));
    }
    let format = match own.text("response_format") {
        Some(name) => Format::named(name)
            .ok_or_else(|| Error::not_one_of("response_format", name, Format::NAMES))?,
        None => usual_format,
    };
    let sample_rate = own.count("sample_rate").map(|rate| rate as u32);

    let mut request = Request::speech(String::new(), fields)?;
    request.encoding = Some(encoding(format, sample_rate, Files::One));
    if let Some(name) = own.text("split_granularity") {
        request.split = Split::named(name)?;
    }
    Ok(request)
}

/// An encoding at the rate that the client asks for, or else at the one that it assumes.
pub fn encoding(format: Format, asked_rate: Option<u32>, files: Files) -> Encoding {
    let assumed_rate = (format == Format::Pcm).then_some(PCM_RATE);
    Encoding {
        format,
        sample_rate: asked_rate.or(assumed_rate),
        files,
    }
}

/// The encoding of a request from [`read_speech_fields`], which always has one.
pub fn encoding_of(request: &mut Request) -> &mut Encoding {
    request
        .encoding
        .as_mut()
        .expect("a speech request is always encoded")
}

impl SpeechRequest {
    pub fn read(mut fields: Object) -> Result<Self> {
        let schema = [
            Field::new("input", FieldType::Text),
            Field::new("stream", FieldType::Flag),
            Field::new("stream_format", FieldType::Text),
            Field::new("subtitle_format", FieldType::Text),
        ];
        let own = Fields::checked(&schema, &fields)?;
        fields.remove("input");
        let text = own
            .text("input")
            .or(fields.contains_key("codes").then_some(""));
        let text = text
            .ok_or_else(|| Error::invalid("input", "is missing: give the text to speak"))?
            .into();
        let is_openai = fields
            .get("model")
            .and_then(|name| name.as_str())
            .is_some_and(is_openai_model);
        let mut request =
            read_speech_fields(fields, if is_openai { Format::Mp3 } else { Format::Wav })?;
        request.input = Input::Text(text);
        let format = encoding_of(&mut request).format;

        let subtitler = own.text("subtitle_format").map(subtitler).transpose()?;
        let states_its_length = matches!(format, Format::Wav | Format::Flac);
        let transport = match (own.text("stream_format"), own.flag("stream")) {
            (Some("audio"), _) if subtitler.is_some() => {
                return Err(Error::invalid(
                    "subtitle_format",
                    "needs a whole reply or `stream_format` \"sse\"",
                ));
            }
            (Some("audio"), _) => Transport::Raw,
            (Some("sse"), _) | (None, Some(true)) => Transport::Events,
            (Some(other), _) => {
                return Err(Error::not_one_of("stream_format", other, ["audio", "sse"]));
            }
            (None, None) if !states_its_length && subtitler.is_none() => Transport::Raw,
            (None, _) => Transport::Whole,
        };
        request.is_streamed = transport != Transport::Whole;
        if subtitler.is_some() && request.split == Split::Auto {
            request.split = Split::Sentence;
        }
        Ok(Self {
            request,
            format,
            transport,
            subtitler,
        })
    }
}

fn subtitler(name: &str) -> Result<Subtitler> {
    descant_text::subtitler(name)
        .ok_or_else(|| Error::not_one_of("subtitle_format", name, ["srt", "vtt"]))
}
