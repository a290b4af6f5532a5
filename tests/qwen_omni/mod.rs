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
/// Settings that cut the flow's work to a thirty-sixth, for tests that are not about the solver.
pub const QUICK: &str = "options = { solver = 'euler', flow_steps = 1 }";

pub fn checkpoint() -> Folder {
    KIT.checkpoint("tiny-omni")
}

/// A recording engine that makes no speech and caches no prompt.
fn probed_thinker(folder: &Folder) -> Probed {
    let settings = "options.speech = false\nstages.thinker.cache_memory = '0 MB'";
    Probed::load(folder.path(), settings)
}

pub fn case(name: &str) -> Case {
    KIT.cases("tiny-omni")
        .into_iter()
        .find(|case| case.name == name)
        .unwrap()
}

/// Whether ffmpeg is installed. If not, the test is reported as skipped.
fn has_ffmpeg() -> bool {
    let version = std::process::Command::new("ffmpeg")
        .arg("-version")
        .output()
        .ok();
    needs(version, "ffmpeg").is_some()
}

/// One user's turn, with a reply of a few tokens and no speech.
fn asking(content: Value) -> Value {
    KIT.with_media(
        json!({"messages": [{"role": "user", "content": content}], "max_tokens": 3, "seed": 0}),
    )
}

/// Serves the checkpoint at f32. `settings` continue the model's table.
fn serve(folder: &Folder, settings: &str) -> Server {
    let config = folder.write(
        "deploy.toml",
        format!("[models.omni]\ncheckpoint = '.'\nprecision = 'f32'\n{settings}"),
    );
    let mut command = engine(&["serve", "--config", &config]);
    // The server finds ffmpeg through `PATH`.
    if let Some(path) = std::env::var_os("PATH") {
        command.env("PATH", path);
    }
    Server::ready(command)
}

/// Sends a request to the chat route.
pub fn post(server: &Server, request: &Value) -> Response {
    server.post(ROUTE, request.to_string().as_bytes())
}

/// Decodes base64 audio: a WAV file, or bare PCM if `header_bytes` is 0.
pub fn samples_of(base64: &Value, header_bytes: usize) -> Vec<f32> {
    let bytes = from_base64(base64);
    if header_bytes > 0 {
        assert!(bytes.starts_with(b"RIFF"));
    }
    floats(&bytes[header_bytes..])
}
