//! The body of a speech request, in OpenAI's and vLLM-Omni's spelling.

use axum::http::StatusCode;
use descant_media::wav::Format;
use descant_runtime::Speech;
use plugin_api::describe::Takes;
use plugin_api::{Error, Field, Fields};
use serde_json::{Map, Value};

use crate::error::ApiError;

pub struct SpeechBody {
    pub model: Option<String>,
    pub format: Format,
    pub sample_rate: Option<i64>,
    pub speech: Speech,
}

impl SpeechBody {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        Ok(Self::read(object(body)?)?)
    }

    fn read(fields: Map<String, Value>) -> Result<Self, Error> {
        let schema = [
            Field::new("input", Takes::Text),
            Field::new("model", Takes::Text),
            Field::new("response_format", Takes::Text),
            Field::new("stream", Takes::Flag),
            Field::new("stream_format", Takes::Text),
            Field::count("sample_rate", 1),
            Field::new("word_timestamps", Takes::Flag),
        ];
        let own = Fields::checked(&schema, &fields)?;
        let text = own.text("input").or(fields.contains_key("codes").then_some(""));
        let text = text.ok_or_else(|| Error::invalid("input", "is missing: give the text to speak"))?;
        if text.len() > crate::MAX_BODY_BYTES {
            return Err(Error::invalid("input", format!("must be at most {} bytes", crate::MAX_BODY_BYTES)));
        }
        let format = own.text("response_format").unwrap_or("wav");
        let format =
            Format::named(format).ok_or_else(|| Error::not_one_of("response_format", format, Format::NAMES))?;
        let incremental = match own.text("stream_format") {
            Some("audio") => true,
            Some(other) => return Err(Error::not_one_of("stream_format", other, ["audio"])),
            None if own.flag("stream") == Some(true) => {
                return Err(Error::invalid(
                    "stream_format",
                    "must be \"audio\" with `stream`: server-sent events are not supported",
                ));
            }
            None => false,
        };
        // Ignoring it would give a reply that is not what was asked for.
        if own.flag("word_timestamps") == Some(true) {
            return Err(Error::invalid("word_timestamps", "must be false: timestamps are not supported"));
        }

        Ok(Self {
            model: own.text("model").map(String::from),
            format,
            sample_rate: own.integer("sample_rate"),
            speech: Speech { text: text.into(), fields: flatten(fields)?, incremental },
        })
    }
}

/// Without its nulls, which mean that a field is absent.
pub fn object(body: &[u8]) -> Result<Map<String, Value>, ApiError> {
    let bad =
        |problem: String| ApiError::new(StatusCode::BAD_REQUEST, format!("the body must be a JSON object: {problem}"));
    let text = descant_media::text::decode(body).map_err(|error| bad(error.to_string()))?;
    match serde_json::from_str(&text).map_err(|error| bad(error.to_string()))? {
        Value::Object(fields) => Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect()),
        _ => Err(bad("it is another kind of value".into())),
    }
}

/// Brings the other spellings of the model's fields to one. `extra_params` wins over the top level.
pub fn flatten(mut fields: Map<String, Value>) -> Result<Map<String, Value>, Error> {
    match fields.remove("extra_params") {
        Some(Value::Object(extra)) => fields.extend(extra.into_iter().filter(|(_, value)| !value.is_null())),
        Some(_) => return Err(Error::invalid("extra_params", "must be an object")),
        None => {}
    }
    if let Some(voice) = fields.remove("voice").or(fields.remove("speaker")) {
        fields.insert("voice".into(), voice.get("id").cloned().unwrap_or(voice));
    }
    Ok(fields)
}
