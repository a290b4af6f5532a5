//! The transcription routes: their formats, their fields, and their place among the other routes.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::*;
use crate::plugins::{serve_toy, toy_deployment};
use crate::support::*;

/// Two sentences, the second of which begins after 1.5 s.
fn two_sentences() -> Vec<u8> {
    let silence = "\0".repeat(3000 - "Tea for two.".len());
    toy_wav(&format!("Tea for two.{silence} A <b> --> c."))
}

fn text_of(response: &Response) -> &str {
    std::str::from_utf8(&response.body).unwrap()
}

#[test]
fn every_response_format_has_the_transcript() {
    let (server, _folder) = serve_toy("", EARS);
    let file = two_sentences();
    let text = "Tea for two. A <b> --> c.";
    let usage = json!({"type": "duration", "seconds": 2});
    for model in ["whisper-1", "gpt-4o-transcribe", "ears", ""] {
        let reply = transcribe(&server, &file, &[("model", model)]);
        assert_eq!(reply.header("content-type"), "application/json");
        assert_eq!(reply.json(), json!({"text": text, "usage": usage}));
    }

    let in_format = |format| transcribe(&server, &file, &[("response_format", format)]);
    assert_eq!(text_of(&in_format("text")), format!("{text}\n"));
    assert!(text_of(&in_format("srt")).starts_with(
        "1\n00:00:00,000 --> 00:00:00,006\nTea for two.\n\n2\n00:00:01,500 --> 00:00:01,507\nA <"
    ));
    let vtt = in_format("vtt");
    assert_eq!(vtt.header("content-type"), "text/vtt; charset=utf-8");
    assert!(text_of(&vtt).starts_with("WEBVTT\n\n00:00:00.000 --> 00:00:00.006\nTea for two.\n"));
    assert!(text_of(&vtt).ends_with("\nA &lt;b&gt; --&gt; c.\n\n"));

    let verbose = in_format("verbose_json").json();
    assert_eq!(verbose["language"], "english");
    assert_eq!(verbose["duration"], 1.507);
    assert_eq!(verbose["text"], text);
    assert_eq!(verbose["segments"][1]["id"], 1);
    assert_eq!(verbose["segments"][1]["start"], 1.5);
    assert!(verbose.get("words").is_none());

    let finished = "descant_requests_total{model=\"ears\",finish_reason=\"stop\"}";
    assert_eq!(server.metric(finished), 8.0);
    let seconds = server.metric("descant_transcribed_seconds_total{model=\"ears\"}");
    assert!((seconds - 8.0 * 1.5065).abs() < 1e-9, "{seconds}");
    server.assert_drains();
}

#[test]
fn the_fields_reach_the_recogniser() {
    let (server, _folder) = serve_toy("", EARS);
    let fields = [
        ("response_format", "verbose_json"),
        ("timestamp_granularities[]", "word"),
        ("timestamp_granularities[]", "segment"),
        ("language", "fr-CA"),
        ("prompt", "1984"),
        ("keywords[]", "Li"),
        ("keywords[]", "Wu"),
        ("temperature", "0.2"),
        ("stream", "False"),
    ];
    let reply = transcribe(&server, &toy_wav("Tea for two."), &fields).json();
    assert_eq!(reply["language"], "french");
    assert_eq!(reply["segments"][0]["tokens"], json!(b"1984 Li, Wu."));
    assert_eq!(reply["segments"][0]["temperature"], 0.2);
    assert_eq!(
        reply["words"][1],
        json!({"word": "for", "start": 0.002, "end": 0.004})
    );

    let body = form_of(&toy_wav("Tea."), &[("model", "whisper-1")]);
    let translated = server.ask("POST", "/v1/audio/translations", &[FORM], &body);
    assert_eq!(translated.json()["text"], "TEA.");
}

#[test]
fn silence_gives_no_text_in_any_format() {
    let (server, _folder) = serve_toy("", EARS);
    let silence = wav(44_100, &[0.0; 4410]);
    assert_eq!(transcribe(&server, &silence, &[]).json()["text"], "");
    let srt = transcribe(&server, &silence, &[("response_format", "srt")]);
    assert_eq!((srt.status, text_of(&srt)), (200, ""));
    let events = transcribe(&server, &silence, &[("stream", "true")]).events();
    assert_eq!(events.len(), 1);
    assert_eq!(events[0]["type"], "transcript.text.done");
}

