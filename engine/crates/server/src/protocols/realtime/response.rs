//! One response of the Realtime protocol, and the events that report its progress.
//!
//! A response's output is at most one message, which has one part, and then any calls of tools.

use std::time::{Duration, Instant};

use base64::prelude::*;
use descant_audio::Format;
use descant_session::request::{Split, ToolCall};
use descant_session::{AudioHeader, Input, Request, Summary};
use plugin_api::FinishReason;
use plugin_api::chat::Author;
use serde_json::{Value, json};

use super::events::Events;
use super::history::History;
use super::item::{Body, Item};
use super::timeline::Timeline;
use crate::error::ApiError;
use crate::id::random_id;
use crate::json::Object;
use crate::memory::Charge;
use crate::reply::ReplyEvent;
use crate::speech::review::verification_fields;
use crate::speech::summary::usage;

pub struct RealtimeResponse {
    /// The id by which the client cancels the response.
    pub id: String,
    /// The id of the response's message.
    pub item_id: String,
    /// The response's output goes into the conversation.
    pub is_in_conversation: bool,
    /// The conversation's item that the next output follows. If it is gone, the output goes last.
    pub follows: Option<String>,
    /// What the client is told at the end.
    pub warnings: Vec<String>,
    /// Pays for the settings that the response was made with, which may hold a clip.
    pub charge: Charge,
    /// The client's own value, sent back unchanged. Pipecat tells its responses apart by it.
    metadata: Value,
    /// The text that is read aloud, or as much of a chat model's answer as is known.
    text: String,
    is_reading: bool,
    /// `None` for a response of text alone.
    audio: Option<Audio>,
    /// Whether the message has been announced.
    has_message: bool,
    /// The items that are done.
    output: Vec<Value>,
    /// The fields that report what `verify` has found.
    verification: Object,
}

struct Audio {
    format: Format,
    /// Known from the first file on.
    sample_rate: u32,
    /// Each file is a segment whose whole text is known when the file starts.
    is_segmented: bool,
    timeline: Timeline,
}

/// What a response writes to.
pub struct Outlets<'a> {
    pub events: &'a mut Events,
    pub history: &'a mut History,
}

impl RealtimeResponse {
    /// A response with new ids, outside the conversation, for what `request` will give.
    pub fn new(request: &Request, metadata: Value, charge: Charge) -> Self {
        let text = match &request.input {
            Input::Text(text) => Some(text.clone()),
            _ => None,
        };
        Self {
            id: random_id("resp_"),
            item_id: random_id("item_"),
            is_in_conversation: false,
            follows: None,
            warnings: Vec::new(),
            charge,
            metadata,
            is_reading: text.is_some(),
            text: text.unwrap_or_default(),
            audio: request.encoding.map(|encoding| Audio {
                format: encoding.format,
                sample_rate: 1,
                is_segmented: matches!(request.split, Split::Clause | Split::Sentence),
                timeline: Timeline::default(),
            }),
            has_message: false,
            output: Vec::new(),
            verification: Object::new(),
        }
    }

    /// The characters that the client has given this response to read aloud.
    pub fn characters_to_read(&self) -> usize {
        if self.is_reading {
            self.text.chars().count()
        } else {
            0
        }
    }

    /// Sends the response's first event.
    pub fn announce(&self, events: &mut Events) {
        let response = self.to_json("in_progress");
        events.push("response.created", json!({"response": response}));
    }

    /// Translates an event of the reply into the protocol's events.
    pub fn on_event(&mut self, event: Result<ReplyEvent, ApiError>, out: &mut Outlets) {
        match event {
            Ok(ReplyEvent::Text(text)) => self.add_text(&text, out),
            Ok(ReplyEvent::FileStart(header)) => self.start_segment(&header, out),
            Ok(ReplyEvent::Bytes(bytes)) => self.add_audio(&bytes, out.events),
            Ok(ReplyEvent::FileEnd(_)) => {
                if let Some(audio) = &mut self.audio {
                    audio.timeline.end_segment();
                }
            }
            Ok(ReplyEvent::Words(_)) => {}
            Ok(ReplyEvent::Done(summary)) => self.finish(summary, out),
            Err(error) => {
                // The client goes on to play all the audio that it has.
                let played = self.audio.as_ref().map(|audio| audio.timeline.length());
                self.end_message("incomplete", played, out);
                let details = json!({"type": "failed", "error": error.detail()});
                self.end("failed", details, Value::Null, out.events);
            }
        }
    }

