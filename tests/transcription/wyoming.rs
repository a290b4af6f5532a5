//! Speech to text over Wyoming.

use std::io::Write;

use descant_server::wyoming_frames::Frame;
use serde_json::{Value, json};

use super::{EARS, TOY_RATE};
use crate::plugins::serve_toy;
use crate::support::*;

const LISTEN: &str = "wyoming_listen = '127.0.0.1:0'";

fn layout(width: usize, channels: usize) -> Value {
    json!({"rate": TOY_RATE, "width": width, "channels": channels})
}

/// The toy's speech, in samples of two bytes or more.
fn pcm(text: &str, width: usize, channels: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for byte in text.bytes() {
        let left_aligned = (i32::from(byte) << 23).to_le_bytes();
        bytes.extend(left_aligned[4 - width..].repeat(4 * channels));
    }
    bytes
}

fn send_chunk(client: &mut Wyoming, layout: &Value, bytes: &[u8]) {
    let mut frame = Frame::new("audio-chunk", layout.clone());
    frame.payload = bytes.into();
    client.socket.write_all(&frame.to_bytes()).unwrap();
}

/// Sends a recording in chunks that do not end where its frames do.
fn send_audio(client: &mut Wyoming, layout: &Value, bytes: &[u8]) {
    client.send("audio-start", layout.clone());
    for chunk in bytes.chunks(37) {
        send_chunk(client, layout, chunk);
    }
    client.send("audio-stop", json!({}));
}

/// The data of the next frame, which must be of this kind.
#[track_caller]
fn answer(client: &mut Wyoming, kind: &str) -> Value {
    let mut frames = client.until(kind);
    assert_eq!(frames.len(), 1, "{frames:?}");
    frames.remove(0).data.into()
}

#[test]
fn recordings_of_any_layout_are_answered_in_order() {
    let (server, _folder) = serve_toy(LISTEN, EARS);
    let mut client = Wyoming::open(&server);
    client.send("describe", json!({}));
    let info = answer(&mut client, "info");
    assert_eq!(info["asr"][0]["models"][0]["name"], "ears");
    assert_eq!(
        info["asr"][0]["models"][0]["languages"],
        json!(["en", "fr"])
    );
    assert_eq!(info["tts"][0]["voices"].as_array().unwrap().len(), 1);

    client.send("transcribe", json!({"name": "ears", "language": "fr-FR"}));
    send_audio(&mut client, &layout(2, 1), &pcm("Oui.", 2, 1));
    send_audio(&mut client, &layout(2, 1), b"");
    send_audio(&mut client, &layout(3, 2), &pcm("Three.", 3, 2));
    send_audio(&mut client, &layout(4, 6), &pcm("Four.", 4, 6));
    // A byte has half the toy's steps, and these are `b` and `d` with a sign and without one.
    send_audio(&mut client, &layout(1, 1), &[49; 4]);
    send_audio(&mut client, &layout(1, 1), &[128 + 50; 4]);
    let first = answer(&mut client, "transcript");
    assert_eq!(first, json!({"text": "Oui.", "language": "fr"}));
    assert_eq!(answer(&mut client, "transcript"), json!({"text": ""}));
    for text in ["Three.", "Four.", "b", "d"] {
        let transcript = answer(&mut client, "transcript");
        assert_eq!(transcript, json!({"text": text, "language": "en"}));
    }
    server.assert_drains();
}

#[test]
fn a_bad_recording_gets_one_error_and_the_connection_goes_on() {
    let (server, _folder) = serve_toy(&format!("{LISTEN}\nmax_recording_seconds = 1"), EARS);
    let mut client = Wyoming::open(&server);
    let refused = |client: &mut Wyoming, cause: &str| {
        assert_mentions(answer(client, "error")["text"].as_str().unwrap(), &[cause]);
    };
    let mono = layout(2, 1);
    let speech = pcm("Fine.", 2, 1);

    client.send("transcribe", json!({"language": "xx"}));
    send_audio(&mut client, &mono, &speech);
    refused(&mut client, "`language`");
    send_audio(&mut client, &layout(5, 1), &speech);
    refused(&mut client, "`width`");
    send_audio(&mut client, &with(&mono, json!({"rate": 100})), &speech);
    refused(&mut client, "100 Hz");
    send_audio(&mut client, &mono, &[0; 20_000]);
    refused(&mut client, "limit of 1 s");
    send_chunk(&mut client, &mono, &speech);
    send_chunk(&mut client, &layout(2, 2), &speech);
    client.send("audio-stop", json!({}));
    refused(&mut client, "must not change");

    send_audio(&mut client, &mono, &speech);
    assert_eq!(answer(&mut client, "transcript")["text"], "Fine.");
    server.assert_drains();
}

#[test]
fn a_server_with_no_recogniser_lists_none_and_says_how_to_add_one() {
    let (server, _folder) = serve_toy(LISTEN, "");
    let mut client = Wyoming::open(&server);
    client.send("describe", json!({}));
    assert_eq!(answer(&mut client, "info")["asr"], json!([]));
    send_audio(&mut client, &layout(2, 1), &pcm("Hello.", 2, 1));
    let error = answer(&mut client, "error");
    assert_mentions(error["text"].as_str().unwrap(), &["[models.whisper]"]);
}
