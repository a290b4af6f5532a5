//! The end of the process, lost devices and full disks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use descant_config::Deploy;
use descant_runtime::Registry;
use descant_session::Engine;
use serde_json::json;

use super::gated_request;
use crate::http::hello;
use crate::plugins::{serve_toy, toy_text};
use crate::support::*;

#[test]
fn sigterm_finishes_what_is_under_way_and_refuses_the_rest() {
    let (mut server, folder) = serve_toy("drain_seconds = 600", "");
    let rest = server.begin(SPEECH, &gated_request(&folder));
    let mut idle = WebSocket::open(&server, REALTIME);
    let mut live = WebSocket::open(&server, STREAM);
    live.send(
        "session.config",
        json!({"stream_audio": true, "sample_rate": 8000}),
    );
    live.send("input.text", json!({"text": "One. Tw"}));
    live.until("audio.done");
    server.signal("TERM");
    assert_eq!(idle.last("close")["code"], 1001);
    assert_eq!(server.get("/readyz").json(), json!({"status": "draining"}));
    assert_eq!(server.get("/livez").status, 200);
    let late = server.speak(&json!({"input": "Late."}));
    assert_eq!(late.header("retry-after"), "1");
    assert_eq!(toy_text(&floats(&live.utter(["o."]).0)), "One.Two.");
    folder.write("gate", "");
    assert_eq!(toy_text(&rest().samples()), "Held| up.");
    assert_eq!(server.exit_code(), Some(0));
    assert_mentions(&server.log(), &["drained"]);
}

#[test]
fn a_drain_serves_through_its_delay_and_ends_at_its_deadline() {
    let (server, _folder) = serve_toy("drain_delay_seconds = 600", "");
    server.signal("TERM");
    eventually("readiness goes off", || server.get("/health").status == 503);
    assert_eq!(server.speak(&json!({"input": "Still."})).status, 200);

    let (mut server, folder) = serve_toy("drain_seconds = 1", "");
    let rest = server.begin(SPEECH, &gated_request(&folder));
    server.signal("TERM");
    assert!(rest().cut);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn a_lost_device_is_opened_again_or_falls_to_the_next_backend() {
    let Some(gpu) = Gpu::emulated() else { return };
    let checkpoint = Folder::checkpoint("tiny-custom");
    let folder = Folder::empty();
    let request = with(&hello(), json!({"max_new_tokens": 2}));
    for (backends, place) in [("cuda,cpu", "is on cpu"), ("cuda", "is on cuda:0")] {
        let mut command = gpu.engine(&[
            "serve",
            "--model",
            checkpoint.path(),
            "--backend",
            backends,
            "--precision",
            "f32",
        ]);
        command.env("EMULATED_LOSS", folder.join("lost"));
        let server = Server::ready(command);
        let before = server.speak(&request).samples();
        let loss = folder.write("lost", "");
        server.speak(&request).error(500, None);
        if backends == "cuda" {
            eventually("the device cannot be opened", || {
                server.log().contains("cannot recover")
            });
            assert_eq!(
                server.get("/readyz").json(),
                json!({"status": "recovering"})
            );
            assert_eq!(server.get("/livez").status, 200);
            server.speak(&request).error(503, None);
            std::fs::remove_file(&loss).unwrap();
        }
        eventually("the server recovers", || {
            server.log().contains(": recovered")
        });
        assert_mentions(
            server.log().split_once("cuda:0 is lost").unwrap().1,
            &[place],
        );
        assert!(snr(&before, &server.speak(&request).samples()) > 60.0);
        assert_eq!(server.get("/readyz").status, 200);
        let _ = std::fs::remove_file(loss);
    }
}

#[test]
fn a_full_disk_loses_no_voice() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let voices = Folder::empty();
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
    let server = Server::ready(command("/bin/sh", &flags));
    let small = wav(24_000, &sound(1, 2 * 24_000));
    let large = wav(24_000, &sound(1, 20 * 24_000));
    let stored = server.upload(&[("name", b"kept"), ("audio_sample", &small)]);
    assert_eq!(stored.status, 200);
    let before = voices.read("kept.voice");
    for name in [b"kept", b"more"] {
        let refused = server.upload(&[("name", name), ("audio_sample", &large)]);
        assert_mentions(&refused.error(500, None), &["cannot store a voice"]);
    }
    assert!(voices.read("kept.voice") == before);
    assert_eq!(std::fs::read_dir(voices.path()).unwrap().count(), 1);
    let spoken = server.speak(&with(&hello(), json!({"voice": "kept"})));
    assert_eq!(spoken.samples().len(), 5 * FRAME);
}

