//! What a Realtime session and its responses ask for.

use descant_audio::Format;
use descant_session::Request;
use plugin_api::{Error, Result};
use serde_json::{Value, json};

use crate::body::without_nulls;
use crate::speech::request::{encoding_of, read_speech_fields};

/// Clients put a prompt in `instructions` that tells a chat model to read the text out. Pipecat adds the style after this.
const STYLE_MARK: &str = "Delivery instructions: ";

pub fn new_session(id: &str, model: Option<&str>) -> Value {
    let pcm = json!({"type": "audio/pcm", "rate": 24_000});
    json!({
        "type": "realtime", "object": "realtime.session", "id": id, "model": model, "output_modalities": ["audio"],
        "instructions": "", "tools": [], "tool_choice": "auto", "max_output_tokens": "inf",
        "audio": {"input": {"format": pcm, "turn_detection": null}, "output": {"format": pcm, "voice": "default", "speed": 1.0}},
    })
}

/// Copies the settings that the protocol's first version spelt differently to where it has them now.
pub fn with_current_names(given: &Value) -> Result<Value> {
    let formats = [
        ("pcm16", "audio/pcm"),
        ("g711_ulaw", "audio/pcmu"),
        ("g711_alaw", "audio/pcma"),
    ];
    let mut current = json!({"audio": {"output": {}}});
    let format = &given["output_audio_format"];
    if !format.is_null() {
        let unknown = || {
            Error::not_one_of(
                "output_audio_format",
                format.as_str().unwrap_or(&format.to_string()),
                formats.map(|(older, _)| older),
            )
        };
        let (_, kind) = formats
            .iter()
            .find(|(older, _)| format == older)
            .ok_or_else(unknown)?;
        current["audio"]["output"]["format"] = json!({"type": kind});
    }
    for name in ["voice", "speed"]
        .into_iter()
        .filter(|name| !given[name].is_null())
    {
        current["audio"]["output"][name] = given[name].clone();
    }
    if !given["modalities"].is_null() {
        current["output_modalities"] = given["modalities"].clone();
    }
    merge(&mut current, given);
    Ok(current)
}

/// Objects are merged key by key, except a format, whose keys belong together.
pub fn merge(into: &mut Value, update: &Value) {
    match (into.as_object_mut(), update.as_object()) {
        (Some(into), Some(update)) => {
            for (key, value) in update {
                match into.get_mut(key).filter(|_| key != "format") {
                    Some(old) => merge(old, value),
                    None => _ = into.insert(key.clone(), value.clone()),
                }
            }
        }
        (Some(_), None) if update.is_null() => {}
        _ => *into = update.clone(),
    }
}

/// `settings` is a session, with a response's own merged in. Its `extra_params` may hold any field of a speech request.
pub fn request(settings: &Value) -> Result<Request> {
    if !settings["audio"].is_object() || !settings["audio"]["output"].is_object() {
        return Err(Error::invalid(
            "audio",
            "must be an object, and so must its `output`",
        ));
    }
    if settings["output_modalities"]
        .as_array()
        .is_some_and(|names| !names.contains(&"audio".into()))
    {
        return Err(Error::invalid(
            "output_modalities",
            "must be [\"audio\"]: this route reads texts out",
        ));
    }
    let output = &settings["audio"]["output"];
    let kind = output["format"].get("type").unwrap_or(&output["format"]);
    let format = match kind.as_str() {
        Some("audio/pcmu") => Format::Mulaw,
        Some("audio/pcma") => Format::Alaw,
        Some("audio/pcm") => Format::Pcm,
        None if kind.is_null() || kind.is_object() => Format::Pcm,
        name => {
            let valid = ["audio/pcm", "audio/pcmu", "audio/pcma"];
            return Err(Error::not_one_of(
                "audio.output.format.type",
                name.unwrap_or(&kind.to_string()),
                valid,
            ));
        }
    };
    let style = settings["instructions"]
        .as_str()
        .and_then(|prompt| prompt.split_once(STYLE_MARK))
        .map(|(_, style)| style.trim());
    let fields = [
        ("model", settings["model"].clone()),
        ("voice", output["voice"].clone()),
        ("speed", output["speed"].clone()),
        ("sample_rate", output["format"]["rate"].clone()),
        ("instructions", style.into()),
        ("extra_params", settings["extra_params"].clone()),
    ];
    let mut request = read_speech_fields(
        without_nulls(
            fields
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
        ),
        format,
    )?;
    encoding_of(&mut request).format = format;
    request.is_streamed = true;
    Ok(request)
}

/// The words of a conversation's item. Those of a system message are a prompt, and are not spoken.
pub fn words(item: &Value) -> Result<Vec<&str>> {
    let malformed = || {
        Error::invalid(
            "input",
            "must list messages whose `content` has only parts of the type \"input_text\"",
        )
    };
    let parts = item["content"]
        .as_array()
        .ok_or_else(malformed)?
        .iter()
        .filter(|_| item["role"] != "system");
    parts
        .map(|part| part["text"].as_str().ok_or_else(malformed))
        .collect()
}
