//! The end of the process, lost devices and full disks.

use serde_json::json;

use super::held;
use crate::http::hello;
use crate::plugins::{serve_toy, unspelt};
use crate::support::*;

#[test]
fn sigterm_finishes_what_is_under_way_and_refuses_the_rest() {
    let (mut server, folder) = serve_toy("drain_seconds = 600", "");
    let (rest, mut idle, mut live) =
        (server.begin(SPEECH, &held(&folder)), WebSocket::open(&server, REALTIME), WebSocket::open(&server, STREAM));
    live.send("session.config", json!({"stream_audio": true, "sample_rate": 8000}));
    live.send("input.text", json!({"text": "One. Tw"}));
    live.until("audio.done");
    server.signal("TERM");
    assert_eq!(idle.last("close")["code"], 1001);
    assert_eq!((server.get("/readyz").json(), server.get("/livez").status), (json!({"status": "draining"}), 200));
    assert_eq!(server.speak(&json!({"input": "Late."})).header("retry-after"), "1");
    assert_eq!(unspelt(&floats(&live.utter(["o."]).0)), "One.Two.");
    folder.write("gate", "");
    assert_eq!((&*unspelt(&rest().samples()), server.exit_code()), ("Held| up.", Some(0)));
    assert_mentions(&server.log(), &["drained"]);
}

#[test]
fn a_drain_serves_through_its_delay_and_ends_at_its_deadline() {
    let (server, _folder) = serve_toy("drain_delay_seconds = 600", "");
    server.signal("TERM");
    eventually("readiness goes off", || server.get("/health").status == 503);
    assert_eq!(server.speak(&json!({"input": "Still."})).status, 200);

    let (mut server, folder) = serve_toy("drain_seconds = 1", "");
    let rest = server.begin(SPEECH, &held(&folder));
    server.signal("TERM");
    assert!(rest().cut && server.exit_code() == Some(0));
}

#[test]
fn a_lost_device_is_opened_again_or_falls_to_the_next_backend() {
    let Some(gpu) = Gpu::emulated() else { return };
    let (checkpoint, folder) = (Folder::checkpoint("tiny-custom"), Folder::empty());
    let request = with(&hello(), json!({"max_new_tokens": 2}));
    for (backends, place) in [("cuda,cpu", "is on cpu"), ("cuda", "is on cuda:0")] {
        let mut command =
            gpu.engine(&["serve", "--model", checkpoint.path(), "--backend", backends, "--precision", "f32"]);
        command.env("EMULATED_LOSS", folder.join("lost"));
        let server = Server::ready(command);
        let (before, loss) = (server.speak(&request).samples(), folder.write("lost", ""));
        server.speak(&request).error(500, None);
        if backends == "cuda" {
            eventually("it cannot be opened", || server.log().contains("cannot recover"));
            assert_eq!(
                (server.get("/readyz").json(), server.get("/livez").status),
                (json!({"status": "recovering"}), 200)
            );
            server.speak(&request).error(503, None);
            std::fs::remove_file(&loss).unwrap();
        }
        eventually("it recovers", || server.log().contains(": recovered"));
        assert_mentions(server.log().split_once("cuda:0 is lost").unwrap().1, &[place]);
        assert!(snr(&before, &server.speak(&request).samples()) > 60.0 && server.get("/readyz").status == 200);
        let _ = std::fs::remove_file(loss);
    }
}

#[test]
fn a_full_disk_loses_no_voice() {
    let (checkpoint, voices) = (Folder::checkpoint("tiny-base"), Folder::empty());
    // A limit on a file's size fails a write half way, as a full disk does.
    let script = "trap '' XFSZ; ulimit -f 400; exec \"$0\" \"$@\"";
    let flags = [
        "-c",
        script,
        env!("CARGO_BIN_EXE_engine"),
        "serve",
        "--model",
        checkpoint.path(),
        "--voices-dir",
        voices.path(),
    ];
    let (server, [small, large]) =
        (Server::ready(command("/bin/sh", &flags)), [2, 20].map(|seconds| wav(24_000, &sound(1, seconds * 24_000))));
    assert_eq!(server.upload(&[("name", b"kept"), ("audio_sample", &small)]).status, 200);
    let before = voices.read("kept.voice");
    for name in [b"kept", b"more"] {
        assert_mentions(
            &server.upload(&[("name", name), ("audio_sample", &large)]).error(500, None),
            &["cannot store a voice"],
        );
    }
    assert!(voices.read("kept.voice") == before && std::fs::read_dir(voices.path()).unwrap().count() == 1);
    assert_eq!(server.speak(&with(&hello(), json!({"voice": "kept"}))).samples().len(), 5 * FRAME);
}
