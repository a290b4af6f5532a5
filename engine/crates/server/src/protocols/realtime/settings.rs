//! The Realtime protocol's `session` object, which holds a connection's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use descant_audio::{Format, TurnSettings};
use plugin_api::{Error, Result};
use serde_json::{Value, json};

use super::role::{Role, Task};
use crate::speech::request::PCM_RATE;

const G711_RATE: u32 = 8_000;
/// A small chat model otherwise answers at length, and in Markdown.
const DEFAULT_INSTRUCTIONS: &str = "You are a helpful voice assistant. Your replies are spoken \
    aloud, so answer in one or two short sentences of plain text.";
/// The objects that a null turns off.
const OPTIONAL_OBJECTS: [&str; 2] = ["turn_detection", "transcription"];

/// How a session takes audio.
#[derive(Clone, Copy, PartialEq)]
pub struct InputSettings {
    pub format: Format,
    pub rate: u32,
    /// `None` leaves it to the client to commit its turns.
    pub turn_detection: Option<TurnDetection>,
}

/// The protocol's `server_vad`.
#[derive(Clone, Copy, PartialEq)]
pub struct TurnDetection {
    pub turns: TurnSettings,
    /// The audio before the detected speech that belongs to its turn.
    pub prefix_padding: Duration,
    pub creates_response: bool,
    pub interrupts_response: bool,
}

