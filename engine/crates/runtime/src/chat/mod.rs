//! From a chat request's `messages` to what a plugin gets. Fetching and decoding are slow, so all of this blocks.

mod media;

use media::{Kind, Reader};
use plugin_api::chat::{Author, Message, Part};
use plugin_api::describe::FieldType;
use plugin_api::{Error, Field, Fields, Result};
use serde_json::{Map, Value as Json, json};

use crate::Model;

/// Of all the messages together.
const MAX_TEXT_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Conversation {
    pub messages: Vec<Message>,
    pub is_silent: bool,
}

/// A part that is not yet fetched.
enum Given<'a> {
    Text(&'a str),
    Media {
        kind: Kind,
        source: &'a str,
        place: String,
    },
}

pub(crate) fn trial_fields(text: &str, frames: usize, speaks: bool) -> [(String, Json); 3] {
    [
        (
            "messages".into(),
            json!([{"role": "user", "content": text}]),
        ),
        (
            "modalities".into(),
            if speaks {
                json!(["text", "audio"])
            } else {
                json!(["text"])
            },
        ),
        ("max_audio_tokens".into(), frames.into()),
    ]
}

impl Model {
    /// Takes the messages out of a request. All of them are checked before any part is fetched.
    pub(crate) fn conversation(&self, fields: &mut Map<String, Json>) -> Result<Conversation> {
        let Some(chat) = &self.offer().chat else {
            return Ok(Conversation::default());
        };
        let messages = fields.remove("messages").ok_or_else(|| self.only_chats())?;
        let is_silent = !wants_audio(fields.get("modalities"))?;
        if !is_silent && !self.speaks() {
            return Err(Error::invalid(
                "modalities",
                "must be [\"text\"]: this deployment has no speech",
            ));
        }
        let listed = messages.as_array().filter(|messages| !messages.is_empty());
        let listed = listed
            .ok_or_else(|| Error::invalid("messages", "must be a list of at least one message"))?;
        let given: Vec<_> = listed
            .iter()
            .enumerate()
            .map(|(index, message)| read_message(index, message))
            .collect::<Result<_>>()?;
        let lengths = given.iter().flat_map(|(_, parts)| parts).map(|part| {
            if let Given::Text(text) = part {
                text.len()
            } else {
                0
            }
        });
        if lengths.sum::<usize>() > MAX_TEXT_BYTES || given.len() > chat.context {
            return Err(Error::invalid(
                "messages",
                format!(
                    "are too long: the model's context holds {} tokens",
                    chat.context
                ),
            ));
        }

        let mut reader = Reader::new(chat, &self.clones.policy, &media_options(fields)?);
        let mut resolve = |part| match part {
            Given::Text(text) => Ok(Part::Text(text.into())),
            Given::Media {
                kind,
                source,
                place,
            } => reader
                .read(kind, source)
                .map_err(|problem| Error::invalid(&place, problem)),
        };
        let message = |(author, parts): (_, Vec<_>)| {
            Ok(Message {
                author,
                parts: parts.into_iter().map(&mut resolve).collect::<Result<_>>()?,
            })
        };
        Ok(Conversation {
            messages: given.into_iter().map(message).collect::<Result<_>>()?,
            is_silent,
        })
    }

    pub fn only_chats(&self) -> Error {
        Error::invalid(
            "model",
            format!(
                "is {}, which answers only POST /v1/chat/completions",
                self.name
            ),
        )
    }
}

pub(crate) fn wants_audio(modalities: Option<&Json>) -> Result<bool> {
    let Some(given) = modalities.filter(|given| !given.is_null()) else {
        return Ok(false);
    };
    let names = given
        .as_array()
        .filter(|names| names.iter().all(|name| name == "text" || name == "audio"));
    let names = names
        .ok_or_else(|| Error::invalid("modalities", "must be a list of \"text\" and \"audio\""))?;
    Ok(names.iter().any(|name| name == "audio"))
}

/// `mm_processor_kwargs` wins over the top level.
fn media_options(fields: &Map<String, Json>) -> Result<Fields> {
    let schema = [
        Field::new("use_audio_in_video", FieldType::Flag),
        Field::count("max_pixels", 1),
    ];
    let inner = match fields.get("mm_processor_kwargs") {
        None | Some(Json::Null) => Fields::default(),
        Some(Json::Object(inner)) => Fields::checked(&schema, inner)?,
        Some(_) => return Err(Error::invalid("mm_processor_kwargs", "must be an object")),
    };
    Ok(inner.or(&Fields::checked(&schema, fields)?))
}

fn read_message(index: usize, message: &Json) -> Result<(Author, Vec<Given<'_>>)> {
    let place = format!("messages[{index}]");
    let author = match message["role"].as_str().unwrap_or_default() {
        "system" | "developer" => Author::System,
        "user" => Author::User,
        "assistant" => Author::Assistant,
        other => {
            return Err(Error::not_one_of(
                &format!("{place}.role"),
                other,
                ["system", "developer", "user", "assistant"],
            ));
        }
    };
    // A spoken reply has its words in `audio`.
    let content = Some(&message["content"])
        .filter(|content| !content.is_null())
        .unwrap_or(&message["audio"]["transcript"]);
    let parts = match content {
        Json::String(text) => vec![Given::Text(text)],
        Json::Array(parts) => parts
            .iter()
            .enumerate()
            .map(|(at, part)| read_part(format!("{place}.content[{at}]"), part))
            .collect::<Result<_>>()?,
        _ => {
            return Err(Error::invalid(
                &format!("{place}.content"),
                "must be a string or a list of parts",
            ));
        }
    };
    Ok((author, parts))
}

fn read_part(place: String, part: &Json) -> Result<Given<'_>> {
    const TYPES: [&str; 5] = ["text", "input_audio", "audio_url", "image_url", "video_url"];
    let name = part["type"].as_str().unwrap_or_default();
    let (kind, key) = match name {
        "text" => {
            return part["text"]
                .as_str()
                .map(Given::Text)
                .ok_or_else(|| Error::invalid(&place, "must have a string in `text`"));
        }
        "input_audio" => (Kind::Sound, "data"),
        "audio_url" => (Kind::Sound, "url"),
        "image_url" => (Kind::Image, "url"),
        "video_url" => (Kind::Video, "url"),
        other => return Err(Error::not_one_of(&format!("{place}.type"), other, TYPES)),
    };
    // Some clients give the URL with no object around it.
    match part[name][key].as_str().or(part[name].as_str()) {
        Some(source) => Ok(Given::Media {
            kind,
            source,
            place,
        }),
        None => Err(Error::invalid(
            &place,
            format!("must have a string in `{name}.{key}`"),
        )),
    }
}
