//! The server in production: its guards, its limits, its faults, and long runs under load.

mod fairness;
mod faults;
mod limits;
mod monitoring;
mod security;
mod trials;

use serde_json::{Value, json};

use crate::support::Folder;

/// A request for a stream from the toy plugin, which pauses after its first samples until `folder`
/// has a file named `gate`.
fn gated_request(folder: &Folder) -> Value {
    json!({"input": "Held| up.", "stream_format": "audio", "gate": folder.join("gate")})
}
