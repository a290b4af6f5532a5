//! The input audio buffer, and sessions that only transcribe.

use descant_audio::{Encoder, Format};

use super::*;
use crate::plugins::serve_toy;

const COMMIT: &str = "input_audio_buffer.commit";

/// A transcription session with no turn detection.
fn transcriber(server: &Server) -> WebSocket {
    let mut socket = connect(server, "?intent=transcription");
    assert!(set_turn_detection(&mut socket, Value::Null).is_null());
    socket
}

fn commit(socket: &mut WebSocket) -> Value {
    socket.send(COMMIT, json!({}));
    socket.last(TRANSCRIBED)["transcript"].take()
}

#[test]
fn commits_are_transcribed_in_order_however_the_bytes_are_cut() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = transcriber(&server);
    append(&mut socket, &toy_audio("Dropped."));
    socket.send("input_audio_buffer.clear", json!({}));
    let texts = Vec::from_iter((0..12).map(|number| format!("Turn {number}.")));
    for text in &texts {
        for piece in pcm16(&[toy_audio(text), silence(100)].concat()).chunks(333) {
            append_bytes(&mut socket, piece);
        }
        socket.send(COMMIT, json!({}));
    }
    for text in texts {
        assert_eq!(socket.last(TRANSCRIBED)["transcript"], text);
    }
    let error = refused(&mut socket, "response.create", json!({}));
    assert_mentions(error["message"].as_str().unwrap(), &["no responses"]);
}

#[test]
fn g711_is_heard_under_either_spelling() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = transcriber(&server);
    let current = json!({"audio": {"input": {"format": {"type": "audio/pcmu"}}}});
    let older = json!({"input_audio_format": "g711_alaw"});
    // Each law has a level that the toy reads as each character of its text.
    for (format, session, text) in [
        (Format::Mulaw, current, "(*,.0"),
        (Format::Alaw, older, "')+-/"),
    ] {
        update(&mut socket, session);
        let encoder = Encoder::file(format, TOY_RATE, None).unwrap();
        let bytes = encoder.whole(&[toy_audio(text), silence(100)].concat());
        append_bytes(&mut socket, &bytes.unwrap());
        assert_eq!(commit(&mut socket), text);
    }
}

#[test]
fn an_update_turns_a_session_into_one_that_transcribes_detected_turns() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = connect(&server, "");
    let error = refused(
        &mut socket,
        "input_audio_buffer.append",
        json!({"audio": "AAAA"}),
    );
    assert_mentions(
        error["message"].as_str().unwrap(),
        &["intent=transcription"],
    );

    let session = update(&mut socket, json!({"type": "transcription"}));
    assert_eq!(
        session["audio"]["input"]["turn_detection"]["type"],
        "server_vad"
    );
    let turns = [
        voice_saying("One."),
        silence(1000),
        voice_saying("Two."),
        silence(1000),
    ];
    append_bytes(&mut socket, &pcm16(&turns.concat()));
    assert_eq!(socket.last(TRANSCRIBED)["transcript"], "One.");
    assert_eq!(socket.last(TRANSCRIBED)["transcript"], "Two.");

    let (deaf, _folder) = serve_toy("", "");
    let route = format!("{REALTIME}?intent=transcription");
    assert_eq!(WebSocket::with(&deaf, &route, &[]).err(), Some(400));
}

#[test]
fn bad_audio_and_bad_settings_get_errors_and_lose_nothing() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = transcriber(&server);
    let error = refused(&mut socket, COMMIT, json!({}));
    assert_eq!(error["code"], "input_audio_buffer_commit_empty");

    append(&mut socket, &[toy_audio("Kept."), silence(100)].concat());
    for audio in [json!("not base64!"), json!(7), Value::Null] {
        let error = refused(
            &mut socket,
            "input_audio_buffer.append",
            json!({"audio": audio}),
        );
        assert_eq!(error["param"], "audio");
    }
    for (input, field) in [
        (json!({"format": {"type": "audio/mp3"}}), "format.type"),
        (
            json!({"format": {"type": "audio/pcm", "rate": 0}}),
            "format.rate",
        ),
        (
            json!({"turn_detection": {"type": "psychic"}}),
            "turn_detection.type",
        ),
        (
            json!({"turn_detection": {"threshold": 2}}),
            "turn_detection.threshold",
        ),
        (
            json!({"transcription": {"language": "de"}}),
            "transcription.language",
        ),
        (
            json!({"transcription": {"model": "toy"}}),
            "transcription.model",
        ),
    ] {
        let error = refused(
            &mut socket,
            "session.update",
            json!({"session": {"audio": {"input": input}}}),
        );
        assert_eq!(error["param"], format!("audio.input.{field}"));
    }

    for _ in 0..6 {
        append_bytes(&mut socket, &pcm16(&silence(150_000)));
    }
    assert_eq!(
        socket.last("error")["error"]["code"],
        "input_audio_buffer_full"
    );
    assert_eq!(commit(&mut socket), "Kept.");

    append(&mut socket, &[toy_audio("!!"), silence(100)].concat());
    socket.send(COMMIT, json!({}));
    let failed = socket.last("conversation.item.input_audio_transcription.failed");
    assert_eq!(failed["error"]["type"], "server_error");
    drop(socket);
    server.assert_drains();
}

#[test]
fn a_long_silence_starts_no_turn_and_is_not_kept() {
    let (server, _folder) = serve_toy("", EARS);
    let mut socket = connect(&server, "?intent=transcription");
    for _ in 0..10 {
        append_bytes(&mut socket, &pcm16(&silence(60_000)));
    }
    socket.send("session.update", json!({"session": {}}));
    assert_eq!(socket.next()["type"], "session.updated");
    let held = server.metric("descant_buffer_bytes") as usize;
    assert!(held <= pcm16(&silence(20_000)).len(), "{held}");
}
