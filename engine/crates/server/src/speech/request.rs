//! A speech request, in OpenAI's and vLLM-Omni's spelling.

use descant_audio::Format;
use descant_runtime::is_openai_model;
use descant_session::{Order, Split};
use descant_text::Cue;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Result};

use crate::body::{Object, flatten};
use crate::job::Wish;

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
    pub wish: Wish,
    pub text: String,
    pub transport: Transport,
    pub subtitler: Option<Subtitler>,
}

impl Wish {
    /// For a whole reply in one file.
    pub fn read(fields: Object, usual_format: Format) -> Result<Self> {
        let fields = flatten(fields)?;
        let schema = [
            Field::new("model", FieldType::Text),
            Field::new("response_format", FieldType::Text),
            Field::count("sample_rate", 1),
            Field::new("split_granularity", FieldType::Text),
            Field::new("word_timestamps", FieldType::Flag),
        ];
        let own = Fields::checked(&schema, &fields)?;
        // Ignoring it would give a reply that is not what was asked for.
        if own.flag("word_timestamps") == Some(true) {
            return Err(Error::invalid(
                "word_timestamps",
                "must be false; `subtitle_format` gives the sentences' times",
            ));
        }
        let format = own
            .text("response_format")
            .map_or(Ok(usual_format), |name| {
                Format::named(name)
                    .ok_or_else(|| Error::not_one_of("response_format", name, Format::NAMES))
            })?;
        let split = own
            .text("split_granularity")
            .map_or(Ok(Split::Auto), Split::named)?;
        Ok(Self {
            model: own.text("model").map(String::from),
            order: Order {
                fields,
                is_streamed: false,
                split,
            },
            format,
            sample_rate: own
                .count("sample_rate")
                .map(|rate| rate as u32)
                .or((format == Format::Pcm).then_some(PCM_RATE)),
            splits_files: false,
        })
    }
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
        let mut wish = Wish::read(fields, if is_openai { Format::Mp3 } else { Format::Wav })?;

        let subtitler = own.text("subtitle_format").map(subtitler).transpose()?;
        let states_its_length = matches!(wish.format, Format::Wav | Format::Flac);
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
        wish.order.is_streamed = transport != Transport::Whole;
        if subtitler.is_some() && wish.order.split == Split::Auto {
            wish.order.split = Split::Sentence;
        }
        Ok(Self {
            wish,
            text,
            transport,
            subtitler,
        })
    }
}

fn subtitler(name: &str) -> Result<Subtitler> {
    descant_session::subtitler(name)
        .ok_or_else(|| Error::not_one_of("subtitle_format", name, ["srt", "vtt"]))
}
