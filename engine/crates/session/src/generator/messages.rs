//! Turns a conversation into the messages that a chat plugin gets.

use descant_media::fetch::Policy;
use plugin_api::chat::{Chat, Message, Part};
use plugin_api::{Error, Result};

use super::media::MediaReader;
use crate::model::Step;
use crate::pool::LONG_JOBS;
use crate::request::{Conversation, PartRequest};

/// The most text in all messages together.
const MAX_TEXT_BYTES: usize = 2 << 20;

/// Fetches and decodes the conversation's media for `step`, which must be a chat model's.
pub async fn prepare(step: &Step, conversation: Conversation) -> Result<Vec<Message>> {
    let chat = step
        .offer
        .chat
        .clone()
        .expect("only a chat model is given messages");
    let mut text_bytes = 0;
    let mut has_media = false;
    for part in conversation.parts() {
        match part {
            PartRequest::Text(text) => text_bytes += text.len(),
            PartRequest::Media { .. } => has_media = true,
        }
    }
    if text_bytes > MAX_TEXT_BYTES || conversation.messages.len() > chat.context {
        let problem = format!(
            "are too long: the model's context holds {} tokens",
            chat.context
        );
        return Err(Error::invalid("messages", problem));
    }

    let voices = step.voices.clone();
    let read = move || read_messages(conversation, &chat, &voices.policy);
    if has_media {
        LONG_JOBS.run(read).await
    } else {
        read()
    }
}

fn read_messages(conversation: Conversation, chat: &Chat, policy: &Policy) -> Result<Vec<Message>> {
    let mut reader = MediaReader::new(chat, policy, &conversation);
    let mut messages = Vec::new();
    for message in conversation.messages {
        let mut parts = Vec::new();
        for part in message.parts {
            parts.push(match part {
                PartRequest::Text(text) => Part::Text(text),
                PartRequest::Media { kind, url, field } => reader
                    .read(kind, &url)
                    .map_err(|problem| Error::invalid(&field, problem))?,
            });
        }
        messages.push(Message {
            author: message.author,
            parts,
        });
    }
    Ok(messages)
}
