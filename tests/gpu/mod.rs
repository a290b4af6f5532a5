//! Tests the GPU backends with no GPU: CUDA on the emulated device, and wgpu on whatever adapter
//! there is.

mod calls;
mod choice;
mod cubins;
mod faults;
mod memory;
mod results;
mod traffic;
mod uniformity;
mod watched;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A stored case, cut to its first frames. The model is causal, so the short request's audio is the
/// start of the stored audio.
struct ShortCase {
    request: Value,
    audio: Vec<f32>,
}

impl ShortCase {
    fn new(case: &Case, frames: usize) -> Self {
        Self {
            request: with(&case.request, json!({"max_new_tokens": frames})),
            audio: case.stored["audio"].values[..frames * FRAME].into(),
        }
    }

    #[track_caller]
    fn assert_matches(&self, samples: &[f32]) {
        let snr = snr(&self.audio, samples);
        assert!(snr > 70.0, "{}: {snr:.1} dB", self.request);
    }

    /// Sends the request to a server, and checks the audio.
    #[track_caller]
    fn check_on(&self, server: &Server) {
        self.assert_matches(&server.speak(&self.request).samples());
    }
}

/// The last two cases of `tiny-custom`, with three frames and with two.
fn short_cases() -> Vec<ShortCase> {
    cases("tiny-custom")
        .into_iter()
        .rev()
        .zip([3, 2])
        .map(|(case, frames)| ShortCase::new(&case, frames))
        .collect()
}

/// Sends all the short cases at once, and checks their audio.
fn check_short_cases_on(server: &Server) {
    concurrently(short_cases(), |case| case.check_on(server));
}

/// A deployment of `tiny-custom`, whose folder also holds the emulator's log of its calls.
struct Deployment {
    folder: Folder,
}

impl Deployment {
    /// `settings` is TOML that continues the model's table.
    fn new(settings: &str) -> Self {
        let folder = Folder::checkpoint("tiny-custom");
        folder.write(
            "deploy.toml",
            format!("[models.tts]\ncheckpoint = '.'\n{settings}"),
        );
        Self { folder }
    }

    /// The engine with this deployment on `gpu`. The log of calls starts afresh.
    fn command(&self, gpu: Gpu, arguments: &[&str]) -> Command {
        self.folder.write("calls", "");
        let mut command = gpu.engine(arguments);
        command
            .args(["--config", &self.folder.join("deploy.toml")])
            .env("EMULATED_LOG", self.folder.join("calls"));
        command
    }

    fn serve(&self, gpu: Gpu, environment: &[(&str, &str)]) -> Server {
        let mut command = self.command(gpu, &["serve"]);
        command.envs(environment.iter().copied());
        Server::ready(command)
    }

    /// Returns the calls that the emulator has logged, and empties the log.
    fn take_calls(&self) -> Vec<String> {
        let calls = String::from_utf8(self.folder.read("calls")).unwrap();
        self.folder.write("calls", "");
        calls.lines().map(String::from).collect()
    }
}

fn count_calls(calls: &[String], name: &str) -> usize {
    calls.iter().filter(|call| call.starts_with(name)).count()
}

/// The number that each call of this name logged, such as the launches in a "capture".
fn logged_numbers(calls: &[String], name: &str) -> Vec<usize> {
    calls
        .iter()
        .filter_map(|call| call.strip_prefix(name)?.trim().parse().ok())
        .collect()
}
