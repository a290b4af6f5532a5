//! Short names for models and voices, with only the binary and no deploy file.

use std::process::Command;

use serde_json::json;

use crate::plugins::serve_toy;
use crate::support::*;
use crate::trained::may_download;

/// A command that uses the real hub, and this machine's cache of it.
pub fn with_hub(arguments: &[&str]) -> Command {
    let mut command = engine(arguments);
    command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HOME");
    command.envs(std::env::vars_os().filter(|(name, _)| name != "DESCANT_API_KEY"));
    command
}

fn output_of(command: &mut Command) -> String {
    String::from_utf8(succeeds(command)).unwrap()
}

#[test]
fn a_mistyped_name_gets_the_nearest_ones_before_any_download() {
    for (arguments, expected) in [
        (
            &["say", "Hi.", "--model", "pipper"][..],
            "Did you mean piper?",
        ),
        (&["models", "pull", "wisper"], "Did you mean whisper"),
        (&["models", "remove", "../piper"], "engine models list"),
        (&["say", "Hi.", "--voice", "rian"], "Did you mean ryan"),
        (
            &["say", "Hi.", "--model", "en_US-john-medium"],
            "give it to --voice",
        ),
        (
            &["say", "Hi.", "--model", "piper", "--model", "whisper"],
            "only one --model",
        ),
    ] {
        let error = fails(&mut engine(arguments));
        assert_mentions(&error, &[expected]);
        assert!(!error.contains("cannot download"), "{error}");
    }
}

#[test]
fn the_hint_after_a_failed_download_needs_no_file() {
    let error = fails(&mut say_hello(&["--model", "qwen3-tts"]));
    assert_mentions(&error, &["engine say --model piper"]);
    let hinted = fails(&mut engine(&[
        "say", "--model", "piper", "Hello.", "-o", "-",
    ]));
    assert_mentions(&hinted, &["rhasspy/piper-voices"]);
}

#[test]
fn a_models_voices_are_listed_without_its_weights() {
    let published = output_of(&mut engine(&["voices", "list", "--model", "qwen3-tts"]));
    assert_eq!(published.lines().count(), 9);
    let folder = Folder::checkpoint("tiny-custom");
    let own = output_of(&mut engine(&["voices", "list", "--model", folder.path()]));
    assert_mentions(&own, &["ada\n", "lan\n"]);
}

#[test]
fn a_recogniser_a_text_model_and_a_voice_become_a_voice_agent() {
    let flags = ["check", "-m", "piper", "-m", "smollm2", "-m", "whisper"];
    assert_mentions(
        &output_of(&mut engine(&flags)),
        &["piper: ", "whisper: ", "voice-agent: "],
    );
    assert!(!output_of(&mut engine(&flags[..5])).contains("voice-agent"));
}

#[test]
fn a_model_that_keeps_up_is_not_called_slow() {
    let (server, _folder) = serve_toy("", "");
    assert!(!server.log().contains("slower than real time"));
}

#[test]
fn piper_voices_are_served_by_name_alone() {
    if !may_download() {
        return;
    }
    let voices = ["en_US-john-medium", "en_US-ljspeech-medium"];
    let server = Server::ready(with_hub(&[
        "serve", "--voice", voices[0], "--voice", voices[1],
    ]));
    assert_eq!(
        server.get(VOICES).json()["voices"],
        json!([voices[0], voices[1], "default"])
    );
    let served = server.speak(&json!({"input": "Hello.", "voice": voices[1], "seed": 1}));
    let said = succeeds(&mut with_hub(&[
        "say", "Hello.", "--voice", voices[1], "--seed", "1", "-o", "-",
    ]));
    assert!(floats(&said[WAV_HEADER_BYTES..]) == served.samples());

    let catalogue = output_of(&mut with_hub(&["voices", "list", "--model", "piper"]));
    assert_mentions(&catalogue, &["de_DE-thorsten-medium", "German (Germany)"]);
    let error = fails(&mut with_hub(&[
        "say",
        "Hello.",
        "--voice",
        "en_US-jonh-medium",
    ]));
    assert_mentions(&error, &["Did you mean en_US-john-medium"]);
}
