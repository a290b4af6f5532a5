//! One response of a Realtime session, and the events that tell of it.

use base64::prelude::*;
use plugin_api::FinishReason;
use serde_json::{Value, json};

use crate::app::new_id;
use crate::body::Charge;
use crate::error::ApiError;
use crate::reply::{Reply, ReplyEvent};
use crate::speech::usage;

pub type Event = (&'static str, Value);

pub struct Response {
    pub id: String,
    pub reply: Reply,
    item_id: String,
    pub text: String,
    /// For the settings that the response was made with, which may hold a clip.
    _charge: Charge,
    /// Pipecat tells its responses apart by it.
    metadata: Value,
    has_begun: bool,
    warnings: Vec<String>,
}

impl Response {
    pub fn new(reply: Reply, text: String, metadata: Value, charge: Charge) -> Self {
        Self {
            id: new_id("resp_"),
            item_id: new_id("item_"),
            reply,
            text,
            _charge: charge,
            metadata,
            has_begun: false,
            warnings: Vec::new(),
        }
    }

    pub fn created(&self) -> Event {
        (
            "response.created",
            json!({"response": self.resource("in_progress")}),
        )
    }

    pub fn cancelled(&self) -> Vec<Event> {
        self.done(
            "cancelled",
            json!({"type": "cancelled", "reason": "client_cancelled"}),
            Value::Null,
        )
    }

    pub fn tell(&mut self, piece: Result<ReplyEvent, ApiError>) -> Vec<Event> {
        match piece {
            Ok(ReplyEvent::FileStart(_)) => {
                self.has_begun = true;
                vec![
                    (
                        "response.output_item.added",
                        self.about(json!({"item": self.item("in_progress")})),
                    ),
                    (
                        "response.content_part.added",
                        self.about(json!({"part": {"type": "audio", "transcript": ""}})),
                    ),
                    (
                        "response.output_audio_transcript.delta",
                        self.about(json!({"delta": self.text})),
                    ),
                ]
            }
            Ok(ReplyEvent::Bytes(bytes)) => {
                vec![(
                    "response.output_audio.delta",
                    self.about(json!({"delta": BASE64_STANDARD.encode(bytes)})),
                )]
            }
            Ok(ReplyEvent::Text(_) | ReplyEvent::FileEnd(_)) => Vec::new(),
            Ok(ReplyEvent::Done(summary)) => {
                self.warnings = summary.warnings.messages();
                match summary.finish.reason {
                    FinishReason::Stop => {
                        self.done("completed", Value::Null, usage(summary.finish))
                    }
                    FinishReason::Length => self.done(
                        "incomplete",
                        json!({"type": "incomplete", "reason": "max_output_tokens"}),
                        usage(summary.finish),
                    ),
                }
            }
            Err(error) => self.done(
                "failed",
                json!({"type": "failed", "error": error.detail()}),
                Value::Null,
            ),
        }
    }

    fn done(&self, status: &str, details: Value, usage: Value) -> Vec<Event> {
        let item = self.item(if status == "completed" {
            status
        } else {
            "incomplete"
        });
        let mut response = self.resource(status);
        (response["status_details"], response["usage"]) = (details, usage);
        response["output"] = self.has_begun.then(|| item.clone()).into_iter().collect();
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.clone().into();
        }
        let endings = [
            ("response.output_audio.done", json!({})),
            (
                "response.output_audio_transcript.done",
                json!({"transcript": self.text}),
            ),
            (
                "response.content_part.done",
                json!({"part": {"type": "audio", "transcript": self.text}}),
            ),
            ("response.output_item.done", json!({"item": item})),
        ];
        let endings = endings
            .into_iter()
            .filter(|_| self.has_begun)
            .map(|(kind, fields)| (kind, self.about(fields)));
        endings
            .chain([("response.done", json!({"response": response}))])
            .collect()
    }

    fn resource(&self, status: &str) -> Value {
        json!({
            "object": "realtime.response", "id": self.id, "status": status, "status_details": null, "output": [],
            "output_modalities": ["audio"], "metadata": self.metadata, "usage": null,
        })
    }

    fn item(&self, status: &str) -> Value {
        let content = (status != "in_progress")
            .then(|| json!({"type": "output_audio", "transcript": self.text}));
        json!({
            "id": self.item_id, "object": "realtime.item", "type": "message", "role": "assistant", "status": status,
            "content": Vec::from_iter(content),
        })
    }

    fn about(&self, mut fields: Value) -> Value {
        (fields["response_id"], fields["item_id"]) =
            (self.id.clone().into(), self.item_id.clone().into());
        (fields["output_index"], fields["content_index"]) = (0.into(), 0.into());
        fields
    }
}
