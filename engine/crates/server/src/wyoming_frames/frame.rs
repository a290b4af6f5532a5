//! One Wyoming event, and its encoding.

use serde_json::{Map, Value, json};

/// An event that a client or the server sends.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// The header's `type`.
    pub kind: String,
    /// The event's fields.
    pub data: Map<String, Value>,
    /// The bytes that follow the fields, such as audio samples.
    pub payload: Vec<u8>,
}

impl Frame {
    /// A frame with no payload. A `data` that is not an object, such as `null`, means no fields.
    pub fn new(kind: &str, data: Value) -> Self {
        let data = match data {
            Value::Object(data) => data,
            _ => Map::new(),
        };
        Self {
            kind: kind.into(),
            data,
            payload: Vec::new(),
        }
    }

    /// Encodes the frame. The data goes after the header line, since clients read a line only up to
    /// 64 KiB.
    pub fn to_bytes(&self) -> Vec<u8> {
        let data = if self.data.is_empty() {
            String::new()
        } else {
            json!(self.data).to_string()
        };
        let mut header = json!({ "type": self.kind });
        if !data.is_empty() {
            header["data_length"] = data.len().into();
        }
        if !self.payload.is_empty() {
            header["payload_length"] = self.payload.len().into();
        }
        let line = format!("{header}\n");
        [line.as_bytes(), data.as_bytes(), &self.payload].concat()
    }
}
