//! The body of a chat request, in OpenAI's and vLLM-Omni's spelling.

use descant_audio::Format;
use descant_config::ChatShape;
use descant_session::Request;
use descant_session::request::Files;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;
use crate::json::{Object, flatten};
use crate::speech::request::encoding;

/// A chat to continue, and how to frame the reply.
pub struct ChatRequest {
    /// What the session runs.
    pub request: Request,
    /// The layout of the reply.
    pub style: ReplyStyle,
}

/// How the reply's JSON is to be written.
pub struct ReplyStyle {
    /// Whether the layout is OpenAI's, and not vLLM-Omni's.
    pub is_openai: bool,
    /// Whether a stream ends with a chunk of token counts.
    pub streams_usage: bool,
    /// `None` for a reply of text alone.
    pub audio_format: Option<Format>,
}

impl ChatRequest {
    /// Reads the body. Unless the settings fix a layout, a request with `audio.voice` gets
    /// OpenAI's.
    pub fn read(fields: Object, app: &App) -> Result<Self, ApiError> {
        let mut fields = flatten(fields)?;
        let shape = app.settings.chat_shape;
        refuse_unsupported_fields(&fields)?;
        let schema = [
            Field::new("stream", FieldType::Flag),
            Field::count("max_tokens", 1),
            Field::count("max_completion_tokens", 1),
        ];
        let checked = Fields::checked(&schema, &fields)?;
        let limit = checked
            .integer("max_completion_tokens")
            .or(checked.integer("max_tokens"));
        if let Some(limit) = limit {
            fields.insert("max_new_tokens".into(), limit.into());
        }
        let messages = fields
            .get_mut("messages")
            .ok_or_else(|| Error::invalid("messages", "is missing"))?;
        fill_in_transcripts(messages, app)?;

        let audio = fields.remove("audio").unwrap_or(json!({}));
        if !audio.is_object() {
            let problem = "must be an object, with a `voice` and a `format`";
            return Err(Error::invalid("audio", problem).into());
        }
        let voice = audio["voice"].get("id").unwrap_or(&audio["voice"]);
        let has_audio_voice = !voice.is_null();
        if has_audio_voice {
            fields.insert("voice".into(), voice.clone());
        }
        let is_openai = shape == ChatShape::OpenAi || (shape == ChatShape::Auto && has_audio_voice);
        let speaks_by_default = fields.contains_key("voice") || shape == ChatShape::VllmOmni;
        if speaks_by_default && !fields.contains_key("modalities") {
            fields.insert("modalities".into(), json!(["text", "audio"]));
        }
        let streams_usage = fields
            .get("stream_options")
            .is_some_and(|options| options["include_usage"] == true);

        let mut request = Request::chat(fields)?;
        request.is_streamed = checked.flag("stream") == Some(true);
        let mut audio_format = None;
        if request.wants_audio() {
            let format = read_format(&audio["format"])?;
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

fn read_format(given: &Value) -> Result<Format, Error> {
    let unknown = |name: &str| {
        let valid = Format::NAMES.into_iter().chain(["pcm16"]);
        Error::not_one_of("audio.format", name, valid)
    };
    match given {
        Value::Null => Ok(Format::Wav),
        Value::String(name) if name == "pcm16" => Ok(Format::Pcm),
        Value::String(name) => Format::named(name).ok_or_else(|| unknown(name)),
        other => Err(unknown(&other.to_string())),
    }
}

/// Ignoring any of these fields would give a reply that is not what was asked for.
fn refuse_unsupported_fields(fields: &Object) -> Result<(), Error> {
    if let Some(count) = fields.get("n")
        && count.as_f64() != Some(1.0)
    {
        return Err(Error::invalid("n", "must be 1"));
    }
    if let Some(flag) = fields.get("logprobs")
        && flag.as_bool() != Some(false)
    {
        return Err(Error::invalid("logprobs", "must be false"));
    }
    for name in ["tools", "functions"] {
        if let Some(list) = fields.get(name)
            && !list.as_array().is_some_and(Vec::is_empty)
        {
            return Err(Error::invalid(
                name,
                "must be empty: tools are not supported",
            ));
        }
    }
    if let Some(format) = fields.get("response_format")
        && format["type"] != "text"
    {
        return Err(Error::invalid(
            "response_format",
            "must be of the type \"text\"",
        ));
    }
    Ok(())
}

/// Gives its words to each message that is only the id of an earlier spoken reply.
fn fill_in_transcripts(messages: &mut Value, app: &App) -> Result<(), Error> {
    let Some(messages) = messages.as_array_mut() else {
        return Ok(());
    };
    for (index, message) in messages.iter_mut().enumerate() {
        let Some(id) = message["audio"]["id"].as_str() else {
            continue;
        };
        if !message["content"].is_null() || !message["audio"]["transcript"].is_null() {
            continue;
        }
        let Some(transcript) = app.transcripts.get(id) else {
            let field = format!("messages[{index}].audio.id");
            let problem = "is not known to this server; send that reply's transcript as `content`";
            return Err(Error::invalid(&field, problem));
        };
        message["content"] = transcript.into();
    }
    Ok(())
}
