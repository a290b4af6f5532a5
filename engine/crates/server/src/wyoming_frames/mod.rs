//! The framing of the Wyoming protocol, with no I/O: a line of JSON, then `data_length` bytes of JSON that are merged
//! over the line's `data`, then `payload_length` bytes.

mod decoder;

pub use decoder::Decoder;
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// The header's `type`.
    pub kind: String,
    pub data: Map<String, Value>,
    pub payload: Vec<u8>,
}

impl Frame {
    /// With no payload. A `data` that is not an object, such as `null`, means none.
    pub fn new(kind: &str, data: Value) -> Self {
        let data = if let Value::Object(data) = data {
            data
        } else {
            Map::new()
        };
        Self {
            kind: kind.into(),
            data,
            payload: Vec::new(),
        }
    }

    /// The data goes after the header, since clients read a line only up to 64 KiB.
    pub fn to_bytes(&self) -> Vec<u8> {
        let data = if self.data.is_empty() {
            String::new()
        } else {
            json!(self.data).to_string()
        };
        let mut header = json!({ "type": self.kind });
        for (name, length) in [
            ("data_length", data.len()),
            ("payload_length", self.payload.len()),
        ] {
            if length > 0 {
                header[name] = length.into();
            }
        }
        [
            header.to_string().as_bytes(),
            b"\n",
            data.as_bytes(),
            &self.payload,
        ]
        .concat()
    }
}
