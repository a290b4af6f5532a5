//! A chat reply's JSON, whole or in chunks, as OpenAI or as vLLM-Omni lays it out.

use std::time::SystemTime;

use base64::prelude::*;
use descant_media::wav::{Format, pcm16};
use descant_runtime::Model;
use plugin_api::Finish;
use serde_json::{Value, json};

use super::request::Wishes;

/// Clients require a date. A transcript is in fact kept until newer ones push it out.
const AUDIO_LIFETIME_SECONDS: u64 = 3600;

pub struct Writer {
    pub wishes: Wishes,
    /// So far.
    pub text: String,
    id: String,
    model: String,
    created: u64,
    rate: u32,
    has_sent_audio: bool,
}

impl Writer {
    pub fn new(id: String, model: &Model, wishes: Wishes) -> Self {
        let created = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        let (model, rate) = (model.name.clone(), model.offer().sample_rate);
        Self { wishes, text: String::new(), id, model, created, rate, has_sent_audio: false }
    }

    fn audio_id(&self) -> String {
        format!("audio_{}", self.id)
    }

    /// The audio's id and its transcript, if it has audio.
    pub fn spoken(&self) -> Option<(String, String)> {
        self.wishes.audio.map(|_| (self.audio_id(), self.text.clone()))
    }

    /// OpenAI puts a spoken reply's words beside its audio, and not in `content`.
    fn has_transcript(&self) -> bool {
        self.wishes.is_openai && self.wishes.audio.is_some()
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": format!("chatcmpl-{}", self.id), "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    pub fn completion(&self, samples: &[f32], finish: Finish, audio_tokens: usize) -> Value {
        let (content, transcript) = if self.has_transcript() { (None, &*self.text) } else { (Some(&self.text), "") };
        let message = json!({"role": "assistant", "content": content});
        let mut choice =
            json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish.reason.name()});
        if let Some(format) = self.wishes.audio {
            let file = if samples.is_empty() { Vec::new() } else { format.file(self.rate, &pcm16(samples)) };
            choice["message"]["audio"] = json!({"id": self.audio_id(), "data": BASE64_STANDARD.encode(file),
                "expires_at": self.created + AUDIO_LIFETIME_SECONDS, "transcript": transcript});
            if !self.wishes.is_openai {
                let name = if matches!(format, Format::Wav) { "wav" } else { "pcm" };
                choice["audio_metadata"] =
                    json!({"format": name, "sample_rate_hz": self.rate, "frame_count": samples.len(), "channels": 1});
            }
        }
        let mut completion = self.envelope("chat.completion", json!([choice]));
        completion["usage"] = usage(finish, audio_tokens);
        completion
    }

    fn chunk(&self, modality: &str, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        let mut chunk = self.envelope("chat.completion.chunk", json!([choice]));
        if !self.wishes.is_openai {
            chunk["modality"] = modality.into();
        }
        chunk
    }

    /// Only it has the audio's id, since clients join the strings of all deltas.
    pub fn opening(&self) -> Value {
        let delta = match self.has_transcript() {
            true => json!({"role": "assistant", "audio": {"id": self.audio_id(), "transcript": "", "data": ""}}),
            false => json!({"role": "assistant", "content": ""}),
        };
        self.chunk("text", delta, None)
    }

    pub fn more_text(&mut self, text: String) -> Value {
        self.text += &text;
        self.chunk(
            "text",
            if self.has_transcript() { json!({"audio": {"transcript": text}}) } else { json!({"content": text}) },
            None,
        )
    }

    /// OpenAI's pieces join into one file. Each of vLLM-Omni's is a file of its own.
    pub fn more_audio(&mut self, samples: &[f32]) -> Value {
        let (format, pcm) = (self.wishes.audio.unwrap_or(Format::Pcm), pcm16(samples));
        let delta = match (self.wishes.is_openai, std::mem::replace(&mut self.has_sent_audio, true)) {
            (true, true) => json!({"audio": {"data": BASE64_STANDARD.encode(pcm)}}),
            (true, false) => {
                json!({"audio": {"data": BASE64_STANDARD.encode([format.preamble(self.rate, None), pcm].concat())}})
            }
            (false, _) => json!({"content": BASE64_STANDARD.encode(format.file(self.rate, &pcm))}),
        };
        self.chunk("audio", delta, None)
    }

    pub fn closing(&self, finish: Finish, audio_tokens: usize) -> Vec<Value> {
        let expiry = json!({"audio": {"expires_at": self.created + AUDIO_LIFETIME_SECONDS}});
        let mut chunks = vec![self.chunk(
            "text",
            if self.has_transcript() { expiry } else { json!({}) },
            Some(finish.reason.name()),
        )];
        if self.wishes.streams_usage {
            chunks.push(self.envelope("chat.completion.chunk", json!([])));
            chunks[1]["usage"] = usage(finish, audio_tokens);
        }
        chunks
    }
}

/// As at OpenAI, the audio's tokens are a part of the completion's.
fn usage(Finish { input_tokens, output_tokens, .. }: Finish, audio_tokens: usize) -> Value {
    json!({
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens + audio_tokens,
        "total_tokens": input_tokens + output_tokens + audio_tokens,
        "completion_tokens_details": {"text_tokens": output_tokens, "audio_tokens": audio_tokens},
    })
}
