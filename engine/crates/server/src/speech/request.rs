//! A speech request, in OpenAI's and vLLM-Omni's spelling.

use descant_audio::Format;
use descant_session::request::{Encoding, Files, Options, Split};
use descant_session::{Input, Request, is_openai_model};
use descant_text::Cue;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Result};

use crate::json::{Object, flatten};

/// Bare PCM does not say its rate, and OpenAI's clients assume this one.
pub const PCM_RATE: u32 = 24_000;

/// How the audio reaches the client.
#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    /// One response, which is sent when the audio is complete.
    Whole,
    /// The file's bytes as they are made, in a chunked body.
    Raw,
    /// Server-sent events, with the audio in base64.
    Events,
}

/// Writes cues in one subtitle format.
pub type SubtitleWriter = fn(&[Cue]) -> String;

/// What to speak, and how to frame the reply.
pub struct SpeechRequest {
    /// What the session runs.
    pub request: Request,
    /// The audio format, which is also in the request's encoding.
    pub format: Format,
    /// How the reply is sent.
    pub transport: Transport,
    /// `None` unless the client asks for subtitles.
    pub subtitle_writer: Option<SubtitleWriter>,
}

/// Reads the fields that every protocol has for speech. The request has no text yet, and is for a
/// whole reply in one file.
pub fn read_speech_fields(fields: Object, default_format: Format) -> Result<Request> {
    let fields = flatten(fields)?;
    let schema = [
        Field::new("response_format", FieldType::Text),
        Field::count("sample_rate", 1),
        Field::new("split_granularity", FieldType::Text),
    ];
    let checked = Fields::checked(&schema, &fields)?;
    let format = match checked.text("response_format") {
        Some(name) => Format::named(name)
            .ok_or_else(|| Error::not_one_of("response_format", name, Format::NAMES))?,
        None => default_format,
    };
    let sample_rate = checked.count("sample_rate").map(|rate| rate as u32);

    let mut request = Request::speech(String::new(), fields)?;
    request.encoding = Some(encoding(format, sample_rate, Files::One));
    if let Some(name) = checked.text("split_granularity") {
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
    /// Reads the body of a request, or one item of a batch.
    pub fn read(mut fields: Object) -> Result<Self> {
        let schema = [
            Field::new("input", FieldType::Text),
            Field::new("stream", FieldType::Flag),
            Field::new("stream_format", FieldType::Text),
            Field::new("subtitle_format", FieldType::Text),
        ];
        let checked = Fields::checked(&schema, &fields)?;
        fields.remove("input");
        let text = match checked.text("input") {
            Some(text) => text,
            None if fields.contains_key("codes") => "",
            None => {
                return Err(Error::invalid(
                    "input",
                    "is missing: give the text to speak",
                ));
            }
        };
        let model_name = fields.get("model").and_then(|name| name.as_str());
        let default_format = if model_name.is_some_and(is_openai_model) {
            Format::Mp3
        } else {
            Format::Wav
        };
        let mut request = read_speech_fields(fields, default_format)?;
        request.input = Input::Text(text.into());
        let format = encoding_of(&mut request).format;

        let subtitle_writer = checked
            .text("subtitle_format")
            .map(subtitle_writer)
            .transpose()?;
        let transport = choose_transport(&checked, format, &request.options)?;
        request.is_streamed = transport != Transport::Whole;
        if subtitle_writer.is_some() && request.split == Split::Auto {
            request.split = Split::Sentence;
        }
        Ok(Self {
            request,
            format,
            transport,
            subtitle_writer,
        })
    }
}

/// `stream_format` decides, and then `stream`. With neither, audio is streamed if its format has no
/// header that states its length, and the client asks for nothing that is known only at the end.
fn choose_transport(fields: &Fields, format: Format, options: &Options) -> Result<Transport> {
    let timing_field = if fields.text("subtitle_format").is_some() {
        Some("subtitle_format")
    } else {
        options.times_words().then_some("word_timestamps")
    };
    match fields.text("stream_format") {
        Some("audio") => {
            let problem = "needs a whole reply or `stream_format` \"sse\"";
            return match timing_field {
                Some(field) => Err(Error::invalid(field, problem)),
                None => Ok(Transport::Raw),
            };
        }
        Some("sse") => return Ok(Transport::Events),
        Some(other) => return Err(Error::not_one_of("stream_format", other, ["audio", "sse"])),
        None => {}
    }
    let states_its_length = matches!(format, Format::Wav | Format::Flac);
    let has_report = timing_field.is_some() || options.verifies();
    Ok(match fields.flag("stream") {
        Some(true) => Transport::Events,
        None if !states_its_length && !has_report => Transport::Raw,
        Some(false) | None => Transport::Whole,
    })
}

fn subtitle_writer(name: &str) -> Result<SubtitleWriter> {
    descant_text::subtitle_writer(name)
        .ok_or_else(|| Error::not_one_of("subtitle_format", name, ["srt", "vtt"]))
}
