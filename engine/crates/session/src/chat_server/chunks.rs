//! Gathers the chunks of a streamed chat completion.

use plugin_api::{Finish, FinishReason};
use serde_json::Value as Json;

use crate::request::ToolCall;

/// What a chat server gives a session.
pub(crate) enum ServerOutput {
    /// More of the reply.
    Text(String),
    /// The last output, with the tools that the model calls.
    Done(Finish, Vec<ToolCall>),
}

/// What the chunks so far have said, apart from their text.
#[derive(Default)]
pub struct Chunks {
    finish: Finish,
    has_finish_reason: bool,
    /// Each call with the `index` under which more of it may come.
    calls: Vec<(Json, ToolCall)>,
}

impl Chunks {
    /// Takes in a chunk, and gives its text. A model's reasoning is not a part of that.
    pub fn add<'a>(&mut self, chunk: &'a Json) -> &'a str {
        let count = |name: &str| chunk["usage"][name].as_u64().map(|count| count as usize);
        self.finish.input_tokens = count("prompt_tokens").unwrap_or(self.finish.input_tokens);
        self.finish.output_tokens = count("completion_tokens").unwrap_or(self.finish.output_tokens);

        let choice = &chunk["choices"][0];
        match text_of(&choice["finish_reason"]) {
            "" => {}
            reason => {
                self.has_finish_reason = true;
                if reason == "length" {
                    self.finish.reason = FinishReason::Length;
                }
            }
        }
        for piece in choice["delta"]["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
        {
            self.add_to_call(piece);
        }
        text_of(&choice["delta"]["content"])
    }

    /// Whether the server has said why the reply ends.
    pub fn has_finish_reason(&self) -> bool {
        self.has_finish_reason
    }

    /// The reply's last output.
    pub fn finish(self) -> ServerOutput {
        // The arguments of a call that a limit has cut are not fit to be used.
        if self.finish.reason == FinishReason::Length {
            return ServerOutput::Done(self.finish, Vec::new());
        }
        let mut calls = Vec::new();
        for (_, mut call) in self.calls {
            if call.id.is_empty() {
                call.id = format!("call_{:016x}", fastrand::u64(..));
            }
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".into();
            }
            calls.push(call);
        }
        ServerOutput::Done(self.finish, calls)
    }

    /// Some servers give every call the same index, so a new id also starts a new call.
    fn add_to_call(&mut self, piece: &Json) {
        let id = text_of(&piece["id"]);
        let is_continued = |(index, call): &(Json, ToolCall)| {
            *index == piece["index"] && (id.is_empty() || id == call.id)
        };
        let position = self.calls.iter().rposition(is_continued);
        let position = position.unwrap_or_else(|| {
            let call = ToolCall {
                id: id.into(),
                ..ToolCall::default()
            };
            self.calls.push((piece["index"].clone(), call));
            self.calls.len() - 1
        });
        let (_, call) = &mut self.calls[position];
        if call.name.is_empty() {
            call.name = text_of(&piece["function"]["name"]).into();
        }
        call.arguments += text_of(&piece["function"]["arguments"]);
    }
}

fn text_of(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}
