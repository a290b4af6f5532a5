//! The messages `conversation.item.*`.

use std::time::Duration;

use plugin_api::Error;
use serde_json::{Value, json};

use super::Connection;
use crate::error::ApiError;
use crate::id::random_id;
use crate::protocols::realtime::item::{Body, Item, audio_of};
use crate::protocols::realtime::role::Task;
use crate::reply::check_length;

/// A player's clock may run this far past the end of the audio that it was given.
const PLAYBACK_SLACK: Duration = Duration::from_secs(1);

impl Connection {
    /// Adds a client's item after the one with the id `previous`, or else at the end.
    pub(super) fn create_item(&mut self, given: &Value, previous: &Value) -> Result<(), ApiError> {
        if self.role.task == Task::ReadAloud {
            return self.queue_text(given.clone());
        }
        let position = match previous {
            Value::Null => self.history.items().len(),
            root if root == "root" => 0,
            id => {
                self.find_item(
                    "previous_item_id",
                    id,
                    "item_create_invalid_previous_item_id",
                )? + 1
            }
        };
        if let Some(id) = given["id"].as_str()
            && self.history.position(id).is_some()
        {
            let error = ApiError::from(Error::invalid("item.id", "is that of another item"));
            return Err(error.with_code("item_create_duplicate_item_id"));
        }
        let Some(base64) = audio_of(given) else {
            let item = Item::read(given)?;
            check_length(&self.app, item.text().chars().count())?;
            return self.add_item(position, item);
        };
        let bytes = self.decode_audio(Some(base64))?;
        if bytes.is_empty() {
            return Err(Error::invalid("audio", "is empty").into());
        }
        let utterance = self.input.utterance_of(Item::id_of(given)?, &bytes)?;
        // What was started early is another turn's.
        self.transcriptions.cancel_early();
        self.add_utterance(position, utterance)
    }

    /// Puts a complete item into the conversation, and tells the client.
    pub(super) fn add_item(&mut self, position: usize, item: Item) -> Result<(), ApiError> {
        let fields = item.to_json();
        self.history.insert(position, item)?;
        self.events
            .push_whole_item(&fields, self.history.id_before(position));
        self.fit_history();
        Ok(())
    }

    /// Keeps an item's text for the next response that reads aloud.
    fn queue_text(&mut self, mut item: Value) -> Result<(), ApiError> {
        let text = texts_to_read(&item)?.join("\n");
        check_length(
            &self.app,
            self.unspoken.chars().count() + text.chars().count(),
        )?;
        if !self.unspoken.is_empty() {
            self.unspoken.push('\n');
        }
        self.unspoken += &text;
        if !item["id"].is_string() {
            item["id"] = random_id("item_").into();
        }
        self.events.push_whole_item(&item, None);
        Ok(())
    }

    pub(super) fn retrieve_item(&mut self, fields: &Value) -> Result<(), ApiError> {
        let position = self.find_item(
            "item_id",
            &fields["item_id"],
            "item_retrieve_invalid_item_id",
        )?;
        let item = self.history.items()[position].to_json();
        self.events
            .push("conversation.item.retrieved", json!({"item": item}));
        Ok(())
    }

    pub(super) fn delete_item(&mut self, fields: &Value) -> Result<(), ApiError> {
        let id = &fields["item_id"];
        let position = self.find_item("item_id", id, "item_delete_invalid_item_id")?;
        self.history.remove(position);
        self.events
            .push("conversation.item.deleted", json!({"item_id": id}));
        Ok(())
    }

    /// Cuts a spoken reply down to the words that the client has played.
    pub(super) fn truncate_item(&mut self, fields: &Value) -> Result<(), ApiError> {
        let id = &fields["item_id"];
        let position = self.find_item("item_id", id, "item_truncate_invalid_item_id")?;
        let Some(milliseconds) = fields["audio_end_ms"].as_u64() else {
            return Err(Error::invalid("audio_end_ms", "must be a whole number from 0 up").into());
        };
        let time = Duration::from_millis(milliseconds);
        // Whatever more is said of this item would not be played either.
        self.cancel_responses("client_cancelled", |response| *id == response.item_id);

        let Body::Speech { timeline, .. } = &self.history.items()[position].body else {
            let error = ApiError::from(Error::invalid("item_id", "must name a spoken reply"));
            return Err(error.with_code("unsupported_content_type"));
        };
        let length = timeline.length();
        if time > length + PLAYBACK_SLACK {
            let problem = format!(
                "is past the end of the item's {} ms of audio",
                length.as_millis()
            );
            return Err(Error::invalid("audio_end_ms", problem).into());
        }
        self.history.change(position, |item| {
            if let Body::Speech { played, .. } = &mut item.body {
                *played = Some(time.min(length));
            }
        });
        let fields = json!({"item_id": id, "content_index": 0, "audio_end_ms": milliseconds});
        self.events.push("conversation.item.truncated", fields);
        Ok(())
    }

    /// The position of the item whose `id` a client has given in `field`, or an error with `code`.
    pub(super) fn find_item(
        &self,
        field: &str,
        id: &Value,
        code: &'static str,
    ) -> Result<usize, ApiError> {
        let position = id.as_str().and_then(|id| self.history.position(id));
        position.ok_or_else(|| {
            let error = Error::invalid(field, "is not the id of an item in the conversation");
            ApiError::from(error).with_code(code)
        })
    }
}

/// The texts to speak in an item. A system message is a prompt, and has none.
pub fn texts_to_read(item: &Value) -> Result<Vec<&str>, Error> {
    let malformed = || {
        let problem =
            "must list messages whose `content` has only parts of the type \"input_text\"";
        Error::invalid("input", problem)
    };
    let parts = item["content"].as_array().ok_or_else(malformed)?;
    if item["role"] == "system" {
        return Ok(Vec::new());
    }
    parts
        .iter()
        .map(|part| part["text"].as_str().ok_or_else(malformed))
        .collect()
}
