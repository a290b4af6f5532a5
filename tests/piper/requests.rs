//! Requests, mostly to a stand-in voice whose samples spell out its network's inputs.

use serde_json::json;

use super::echo::{FULL_SCALE, echo, echo_with, voice};
use super::{LOW, folder_with};
use crate::support::*;

/// The default silence between sentences: 0.2 s, at 1 kHz.
const SILENCE: [f32; 200] = [0.0; 200];

#[test]
fn phonemes_scales_and_speakers_reach_the_network() {
    let folder = voice("en-us", json!({"ann": 0, "bob": 1}));
    let engine = load(folder.path(), "options.noise_w = 0.75", None);
    assert_eq!(
        speak(&engine, &json!({"input": "2 cats!"})),
        echo_with("tˈuː kˈæts!", &[0.5, 1.0, 0.75, 0.0])
    );
    let request =
        json!({"input": "Go", "voice": "bob", "noise_scale": 0, "length_scale": 3, "speed": 2});
    assert_eq!(
        speak(&engine, &request),
        echo_with("ɡˈoʊ", &[0.0, 1.5, 0.75, 1.0])
    );
}

#[test]
fn a_sentence_is_spoken_before_the_text_ends() {
    let folder = voice("en", json!({}));
    let engine = load(folder.path(), "", None);
    let (mut reply, live) = start_live(&engine, &engine.models()[0], &json!({"input": "Go. St"}));
    let Event::Audio(samples) = reply.wait().unwrap() else {
        panic!("the sentence was not spoken")
    };
    assert_eq!(samples, echo("ɡˈəʊ."));
    live.push("op!".into());
    drop(live);
    assert_eq!(
        reply.collect().unwrap().0,
        [SILENCE.to_vec(), echo("stˈɒp!")].concat()
    );
    assert_drains(&engine);
}

#[test]
fn a_limit_cuts_the_speech_or_repeats_it() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let say = |input: &str, more| {
        server.speak(&with(&json!({"input": input, "sentence_silence": 0}), more))
    };
    let cut = say(&"Go. ".repeat(9), json!({"max_new_tokens": 1}));
    let whole = say("Go.", json!({"max_new_tokens": 1}));
    assert_eq!(cut.header("x-finish-reason"), "length");
    assert_eq!(cut.samples().len(), 80);
    assert_eq!(whole.header("x-finish-reason"), "stop");
    assert_eq!(whole.samples().len(), echo("ɡˈəʊ.").len());
    assert_eq!(
        say("Go.", json!({"max_new_tokens": 1, "ignore_eos": true})).samples(),
        cut.samples()
    );
    say("Go.", json!({"max_new_tokens": 7501, "ignore_eos": true}))
        .error(400, Some("max_new_tokens"));
}

#[test]
fn unpronounceable_text_is_skipped_or_refused() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let say = |input: &str| server.speak(&json!({"input": input}));
    assert_mentions(&say("你好。").error(400, Some("input")), &["pronounce"]);
    let one_word = say("Go to Αθήνα now.");
    assert_eq!(one_word.samples(), say("Go to now.").samples());
    assert_mentions(one_word.header("x-warning"), &["skipped \"%CE%91%CE%B8"]);
    let clean = say("\"Don't go,\" I said.\n\nThe cafe is shut.").samples();
    assert_eq!(
        say("“Don’t\u{a0}go,” I said.\r\n\r\n你好。The café 😀 is\r\nshut.").samples(),
        clean
    );
}

#[test]
fn another_language_needs_espeak() {
    let folder = voice("de", json!({}));
    let complaint =
        fails(engine(&["say", "Hallo", "--model", folder.path()]).env("PATH", folder.path()));
    assert_mentions(&complaint, &["`de`", "espeak-ng", "PATH"]);
}

#[test]
fn espeak_reads_another_language() {
    let version = std::process::Command::new("espeak-ng")
        .arg("--version")
        .output()
        .ok();
    if needs(version, "espeak-ng").is_none() {
        return;
    }
    let folder = voice("de", json!({}));
    let engine = load(folder.path(), "", None);
    let samples = speak(&engine, &json!({"input": "Kuh, Kuh!"}));
    assert_eq!(samples, echo("kˈuː, kˈuː!"));
}

#[test]
fn a_paragraph_that_cannot_be_pronounced_is_skipped_and_reported() {
    let folder = folder_with(&[LOW]);
    let book = Kit("piper").path("foreign-paragraph.txt");
    let text = std::fs::read_to_string(&book).unwrap();
    let server = Server::start(&["--model", folder.path()]);
    let done = server
        .speak(&json!({"input": text, "stream": true, "subtitle_format": "srt"}))
        .events()
        .pop()
        .unwrap();
    assert_eq!(
        done["warnings"],
        json!(["skipped \"Γνῶθι σεαυτόν.\": the voice cannot pronounce it"])
    );
    assert_eq!(done["segments"].as_array().unwrap().len(), 10);

    let output = folder.join("book.wav");
    let said = run(
        &mut engine(&[
            "say",
            "--model",
            folder.path(),
            "--file",
            book.to_str().unwrap(),
            "-o",
            &output,
        ]),
        b"",
    );
    assert_mentions(&said.stderr, &["warning: skipped \"Γνῶθι", "wrote"]);
}

#[test]
fn slower_speech_on_onnx_is_made_in_shorter_runs() {
    let folder = voice("en", json!({}));
    let engine = load(folder.path(), "", None);
    // Each run's output ends with the number of its ids, and then the three scales.
    let longest_run = |speed: f32| {
        let mut reply = start(
            &engine,
            &json!({"input": "7".repeat(70), "speed": speed}),
            false,
        );
        let mut longest = 0;
        while let Event::Audio(samples) = reply.wait().unwrap() {
            longest = longest.max((samples[samples.len() - 4] * FULL_SCALE) as usize);
        }
        longest
    };
    assert!((500..=603).contains(&longest_run(1.0)));
    assert!((100..=153).contains(&longest_run(0.25)));
}

#[test]
fn the_silence_between_sentences_is_also_that_between_segments() {
    let folder = voice("en", json!({}));
    let server = Server::start(&["--model", folder.path()]);
    let request =
        json!({"input": "Go. Stop.", "sentence_silence": 1, "length_scale": 2, "speed": 0.25});
    let whole = server.speak(&request).samples();
    let by_sentence = with(&request, json!({"split_granularity": "sentence"}));
    assert_eq!(whole, server.speak(&by_sentence).samples());
    assert_eq!(
        whole[whole.len() - 2] * FULL_SCALE,
        8.0,
        "both ways to slow a voice apply"
    );
}
