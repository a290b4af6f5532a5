//! `/v1/audio/speech` as stock clients use it: formats, transports, speeds, their names, and
//! batches.

use std::process::Command;

use serde_json::{Value, json};

use crate::http::{hello, serve};
use crate::plugins::{serve_toy, toy_text};
use crate::support::*;

/// Joins the audio of a reply that came as server-sent events.
fn deltas(reply: &Response) -> Vec<u8> {
    let events = reply.events();
    events
        .iter()
        .filter(|event| event["type"] == "speech.audio.delta")
        .flat_map(|event| from_base64(&event["audio"]))
        .collect()
}

#[test]
fn ffmpeg_decodes_every_format_over_every_transport_to_its_length() {
    let version = Command::new("ffmpeg").arg("-version").output().ok();
    if needs(version, "ffmpeg").is_none() {
        return;
    }
    let (server, _checkpoint) = serve("tiny-custom");
    let folder = Folder::empty();
    // The padding is the most that a stream's decoder adds, in samples.
    for (format, padding) in [
        ("wav", 0),
        ("flac", 0),
        ("opus", 0),
        ("mp3", 1057 + 576),
        ("aac", 2048),
    ] {
        let request = with(&hello(), json!({"response_format": format}));
        let [whole, raw, events] = [
            json!({"stream": false}),
            json!({"stream_format": "audio"}),
            json!({"stream": true}),
        ]
        .map(|way| server.speak(&with(&request, way)));
        assert!(deltas(&events) == raw.body, "{format}");
        assert!(!raw.cut, "{format}");
        for (file, padding) in [
            (whole.body, if format == "aac" { padding } else { 0 }),
            (raw.body, padding),
        ] {
            let mut ffmpeg = Command::new("ffmpeg");
            ffmpeg.args([
                "-v",
                "error",
                "-i",
                &folder.write("file", file),
                "-ar",
                "24000",
                "-f",
                "s16le",
                "-",
            ]);
            let samples = succeeds(&mut ffmpeg).len() / 2;
            assert!(
                (5 * FRAME..=5 * FRAME + padding).contains(&samples),
                "{format}: {samples}"
            );
        }
    }
}

#[test]
fn with_no_stream_field_the_format_decides_and_openais_names_default_to_mp3() {
    let (server, _checkpoint) = serve("tiny-custom");
    for (fields, media_type, is_streamed) in [
        (json!({}), "audio/wav", false),
        (json!({"response_format": "flac"}), "audio/flac", false),
        (json!({"response_format": "pcm"}), "audio/pcm", true),
        (json!({"response_format": "opus"}), "audio/ogg", true),
        (json!({"model": "tts-1"}), "audio/mpeg", true),
        (
            json!({"model": "gpt-4o-mini-tts", "stream": false}),
            "audio/mpeg",
            false,
        ),
        (json!({"stream": true}), "text/event-stream", true),
    ] {
        let reply = server.speak(&with(&hello(), fields.clone()));
        assert_eq!(reply.header("content-type"), media_type, "{fields}");
        assert_eq!(
            reply.header("content-length").is_empty(),
            is_streamed,
            "{fields}"
        );
    }
    let whole = server.speak(&hello());
    let events = server.speak(&with(&hello(), json!({"stream_format": "sse"})));
    let done = events.events().pop().unwrap();
    assert_eq!(done["type"], json!("speech.audio.done"));
    assert_eq!(done["usage"]["output_tokens"], json!(5));
    assert_eq!(
        done["usage"]["total_tokens"].to_string(),
        whole.header("x-vllm-omni-total-tokens")
    );
    assert!(done["usage"]["input_tokens"].as_u64() > Some(0));
    assert!(
        events
            .body
            .starts_with(b"event: speech.audio.delta\ndata: {")
    );
}

#[test]
fn speed_and_sample_rate_give_their_lengths_whole_and_streamed() {
    let (server, _checkpoint) = serve("tiny-custom");
    for (fields, samples) in [
        (json!({"speed": 0.5}), 10 * FRAME),
        (json!({"speed": 1.5, "sample_rate": 48_000}), 20 * FRAME / 3),
    ] {
        let whole = server.speak(&with(&hello(), fields.clone())).samples();
        let as_pcm = with(&fields, json!({"response_format": "pcm"}));
        let streamed = server.speak(&with(&hello(), as_pcm)).samples();
        assert_eq!(whole.len(), samples);
        assert!(streamed == whole);
    }
    let (toy, _folder) = serve_toy("", "");
    let bare = toy.speak(&json!({"input": "abcd", "response_format": "pcm"}));
    assert_eq!(
        bare.header("x-sample-rate"),
        "24000",
        "the toy speaks at 8 kHz"
    );
    assert_eq!(bare.samples().len(), 3 * 16, "the toy speaks at 8 kHz");
}

