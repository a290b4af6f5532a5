//! One item of a conversation: how clients spell it, and what it means to a chat model.

use std::time::Duration;

use descant_session::request::ToolCall;
use plugin_api::chat::Author;
use plugin_api::{Error, Result};
use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::id::random_id;

const MAX_ID_BYTES: usize = 256;
/// About what a chat template adds to a message.
const TOKENS_PER_MESSAGE: usize = 6;
/// What an item takes apart from its texts, roughly.
const ITEM_BYTES: usize = 512;

#[derive(Clone)]
pub struct Item {
    pub id: String,
    /// `in_progress`, `completed` or `incomplete`.
    pub status: &'static str,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    Text(Author, String),
    /// A turn that the user has spoken.
    UserSpeech {
        /// `None` until the recogniser has given it, and for ever if there is none.
        transcript: Option<String>,
        /// Only for a chat model that hears.
        sound: Option<Sound>,
    },
    /// A reply that was spoken.
    Speech {
        /// All that the model wrote.
        text: String,
        timeline: Timeline,
        /// How much of the audio was played, if not all of it.
        played: Option<Duration>,
    },
    Call(ToolCall),
    CallOutput {
        call_id: String,
        output: String,
    },
}

/// The audio of a turn.
#[derive(Clone)]
pub struct Sound {
    /// A data URL of a WAV file.
    pub url: String,
    pub tokens: usize,
}

impl Item {
    /// A complete item with a new id.
    pub fn new(body: Body) -> Self {
        Self {
            id: random_id("item_"),
            status: "completed",
            body,
        }
    }

    /// The id that a client's `item` has, or else a new one.
    pub fn id_of(item: &Value) -> Result<String> {
        match &item["id"] {
            Value::Null => Ok(random_id("item_")),
            Value::String(id) if (1..=MAX_ID_BYTES).contains(&id.len()) => Ok(id.clone()),
            _ => {
                let problem = format!("must be a string of 1 to {MAX_ID_BYTES} bytes");
                Err(Error::invalid("item.id", problem))
            }
        }
    }

    /// Reads a client's item that has no audio.
    pub fn read(item: &Value) -> Result<Self> {
        let text = |name: &str| match item[name].as_str() {
            Some(text) => Ok(text.to_owned()),
            None => Err(Error::invalid(&format!("item.{name}"), "must be a string")),
        };
        let body = match item["type"].as_str().unwrap_or("message") {
            "message" => read_message(item)?,
            "function_call" => Body::Call(ToolCall {
                id: text("call_id").unwrap_or_else(|_| random_id("call_")),
                name: text("name")?,
                arguments: text("arguments")?,
            }),
            "function_call_output" => Body::CallOutput {
                call_id: text("call_id")?,
                output: text("output")?,
            },
            other => {
                let valid = ["message", "function_call", "function_call_output"];
                return Err(Error::not_one_of("item.type", other, valid));
            }
        };
        Ok(Self {
            id: Self::id_of(item)?,
            ..Self::new(body)
        })
    }

    /// The author of a message. A call and its output have none.
    pub fn author(&self) -> Option<Author> {
        match self.body {
            Body::Text(author, _) => Some(author),
            Body::UserSpeech { .. } => Some(Author::User),
            Body::Speech { .. } => Some(Author::Assistant),
            Body::Call(_) | Body::CallOutput { .. } => None,
        }
    }

    /// A message's words, a call's arguments, or a tool's output. Of a spoken reply, only the words
    /// that were heard.
    pub fn text(&self) -> &str {
        match &self.body {
            Body::Speech {
                text,
                timeline,
                played: Some(time),
            } => timeline.heard(text, *time),
            _ => self.whole_text(),
        }
    }

    fn whole_text(&self) -> &str {
        match &self.body {
            Body::Text(_, text) | Body::Speech { text, .. } => text,
            Body::UserSpeech { transcript, .. } => transcript.as_deref().unwrap_or_default(),
            Body::Call(call) => &call.arguments,
            Body::CallOutput { output, .. } => output,
        }
    }

