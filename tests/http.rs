//! The HTTP API, from a client's side.

use std::io::Read;

use serde_json::{Value, json};

use crate::support::*;

/// The bytes before the samples in a WAV file that the engine writes.
pub const WAV_HEADER: usize = 44;

/// Starts a server on a fresh checkpoint, whose folder must be kept while the server runs.
pub fn serve(recipe: &str) -> (Server, Folder) {
    let checkpoint = Folder::checkpoint(recipe);
    (Server::start(&["--model", checkpoint.path()]), checkpoint)
}

/// A seeded request for exactly five frames.
pub fn hello() -> Value {
    json!({"input": "Hello.", "seed": 3, "max_new_tokens": 5, "extra_params": {"ignore_eos": true}})
}

#[test]
fn the_server_describes_itself() {
    let (server, checkpoint) = serve("tiny-custom");
    assert_eq!(server.get("/health").status, 200);
    assert_eq!(server.get("/health").json(), json!({"status": "healthy"}));
    let models = server.get("/v1/models").json();
    assert_eq!(models["object"], json!("list"));
    assert_eq!(models["data"][0]["id"], json!(checkpoint.path()));
    let voices = server.get("/v1/audio/voices").json();
    assert_eq!(
        voices["voices"],
        json!(["ada", "old_tom", "lan", "default"])
    );
    assert_eq!(
        voices["languages"],
        json!(["Auto", "Chinese", "English", "German"])
    );
    server
        .get("/v1/audio/voices?model=other")
        .error(404, Some("model"));
    server.get("/nowhere").error(404, None);
    server.get(SPEECH).error(405, None);
}

#[test]
fn every_format_and_transport_carries_the_same_samples() {
    let (server, _checkpoint) = serve("tiny-custom");
    let whole = server.speak(&hello());
    let (header, pcm) = whole.body.split_at(WAV_HEADER);
    assert_eq!(whole.header("content-type"), "audio/wav");
    assert_eq!(whole.header("x-finish-reason"), "length");
    assert_eq!(pcm.len(), 2 * 5 * FRAME);
    assert_eq!(&header[40..], &(pcm.len() as u32).to_le_bytes()[..]);

    let streamed = server.speak(&with(&hello(), json!({"stream_format": "audio"})));
    assert_eq!(streamed.header("transfer-encoding"), "chunked");
    assert_eq!(&streamed.body[40..44], &[0xFF; 4][..]);
    assert!(streamed.body[WAV_HEADER..] == *pcm);
    assert!(!streamed.cut);
    for way in [
        json!({"response_format": "pcm"}),
        json!({"response_format": "PCM", "stream_format": "audio"}),
    ] {
        let reply = server.speak(&with(&hello(), way));
        assert!(reply.body == pcm);
        assert_eq!(reply.header("content-type"), "audio/pcm");
    }
}

#[test]
fn other_spellings_of_a_request_give_the_same_reply() {
    let (server, checkpoint) = serve("tiny-custom");
    let plain = with(&hello(), json!({"voice": "old_tom", "top_k": 5}));
    let expected = server.speak(&plain).samples();
    for spelling in [
        json!({"voice": "OLD_Tom"}),
        json!({"voice": {"id": "old_tom"}}),
        json!({"voice": null, "speaker": "old_tom"}),
        json!({"top_k": 40, "extra_params": {"top_k": 5.0, "ignore_eos": true, "top_p": null}}),
        json!({
            "model": checkpoint.path(),
            "task_type": "CustomVoice",
            "language": "AUTO",
            "unheard_of": [1],
        }),
        json!({
            "speed": 1.0,
            "sample_rate": 24000,
            "stream": false,
            "instructions": "",
            "language": null,
        }),
        json!({"ref_audio": null, "ref_text": "", "references": [], "x_vector_only_mode": false}),
    ] {
        assert!(
            server.speak(&with(&plain, spelling.clone())).samples() == expected,
            "{spelling}"
        );
    }
    let saved_on_windows = format!("\u{feff}{plain:#}\r\n");
    assert!(server.post(SPEECH, saved_on_windows.as_bytes()).samples() == expected);

    let first_voice = server.speak(&with(&plain, json!({"voice": "ada"})));
    let default_voice = server.speak(&with(&plain, json!({"voice": "default"})));
    assert!(first_voice.samples() != expected);
    assert!(default_voice.samples() == first_voice.samples());
}

