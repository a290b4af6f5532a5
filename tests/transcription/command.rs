//! `engine transcribe`.

use std::process::Command;

use serde_json::Value;

use super::{EARS, toy_wav};
use crate::plugins::toy_deployment;
use crate::support::*;

/// The command, on a deploy file whose first model is not the recogniser.
fn transcribe(folder: &Folder, arguments: &[&str]) -> Command {
    let config = toy_deployment(folder, EARS);
    let mut command = engine(&["transcribe", "--config", &config]);
    command.args(arguments).current_dir(folder.path());
    command
}

#[test]
fn the_format_follows_the_flag_or_the_outputs_name() {
    let folder = Folder::empty();
    folder.write("tea.wav", toy_wav("Tea for two."));
    let printed = |flags: &[&str]| {
        let bytes = succeeds(transcribe(&folder, &["tea.wav"]).args(flags));
        String::from_utf8(bytes).unwrap()
    };
    let written = |name: &str| {
        assert_eq!(printed(&["-o", name]), "");
        String::from_utf8(folder.read(name)).unwrap()
    };
    assert_eq!(printed(&[]), "Tea for two.\n");
    assert_eq!(printed(&["--translate"]), "TEA FOR TWO.\n");
    assert!(printed(&["--format", "json"]).starts_with(r#"{"text":"Tea for two.","#));
    assert_eq!(written("tea.txt"), "Tea for two.\n");
    assert!(written("tea.SRT").starts_with("1\n00:00:00,000 --> 00:00:00,006\nTea for two.\n"));
    assert!(written("tea.vtt").starts_with("WEBVTT\n"));
    assert_eq!(written("tea.json"), printed(&["--format", "verbose_json"]));

    let flags = [
        "--word-timestamps",
        "--language",
        "French",
        "--prompt",
        "12",
    ];
    let verbose: Value = printed(&flags).parse().unwrap();
    assert_eq!(verbose["language"], "french");
    assert_eq!(verbose["words"][1]["word"], "for");
    assert_eq!(verbose["segments"][0]["tokens"], serde_json::json!(b"12"));
}

#[test]
fn a_long_recording_from_standard_input_reports_its_progress() {
    let folder = Folder::empty();
    let silence = "\0".repeat(2000 * 150);
    let file = toy_wav(&format!("First.{silence} Last."));
    let exit = run(&mut transcribe(&folder, &["-"]), &file);
    assert_eq!(exit.stdout, b"First. Last.\n", "{}", exit.stderr);
    assert_mentions(&exit.stderr, &[" of 2:30, about "]);
    assert!(exit.stderr.lines().count() <= 10, "{}", exit.stderr);
}

#[test]
fn a_bad_file_is_named_before_any_model_is_fetched() {
    let folder = Folder::empty();
    let good = toy_wav("Some words.");
    for (bytes, cause) in [
        (&b""[..], "talk.wav is empty"),
        (&good[..good.len() - 9], "talk.wav is cut short"),
        (&b"<html>Not found</html>"[..], "is not WAV"),
    ] {
        let file = folder.write("talk.wav", bytes);
        assert_mentions(&fails(&mut engine(&["transcribe", &file])), &[cause]);
    }
    let file = folder.write("talk.wav", good);
    let error = fails(&mut engine(&["transcribe", &file]));
    assert_mentions(&error, &["openai/whisper-base"]);
}

#[test]
fn a_failure_leaves_the_recording_and_an_older_transcript_as_they_were() {
    let folder = Folder::empty();
    let recording = toy_wav("One. !!");
    folder.write("talk.wav", &recording);
    folder.write("old.txt", "old");
    for (flags, cause) in [
        ("-o old.txt", "asked to"),
        ("-o old.txt --language Klingon", "valid values: en, fr"),
        ("-o old.txt --word-timestamps", "verbose_json"),
        ("-o old.txt --set temprature=1", "did you mean"),
        ("-o old.txt --model toy", "turns speech into text"),
        ("-o old.docx", "cannot write .docx"),
        ("-o ./talk.wav --format text", "the recording itself"),
    ] {
        let error = fails(transcribe(&folder, &["talk.wav"]).args(flags.split(' ')));
        assert_mentions(&error, &[cause]);
    }
    assert_eq!(folder.read("old.txt"), b"old");
    assert_eq!(folder.read("talk.wav"), recording);
}