#[test]
fn openais_names_aliases_and_language_codes_mean_the_configured_ones() {
    let first = Folder::checkpoint("tiny-custom");
    let second = Folder::checkpoint("tiny-instruct");
    let config = format!(
        "server.voice_list = 'objects'\n\
         models.a.checkpoint = '.'\n\
         models.b.checkpoint = {:?}\n\
         aliases.models.tts-1-hd = 'b'\n\
         aliases.voices = {{ Nova = ['absent', 'old_tom'], boss = 'lan' }}",
        second.path()
    );
    let server = Server::start(&["--config", &first.write("deploy.toml", &config)]);
    let speak = |fields: Value| {
        let as_wav = with(&hello(), json!({"response_format": "wav"}));
        server.speak(&with(&as_wav, fields)).samples()
    };
    for (alias, plain) in [
        (
            json!({"model": "tts-1", "voice": "alloy"}),
            json!({"model": "a", "voice": "ada"}),
        ),
        (
            json!({"voice": {"id": "Ballad"}}),
            json!({"voice": "ballad"}),
        ),
        (json!({"voice": "nova"}), json!({"voice": "old_tom"})),
        (json!({"voice": "boss"}), json!({"voice": "lan"})),
        (json!({"model": "tts-1-hd"}), json!({"model": "b"})),
        (json!({"language": "de-AT"}), json!({"language": "German"})),
    ] {
        assert!(speak(alias.clone()) == speak(plain), "{alias}");
    }
    assert!(speak(json!({"language": "de"})) != speak(json!({"language": "en"})));
    assert!(speak(json!({"model": "b"})) != speak(json!({})));
    assert_eq!(
        server.get(VOICES).json()["voices"][0],
        json!({"id": "ada", "name": "ada", "model": "a", "languages": ["zh", "en", "de"], "sample_rate": 24_000})
    );
    assert_eq!(
        server.get("/v1/audio/models").json()["models"][1]["id"],
        "b"
    );
    let wrong = first.write("wrong.toml", config.replace("= 'b'", "= 'c'"));
    let error = fails(&mut engine(&["check", "--config", &wrong]));
    assert_mentions(&error, &["wrong.toml:4", "unknown model `c`"]);
}

#[test]
fn each_item_of_a_batch_succeeds_or_fails_by_itself() {
    let (server, _checkpoint) = serve("tiny-custom");
    let route = "/v1/audio/speech/batch";
    let items = [
        json!({"input": "One."}),
        json!({"input": "Two.", "voice": "eve"}),
        json!({"input": "Three.", "speaker": "lan"}),
    ];
    let shared = with(&hello(), json!({"voice": "old_tom", "input": null}));
    let batch = with(&shared, json!({"items": items}));
    let reply = server.post(route, batch.to_string().as_bytes()).json();
    assert_eq!(reply["total"], 3);
    assert_eq!(reply["succeeded"], 2);
    assert_eq!(reply["failed"], 1);
    for (index, solo) in [
        (0, items[0].clone()),
        (2, json!({"input": "Three.", "voice": "lan"})),
    ] {
        let result = &reply["results"][index];
        assert!(from_base64(&result["audio_data"]) == server.speak(&with(&shared, solo)).body);
        assert_eq!(result["index"], json!(index));
        assert_eq!(result["usage"]["output_tokens"], json!(5));
    }
    assert_mentions(
        reply["results"][1]["error"].as_str().unwrap(),
        &["`voice`", "eve"],
    );
    for items in [
        json!([]),
        json!(["One."]),
        json!(vec![&items[0]; 33]),
        Value::Null,
    ] {
        server
            .post(route, json!({"items": items}).to_string().as_bytes())
            .error(400, Some("items"));
    }
}

#[test]
fn a_failure_in_mid_stream_is_seen_by_the_client() {
    let (server, _folder) = serve_toy("", "");
    let request = json!({
        "input": "Fine. Not# fine. More.",
        "split_granularity": "sentence",
        "response_format": "pcm",
        "sample_rate": 8000,
    });
    let raw = server.speak(&request);
    assert_eq!(raw.status, 200);
    assert!(raw.cut);
    assert!(toy_text(&floats(&raw.body)).starts_with("Fine."));
    let events = server.speak(&with(&request, json!({"stream": true})));
    let last = events.events().pop().unwrap();
    assert_eq!(last["type"], json!("speech.audio.error"));
    assert_eq!(last["error"]["partial_audio"], json!(true));
    let error = server
        .speak(&with(&request, json!({"stream": false})))
        .error(500, None);
    assert_mentions(&error, &["segment 2", "panicked"]);
}

#[test]
fn every_file_of_the_page_is_served_and_shells_get_completions() {
    let (server, _folder) = serve_toy("", "");
    let page = repository().join("engine/crates/server/page");
    for entry in std::fs::read_dir(page).unwrap() {
        let file = entry.unwrap();
        // Declarations are only for the type checker.
        if file.file_name().to_string_lossy().ends_with(".d.ts") {
            continue;
        }
        let served = server.get(&format!("/page/{}", file.file_name().display()));
        assert!(
            served.body == std::fs::read(file.path()).unwrap(),
            "{file:?}"
        );
    }
    assert_mentions(
        server.get("/").header("content-security-policy"),
        &["default-src 'self'"],
    );
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(
            &String::from_utf8(succeeds(&mut engine(&["completions", shell]))).unwrap(),
            &["wyoming", "subtitles"],
        );
    }
}
