//! The Whisper plugin. These tests use a tiny seeded checkpoint, whose window is two seconds long.

mod trained;

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::support::*;
use crate::transcription::{FORM, form_of, transcribe};

const KIT: Kit = Kit("whisper");
const RATE: u32 = 16_000;
const VERBOSE: (&str, &str) = ("response_format", "verbose_json");
const WITH_WORDS: (&str, &str) = ("timestamp_granularities[]", "word");
/// Seeded weights write nonsense, which would otherwise be tried again or skipped.
const SEEDED_OPTIONS: &str =
    "options.temperature_fallback = false\noptions.skip_non_speech = false";

/// A checkpoint, and the path of a deploy file for it. `settings` continues the model's table.
pub fn deployment(settings: &str) -> (Folder, String) {
    let folder = KIT.checkpoint("tiny");
    let text = format!("[models.whisper]\ncheckpoint = '.'\n{SEEDED_OPTIONS}\n{settings}");
    let config = folder.write("deploy.toml", text);
    (folder, config)
}

fn serve(settings: &str) -> (Server, Folder) {
    let (folder, config) = deployment(settings);
    (Server::start(&["--config", &config]), folder)
}

/// A WAV file of a tone that rises from this pitch, as `make.py` in the fixtures makes it.
fn sweep(hertz: f64, length: usize) -> Vec<u8> {
    let mut samples = Vec::new();
    for index in 0..length {
        let seconds = index as f64 / f64::from(RATE);
        let level = 8192.0 * (TAU * hertz * seconds * (1.0 + seconds)).sin();
        samples.push(level.round() as f32 / 32768.0);
    }
    wav(RATE, &samples)
}

/// Sends the stored cases at once. The server must run a [`deployment`] at f32.
pub fn check_stored_cases(server: &Server) {
    let cases = KIT.json("tiny.json");
    concurrently(cases.as_array().unwrap(), |case| {
        let length = case["samples"].as_u64().unwrap() as usize;
        let file = sweep(case["hertz"].as_f64().unwrap(), length);
        let route = match case["task"].as_str().unwrap() {
            "translate" => "/v1/audio/translations",
            _ => "/v1/audio/transcriptions",
        };
        let language = ("language", case["language"].as_str().unwrap());
        let body = form_of(&file, &[VERBOSE, language, ("without_timestamps", "true")]);
        let reply = server.ask("POST", route, &[FORM], &body).json();
        let segment = &reply["segments"][0];
        assert_eq!(segment["tokens"], case["tokens"], "{reply}");
        let logprob = |json: &Value| json["avg_logprob"].as_f64().unwrap();
        assert!((logprob(segment) - logprob(case)).abs() < 1e-3, "{reply}");
    });
}

/// The start and the end of each item of a list in a verbose reply.
fn times(items: &Value) -> Vec<(f64, f64)> {
    let seconds = |time: &Value| time.as_f64().unwrap();
    let items = items.as_array().unwrap().iter();
    items
        .map(|item| (seconds(&item["start"]), seconds(&item["end"])))
        .collect()
}

#[test]
fn greedy_tokens_equal_those_of_transformers() {
    for backend in ["cpu", "reference"] {
        let (server, _folder) = serve(&format!("precision = 'f32'\nbackend = '{backend}'"));
        check_stored_cases(&server);
        server.assert_drains();
    }
}

#[test]
fn a_long_recording_is_heard_to_its_end_and_time_never_goes_back() {
    let (server, _folder) = serve("");
    let file = sweep(20.0, 21 * RATE as usize);
    for batch_windows in ["1", "4"] {
        let fields = [VERBOSE, WITH_WORDS, ("batch_windows", batch_windows)];
        let reply = transcribe(&server, &file, &fields).json();
        for list in ["segments", "words"] {
            let times = times(&reply[list]);
            let edges: Vec<_> = times.iter().flat_map(|time| [time.0, time.1]).collect();
            assert!(edges.is_sorted(), "{list}: {times:?}");
            let last_end = edges.last().unwrap();
            assert!((19.0..=21.0).contains(last_end), "{list}: {times:?}");
        }
    }
    server.assert_drains();
}

#[test]
fn a_transcript_is_the_same_alone_and_in_a_batch() {
    let (server, _folder) = serve("options.batch_windows = 3");
    let files = [1, 3, 7].map(|seconds| sweep(100.0, seconds * RATE as usize));
    let fields = [VERBOSE, WITH_WORDS, ("temperature", "0.7"), ("seed", "3")];
    let hear = |file: &Vec<u8>| transcribe(&server, file, &fields).json();
    let alone: Vec<_> = files.iter().map(hear).collect();
    assert_ne!(alone[0]["text"], alone[1]["text"]);
    assert_eq!(concurrently(&files, hear), alone);
}

#[test]
fn the_prompt_and_the_language_reach_the_decoder() {
    let (server, _folder) = serve("");
    let file = sweep(200.0, RATE as usize);
    let logprob = |language, prompt| {
        let fields = [VERBOSE, ("language", language), ("prompt", prompt)];
        let reply = transcribe(&server, &file, &fields).json();
        reply["segments"][0]["avg_logprob"].as_f64().unwrap()
    };
    assert_ne!(logprob("en", ""), logprob("de", ""));
    assert_ne!(logprob("en", ""), logprob("en", "<|endoftext|> Tea"));
    // Only the end of a long prompt fits in the decoder.
    let long = "Tea for two. ".repeat(100);
    let longer = format!("Coffee. {long}");
    assert_eq!(logprob("en", &long), logprob("en", &longer));
}

#[test]
fn silence_gives_no_text_whatever_the_model_would_write() {
    let (server, _folder) = serve("");
    let silence = wav(RATE, &vec![0.0; 5 * RATE as usize]);
    let hear = |skips| transcribe(&server, &silence, &[("skip_non_speech", skips)]).json();
    assert_eq!(hear("true")["text"], "");
    assert_ne!(hear("false")["text"], "");
}

#[test]
fn a_language_that_the_checkpoint_lacks_is_refused() {
    let (server, _folder) = serve("");
    let reply = transcribe(&server, &sweep(200.0, 8_000), &[("language", "fr")]);
    reply.error(400, Some("language"));
}

#[test]
fn a_checkpoint_that_would_give_wrong_text_is_refused_at_load() {
    let flaws = [
        ("config.json", "scale_embedding", json!(true), "unscaled"),
        ("config.json", "decoder_attention_heads", json!(0), "heads"),
        (
            "generation_config.json",
            "suppress_tokens",
            json!([-1]),
            "vocabulary",
        ),
        (
            "generation_config.json",
            "alignment_heads",
            json!([[0, 9]]),
            "head 9",
        ),
    ];
    for (file, key, value, cause) in flaws {
        let (folder, config) = deployment("");
        folder.edit_json(file, |json| json[key] = value);
        let error = fails(&mut engine(&["serve", "--config", &config]));
        assert_mentions(&error, &[file, cause]);
    }
}
