//! The GPU backends, with no GPU: CUDA on the emulated device, and wgpu on whatever adapter there is.

mod calls;
mod choice;
mod cubins;
mod memory;
mod results;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A stored case, cut to its first frames. The model is causal, so its audio is the start of the stored audio.
struct Short {
    request: Value,
    audio: Vec<f32>,
}

fn short_cases() -> Vec<Short> {
    let cut = |(case, frames): (Case, usize)| Short {
        request: with(&case.request, json!({"max_new_tokens": frames})),
        audio: case.stored["audio"].values[..frames * FRAME].into(),
    };
    cases("tiny-custom")
        .into_iter()
        .rev()
        .zip([3, 2])
        .map(cut)
        .collect()
}

impl Short {
    #[track_caller]
    fn assert_is(&self, samples: &[f32]) {
        let snr = snr(&self.audio, samples);
        assert!(snr > 70.0, "{}: {snr:.1} dB", self.request);
    }
}

/// A deployment of `tiny-custom`, beside the emulator's record of the calls that it gets.
struct Site(Folder);

impl Site {
    /// `settings` continues the model's table.
    fn new(settings: &str) -> Self {
        let folder = Folder::checkpoint("tiny-custom");
        folder.write(
            "deploy.toml",
            format!("[models.tts]\ncheckpoint = '.'\n{settings}"),
        );
        Self(folder)
    }

    fn command(&self, gpu: Gpu, arguments: &[&str]) -> Command {
        self.0.write("calls", "");
        let mut command = gpu.engine(arguments);
        command
            .args(["--config", &self.0.join("deploy.toml")])
            .env("EMULATED_LOG", self.0.join("calls"));
        command
    }

    fn serve(&self, gpu: Gpu, environment: &[(&str, &str)]) -> Server {
        let mut command = self.command(gpu, &["serve"]);
        command.envs(environment.iter().copied());
        Server::ready(command)
    }

    /// Since this was last asked.
    fn calls(&self) -> Vec<String> {
        let calls = String::from_utf8(self.0.read("calls")).unwrap();
        self.0.write("calls", "");
        calls.lines().map(String::from).collect()
    }
}

fn count(calls: &[String], start: &str) -> usize {
    calls.iter().filter(|call| call.starts_with(start)).count()
}

/// The numbers that follow `start`.
fn figures(calls: &[String], start: &str) -> Vec<usize> {
    calls
        .iter()
        .filter_map(|call| call.strip_prefix(start)?.trim().parse().ok())
        .collect()
}
