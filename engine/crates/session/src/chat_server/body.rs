//! Writes a request for a chat server, in the format of OpenAI's chat completions.

use descant_config::ChatServerConfig;
use plugin_api::chat::Author;
use plugin_api::{Error, Result};
use serde_json::{Value as Json, json};

use crate::request::{Input, MessageRequest, PartRequest, Request, ToolCall};

/// The request fields that go to a chat server as they are.
pub(crate) const FORWARDED_FIELDS: [&str; 5] = [
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "stop",
];

/// Makes the body out of the chat's part of `request`, and removes that part from `request`.
pub fn take_from(request: &mut Request, config: &ChatServerConfig) -> Result<Json> {
    let Input::Chat(conversation) = std::mem::take(&mut request.input) else {
        unreachable!("only a chat is given to a chat server");
    };
    let mut messages = Vec::new();
    for message in &conversation.messages {
        add_message(message, &mut messages)?;
    }

    let mut body = json!({"stream_options": {"include_usage": true}});
    for (name, value) in &config.options {
        body[name] = value.clone();
    }
    body["model"] = config.model.as_str().into();
    body["messages"] = messages.into();
    body["stream"] = true.into();
    for name in FORWARDED_FIELDS {
        if let Some(value) = request.plugin_fields.remove(name) {
            body[name] = value;
        }
    }
    if let Some(seed) = request.options.seed {
        body["seed"] = seed.into();
    }
    if let Some(limit) = request.options.max_new_tokens.take() {
        body["max_tokens"] = limit.into();
    }
    request.options.ignore_eos = None;
    for (name, value) in conversation.tool_fields {
        body[name] = value;
    }
    Ok(body)
}

/// Adds a message, and after it the result of each tool that it has called.
fn add_message(message: &MessageRequest, messages: &mut Vec<Json>) -> Result<()> {
    let role = match message.author {
        Author::System => "system",
        Author::User => "user",
        Author::Assistant => "assistant",
    };
    let mut content = String::new();
    for part in &message.parts {
        match part {
            PartRequest::Text(text) => content += text,
            PartRequest::Media { field, .. } => {
                return Err(Error::invalid(
                    field,
                    "is not text, and this model takes only text",
                ));
            }
        }
    }
    let mut fields = json!({"role": role, "content": content});
    if !message.tool_uses.is_empty() {
        let calls = message.tool_uses.iter().map(|(call, _)| call_json(call));
        fields["tool_calls"] = calls.collect();
    }
    messages.push(fields);
    for (call, output) in &message.tool_uses {
        messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": output}));
    }
    Ok(())
}

fn call_json(call: &ToolCall) -> Json {
    json!({
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": call.arguments},
    })
}
