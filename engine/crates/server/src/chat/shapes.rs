//! A chat reply's JSON, whole or in chunks, as OpenAI or as vLLM-Omni lays it out.

use std::time::SystemTime;

use base64::prelude::*;
use descant_session::{AudioHeader, Model, Summary};
use serde_json::{Value, json};

use super::request::ReplyStyle;
use crate::speech::review::add_review;
use crate::transcripts::Transcripts;

/// Clients require an expiry date. A transcript is in fact kept until newer ones push it out.
const AUDIO_LIFETIME_SECONDS: u64 = 3600;

/// Writes the JSON of one reply.
pub struct Writer {
    style: ReplyStyle,
    id: String,
    model_name: String,
    created: u64,
}

impl Writer {
    pub fn new(id: String, model: &Model, style: ReplyStyle) -> Self {
        let created = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs());
        Self {
            style,
            id,
            model_name: model.name.clone(),
            created,
        }
    }

    /// Keeps the words of a reply that was spoken, for the client's next turn.
    pub fn keep_transcript(&self, transcripts: &Transcripts, text: &str) {
        if self.style.audio_format.is_some() {
            transcripts.insert(self.audio_id(), text);
        }
    }

    /// A whole reply. `data` stands for the base64 of its audio file, which `header` describes.
    pub fn completion(
        &self,
        text: &str,
        data: Value,
        header: Option<&AudioHeader>,
        summary: &Summary,
    ) -> Value {
        let content = if self.has_transcript() {
            None
        } else {
            Some(text)
        };
        let mut choice = json!({
            "index": 0,
            "message": {"role": "assistant", "content": content},
            "logprobs": null,
            "finish_reason": summary.finish.reason.name(),
        });
        if let Some(format) = self.style.audio_format {
            choice["message"]["audio"] = json!({
                "id": self.audio_id(),
                "data": data,
                "expires_at": self.expires_at(),
                "transcript": if self.has_transcript() { text } else { "" },
            });
            if !self.style.is_openai {
                let file_rate = header.map_or(summary.sample_rate, |header| header.sample_rate);
                let frames = (summary.samples as u64 * u64::from(file_rate))
                    .div_ceil(summary.sample_rate.into());
                choice["audio_metadata"] = json!({
                    "format": format.name(),
                    "sample_rate_hz": file_rate,
                    "frame_count": frames,
                    "channels": 1,
                });
            }
        }
        let mut completion = self.envelope("chat.completion", json!([choice]));
        completion["usage"] = usage(summary);
        add_review(&mut completion, summary);
        completion
    }

    /// A stream's first chunk. No other has the audio's id, since clients join the strings of all
    /// deltas.
    pub fn opening(&self) -> Value {
        let delta = if self.has_transcript() {
            let audio = json!({"id": self.audio_id(), "transcript": "", "data": ""});
            json!({"role": "assistant", "audio": audio})
        } else {
            json!({"role": "assistant", "content": ""})
        };
        self.chunk("text", delta, None)
    }

    pub fn text_chunk(&self, text: &str) -> Value {
        let delta = if self.has_transcript() {
            json!({"audio": {"transcript": text}})
        } else {
            json!({"content": text})
        };
        self.chunk("text", delta, None)
    }

    pub fn audio_chunk(&self, bytes: &[u8]) -> Value {
        let data = BASE64_STANDARD.encode(bytes);
        let delta = if self.style.is_openai {
            json!({"audio": {"data": data}})
        } else {
            json!({"content": data})
        };
        self.chunk("audio", delta, None)
    }

    /// A stream's last chunks: its finish reason, and its usage if the client asked for that.
    pub fn closing(&self, summary: &Summary) -> Vec<Value> {
        let delta = if self.has_transcript() {
            json!({"audio": {"expires_at": self.expires_at()}})
        } else {
            json!({})
        };
        let mut last = self.chunk("text", delta, Some(summary.finish.reason.name()));
        add_review(&mut last, summary);
        let mut chunks = vec![last];
        if self.style.streams_usage {
            let mut usage_chunk = self.envelope("chat.completion.chunk", json!([]));
            usage_chunk["usage"] = usage(summary);
            chunks.push(usage_chunk);
        }
        chunks
    }

    fn chunk(&self, modality: &str, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice =
            json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        let mut chunk = self.envelope("chat.completion.chunk", json!([choice]));
        if !self.style.is_openai {
            chunk["modality"] = modality.into();
        }
        chunk
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({
            "id": format!("chatcmpl-{}", self.id),
            "object": object,
            "created": self.created,
            "model": self.model_name,
            "choices": choices,
        })
    }

    /// OpenAI puts a spoken reply's words beside its audio, and not in `content`.
    fn has_transcript(&self) -> bool {
        self.style.is_openai && self.style.audio_format.is_some()
    }

    fn audio_id(&self) -> String {
        format!("audio_{}", self.id)
    }

    fn expires_at(&self) -> u64 {
        self.created + AUDIO_LIFETIME_SECONDS
    }
}

/// As at OpenAI, the audio's tokens are a part of the completion's.
fn usage(summary: &Summary) -> Value {
    let prompt_tokens = summary.finish.input_tokens;
    let text_tokens = summary.finish.output_tokens;
    let audio_tokens = summary.audio_frames;
    json!({
        "prompt_tokens": prompt_tokens,
        "completion_tokens": text_tokens + audio_tokens,
        "total_tokens": prompt_tokens + text_tokens + audio_tokens,
        "completion_tokens_details": {"text_tokens": text_tokens, "audio_tokens": audio_tokens},
    })
}