    /// Sends the last events of a response that is stopped for this `reason`. Its message keeps the
    /// words that the client can have played by now.
    pub fn cancel(mut self, reason: &str, out: &mut Outlets) {
        let audio = self.audio.as_ref();
        let played = audio.map(|audio| audio.timeline.played(Instant::now()));
        self.end_message("incomplete", played, out);
        let details = json!({"type": "cancelled", "reason": reason});
        self.end("cancelled", details, Value::Null, out.events);
    }

    fn add_text(&mut self, text: &str, out: &mut Outlets) {
        // A model may write a line break and then call a tool, which makes no message.
        let text = if self.text.is_empty() {
            text.trim_start()
        } else {
            text
        };
        if text.is_empty() {
            return;
        }
        self.start_message(out);
        self.text += text;
        self.send_text(text, out.events);
    }

    fn send_text(&self, text: &str, events: &mut Events) {
        let kind = match self.audio {
            Some(_) => "response.output_audio_transcript.delta",
            None => "response.output_text.delta",
        };
        events.push(kind, self.about_part(json!({"delta": text})));
    }

    fn start_segment(&mut self, header: &AudioHeader, out: &mut Outlets) {
        self.start_message(out);
        if let Some(audio) = &mut self.audio {
            audio.sample_rate = header.sample_rate;
            let text = if audio.is_segmented {
                &header.text[..]
            } else {
                ""
            };
            audio.timeline.start_segment(text);
        }
    }

    fn add_audio(&mut self, bytes: &[u8], events: &mut Events) {
        if let Some(audio) = &mut self.audio {
            let sample_bytes = if audio.format == Format::Pcm { 2 } else { 1 };
            let samples = (bytes.len() / sample_bytes) as u64;
            let length = Duration::from_secs(samples) / audio.sample_rate;
            audio.timeline.add_audio(length, Instant::now());
        }
        let fields = json!({"delta": BASE64_STANDARD.encode(bytes)});
        events.push("response.output_audio.delta", self.about_part(fields));
    }

    /// Announces the message, unless that has been done.
    fn start_message(&mut self, out: &mut Outlets) {
        if self.has_message {
            return;
        }
        self.has_message = true;
        self.start_item(self.message("in_progress", None), out);
        let part = json!({"part": self.part("")});
        out.events
            .push("response.content_part.added", self.about_part(part));
        if self.is_reading {
            self.send_text(&self.text, out.events);
        }
    }

    /// `played` is how much of the audio the client hears, if that is not all of the text's.
    fn end_message(&mut self, status: &'static str, played: Option<Duration>, out: &mut Outlets) {
        if !self.has_message {
            return;
        }
        let message = self.message(status, played.filter(|_| !self.is_reading));
        let text = message.text();
        if self.audio.is_some() {
            let transcript = self.about_part(json!({"transcript": text}));
            out.events
                .push("response.output_audio.done", self.about_part(json!({})));
            out.events
                .push("response.output_audio_transcript.done", transcript);
        } else {
            let fields = self.about_part(json!({"text": text}));
            out.events.push("response.output_text.done", fields);
        }
        let part = self.about_part(json!({"part": self.part(text)}));
        out.events.push("response.content_part.done", part);
        self.end_item(message, out);
    }

