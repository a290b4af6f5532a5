//! Makes the engine's requests out of a session's settings.

use descant_session::request::{Conversation, Files, Recording, Split};
use descant_session::{Input, Request};
use plugin_api::chat::Author;
use plugin_api::transcription::TranscriptionTask;
use plugin_api::{Error, Result};
use serde_json::{Value, json};

use super::role::Role;
use super::settings::{not_one_of, read_format};
use crate::json::{Object, object_of};
use crate::speech::request::{encoding_of, read_speech_fields};
use crate::transcription::add_to_prompt;

/// Clients fill `instructions` with a prompt that tells a chat model to read the text out. Pipecat
/// adds the speaking style after these words, and only the style is for a speech model.
const STYLE_PREFIX: &str = "Delivery instructions: ";

/// Whether the settings ask for a spoken response, and not for text alone.
pub fn wants_audio(settings: &Value) -> bool {
    let modalities = settings["output_modalities"].as_array();
    modalities.is_none_or(|modalities| modalities.contains(&"audio".into()))
}

/// The request, with no text yet, for a response that reads its input aloud.
pub fn reading(settings: &Value) -> Result<Request> {
    if !wants_audio(settings) {
        let problem = "must be [\"audio\"]: this model only reads texts aloud";
        return Err(Error::invalid("output_modalities", problem));
    }
    let prompt = settings["instructions"].as_str().unwrap_or("");
    let style = prompt.split_once(STYLE_PREFIX);
    let fields = object_of([
        ("model", settings["model"].clone()),
        ("instructions", style.map(|(_, style)| style.trim()).into()),
    ]);
    streamed(settings, fields)
}

/// The request for a chat model's answer. Its conversation has only the instructions so far.
pub fn answer(settings: &Value, role: &Role) -> Result<Request> {
    let limit = match &settings["max_output_tokens"] {
        limit if limit == "inf" => Value::Null,
        limit if limit.is_null() || limit.as_u64() > Some(0) => limit.clone(),
        _ => {
            let problem = "must be a whole number above 0, or \"inf\"";
            return Err(Error::invalid("max_output_tokens", problem));
        }
    };
    let fields = object_of([
        ("model", role.model.as_str().into()),
        ("max_new_tokens", limit),
        ("temperature", settings["temperature"].clone()),
    ]);
    let mut request = streamed(settings, fields)?;
    // With a file for each clause, it is known when each clause is spoken.
    encoding_of(&mut request).files = Files::PerSegment;
    if request.split == Split::Auto {
        request.split = Split::Clause;
    }

    let mut conversation = Conversation::default();
    conversation.wants_audio = wants_audio(settings);
    if !conversation.wants_audio {
        request.encoding = None;
        request.voice = Default::default();
        request.options.speed = None;
    }
    if role.calls_tools {
        conversation.tool_fields = tool_fields(settings)?;
    }
    match &settings["instructions"] {
        Value::String(text) if text.trim().is_empty() => {}
        Value::String(text) => conversation.add_text(Author::System, text),
        Value::Null => {}
        _ => return Err(Error::invalid("instructions", "must be a string")),
    }
    request.input = Input::Chat(conversation);
    Ok(request)
}

/// The conversation of a request that [`answer`] has made.
pub fn conversation_of(request: &mut Request) -> &mut Conversation {
    match &mut request.input {
        Input::Chat(conversation) => conversation,
        _ => unreachable!("an answer's input is a conversation"),
    }
}

/// Adds the output's settings to `fields`. `extra_params` may hold any field of a speech request.
fn streamed(settings: &Value, mut fields: Object) -> Result<Request> {
    let output = &settings["audio"]["output"];
    let format = read_format("audio.output.format.type", &output["format"])?;
    fields.extend(object_of([
        ("voice", output["voice"].clone()),
        ("speed", output["speed"].clone()),
        ("sample_rate", output["format"]["rate"].clone()),
        ("extra_params", settings["extra_params"].clone()),
    ]));
    let mut request = read_speech_fields(fields, format)?;
    encoding_of(&mut request).format = format;
    request.is_streamed = true;
    Ok(request)
}

/// Respells the session's tools as chat completions spell them.
fn tool_fields(settings: &Value) -> Result<Object> {
    let malformed = || Error::invalid("tools", "must list functions, each of which has a `name`");
    let listed = match &settings["tools"] {
        Value::Null => &[][..],
        tools => tools.as_array().ok_or_else(malformed)?,
    };
    let mut tools = Vec::new();
    for tool in listed {
        if !tool["name"].is_string() {
            return Err(malformed());
        }
        let function = ["name", "description", "parameters"].map(|key| (key, tool[key].clone()));
        tools.push(json!({"type": "function", "function": object_of(function)}));
    }
    if tools.is_empty() {
        return Ok(Object::new());
    }

    let choices = ["auto", "none", "required"];
    let choice = match &settings["tool_choice"] {
        named if named["name"].is_string() => {
            json!({"type": "function", "function": {"name": named["name"]}})
        }
        choice if choice.is_null() || choices.iter().any(|known| choice == known) => choice.clone(),
        other => return Err(not_one_of("tool_choice", other, choices)),
    };
    Ok(object_of([
        ("tools", tools.into()),
        ("tool_choice", choice),
        (
            "parallel_tool_calls",
            settings["parallel_tool_calls"].clone(),
        ),
    ]))
}

/// The request for the text of one of the user's turns.
pub fn transcription(settings: &Value, recogniser: &str, recording: Recording) -> Result<Request> {
    let asked = &settings["audio"]["input"]["transcription"];
    let language = match asked["languages"].as_array().map(Vec::as_slice) {
        Some([only]) => only,
        _ => &asked["language"],
    };
    let mut fields = object_of([
        ("model", recogniser.into()),
        ("language", language.clone()),
        ("prompt", asked["prompt"].clone()),
    ]);
    let keywords: Vec<String> =
        serde_json::from_value(asked["keywords"].clone()).unwrap_or_default();
    add_to_prompt(&mut fields, &keywords);
    Request::transcription(recording, TranscriptionTask::Transcribe, false, fields)
}
