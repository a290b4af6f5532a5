//! The errors that the limits give, and the timeouts.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::gated_request;
use crate::http::hello;
use crate::plugins::{serve_toy, toy_text};
use crate::support::*;

/// Reads until the server closes or resets the connection.
fn read_until_closed(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

/// Opens a connection, and sends only the `start` of a request.
fn send_partial_request(server: &Server, start: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket.write_all(start.as_bytes()).unwrap();
    socket
}

#[test]
fn an_oversized_body_or_reply_is_refused_early() {
    let (server, _folder) = serve_toy("buffer_memory = '1 MiB'\nmax_text_characters = 1000", "");
    let head =
        format!("POST {SPEECH} HTTP/1.1\r\nHost: test\r\nContent-Length: 9999999999\r\n\r\n");
    assert_mentions(
        &read_until_closed(send_partial_request(&server, &head)),
        &["413", "exceeds 2097152 bytes"],
    );

    let long_header = format!("GET / HTTP/1.1\r\nLong: {}\r\n\r\n", "a".repeat(70_000));
    assert_mentions(
        &read_until_closed(send_partial_request(&server, &long_header)),
        &["431"],
    );

    let nested = format!(
        r#"{{"input": "a", "b": {}{}}}"#,
        "[".repeat(64),
        "]".repeat(64)
    );
    assert_mentions(
        &server.post(SPEECH, nested.as_bytes()).error(400, None),
        &["64 deep"],
    );

    let many_values = server.speak(&json!({"input": "a", "b": vec![0; 100_000]}));
    assert_mentions(&many_values.error(413, None), &["buffers"]);

    let long_text = server.speak(&json!({"input": "é".repeat(1001)}));
    assert_mentions(&long_text.error(400, Some("input")), &["1000 characters"]);

    let long = json!({"input": "[pause 60s][pause 60s]"});
    assert_mentions(&server.speak(&long).error(413, None), &["stream"]);
    let streamed = server.speak(&with(&long, json!({"stream_format": "audio"})));
    assert_eq!(streamed.samples().len(), 120 * 8000);
    server.assert_drains();
}

#[test]
fn connections_beyond_the_limit_get_a_reason_and_probes_still_pass() {
    let (server, _folder) = serve_toy("max_connections = 2", "");
    let sessions = [0, 1].map(|_| WebSocket::open(&server, STREAM));
    let refused = server.speak(&json!({"input": "a"}));
    assert!(refused.error(503, None).contains("2 connections"));
    assert_eq!(refused.header("retry-after"), "1");
    assert_eq!(server.get("/livez").status, 200);
    drop(sessions);
    eventually("there is room again", || {
        server.speak(&json!({"input": "a"})).status == 200
    });
}

#[test]
fn a_client_that_falls_silent_is_timed_out_in_every_protocol() {
    let (server, _folder) = serve_toy(
        "client_timeout_seconds = 1\nwyoming_listen = '127.0.0.1:0'",
        "",
    );
    let head = send_partial_request(&server, "GET /health HT");
    let wyoming = Wyoming::open(&server);
    let body = send_partial_request(
        &server,
        &format!("POST {SPEECH} HTTP/1.1\r\nHost: test\r\nContent-Length: 50\r\n\r\n{{"),
    );
    let ignores_pings = WebSocket::open(&server, STREAM);
    let mut stops_sending_text = WebSocket::open(&server, STREAM);
    stops_sending_text.send("session.config", json!({"stream_audio": true}));
    stops_sending_text.send("input.text", json!({"text": "It never"}));
    assert_eq!(stops_sending_text.last("error")["status"], 408);
    assert_mentions(&read_until_closed(body), &["408", "too slowly"]);
    assert!(!read_until_closed(head).contains("200"));
    assert!(read_until_closed(wyoming.socket).is_empty());
    assert_mentions(
        &read_until_closed(ignores_pings.socket.into_inner()),
        &["does not answer pings"],
    );
}

#[test]
fn a_client_that_stops_reading_or_writing_gives_up_its_place_and_is_then_cut_off() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let deploy = |seconds: u32| {
        let stages = "stages = { talker.max_requests = 1, code2wav.max_requests = 1 }";
        let config = format!(
            "server.client_timeout_seconds = {seconds}\n[models.tts]\ncheckpoint = '.'\n{stages}"
        );
        Server::start(&["--config", &checkpoint.write("deploy.toml", config)])
    };
    let endless = with(
        &hello(),
        json!({"max_new_tokens": 30_000, "stream_format": "audio"}),
    )
    .to_string();
    let server = deploy(60_000);
    let _stalled = server.send_only(SPEECH, &endless);
    eventually("the stream has the only place", || {
        server.metric("descant_requests_running") == 1.0
    });
    let mut waiting_for_text = WebSocket::open(&server, STREAM);
    waiting_for_text.send(
        "session.config",
        json!({"stream_audio": true, "ignore_eos": true}),
    );
    waiting_for_text.send("input.text", json!({"text": "It starts, and "}));
    waiting_for_text.until("binary");
    assert_eq!(server.speak(&hello()).samples().len(), 5 * FRAME);

    let server = deploy(1);
    let stalled = server.send_only(SPEECH, &endless);
    eventually("the client is cut off", || {
        server.log().contains("read nothing for 1 s")
    });
    server.assert_drains();
    assert!(!read_until_closed(stalled).ends_with("\r\n0\r\n\r\n"));
}