    /// The audio that a chat model is given in place of the text.
    pub fn sound(&self) -> Option<&Sound> {
        match &self.body {
            Body::UserSpeech { sound, .. } => sound.as_ref(),
            _ => None,
        }
    }

    pub fn call(&self) -> Option<&ToolCall> {
        match &self.body {
            Body::Call(call) => Some(call),
            _ => None,
        }
    }

    /// Whether it is a message that tells a chat model nothing.
    pub fn is_blank(&self) -> bool {
        self.author().is_some() && self.sound().is_none() && self.text().trim().is_empty()
    }

    /// About how much of a chat model's context it takes.
    pub fn tokens(&self) -> usize {
        let sound_tokens = self.sound().map(|sound| sound.tokens);
        TOKENS_PER_MESSAGE + sound_tokens.unwrap_or_else(|| estimate_tokens(self.text()))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let others = match &self.body {
            Body::Text(..) => 0,
            Body::UserSpeech { sound, .. } => sound.as_ref().map_or(0, |sound| sound.url.len()),
            // The timeline holds the text once more.
            Body::Speech { text, .. } => text.len(),
            Body::Call(call) => call.id.len() + call.name.len(),
            Body::CallOutput { call_id, .. } => call_id.len(),
        };
        ITEM_BYTES + self.whole_text().len() + others
    }

    pub fn to_json(&self) -> Value {
        let text = self.text();
        let message = |role: &str, part: Value| {
            let parts = Vec::from_iter((self.status != "in_progress").then_some(part));
            json!({"type": "message", "role": role, "content": parts})
        };
        let written = |kind: &str| json!({"type": kind, "text": text});
        let mut fields = match &self.body {
            Body::Text(Author::System, _) => message("system", written("input_text")),
            Body::Text(Author::User, _) => message("user", written("input_text")),
            Body::Text(Author::Assistant, _) => message("assistant", written("output_text")),
            Body::UserSpeech { transcript, .. } => message(
                "user",
                json!({"type": "input_audio", "transcript": transcript}),
            ),
            Body::Speech { .. } => message(
                "assistant",
                json!({"type": "output_audio", "transcript": text}),
            ),
            Body::Call(call) => json!({
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": text,
            }),
            Body::CallOutput { call_id, .. } => {
                json!({"type": "function_call_output", "call_id": call_id, "output": text})
            }
        };
        fields["id"] = self.id.as_str().into();
        fields["object"] = "realtime.item".into();
        fields["status"] = self.status.into();
        fields
    }
}

/// The base64 of a client's item that is a user's message of one part of audio, with no transcript.
pub fn audio_of(item: &Value) -> Option<&str> {
    let [part] = item["content"].as_array()?.as_slice() else {
        return None;
    };
    let is_untranscribed = part["type"] == "input_audio" && part["transcript"].is_null();
    part["audio"]
        .as_str()
        .filter(|_| is_untranscribed && item["role"] == "user")
}

fn read_message(item: &Value) -> Result<Body> {
    let author = match item["role"].as_str().unwrap_or_default() {
        "system" | "developer" => Author::System,
        "user" => Author::User,
        "assistant" => Author::Assistant,
        other => {
            let valid = ["system", "user", "assistant"];
            return Err(Error::not_one_of("item.role", other, valid));
        }
    };
    let malformed = || {
        let problem = "must list parts that each have a `text` or a `transcript`; images are not \
            supported, and audio must be the only part of an item in the conversation";
        Error::invalid("item.content", problem)
    };
    let mut texts = Vec::new();
    for part in item["content"].as_array().ok_or_else(malformed)? {
        let text = part["text"].as_str().or(part["transcript"].as_str());
        texts.push(text.ok_or_else(malformed)?);
    }
    Ok(Body::Text(author, texts.join("\n")))
}

/// More tokens than most tokenizers make of `text`: one for three letters of ASCII, and one for any
/// other byte but a space.
pub fn estimate_tokens(text: &str) -> usize {
    let letters = text.bytes().filter(u8::is_ascii_alphabetic).count();
    let spaces = text.bytes().filter(|&byte| byte == b' ').count();
    letters.div_ceil(3) + (text.len() - letters - spaces)
}
