//! Lets a test hold a request at a chosen byte.

use std::path::Path;
use std::time::Duration;

use plugin_api::{Io, Request};

/// The task waits at this byte, and goes on once the file that the field `gate` names exists.
pub const WAIT: u8 = b'|';

pub async fn wait_for_gate(request: &Request, io: &Io) {
    while request
        .fields
        .text("gate")
        .is_some_and(|gate| !Path::new(gate).exists())
    {
        io.blocking(|| std::thread::sleep(Duration::from_millis(2)))
            .await;
    }
}
