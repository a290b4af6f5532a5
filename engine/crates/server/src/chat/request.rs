//! The body of a chat request, in OpenAI's and vLLM-Omni's spelling.

use descant_audio::Format;
use descant_config::ChatShape;
use descant_session::Request;
use descant_session::request::Files;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields};
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::body::{Object, flatten};
use crate::error::ApiError;
use crate::speech::request::encoding;

pub struct ChatRequest {
    pub request: Request,
    pub style: ReplyStyle,
}

/// How the reply's JSON is to be written.
pub struct ReplyStyle {
    /// OpenAI's layout, and not vLLM-Omni's.
    pub is_openai: bool,
    pub streams_usage: bool,
    /// `None` for a reply of text alone.
    pub audio_format: Option<Format>,
}

impl ChatRequest {
    pub fn read(fields: Object, app: &App) -> Result<Self, ApiError> {
        let (mut fields, shape) = (flatten(fields)?, app.settings.chat_shape);
        refuse_what_is_not_done(&fields)?;
        let schema = [
            Field::new("stream", FieldType::Flag),
            Field::count("max_tokens", 1),
            Field::count("max_completion_tokens", 1),
        ];
        let own = Fields::checked(&schema, &fields)?;
        let limit = own
            .integer("max_completion_tokens")
            .or(own.integer("max_tokens"));
        fields.extend(limit.map(|limit| ("max_new_tokens".into(), limit.into())));
        let messages = fields
            .get_mut("messages")
            .ok_or_else(|| Error::invalid("messages", "is missing"))?;
        fill_in_transcripts(messages, app)?;

        let audio = fields.remove("audio").unwrap_or(json!({}));
        if !audio.is_object() {
            return Err(Error::invalid(
                "audio",
                "must be an object, with a `voice` and a `format`",
            )
            .into());
        }
        let voice = Some(audio["voice"].get("id").unwrap_or(&audio["voice"]))
            .filter(|voice| !voice.is_null());
        let is_openai = shape == ChatShape::OpenAi || shape == ChatShape::Auto && voice.is_some();
        fields.extend(voice.map(|voice| ("voice".into(), voice.clone())));
        if !fields.contains_key("modalities")
            && (fields.contains_key("voice") || shape == ChatShape::VllmOmni)
        {
            fields.insert("modalities".into(), json!(["text", "audio"]));
        }
        let streams_usage = fields
            .get("stream_options")
            .is_some_and(|options| options["include_usage"] == true);

        let mut request = Request::chat(fields)?;
        request.is_streamed = own.flag("stream") == Some(true);
        let mut audio_format = None;
        if request.wants_audio() {
            let format = format(&audio["format"])?;
            // OpenAI's chunks join into one file. Each of vLLM-Omni's is a file of its own, except
            // that bare PCM joins by itself, and its rate is best changed over all chunks.
            let is_file_per_chunk = request.is_streamed && !is_openai && format != Format::Pcm;
            let files = if is_file_per_chunk {
                Files::PerChunk
            } else {
                Files::One
            };
            request.encoding = Some(encoding(format, None, files));
            audio_format = Some(format);
        }
        Ok(Self {
            request,
            style: ReplyStyle {
                is_openai,
                streams_usage,
                audio_format,
            },
        })
    }
}

fn format(given: &Value) -> Result<Format, Error> {
    match given.as_str() {
        None if given.is_null() => Ok(Format::Wav),
        Some("pcm16") => Ok(Format::Pcm),
        name => name.and_then(Format::named).ok_or_else(|| {
            Error::not_one_of(
                "audio.format",
                name.unwrap_or(&given.to_string()),
                Format::NAMES.into_iter().chain(["pcm16"]),
            )
        }),
    }
}

/// Ignoring these would give a reply that is not what was asked for.
fn refuse_what_is_not_done(fields: &Map<String, Value>) -> Result<(), Error> {
    let is_none = |list: &Value| list.as_array().is_some_and(Vec::is_empty);
    type IsFine<'a> = &'a dyn Fn(&Value) -> bool;
    let rules: [(_, IsFine, _); 5] = [
        ("n", &|count| count.as_f64() == Some(1.0), "must be 1"),
        ("logprobs", &|flag| flag == false, "must be false"),
        ("tools", &is_none, "must be empty: tools are not supported"),
        (
            "functions",
            &is_none,
            "must be empty: tools are not supported",
        ),
        (
            "response_format",
            &|format| format["type"] == "text",
            "must be of the type \"text\"",
        ),
    ];
    let broken = rules
        .iter()
        .find(|(name, is_fine, _)| fields.get(*name).is_some_and(|value| !is_fine(value)));
    broken.map_or(Ok(()), |(name, _, rule)| Err(Error::invalid(name, rule)))
}

fn fill_in_transcripts(messages: &mut Value, app: &App) -> Result<(), Error> {
    for (index, message) in messages.as_array_mut().into_iter().flatten().enumerate() {
        if let Some(id) = message["audio"]["id"].as_str()
            && message["content"].is_null()
            && message["audio"]["transcript"].is_null()
        {
            let unknown = "is not known to this server; send that reply's transcript as `content`";
            let transcript = app.transcripts.get(id);
            message["content"] = transcript
                .ok_or_else(|| Error::invalid(&format!("messages[{index}].audio.id"), unknown))?
                .into();
        }
    }
    Ok(())
}