#[test]
fn a_bad_field_is_a_400_that_names_it_and_what_it_takes() {
    let (server, _checkpoint) = serve("tiny-custom");
    let expected = server.speak(&hello()).samples();
    for (field, value, hint) in [
        ("input", json!(" \n\t\u{200b}"), "blank"),
        ("input", json!(null), "missing"),
        ("input", json!(["a"]), "a string"),
        ("input", json!("7".repeat(40_000)), "32768"),
        ("input", json!("7 ".repeat(100_001)), "200000 characters"),
        ("input", json!("Wait. [pause 61s]"), "60 s"),
        ("voice", json!("eve"), "ada, old_tom, lan, default"),
        ("voice", json!(7), "a string"),
        ("language", json!("ja-JP"), "Auto, Chinese, English, German"),
        ("language", json!("river_dialect"), "Auto"),
        ("task_type", json!("VoiceDesign"), "CustomVoice"),
        ("ref_audio", json!("data:audio/wav;base64,AAAA"), "cannot"),
        ("speaker_embedding", json!([0.5]), "cannot"),
        ("x_vector_only_mode", json!(true), "CustomVoice"),
        ("instructions", json!("é".repeat(501)), "500"),
        ("response_format", json!("wma"), "wav, pcm, mp3"),
        ("stream_format", json!("video"), "audio, sse"),
        ("speed", json!(5), "to 4"),
        ("sample_rate", json!(100), "8000"),
        ("split_granularity", json!("word"), "sentence"),
        ("verify", json!(true), "[models.whisper]"),
        ("verify_tries", json!(11), "to 10"),
        ("max_new_tokens", json!(0), "from 1"),
        ("max_new_tokens", json!(2.5), "an integer"),
        ("seed", json!("7"), "an integer"),
        ("temperature", json!(-1), "from 0"),
        ("subtalker_top_p", json!(1.5), "to 1"),
        ("initial_codec_chunk_frames", json!(-1), "from 0"),
        ("extra_params", json!("hot"), "an object"),
    ] {
        for stream_format in [json!(null), json!("audio")] {
            let request = with(
                &with(&hello(), json!({"stream_format": stream_format})),
                json!({field: value}),
            );
            let error = server.speak(&request).error(400, Some(field));
            assert_mentions(&error, &[field, hint]);
        }
    }
    server
        .speak(&with(&hello(), json!({"model": "other"})))
        .error(404, Some("model"));
    let long_name = server.speak(&with(&hello(), json!({"voice": "x".repeat(100_000)})));
    assert!(long_name.body.len() < 500);
    for body in [
        &b""[..],
        b"{\"input\": ",
        b"[]",
        b"\xff\xff",
        &b"[".repeat(100_000),
    ] {
        assert_mentions(&server.post(SPEECH, body).error(400, None), &["JSON"]);
    }
    let too_large = server.post(SPEECH, &vec![b' '; (2 << 20) + 1]);
    too_large.error(413, None);
    assert_eq!(too_large.header("connection"), "close");
    assert!(server.speak(&hello()).samples() == expected);
}

#[test]
fn voice_design_needs_a_description_and_has_no_voices() {
    let (server, _checkpoint) = serve("tiny-design");
    server.speak(&hello()).error(400, Some("instructions"));
    let described = with(&hello(), json!({"instructions": "A young man."}));
    assert_eq!(server.speak(&described).samples().len(), 5 * FRAME);
    server
        .speak(&with(&described, json!({"voice": "ada"})))
        .error(400, Some("voice"));
    let error = server
        .speak(&with(&described, json!({"task_type": "Base"})))
        .error(400, Some("task_type"));
    assert_mentions(&error, &["VoiceDesign"]);
}

#[test]
fn a_client_that_hangs_up_cancels_its_request() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let config = checkpoint.write(
        "deploy.toml",
        "[models.tts]\ncheckpoint = '.'\nstages.talker.max_requests = 1",
    );
    let mut command = engine(&["serve", "--config", &config]);
    command.env("RUST_LOG", "info,plugin=debug");
    let server = Server::spawn(command);
    server.wait_until_ready();
    for (round, stream_format) in [json!("audio"), json!(null)].into_iter().enumerate() {
        let started = server.log().matches("prompt built").count();
        let body = with(
            &hello(),
            json!({"max_new_tokens": 30_000, "stream_format": stream_format}),
        )
        .to_string();
        let mut socket = server.send_only(SPEECH, &body);
        eventually("the request starts", || {
            server.log().matches("prompt built").count() > started
        });
        if round == 0 {
            socket.read_exact(&mut [0; 1000]).unwrap();
        }
        drop(socket);
        eventually("the request is cancelled", || {
            server.log().matches("cancelled").count() > round
        });
        // The only place is free again.
        assert_eq!(server.speak(&hello()).samples().len(), 5 * FRAME);
    }
}

#[test]
fn a_non_finite_logit_fails_only_its_own_request() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let old_tom_id = 1026;
    let width = 64;
    checkpoint.edit_tensors(TALKER, |tensors| {
        let table = tensors
            .get_mut("talker.model.codec_embedding.weight")
            .unwrap();
        table.values[old_tom_id * width] = f32::NAN;
    });
    for flags in [
        ["--precision", "f32"],
        ["--precision", "q8"],
        ["--backend", "reference"],
    ] {
        let server = Server::start(&[&["--model", checkpoint.path()], &flags[..]].concat());
        let expected = server.speak(&hello()).samples();
        concurrently(["ada", "old_tom"].repeat(4), |voice| {
            let reply = server.speak(&with(&hello(), json!({"voice": voice})));
            if voice == "ada" {
                assert!(reply.samples() == expected, "{flags:?}");
            } else {
                assert_mentions(&reply.error(500, None), &["talker", "not finite"]);
            }
        });
    }
}
