//! No request holds up another, or takes threads or memory that the server does not count.

use serde_json::{Value, json};

use super::gated_request;
use crate::plugins::{serve_toy, toy_audio};
use crate::qwen_omni::samples_of;
use crate::support::*;

const CHAT_PIPELINE: &str = "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n\
    [pipelines.talk]\nsteps = ['echo', 'toy']";

fn wait_for_metric(server: &Server, name: &str, value: usize) {
    eventually(&format!("{name} is {value}"), || {
        server.metric(name) == value as f64
    });
}

/// Opens a WebSocket whose utterance has begun, and whose client then says no more.
fn open_quiet_stream(server: &Server) -> WebSocket {
    let mut socket = WebSocket::open(server, STREAM);
    socket.send("session.config", json!({"stream_audio": true}));
    socket.send("input.text", json!({"text": "Hi "}));
    socket
}

#[test]
fn a_worker_takes_the_most_urgent_job_and_none_whose_client_has_left() {
    let (server, folder) = serve_toy("", "");
    let slow = |text: &str, gate: &str| {
        let body = json!({"input": text, "gate": folder.join(gate)});
        server.send_only(SPEECH, &body.to_string())
    };
    let _holders = [slow("^a", "first"), slow("^b", "never")];
    eventually("both workers are held", || {
        server.log().matches("holding a worker").count() == 2
    });

    let leaver = slow("^c", "never");
    wait_for_metric(&server, "descant_requests_running", 3);
    drop(leaver);
    wait_for_metric(&server, "descant_requests_running", 2);

    // The chapter's second segment is queued before the short request, and would never end.
    let _chapter = slow("One.[pause 1s]^Two.", "never");
    wait_for_metric(&server, "descant_requests_running", 4);
    std::thread::scope(|scope| {
        let short = scope.spawn(|| server.speak(&json!({"input": "Hi", "stream_format": "audio"})));
        wait_for_metric(&server, "descant_requests_running", 5);
        folder.write("first", "");
        assert_eq!(short.join().unwrap().samples(), toy_audio("Hi"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn idle_sockets_and_queued_requests_add_no_threads() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    const EACH: usize = 1000;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let settings = "options.takes_live_text = true\nstages.spell.max_requests = 1";
    let (server, folder) = serve_toy("client_timeout_seconds = 600", settings);
    let threads_before = server.thread_count();

    let _sockets: Vec<_> = (0..EACH).map(|_| open_quiet_stream(&server)).collect();
    wait_for_metric(&server, "descant_requests_running", EACH);
    let _running = server.begin(SPEECH, &gated_request(&folder));
    let _queued: Vec<_> = (0..EACH)
        .map(|_| server.send_only(SPEECH, r#"{"input": "a"}"#))
        .collect();
    wait_for_metric(&server, "descant_requests_waiting", EACH);
    assert_eq!(server.thread_count(), threads_before);
}

#[cfg(target_os = "linux")]
#[test]
fn realtime_responses_that_nobody_reads_are_counted_and_take_no_threads() {
    const SOCKETS: usize = 20;
    const RESPONSES: usize = 50;
    let (server, _folder) = serve_toy("", "");
    let threads_before = server.thread_count();
    let memory_before = server.peak_memory();

    let part = json!({"type": "input_text", "text": "[pause 60s]".repeat(100)});
    let create = json!({"response": {"input": [{"role": "user", "content": [part]}]}});
    let mut sockets = Vec::new();
    for _ in 0..SOCKETS {
        let mut socket = WebSocket::open(&server, REALTIME);
        for _ in 0..RESPONSES {
            socket.send("response.create", create.clone());
        }
        sockets.push(socket);
    }
    // Each response that has begun counts at least its text.
    eventually("the responses are counted", || {
        server.metric("descant_buffer_bytes") > (SOCKETS * 1100) as f64
    });
    assert_eq!(server.thread_count(), threads_before);
    let growth = server.peak_memory() - memory_before;
    assert!(growth < 256 << 20, "{} MiB", growth >> 20);

    drop(sockets);
    server.assert_drains();
}

#[test]
fn clients_that_have_gone_quiet_leave_room_in_the_queue() {
    let settings =
        "options.takes_live_text = true\nstages.spell = { max_requests = 2, max_waiting = 2 }";
    let (server, _folder) = serve_toy("client_timeout_seconds = 600", settings);
    let _sockets: Vec<_> = (0..4).map(|_| open_quiet_stream(&server)).collect();
    wait_for_metric(&server, "descant_requests_running", 4);
    eventually("another request is served", || {
        server.speak(&json!({"input": "Hi"})).status == 200
    });
}

#[test]
fn a_client_that_stops_reading_does_not_keep_its_kv_cache_from_others() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let engine = load(
        checkpoint.path(),
        "stages.talker.lane_memory = '1 kB'",
        None,
    );
    let long = json!({"input": "Hello.", "seed": 1, "max_new_tokens": 400, "ignore_eos": true});
    let mut unread = start(&engine, &long, true);
    unread.wait().unwrap();

    let short = with(&long, json!({"max_new_tokens": 3}));
    assert_eq!(speak(&engine, &short).len(), 3 * FRAME);
    let (_, finish) = unread.collect().unwrap();
    assert_eq!(finish.output_tokens, 400);
}

#[test]
fn a_long_text_is_spoken_through_a_full_queue_with_no_refusal() {
    let (server, _folder) = serve_toy("", "stages.spell = { max_requests = 1, max_waiting = 0 }");
    let request = json!({"input": "Go on. ".repeat(50), "split_granularity": "sentence"});
    assert_eq!(
        server.speak(&request).samples(),
        toy_audio(&"Go on.".repeat(50))
    );
    assert_eq!(server.log().matches("refused").count(), 0);
}

#[test]
fn a_pipeline_that_was_admitted_finishes_although_the_queue_fills() {
    let settings =
        format!("stages.spell = {{ max_requests = 1, max_waiting = 0 }}\n{CHAT_PIPELINE}");
    let (server, folder) = serve_toy("", &settings);
    let chat = json!({
        "messages": [{"role": "user", "content": "Wait| for it. Here."}],
        "modalities": ["text", "audio"],
        "audio": {"format": "pcm16"},
        "stream": true,
        "gate": folder.join("chat gate"),
    });
    let rest_of_chat = server.begin("/v1/chat/completions", &chat);
    let rest_of_other = server.begin(
        SPEECH,
        &with(&gated_request(&folder), json!({"model": "toy"})),
    );

    folder.write("chat gate", "");
    wait_for_metric(&server, "descant_requests_waiting{model=\"toy\"", 1);
    folder.write("gate", "");
    rest_of_other().samples();
    assert_eq!(rest_of_chat().events().last().unwrap(), "[DONE]");
}

/// Serves a pipeline in which the toy's chat is spoken by MOSS-TTS, one sentence at a time.
fn serve_spoken_chat(server_settings: &str, speaker: &Folder) -> (Server, Folder) {
    let models = format!(
        "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n\
         [models.speaker]\ncheckpoint = {:?}\n\
         [pipelines.talk]\nsteps = ['echo', 'speaker']",
        speaker.path()
    );
    serve_toy(server_settings, &models)
}

fn spoken_chat(server: &Server, fields: Value) -> Vec<f32> {
    let chat = json!({
        "messages": [{"role": "user", "content": "One ferry. Two ferries. Three ferries."}],
        "modalities": ["text", "audio"],
        "min_tokens": 2,
        "seed": 1,
    });
    let reply = crate::qwen_omni::post(server, &with(&chat, fields));
    assert_eq!(reply.status, 200, "{}", reply.json());
    samples_of(&reply.json()["choices"][0]["message"]["audio"]["data"], 44)
}

#[test]
fn a_pipeline_fetches_its_clip_once() {
    use std::io::{BufRead, BufReader, Write};
    use std::sync::mpsc::channel;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    let (note_fetch, fetches) = channel();
    std::thread::spawn(move || {
        let clip = wav(24_000, &sound(1, 24_000));
        for mut stream in listener.incoming().flatten() {
            let mut head = BufReader::new(&stream).lines();
            head.find(|line| line.as_ref().unwrap().is_empty());
            note_fetch.send(()).unwrap();
            let length = clip.len();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n"
            )
            .unwrap();
            stream.write_all(&clip).unwrap();
        }
    });

    let speaker = Kit("moss-tts").checkpoint("tiny-tts");
    let (server, _folder) =
        serve_spoken_chat(&format!("allowed_media_hosts = ['{host}']"), &speaker);
    let audio = spoken_chat(&server, json!({"ref_audio": format!("http://{host}/clip")}));
    assert!(!audio.is_empty());
    assert_eq!(
        server.log().matches("spoken").count(),
        4 + 3,
        "warm-ups, the chat and its sentences"
    );
    assert_eq!(fetches.try_iter().count(), 1);
}

#[test]
fn the_limit_on_media_is_not_applied_to_the_engines_own_audio() {
    let speaker = Kit("moss-tts").checkpoint("tiny-tts");
    let (server, _folder) = serve_spoken_chat("max_media_size = '1 kB'", &speaker);
    assert!(!spoken_chat(&server, json!({"voice": "alloy"})).is_empty());
}