#[test]
fn a_request_that_makes_no_progress_ends() {
    let (server, folder) = serve_toy("reply_timeout_seconds = 1", "");
    let never = json!({"input": "|a", "gate": folder.join("gate")});
    assert_mentions(&server.speak(&never).error(503, None), &["no progress"]);
    assert!(server.speak(&gated_request(&folder)).cut);
    server.assert_drains();
}

#[test]
fn real_time_admission_refuses_what_a_device_cannot_carry_before_the_first_byte() {
    let (server, folder) = serve_toy(
        "admission = 'realtime'",
        "max_streams = 2\n[models.light]\ncheckpoint = 'toy'\nmax_streams = 4",
    );
    let request = |model: &str, speed: f32| json!({"input": "a", "model": model, "speed": speed});
    let streams = ["toy", "light"].map(|model| {
        server.begin(
            SPEECH,
            &with(&gated_request(&folder), json!({"model": model})),
        )
    });
    // Three quarters of the device are taken.
    let refused = server.speak(&request("toy", 1.0));
    assert!(refused.error(503, None).contains("free of gaps"));
    assert_eq!(refused.header("retry-after"), "1");
    assert_eq!(server.speak(&request("light", 1.0)).status, 200);
    assert_eq!(server.speak(&request("light", 2.0)).status, 503);
    folder.write("gate", "");
    for rest in streams {
        assert_eq!(toy_text(&rest().samples()), "Held| up.");
    }
    assert_eq!(
        server.speak(&request("toy", 4.0)).status,
        200,
        "an idle device admits anything"
    );

    let checkpoint = Folder::checkpoint("tiny-custom");
    let config = "server.admission = 'realtime'\n\
        [models.tts]\ncheckpoint = '.'\nstages.talker.max_requests = 3";
    let server = Server::start(&["--config", &checkpoint.write("deploy.toml", config)]);
    assert!((1.0..=3.0).contains(&server.metric("descant_max_streams")));
    assert!(server.log().contains("free of gaps"));
}

#[cfg(target_os = "linux")]
#[test]
fn whole_replies_stay_within_buffer_memory() {
    const BUFFERS: usize = 64 << 20;
    let (server, _folder) = serve_toy("buffer_memory = '64 MiB'", "");
    // A minute of the toy's audio is 960,000 bytes.
    let minutes = |count: usize| json!({"input": format!("Hi {}", "[pause 60s]".repeat(count))});
    let batch = |items: Vec<_>| {
        server
            .post(
                "/v1/audio/speech/batch",
                json!({"items": items}).to_string().as_bytes(),
            )
            .json()
    };
    server.speak(&minutes(1)).samples();
    let before = server.peak_memory();
    server.speak(&minutes(1000)).error(413, None);
    assert!(
        server.peak_memory() - before < BUFFERS / 4,
        "the audio was made before it was refused"
    );

    let with_subtitles = server
        .speak(&with(&minutes(60), json!({"subtitle_format": "srt"})))
        .json();
    assert_eq!(
        from_base64(&with_subtitles["audio"]).len(),
        WAV_HEADER_BYTES + 16 + 60 * 960_000
    );
    server.assert_drains();
    assert_eq!(batch(vec![minutes(30); 2])["succeeded"], 2);
    server.assert_drains();
    let too_much = batch(vec![minutes(40); 2]);
    let errors = [0, 1].map(|item| &too_much["results"][item]["error"]);
    assert!(too_much["succeeded"] == 1, "{errors:?}");
    assert!(format!("{errors:?}").contains("send less"), "{errors:?}");
    let growth = server.peak_memory() - before;
    assert!(growth < BUFFERS * 5 / 4, "{} MiB", growth >> 20);
}
