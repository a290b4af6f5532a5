//! The messages that wait to be sent to a client.

use serde_json::{Value, json};

/// A message to the client, which gets its `event_id` when it is sent.
pub struct ServerEvent {
    /// The message's `type`.
    pub kind: &'static str,
    /// An object with the message's other fields.
    pub fields: Value,
}

/// Messages in the order in which they are to be sent.
#[derive(Default)]
pub struct Events(Vec<ServerEvent>);

impl Events {
    /// `fields` must be an object.
    pub fn push(&mut self, kind: &'static str, fields: Value) {
        self.0.push(ServerEvent { kind, fields });
    }

    /// Adds an event about an item, which stands after the item with the id `previous`.
    pub fn push_item(&mut self, kind: &'static str, item: &Value, previous: Option<&str>) {
        self.push(kind, json!({"item": item, "previous_item_id": previous}));
    }

    /// Announces an item that is complete from the start.
    pub fn push_whole_item(&mut self, item: &Value, previous: Option<&str>) {
        self.push_item("conversation.item.added", item, previous);
        self.push_item("conversation.item.done", item, previous);
    }

    pub fn take(&mut self) -> Vec<ServerEvent> {
        std::mem::take(&mut self.0)
    }
}