    fn add_call(&mut self, call: ToolCall, out: &mut Outlets) {
        let item = Item::new(Body::Call(call.clone()));
        let without_arguments = Body::Call(ToolCall {
            arguments: String::new(),
            ..call.clone()
        });
        let started = Item {
            id: item.id.clone(),
            status: "in_progress",
            body: without_arguments,
        };
        self.start_item(started, out);
        let delta = json!({"call_id": call.id, "delta": call.arguments});
        let delta = self.about_item(&item.id, delta);
        out.events
            .push("response.function_call_arguments.delta", delta);
        let done = json!({"call_id": call.id, "name": call.name, "arguments": call.arguments});
        let done = self.about_item(&item.id, done);
        out.events
            .push("response.function_call_arguments.done", done);
        self.end_item(item, out);
    }

    fn start_item(&mut self, item: Item, out: &mut Outlets) {
        let fields = item.to_json();
        let added = self.about_item(&item.id, json!({"item": fields}));
        out.events.push("response.output_item.added", added);
        if !self.is_in_conversation {
            return;
        }
        let history = &mut *out.history;
        let previous = self.follows.as_ref().and_then(|id| history.position(id));
        let position = previous.map_or(history.items().len(), |previous| previous + 1);
        self.follows = Some(item.id.clone());
        history.insert_output(position, item);
        out.events.push_item(
            "conversation.item.added",
            &fields,
            history.id_before(position),
        );
    }

    fn end_item(&mut self, item: Item, out: &mut Outlets) {
        let fields = item.to_json();
        let done = self.about_item(&item.id, json!({"item": fields}));
        out.events.push("response.output_item.done", done);
        if let Some(position) = out.history.position(&item.id) {
            out.history.change(position, |old| *old = item);
            let previous = out.history.id_before(position);
            out.events
                .push_item("conversation.item.done", &fields, previous);
        }
        self.output.push(fields);
    }

    fn finish(&mut self, summary: Summary, out: &mut Outlets) {
        self.warnings.extend(summary.warnings.messages());
        self.verification = verification_fields(&summary);
        let (status, details) = match summary.finish.reason {
            FinishReason::Stop => ("completed", Value::Null),
            FinishReason::Length => {
                let details = json!({"type": "incomplete", "reason": "max_output_tokens"});
                ("incomplete", details)
            }
        };
        self.end_message(status, None, out);
        for call in summary.tool_calls {
            self.add_call(call, out);
        }
        self.end(status, details, usage(summary.finish), out.events);
    }

    fn end(&self, status: &str, details: Value, usage: Value, events: &mut Events) {
        let mut response = self.to_json(status);
        response["status_details"] = details;
        response["usage"] = usage;
        if !self.warnings.is_empty() {
            response["warnings"] = self.warnings.clone().into();
        }
        for (name, value) in &self.verification {
            response[name] = value.clone();
        }
        events.push("response.done", json!({"response": response}));
    }

    fn to_json(&self, status: &str) -> Value {
        let modality = if self.audio.is_some() {
            "audio"
        } else {
            "text"
        };
        json!({
            "object": "realtime.response",
            "id": self.id,
            "status": status,
            "status_details": null,
            "output": self.output,
            "output_modalities": [modality],
            "metadata": self.metadata,
            "usage": null,
        })
    }

    fn message(&self, status: &'static str, played: Option<Duration>) -> Item {
        let text = self.text.clone();
        let body = match &self.audio {
            Some(audio) => Body::Speech {
                text,
                timeline: audio.timeline.clone(),
                played,
            },
            None => Body::Text(Author::Assistant, text),
        };
        Item {
            id: self.item_id.clone(),
            status,
            body,
        }
    }

    fn part(&self, text: &str) -> Value {
        match self.audio {
            Some(_) => json!({"type": "audio", "transcript": text}),
            None => json!({"type": "text", "text": text}),
        }
    }

    /// Adds the fields that say which response and item an event is about.
    fn about_item(&self, item_id: &str, mut fields: Value) -> Value {
        fields["response_id"] = self.id.as_str().into();
        fields["item_id"] = item_id.into();
        fields["output_index"] = self.output.len().into();
        fields
    }

    /// As [`Self::about_item`], for an event about the message's one part.
    fn about_part(&self, mut fields: Value) -> Value {
        fields["content_index"] = 0.into();
        self.about_item(&self.item_id, fields)
    }
}
