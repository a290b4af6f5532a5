//! A chat request's messages, as OpenAI spells them. Their media is not fetched yet.

use plugin_api::chat::Author;
use plugin_api::{Error, Result};
use serde_json::{Map, Value as Json};

use super::fields::FieldReader;

const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];
const PART_TYPES: [&str; 5] = ["text", "input_audio", "audio_url", "image_url", "video_url"];

/// The messages that a chat model is to answer, and how.
#[derive(Clone, Default)]
pub struct Conversation {
    pub(crate) messages: Vec<MessageRequest>,
    /// The reply is spoken as well as written.
    pub wants_audio: bool,
    /// The model hears each video's sound track too.
    pub(crate) use_audio_in_video: bool,
    /// The most pixels in an image, or in a frame of a video.
    pub(crate) max_pixels: Option<usize>,
    /// `tools` and the fields that go with it, as OpenAI's chat completions spell them. Only a model
    /// that [calls tools](crate::Model::calls_tools) reads them.
    pub tool_fields: Map<String, Json>,
}

/// A model's wish that the client run one of its tools.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCall {
    /// Joins the call to its result.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object, as the model wrote it.
    pub arguments: String,
}

#[derive(Clone)]
pub(crate) struct MessageRequest {
    pub author: Author,
    pub parts: Vec<PartRequest>,
    /// The tools that the model called at the end of this message, each with its result.
    pub tool_uses: Vec<(ToolCall, String)>,
}