/// The settings of a new connection that takes no audio.
pub fn defaults(id: &str) -> Value {
    let pcm = json!({"type": "audio/pcm", "rate": PCM_RATE});
    json!({
        "type": "realtime",
        "object": "realtime.session",
        "id": id,
        "model": null,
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

/// Changes the [`defaults`] that differ for a session which converses or transcribes.
pub fn add_defaults_of(role: &Role, settings: &mut Value) {
    let input = &mut settings["audio"]["input"];
    if role.takes_audio() {
        input["turn_detection"] = json!({"type": "server_vad"});
    }
    if let Some(recogniser) = &role.recogniser {
        input["transcription"] = json!({"model": recogniser});
    }
    if role.task == Task::Transcribe {
        settings["type"] = "transcription".into();
        return;
    }
    if !role.speaks {
        settings["output_modalities"] = json!(["text"]);
    }
    // A model that hears and speaks by itself has a system prompt of its own for that.
    if role.speaks && !role.hears() && settings["instructions"] == "" {
        settings["instructions"] = DEFAULT_INSTRUCTIONS.into();
    }
}

/// A copy of `settings` with the fields of a `session.update` or a `response.create` merged in.
pub fn updated(settings: &Value, update: &Value) -> Result<Value> {
    let mut settings = settings.clone();
    merge(&mut settings, &with_current_names(update)?);
    let audio = &settings["audio"];
    if !audio["input"].is_object() || !audio["output"].is_object() {
        let problem = "must be an object, and so must its `input` and its `output`";
        return Err(Error::invalid("audio", problem));
    }
    Ok(settings)
}

/// Copies the settings that the protocol's beta spelt differently to their current places.
fn with_current_names(given: &Value) -> Result<Value> {
    let mut current = json!({"audio": {"input": {}, "output": {}}});
    for (name, side) in [
        ("input_audio_format", "input"),
        ("output_audio_format", "output"),
    ] {
        if !given[name].is_null() {
            let media_type = current_format_name(name, &given[name])?;
            current["audio"][side]["format"] = json!({"type": media_type});
        }
    }
    for name in ["voice", "speed"] {
        if !given[name].is_null() {
            current["audio"]["output"][name] = given[name].clone();
        }
    }
    for (beta_name, name) in [
        ("turn_detection", "turn_detection"),
        ("input_audio_transcription", "transcription"),
    ] {
        if let Some(value) = given.get(beta_name) {
            current["audio"]["input"][name] = value.clone();
        }
    }
    for (beta_name, name) in [
        ("modalities", "output_modalities"),
        ("max_response_output_tokens", "max_output_tokens"),
    ] {
        if !given[beta_name].is_null() {
            current[name] = given[beta_name].clone();
        }
    }
    merge(&mut current, given);
    Ok(current)
}

fn current_format_name(field: &str, beta_name: &Value) -> Result<&'static str> {
    match beta_name.as_str() {
        Some("pcm16") => Ok("audio/pcm"),
        Some("g711_ulaw") => Ok("audio/pcmu"),
        Some("g711_alaw") => Ok("audio/pcma"),
        _ => Err(not_one_of(
            field,
            beta_name,
            ["pcm16", "g711_ulaw", "g711_alaw"],
        )),
    }
}

/// Objects are merged key by key, except those whose keys belong together. A null erases no object
/// but an optional one.
fn merge(target: &mut Value, update: &Value) {
    match (target, update) {
        (Value::Object(target), Value::Object(update)) => {
            for (key, value) in update {
                let is_whole = matches!(key.as_str(), "format" | "tool_choice" | "truncation");
                let is_erased = value.is_null() && OPTIONAL_OBJECTS.contains(&key.as_str());
                match target.get_mut(key) {
                    Some(old) if !is_whole && !is_erased => merge(old, value),
                    _ => {
                        target.insert(key.clone(), value.clone());
                    }
                }
            }
        }
        (Value::Object(_), Value::Null) => {}
        (target, _) => *target = update.clone(),
    }
}

/// Reads `audio.input`, and rewrites it to say what the server really does.
pub fn settle_input(settings: &mut Value) -> Result<InputSettings> {
    let input = &mut settings["audio"]["input"];
    let format = read_format("audio.input.format.type", &input["format"])?;
    let rate = if format == Format::Pcm {
        let rate = &input["format"]["rate"];
        let rate = read_number("audio.input.format.rate", rate, 8_000.0..=192_000.0)?;
        rate.map_or(PCM_RATE, |rate| rate as u32)
    } else {
        G711_RATE
    };
    input["noise_reduction"] = Value::Null;
    let turn_detection = match &mut input["turn_detection"] {
        Value::Null => None,
        given => Some(settle_turn_detection(given)?),
    };
    Ok(InputSettings {
        format,
        rate,
        turn_detection,
    })
}

fn settle_turn_detection(given: &mut Value) -> Result<TurnDetection> {
    const FIELD: &str = "audio.input.turn_detection";
    if !given.is_object() {
        return Err(Error::invalid(FIELD, "must be an object, or null"));
    }
    let kinds = ["server_vad", "semantic_vad"];
    let kind = &given["type"];
    if !kind.is_null() && !kinds.iter().any(|known| kind == known) {
        return Err(not_one_of(&format!("{FIELD}.type"), kind, kinds));
    }
    let number =
        |name: &str, max: f64| read_number(&format!("{FIELD}.{name}"), &given[name], 0.0..=max);
    let flag = |name: &str| match given[name] {
        Value::Null => Ok(true),
        Value::Bool(flag) => Ok(flag),
        _ => Err(Error::invalid(
            &format!("{FIELD}.{name}"),
            "must be true or false",
        )),
    };
    let threshold = number("threshold", 1.0)?.unwrap_or(0.5);
    let padding_ms = number("prefix_padding_ms", 5_000.0)?.unwrap_or(300.0) as u64;
    let silence_ms = number("silence_duration_ms", 60_000.0)?.unwrap_or(500.0) as u64;
    let detection = TurnDetection {
        turns: TurnSettings {
            threshold: threshold as f32,
            silence: Duration::from_millis(silence_ms),
        },
        prefix_padding: Duration::from_millis(padding_ms),
        creates_response: flag("create_response")?,
        interrupts_response: flag("interrupt_response")?,
    };
    *given = json!({
        "type": "server_vad",
        "threshold": threshold,
        "prefix_padding_ms": padding_ms,
        "silence_duration_ms": silence_ms,
        "create_response": detection.creates_response,
        "interrupt_response": detection.interrupts_response,
        "idle_timeout_ms": null,
    });
    Ok(detection)
}

/// A number within `range`, or `None` for a null.
pub fn read_number(field: &str, given: &Value, range: RangeInclusive<f64>) -> Result<Option<f64>> {
    match given.as_f64() {
        Some(number) if range.contains(&number) => Ok(Some(number)),
        None if given.is_null() => Ok(None),
        _ => {
            let problem = format!("must be a number from {} to {}", range.start(), range.end());
            Err(Error::invalid(field, problem))
        }
    }
}

/// A format is a media type, or an object whose `type` is one. The default is PCM.
pub fn read_format(field: &str, format: &Value) -> Result<Format> {
    let media_type = format.get("type").unwrap_or(format);
    match media_type.as_str() {
        Some("audio/pcm") => Ok(Format::Pcm),
        Some("audio/pcmu") => Ok(Format::Mulaw),
        Some("audio/pcma") => Ok(Format::Alaw),
        None if media_type.is_null() || media_type.is_object() => Ok(Format::Pcm),
        _ => Err(not_one_of(
            field,
            media_type,
            ["audio/pcm", "audio/pcmu", "audio/pcma"],
        )),
    }
}

/// [`Error::not_one_of`] for a value that may not be a string.
pub fn not_one_of<const N: usize>(field: &str, given: &Value, valid: [&str; N]) -> Error {
    match given.as_str() {
        Some(name) => Error::not_one_of(field, name, valid),
        None => Error::not_one_of(field, &given.to_string(), valid),
    }
}
