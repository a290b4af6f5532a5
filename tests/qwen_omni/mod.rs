//! Qwen2.5-Omni, and what it alone asks of the engine: the chat route, images and video.

mod chat;
mod conformance;
mod conversations;
mod media;

use serde_json::{Value, json};

use crate::support::*;

pub const KIT: Kit = Kit("qwen2_5-omni");
const ROUTE: &str = "/v1/chat/completions";
/// The samples of one code.
const CODE: usize = 480;
/// A ninth of a quarter of the work, for tests that are not about the solver.
pub const QUICK: &str = "options = { solver = 'euler', flow_steps = 1 }";

pub fn checkpoint() -> Folder {
    KIT.checkpoint("tiny-omni")
}

pub fn case(name: &str) -> Case {
    KIT.cases("tiny-omni")
        .into_iter()
        .find(|case| case.name == name)
        .unwrap()
}

fn has_ffmpeg() -> bool {
    needs(
        std::process::Command::new("ffmpeg")
            .arg("-version")
            .output()
            .ok(),
        "ffmpeg",
    )
    .is_some()
}

/// One user's turn, with a reply of a few tokens and no speech.
fn asking(content: Value) -> Value {
    KIT.with_media(
        json!({"messages": [{"role": "user", "content": content}], "max_tokens": 3, "seed": 0}),
    )
}

/// `settings` continue the model's table.
fn serve(folder: &Folder, settings: &str) -> Server {
    let config = folder.write(
        "deploy.toml",
        format!("[models.omni]\ncheckpoint = '.'\nprecision = 'f32'\n{settings}"),
    );
    let mut command = engine(&["serve", "--config", &config]);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    Server::ready(command)
}

pub fn post(server: &Server, request: &Value) -> Response {
    server.post(ROUTE, request.to_string().as_bytes())
}

pub fn samples_of(base64: &Value, header_bytes: usize) -> Vec<f32> {
    use base64::prelude::*;
    let bytes = BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap();
    assert!(header_bytes == 0 || bytes.starts_with(b"RIFF"));
    bytes[header_bytes..]
        .as_chunks()
        .0
        .iter()
        .map(|&raw| f32::from(i16::from_le_bytes(raw)) / 32768.0)
        .collect()
}
