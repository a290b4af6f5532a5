//! One response of the Realtime protocol, and the events that report its progress.

use base64::prelude::*;
use descant_session::Summary;
use plugin_api::FinishReason;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::id::random_id;
use crate::json::Object;
use crate::memory::Charge;
use crate::reply::{Reply, ReplyEvent};
use crate::speech::review::verification_fields;
use crate::speech::summary::usage;

/// A message to the client, which gets its `event_id` when it is sent.
pub struct ServerEvent {
    /// The message's `type`.
    pub kind: &'static str,
    /// An object with the message's other fields.
    pub fields: Value,
}

impl ServerEvent {
    /// `fields` must be an object.
    pub fn new(kind: &'static str, fields: Value) -> Self {
        Self { kind, fields }
    }
}

/// A running response. Its output is one item, which has one part of audio.
pub struct RealtimeResponse {
    /// The id by which the client cancels the response.
    pub id: String,
    /// The request that makes the audio.
    pub reply: Reply,
    /// The text that is spoken, which is also the audio's transcript.
    pub text: String,
    item_id: String,
    /// Pays for the settings that the response was made with, which may hold a clip.
    _charge: Charge,
    /// The client's own value, sent back unchanged. Pipecat tells its responses apart by it.
    metadata: Value,
    /// Whether the output item has been announced.
    has_item: bool,
    warnings: Vec<String>,
    /// The fields that report what `verify` has found.
    verification: Object,
}

impl RealtimeResponse {
    /// A response with new ids, for a `reply` that speaks `text`.
    pub fn new(reply: Reply, text: String, metadata: Value, charge: Charge) -> Self {
        Self {
            id: random_id("resp_"),
            reply,
            text,
            item_id: random_id("item_"),
            _charge: charge,
            metadata,
            has_item: false,
            warnings: Vec::new(),
            verification: Object::new(),
        }
    }

    /// The response's first event.
    pub fn created(&self) -> ServerEvent {
        let response = self.response_json("in_progress");
        ServerEvent::new("response.created", json!({"response": response}))
    }

    /// The last events of a response that the client has cancelled.
    pub fn cancelled(&self) -> Vec<ServerEvent> {
        let details = json!({"type": "cancelled", "reason": "client_cancelled"});
        self.closing_events("cancelled", details, Value::Null)
    }

    /// Translates an event of the reply into the protocol's events.
    pub fn events_for(&mut self, event: Result<ReplyEvent, ApiError>) -> Vec<ServerEvent> {
        match event {
            Ok(ReplyEvent::FileStart(_)) => self.start_item(),
            Ok(ReplyEvent::Bytes(bytes)) => {
                let fields = json!({"delta": BASE64_STANDARD.encode(bytes)});
                vec![self.item_event("response.output_audio.delta", fields)]
            }
            Ok(ReplyEvent::Text(_) | ReplyEvent::FileEnd(_) | ReplyEvent::Words(_)) => Vec::new(),
            Ok(ReplyEvent::Done(summary)) => self.finish(&summary),
            Err(error) => {
                let details = json!({"type": "failed", "error": error.detail()});
                self.closing_events("failed", details, Value::Null)
            }
        }
    }

    fn start_item(&mut self) -> Vec<ServerEvent> {
        self.has_item = true;
        let item = json!({"item": self.item_json("in_progress")});
        let part = json!({"part": {"type": "audio", "transcript": ""}});
        let transcript = json!({"delta": self.text});
        vec![
            self.item_event("response.output_item.added", item),
            self.item_event("response.content_part.added", part),
            self.item_event("response.output_audio_transcript.delta", transcript),
        ]
    }

    fn finish(&mut self, summary: &Summary) -> Vec<ServerEvent> {
        self.warnings = summary.warnings.messages();
        self.verification = verification_fields(summary);
        let usage = usage(summary.finish);
        match summary.finish.reason {
            FinishReason::Stop => self.closing_events("completed", Value::Null, usage),
            FinishReason::Length => {
                let details = json!({"type": "incomplete", "reason": "max_output_tokens"});
                self.closing_events("incomplete", details, usage)
            }
        }
    }

    /// The events that end the item, if it has begun, and then the response.
    fn closing_events(&self, status: &str, details: Value, usage: Value) -> Vec<ServerEvent> {
        let mut response = self.response_json(status);
        response["status_details"] = details;
        response["usage"] = usage;
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.clone().into();
        }
        for (name, value) in &self.verification {
            response[name] = value.clone();
        }
        let mut events = Vec::new();
        if self.has_item {
            let item_status = if status == "completed" {
                "completed"
            } else {
                "incomplete"
            };
            let item = self.item_json(item_status);
            response["output"] = json!([item]);
            let transcript = json!({"transcript": self.text});
            let part = json!({"part": {"type": "audio", "transcript": self.text}});
            events.extend([
                self.item_event("response.output_audio.done", json!({})),
                self.item_event("response.output_audio_transcript.done", transcript),
                self.item_event("response.content_part.done", part),
                self.item_event("response.output_item.done", json!({"item": item})),
            ]);
        }
        events.push(ServerEvent::new(
            "response.done",
            json!({"response": response}),
        ));
        events
    }

    fn response_json(&self, status: &str) -> Value {
        json!({
            "object": "realtime.response",
            "id": self.id,
            "status": status,
            "status_details": null,
            "output": [],
            "output_modalities": ["audio"],
            "metadata": self.metadata,
            "usage": null,
        })
    }

    fn item_json(&self, status: &str) -> Value {
        let content = if status == "in_progress" {
            json!([])
        } else {
            json!([{"type": "output_audio", "transcript": self.text}])
        };
        json!({
            "id": self.item_id,
            "object": "realtime.item",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        })
    }

    /// An event with the fields that say which response, item and part it is about.
    fn item_event(&self, kind: &'static str, mut fields: Value) -> ServerEvent {
        fields["response_id"] = self.id.clone().into();
        fields["item_id"] = self.item_id.clone().into();
        fields["output_index"] = 0.into();
        fields["content_index"] = 0.into();
        ServerEvent::new(kind, fields)
    }
}