#[test]
fn a_streams_deltas_join_into_its_text_and_a_failure_ends_it() {
    let (server, _folder) = serve_toy("", EARS);
    let stream = |text| transcribe(&server, &toy_wav(text), &[("stream", "true")]);
    let reply = stream(" One. Two. ");
    assert_eq!(reply.header("content-type"), "text/event-stream");
    let events = reply.events();
    let delta = |text| json!({"delta": text, "type": "transcript.text.delta"});
    assert_eq!(events[..2], [delta("One."), delta(" Two.")]);
    assert_eq!(events[2]["type"], "transcript.text.done");
    assert_eq!(events[2]["text"], "One. Two.");
    assert_eq!(events[2]["usage"]["type"], "tokens");
    assert_eq!(events.len(), 3);

    let events = stream("One. !!").events();
    assert_eq!(events[0], delta("One."));
    assert_eq!(events[1]["error"]["type"], "server_error");
    assert_eq!(events.len(), 2);
    stream("!!").error(500, None);
    server.assert_drains();
}

#[test]
fn a_long_recording_is_decoded_only_as_it_is_heard_and_is_freed_when_its_client_leaves() {
    let (server, folder) = serve_toy("", EARS);
    let file = toy_wav(&format!("Early.|{}", "\0".repeat(2000 * 300)));
    let gate = folder.join("never");
    let body = form_of(&file, &[("stream", "true"), ("gate", &gate)]);
    let mut socket = TcpStream::connect(&server.address).unwrap();
    let head = format!(
        "POST {TRANSCRIPTIONS} HTTP/1.1\r\nHost: localhost\r\n{}: {}\r\nContent-Length: {}\r\n\r\n",
        FORM.0,
        FORM.1,
        body.len()
    );
    socket
        .write_all(&[head.as_bytes(), &body].concat())
        .unwrap();
    let mut received = Vec::new();
    while !String::from_utf8_lossy(&received).contains("Early.") {
        let mut bytes = [0; 1024];
        let count = socket.read(&mut bytes).unwrap();
        assert!(count > 0, "{}", String::from_utf8_lossy(&received));
        received.extend(&bytes[..count]);
    }

    // The file is let go as soon as all of it is decoded, so it would be gone by now otherwise.
    let held = server.metric("descant_buffer_bytes") as usize;
    assert!((file.len()..file.len() + 100_000).contains(&held), "{held}");
    drop(socket);
    server.assert_drains();
    let cancelled = "descant_requests_total{model=\"ears\",finish_reason=\"cancelled\"}";
    eventually("it is counted", || server.metric(cancelled) == 1.0);
}

#[test]
fn a_recogniser_that_comes_first_leaves_speech_as_it_was() {
    let folder = Folder::empty();
    toy_deployment(&folder, "");
    let settings = "[server]\nplugin_dirs = ['plugins']\nadmission = 'realtime'\n\
        api_keys = ['secret']\npublic_routes = ['/v1/models', '/v1/audio/models']\n";
    let speaker = "[models.toy]\ncheckpoint = 'toy'\nmax_streams = 2";
    let config = folder.write("deploy.toml", format!("{settings}{EARS}{speaker}"));
    let server = Server::start(&["--config", &config]);
    let headers = [("authorization", "Bearer secret"), FORM];
    let speak = |request: serde_json::Value| {
        server.ask("POST", SPEECH, &headers, request.to_string().as_bytes())
    };

    assert_eq!(speak(json!({"input": "Hi"})).samples(), toy_audio("Hi"));
    for model in ["ears", "whisper-1"] {
        let error = speak(json!({"input": "Hi", "model": model})).error(400, Some("model"));
        assert_mentions(&error, &["is ears", TRANSCRIPTIONS]);
    }
    let speech_models = server.get("/v1/audio/models").json();
    assert_eq!(
        speech_models["models"],
        json!([{"id": "toy", "name": "toy"}])
    );
    assert_eq!(server.get("/v1/models").json()["data"][0]["id"], "ears");
    let voices = server.ask("GET", VOICES, &headers, b"").json();
    assert_eq!(voices["voices"], json!(["default"]));

    let file = toy_wav("Hi");
    transcribe(&server, &file, &[]).error(401, None);
    let ask = |model| {
        let body = form_of(&file, &[("model", model)]);
        server.ask("POST", TRANSCRIPTIONS, &headers, &body)
    };
    assert_eq!(ask("whisper-1").json()["text"], "Hi");
    assert_mentions(&ask("toy").error(400, Some("model")), &["is toy", SPEECH]);
    assert_mentions(&ask("other").error(404, Some("model")), &["ears"]);
}
