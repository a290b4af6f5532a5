//! The body of a chat request, in OpenAI's and vLLM-Omni's spelling. The runtime reads the messages.

use descant_audio::Format;
use descant_config::ChatShape;
use descant_runtime::Speech;
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields};
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::body::{Object, flatten};
use crate::error::ApiError;

pub struct ChatBody {
    pub model: Option<String>,
    pub wishes: Wishes,
    pub speech: Speech,
}

/// How the reply is to be written.
pub struct Wishes {
    pub is_openai: bool,
    pub is_streamed: bool,
    pub streams_usage: bool,
    /// `None` for text alone.
    pub audio: Option<Format>,
}

impl ChatBody {
    pub fn read(fields: Object, app: &App) -> Result<Self, ApiError> {
        let (mut fields, shape) = (flatten(fields)?, app.settings.chat_shape);
        refuse_what_is_not_done(&fields)?;
        let schema = [
            Field::new("model", FieldType::Text),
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
        let wants_audio = fields
            .get("modalities")
            .and_then(Value::as_array)
            .is_some_and(|names| names.contains(&"audio".into()));
        let wishes = Wishes {
            is_openai,
            is_streamed: own.flag("stream") == Some(true),
            streams_usage: fields
                .get("stream_options")
                .is_some_and(|options| options["include_usage"] == true),
            audio: wants_audio.then(|| format(&audio["format"])).transpose()?,
        };
        let speech = Speech {
            text: String::new(),
            fields,
            incremental: wishes.is_streamed,
        };
        Ok(Self {
            model: own.text("model").map(String::from),
            wishes,
            speech,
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
            let transcript = app.transcripts.lock().get(id).cloned();
            message["content"] = transcript
                .ok_or_else(|| Error::invalid(&format!("messages[{index}].audio.id"), unknown))?
                .into();
        }
    }
    Ok(())
}
