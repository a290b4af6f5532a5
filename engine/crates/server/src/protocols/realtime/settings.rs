//! The Realtime protocol's `session` object, which holds a connection's settings.

use descant_audio::Format;
use descant_session::Request;
use plugin_api::{Error, Result};
use serde_json::{Value, json};

use crate::json::object_of;
use crate::speech::request::{PCM_RATE, encoding_of, read_speech_fields};

/// Clients fill `instructions` with a prompt that tells a chat model to read the text out. Pipecat
/// adds the speaking style after these words, and only the style is for a speech model.
const STYLE_PREFIX: &str = "Delivery instructions: ";

/// The settings of a new connection.
pub fn defaults(id: &str, model_name: &str) -> Value {
    let pcm = json!({"type": "audio/pcm", "rate": PCM_RATE});
    json!({
        "type": "realtime",
        "object": "realtime.session",
        "id": id,
        "model": model_name,
        "output_modalities": ["audio"],
        "instructions": "",
        "tools": [],
        "tool_choice": "auto",
        "max_output_tokens": "inf",
        "audio": {
            "input": {"format": pcm, "turn_detection": null},
            "output": {"format": pcm, "voice": "default", "speed": 1.0},
        },
    })
}

/// A copy of `settings` with the fields of a `session.update` or a `response.create` merged in.
pub fn updated(settings: &Value, update: &Value) -> Result<Value> {
    let mut settings = settings.clone();
    merge(&mut settings, &with_current_names(update)?);
    Ok(settings)
}

/// Copies the settings that the protocol's beta spelt differently to their current places.
fn with_current_names(given: &Value) -> Result<Value> {
    let mut current = json!({"audio": {"output": {}}});
    let beta_format = &given["output_audio_format"];
    if !beta_format.is_null() {
        current["audio"]["output"]["format"] = json!({"type": current_format_name(beta_format)?});
    }
    for name in ["voice", "speed"] {
        if !given[name].is_null() {
            current["audio"]["output"][name] = given[name].clone();
        }
    }
    if !given["modalities"].is_null() {
        current["output_modalities"] = given["modalities"].clone();
    }
    merge(&mut current, given);
    Ok(current)
}

fn current_format_name(beta_name: &Value) -> Result<&'static str> {
    match beta_name.as_str() {
        Some("pcm16") => Ok("audio/pcm"),
        Some("g711_ulaw") => Ok("audio/pcmu"),
        Some("g711_alaw") => Ok("audio/pcma"),
        _ => Err(not_one_of(
            "output_audio_format",
            beta_name,
            ["pcm16", "g711_ulaw", "g711_alaw"],
        )),
    }
}

/// Objects are merged key by key, except a `format`, whose keys belong together. A null does not
/// erase an object.
fn merge(target: &mut Value, update: &Value) {
    match (target, update) {
        (Value::Object(target), Value::Object(update)) => {
            for (key, value) in update {
                if key != "format"
                    && let Some(old) = target.get_mut(key)
                {
                    merge(old, value);
                } else {
                    target.insert(key.clone(), value.clone());
                }
            }
        }
        (Value::Object(_), Value::Null) => {}
        (target, _) => *target = update.clone(),
    }
}

/// The streamed request, with no text yet, that `settings` describe. Their `extra_params` may hold
/// any field of a speech request.
pub fn speech_request(settings: &Value) -> Result<Request> {
    let output = &settings["audio"]["output"];
    if !output.is_object() {
        return Err(Error::invalid(
            "audio",
            "must be an object, and so must its `output`",
        ));
    }
    if let Some(modalities) = settings["output_modalities"].as_array()
        && !modalities.contains(&"audio".into())
    {
        let problem = "must be [\"audio\"]: this route reads texts out";
        return Err(Error::invalid("output_modalities", problem));
    }
    let format = read_format(&output["format"])?;
    let prompt = settings["instructions"].as_str().unwrap_or("");
    let style = prompt
        .split_once(STYLE_PREFIX)
        .map(|(_, style)| style.trim());
    let fields = object_of([
        ("model", settings["model"].clone()),
        ("voice", output["voice"].clone()),
        ("speed", output["speed"].clone()),
        ("sample_rate", output["format"]["rate"].clone()),
        ("instructions", style.into()),
        ("extra_params", settings["extra_params"].clone()),
    ]);
    let mut request = read_speech_fields(fields, format)?;
    encoding_of(&mut request).format = format;
    request.is_streamed = true;
    Ok(request)
}

/// A format is a media type, or an object whose `type` is one. The default is PCM.
fn read_format(format: &Value) -> Result<Format> {
    let media_type = format.get("type").unwrap_or(format);
    match media_type.as_str() {
        Some("audio/pcm") => Ok(Format::Pcm),
        Some("audio/pcmu") => Ok(Format::Mulaw),
        Some("audio/pcma") => Ok(Format::Alaw),
        None if media_type.is_null() || media_type.is_object() => Ok(Format::Pcm),
        _ => Err(not_one_of(
            "audio.output.format.type",
            media_type,
            ["audio/pcm", "audio/pcmu", "audio/pcma"],
        )),
    }
}

/// [`Error::not_one_of`] for a value that may not be a string.
fn not_one_of<const N: usize>(field: &str, given: &Value, valid: [&str; N]) -> Error {
    match given.as_str() {
        Some(name) => Error::not_one_of(field, name, valid),
        None => Error::not_one_of(field, &given.to_string(), valid),
    }
}
