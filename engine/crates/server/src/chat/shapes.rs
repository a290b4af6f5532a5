//! A chat reply's JSON, whole or in chunks, as OpenAI or as vLLM-Omni lays it out.

use std::time::SystemTime;

use base64::prelude::*;
use descant_audio::{Encoder, Format};
use descant_runtime::{Event, Model};
use plugin_api::{Error, Finish, Result};
use serde_json::{Value, json};

use super::request::Wishes;
use crate::speech::request::PCM_RATE;

/// Clients require a date. A transcript is in fact kept until newer ones push it out.
const AUDIO_LIFETIME_SECONDS: u64 = 3600;

pub struct Writer {
    pub wishes: Wishes,
    /// So far.
    pub text: String,
    id: String,
    model: String,
    created: u64,
    pub rate: u32,
    /// For a stream whose pieces join into one file, once it has begun.
    encoder: Option<Encoder>,
}

/// The speech of a whole reply.
pub struct WholeAudio {
    /// Stands for the file's base64.
    pub data: Value,
    /// At the model's rate.
    pub sample_count: usize,
    /// The file's rate.
    pub rate: u32,
    pub tokens: usize,
}

impl Writer {
    pub fn new(id: String, model: &Model, wishes: Wishes) -> Self {
        let created = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs());
        let (model, rate) = (model.name.clone(), model.offer().sample_rate);
        Self {
            wishes,
            text: String::new(),
            id,
            model,
            created,
            rate,
            encoder: None,
        }
    }

    fn new_encoder(
        &self,
        new: fn(Format, u32, Option<u32>) -> Result<Encoder, String>,
    ) -> Result<Encoder> {
        let format = self.wishes.audio.unwrap_or(Format::Pcm);
        new(
            format,
            self.rate,
            (format == Format::Pcm).then_some(PCM_RATE),
        )
        .map_err(Error::failed)
    }

    pub fn file_encoder(&self) -> Result<Encoder> {
        // A model with no speech has no rate, and gives its encoder nothing.
        match self.wishes.audio {
            Some(_) => self.new_encoder(Encoder::file),
            None => Encoder::file(Format::Pcm, PCM_RATE, None).map_err(Error::failed),
        }
    }

    fn audio_id(&self) -> String {
        format!("audio_{}", self.id)
    }

    /// The audio's id and its transcript, if it has audio.
    pub fn spoken(&self) -> Option<(String, String)> {
        self.wishes
            .audio
            .map(|_| (self.audio_id(), self.text.clone()))
    }

    /// OpenAI puts a spoken reply's words beside its audio, and not in `content`.
    fn has_transcript(&self) -> bool {
        self.wishes.is_openai && self.wishes.audio.is_some()
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": format!("chatcmpl-{}", self.id), "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    pub fn completion(&self, audio: WholeAudio, finish: Finish) -> Value {
        let WholeAudio {
            data,
            sample_count,
            rate,
            tokens: audio_tokens,
        } = audio;
        let (content, transcript) = if self.has_transcript() {
            (None, &*self.text)
        } else {
            (Some(&self.text), "")
        };
        let message = json!({"role": "assistant", "content": content});
        let mut choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish.reason.name()});
        if let Some(format) = self.wishes.audio {
            choice["message"]["audio"] = json!({"id": self.audio_id(), "data": data,
                "expires_at": self.created + AUDIO_LIFETIME_SECONDS, "transcript": transcript});
            if !self.wishes.is_openai {
                let frames = (sample_count as u64 * u64::from(rate)).div_ceil(self.rate.into());
                choice["audio_metadata"] = json!({"format": format.name(), "sample_rate_hz": rate, "frame_count": frames, "channels": 1});
            }
        }
        let mut completion = self.envelope("chat.completion", json!([choice]));
        completion["usage"] = usage(finish, audio_tokens);
        completion
    }

    fn chunk(&self, modality: &str, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice =
            json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        let mut chunk = self.envelope("chat.completion.chunk", json!([choice]));
        if !self.wishes.is_openai {
            chunk["modality"] = modality.into();
        }
        chunk
    }

    /// Only it has the audio's id, since clients join the strings of all deltas.
    pub fn opening(&self) -> Value {
        let delta = match self.has_transcript() {
            true => {
                json!({"role": "assistant", "audio": {"id": self.audio_id(), "transcript": "", "data": ""}})
            }
            false => json!({"role": "assistant", "content": ""}),
        };
        self.chunk("text", delta, None)
    }

    pub fn chunks(&mut self, event: Event, audio_tokens: usize) -> Result<Vec<Value>> {
        Ok(match event {
            Event::Text(text) => vec![self.more_text(text)],
            Event::Audio(samples) => vec![self.more_audio(&samples)?],
            Event::Done(finish) => {
                let ending = self
                    .encoder
                    .take()
                    .map(Encoder::finish)
                    .transpose()
                    .map_err(Error::failed)?;
                let tail = ending
                    .filter(|ending| !ending.tail.is_empty())
                    .map(|ending| self.audio_chunk(&ending.tail));
                tail.into_iter()
                    .chain(self.closing(finish, audio_tokens))
                    .collect()
            }
        })
    }

    fn more_text(&self, text: String) -> Value {
        self.chunk(
            "text",
            if self.has_transcript() {
                json!({"audio": {"transcript": text}})
            } else {
                json!({"content": text})
            },
            None,
        )
    }

    /// OpenAI's pieces join into one file. Each of vLLM-Omni's is a file of its own.
    fn more_audio(&mut self, samples: &[f32]) -> Result<Value> {
        // Pieces of PCM join by themselves, and a rate is best changed over all of them.
        if (self.wishes.is_openai || self.wishes.audio == Some(Format::Pcm))
            && self.encoder.is_none()
        {
            self.encoder = Some(self.new_encoder(Encoder::streamed)?);
        }
        let bytes = match &mut self.encoder {
            Some(encoder) => encoder.push(samples),
            None => self.new_encoder(Encoder::file)?.whole(samples),
        };
        Ok(self.audio_chunk(&bytes.map_err(Error::failed)?))
    }

    fn audio_chunk(&self, bytes: &[u8]) -> Value {
        let data = BASE64_STANDARD.encode(bytes);
        self.chunk(
            "audio",
            if self.wishes.is_openai {
                json!({"audio": {"data": data}})
            } else {
                json!({"content": data})
            },
            None,
        )
    }

    fn closing(&self, finish: Finish, audio_tokens: usize) -> Vec<Value> {
        let expiry = json!({"audio": {"expires_at": self.created + AUDIO_LIFETIME_SECONDS}});
        let mut chunks = vec![self.chunk(
            "text",
            if self.has_transcript() {
                expiry
            } else {
                json!({})
            },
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
fn usage(
    Finish {
        input_tokens,
        output_tokens,
        ..
    }: Finish,
    audio_tokens: usize,
) -> Value {
    json!({
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens + audio_tokens,
        "total_tokens": input_tokens + output_tokens + audio_tokens,
        "completion_tokens_details": {"text_tokens": output_tokens, "audio_tokens": audio_tokens},
    })
}