#[derive(Clone)]
pub(crate) enum PartRequest {
    Text(String),
    Media {
        kind: MediaKind,
        /// A URL, or base64.
        url: String,
        /// Where the part is in the request, for errors.
        field: String,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum MediaKind {
    Sound,
    Image,
    Video,
}

impl Conversation {
    /// A conversation of one message from the user.
    pub(crate) fn from_question(text: &str, wants_audio: bool) -> Self {
        let mut conversation = Self {
            wants_audio,
            ..Self::default()
        };
        conversation.add_text(Author::User, text);
        conversation
    }

    /// Adds a text. Many chat templates need the authors to alternate, so it joins the last message
    /// if that has the same author.
    pub fn add_text(&mut self, author: Author, text: &str) {
        let parts = &mut self.open_message(author).parts;
        match parts.last_mut() {
            Some(PartRequest::Text(earlier)) => *earlier += &format!("\n{text}"),
            _ => parts.push(PartRequest::Text(text.into())),
        }
    }

    /// Adds a sound from the user, given as a URL. Like a text, it may join the last message.
    pub fn add_sound(&mut self, url: String) {
        self.open_message(Author::User)
            .parts
            .push(PartRequest::Media {
                kind: MediaKind::Sound,
                url,
                field: "messages".into(),
            });
    }

    /// Adds a call that the model has made, with what the tool gave.
    pub fn add_tool_use(&mut self, call: ToolCall, output: String) {
        match self.messages.last_mut() {
            Some(last) if last.author == Author::Assistant => last.tool_uses.push((call, output)),
            _ => self
                .open_message(Author::Assistant)
                .tool_uses
                .push((call, output)),
        }
    }

    /// Whether there is no message.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// The last message if `author` can add to it, or else a new one.
    fn open_message(&mut self, author: Author) -> &mut MessageRequest {
        let is_open = |last: &MessageRequest| last.author == author && last.tool_uses.is_empty();
        if !self.messages.last().is_some_and(is_open) {
            self.messages.push(MessageRequest {
                author,
                parts: Vec::new(),
                tool_uses: Vec::new(),
            });
        }
        self.messages.last_mut().expect("there is a message now")
    }

    pub(super) fn read(fields: &mut FieldReader) -> Result<Self> {
        let listed = match fields.take("messages") {
            Some(Json::Array(listed)) if !listed.is_empty() => listed,
            Some(_) => {
                return Err(Error::invalid(
                    "messages",
                    "must be a list of at least one message",
                ));
            }
            None => return Err(Error::invalid("messages", "is missing")),
        };
        let wants_audio = read_modalities(fields.take("modalities"))?;
        let mut messages = Vec::new();
        for (index, message) in listed.iter().enumerate() {
            messages.push(read_message(&format!("messages[{index}]"), message)?);
        }

        // vLLM's clients nest these two fields, and the nested ones win.
        let mut nested = match fields.take("mm_processor_kwargs") {
            Some(Json::Object(nested)) => FieldReader::new(nested),
            Some(_) => return Err(Error::invalid("mm_processor_kwargs", "must be an object")),
            None => FieldReader::new(Default::default()),
        };
        let use_audio_in_video = nested
            .flag("use_audio_in_video")?
            .or(fields.flag("use_audio_in_video")?);
        let max_pixels = nested
            .count("max_pixels", 1)?
            .or(fields.count("max_pixels", 1)?);
        Ok(Self {
            messages,
            wants_audio,
            use_audio_in_video: use_audio_in_video.unwrap_or(false),
            max_pixels,
            tool_fields: Map::new(),
        })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &PartRequest> {
        self.messages.iter().flat_map(|message| &message.parts)
    }
}

/// Returns whether the modalities include audio.
fn read_modalities(modalities: Option<Json>) -> Result<bool> {
    let is_known = |name: &Json| name == "text" || name == "audio";
    match modalities {
        None => Ok(false),
        Some(Json::Array(names)) if names.iter().all(is_known) => {
            Ok(names.contains(&"audio".into()))
        }
        Some(_) => Err(Error::invalid(
            "modalities",
            "must be a list of \"text\" and \"audio\"",
        )),
    }
}

fn read_message(field: &str, message: &Json) -> Result<MessageRequest> {
    let author = match message["role"].as_str().unwrap_or_default() {
        "system" | "developer" => Author::System,
        "user" => Author::User,
        "assistant" => Author::Assistant,
        other => return Err(Error::not_one_of(&format!("{field}.role"), other, ROLES)),
    };
    // An earlier reply that was spoken has its words in `audio`.
    let content = match &message["content"] {
        Json::Null => &message["audio"]["transcript"],
        content => content,
    };
    let mut parts = Vec::new();
    match content {
        Json::String(text) => parts.push(PartRequest::Text(text.clone())),
        Json::Array(listed) => {
            for (index, part) in listed.iter().enumerate() {
                parts.push(read_part(format!("{field}.content[{index}]"), part)?);
            }
        }
        _ => {
            let problem = "must be a string or a list of parts";
            return Err(Error::invalid(&format!("{field}.content"), problem));
        }
    }
    Ok(MessageRequest {
        author,
        parts,
        tool_uses: Vec::new(),
    })
}

fn read_part(field: String, part: &Json) -> Result<PartRequest> {
    let part_type = part["type"].as_str().unwrap_or_default();
    let (kind, url_key) = match part_type {
        "text" => {
            return match part["text"].as_str() {
                Some(text) => Ok(PartRequest::Text(text.into())),
                None => Err(Error::invalid(&field, "must have a string in `text`")),
            };
        }
        "input_audio" => (MediaKind::Sound, "data"),
        "audio_url" => (MediaKind::Sound, "url"),
        "image_url" => (MediaKind::Image, "url"),
        "video_url" => (MediaKind::Video, "url"),
        other => {
            return Err(Error::not_one_of(
                &format!("{field}.type"),
                other,
                PART_TYPES,
            ));
        }
    };
    // Some clients give the URL with no object around it.
    let Some(url) = part[part_type][url_key]
        .as_str()
        .or(part[part_type].as_str())
    else {
        return Err(Error::invalid(
            &field,
            format!("must have a string in `{part_type}.{url_key}`"),
        ));
    };
    Ok(PartRequest::Media {
        kind,
        url: url.into(),
        field,
    })
}