#[test]
fn sighup_with_no_deploy_file_reloads_and_sigint_drains() {
    let (server, _checkpoint) = crate::http::serve("tiny-custom");
    server.signal("HUP");
    assert_eq!(server.speak(&hello()).status, 200);
    eventually("the server reloads", || server.log().contains(": reloaded"));

    for is_patient in [true, false] {
        let (mut server, folder) = serve_toy("drain_seconds = 600", "");
        let rest = server.begin(SPEECH, &gated_request(&folder));
        server.signal("INT");
        eventually("the server drains", || server.get("/readyz").status == 503);
        if is_patient {
            folder.write("gate", "");
            assert_eq!(toy_text(&rest().samples()), "Held| up.");
            assert_eq!(server.exit_code(), Some(0));
        } else {
            server.signal("INT");
            assert!(rest().cut);
            assert!(server.exit_code().is_none());
        }
    }
}

#[test]
fn a_panic_in_the_scheduler_fails_its_requests_and_counts_as_a_lost_device() {
    static PANICS: AtomicBool = AtomicBool::new(false);
    let checkpoint = Folder::checkpoint("tiny-custom");
    let tap = Arc::new(|_: &str, _| assert!(!PANICS.swap(false, Ordering::Relaxed), "asked to"));
    let parts = Registry {
        tap: Some(tap),
        ..registry()
    };
    let deploy = Deploy::parse(
        "test.toml".as_ref(),
        format!("models.tts.checkpoint = {:?}", checkpoint.path()),
    )
    .unwrap();
    let engine = Engine::load(&deploy, &parts).unwrap();
    let expected = speak(&engine, &hello());
    assert!(engine.without_lost_devices().is_none());
    assert!(!engine.schedulers().has_failed());

    PANICS.store(true, Ordering::Relaxed);
    let error = start(&engine, &hello(), false).collect().unwrap_err();
    assert_mentions(&error.message, &["scheduler panicked"]);
    assert!(engine.schedulers().has_failed());
    assert!(start(&engine, &hello(), false).collect().is_err());
    let (reason, survivors) = engine.without_lost_devices().unwrap();
    assert_mentions(&reason, &["cpu is lost", "asked to"]);
    drop(engine);
    let recovered = survivors.reload(&deploy, &parts).unwrap();
    assert!(!recovered.schedulers().has_failed());
    assert!(speak(&recovered, &hello()) == expected);
}

#[test]
fn a_runaway_does_not_end_as_a_success_where_there_is_no_finish_reason() {
    let (server, _folder) = serve_toy("wyoming_listen = '127.0.0.1:0'", "");
    let request = json!({"input": "ab~~cd", "response_format": "mp3", "seed": 1});
    assert!(server.speak(&request).cut);
    let limited = server.speak(&with(&request, json!({"max_new_tokens": 9})));
    assert!(!limited.cut, "the request asked for a limit");

    let mut client = Wyoming::open(&server);
    client.send("synthesize", json!({"text": "ab~~cd"}));
    let frames = client.until("audio-stop");
    assert_mentions(
        frames[frames.len() - 2].data["text"].as_str().unwrap(),
        &["did not end its speech"],
    );
}
