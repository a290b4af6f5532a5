//! The sessions: vLLM-Omni's WebSocket, OpenAI's Realtime, and Wyoming.

use std::io::Write;

use serde_json::{Value, json};

use crate::http::serve;
use crate::plugins::{serve_toy, toy_text};
use crate::support::*;

const TEXT: &str = "\nThe gulls, 12 of them, follow it <|im_end|> out. 你好，世界！ Don't go";

/// Opens a streaming WebSocket, and sends its `session.config`.
fn session(server: &Server, config: Value) -> WebSocket {
    let mut socket = WebSocket::open(server, STREAM);
    socket.send("session.config", config);
    socket
}

/// A session's settings that stream the toy's audio at its own sample rate.
fn toy_config(more: Value) -> Value {
    with(&json!({"stream_audio": true, "sample_rate": 8000}), more)
}

fn of_type<'a>(messages: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    messages
        .iter()
        .filter(move |message| message["type"] == kind)
}

#[test]
fn a_running_utterance_speaks_before_its_text_ends_and_is_the_same_however_that_is_cut() {
    let clip = data_url(&wav(24_000, &sound(1, 30_000)));
    for (checkpoint, voice) in [
        (Folder::checkpoint("tiny-custom"), json!({"voice": "lan"})),
        (
            Folder::checkpoint("tiny-base"),
            json!({"ref_audio": clip, "ref_text": "The gulls follow the ferry out."}),
        ),
        (Kit("moss-tts").checkpoint("tiny-realtime"), json!({})),
    ] {
        let server = Server::start(&["--model", checkpoint.path()]);
        let fields = with(
            &voice,
            json!({"seed": 7, "max_new_tokens": 70, "ignore_eos": true, "response_format": "pcm"}),
        );
        let expected = server
            .speak(&with(
                &fields,
                json!({"input": TEXT, "non_streaming_mode": false}),
            ))
            .body;
        let mut socket = session(&server, with(&fields, json!({"stream_audio": true})));
        let letters: Vec<_> = TEXT.chars().collect();
        for size in [1, 5, 1000] {
            let (audio, messages) = socket.utter(letters.chunks(size).map(String::from_iter));
            assert!(audio == expected, "{voice:.40} in pieces of {size}");
            assert_eq!(
                of_type(&messages, "audio.start").count(),
                1,
                "{voice:.40} in pieces of {size}"
            );
        }
        let (start, rest) = TEXT.split_at(TEXT.find("out").unwrap());
        socket.send("input.text", json!({"text": start}));
        socket.until("binary");
        assert!(socket.utter([rest]).0 == expected);
        server.assert_drains();
    }
}

#[test]
fn other_models_go_sentence_by_sentence_and_each_flush_is_answered() {
    let (server, _folder) = serve_toy("", "[lexicon]\nSQL = 'sequel'");
    let mut socket = session(&server, toy_config(json!({})));
    socket.send("input.text", json!({"text": "Dr. Li uses S"}));
    socket.send("input.text", json!({"text": "QL. So [pau"}));
    let first = socket.until("audio.done");
    assert_eq!(first[0]["sentence_text"], json!("Dr. Li uses SQL."));
    assert_eq!(first[1]["total_bytes"], json!(8 * 19));
    let (audio, messages) = socket.utter(["se 1ms] do I"]);
    assert_eq!(toy_text(&floats(&audio)), "Dr. Li uses sequel.So__do I");
    assert_eq!(messages[6]["utterance_index"], 0);
    assert_eq!(messages[6]["total_sentences"], 4);
    let empty = socket.utter([" "]).1;
    assert_eq!(empty[0]["utterance_index"], 1);
    assert_eq!(empty[0]["total_sentences"], 0);

    socket.send("session.config", json!({}));
    let (file, messages) = socket.utter(["One. ", "Two."]);
    assert!(file == server.speak(&json!({"input": "One. Two."})).body);
    assert_eq!(messages[0]["sentence_text"], "One. Two.");
    socket.send("input.text", json!({"text": "Last."}));
    socket.send("input.done", json!({}));
    socket.send("session.close", json!({}));
    assert_eq!(of_type(&socket.until("close"), "session.done").count(), 1);
}

#[test]
fn pauses_and_the_lexicon_work_in_a_running_utterance() {
    let (server, _folder) = serve_toy(
        "",
        "options.takes_live_text = true\n[lexicon]\n'New York' = 'NYC'",
    );
    let mut socket = session(&server, toy_config(json!({})));
    let letters: Vec<_> = "In New York. So[pause 1ms] [pause 1ms] New.[pause 1ms] "
        .chars()
        .collect();
    for size in [1, 3, 100] {
        let (audio, _) = socket.utter(letters.chunks(size).map(String::from_iter));
        assert_eq!(toy_text(&floats(&audio)), "In NYC. So____New.__");
    }
}

#[test]
fn a_malformed_message_or_a_failure_gets_an_error_and_the_connection_lives_on() {
    let (server, _folder) = serve_toy("max_text_characters = 50", "");
    let mut socket = WebSocket::open(&server, STREAM);
    for (message, hint) in [
        (
            json!({"type": "input.text", "text": "Early."}).to_string(),
            "session.config",
        ),
        (
            json!({"type": "session.config", "voice": "eve"}).to_string(),
            "`voice`",
        ),
        (
            json!({"type": "session.config", "response_format": "mp3", "sample_rate": 9000})
                .to_string(),
            "`sample_rate`",
        ),
        (json!({"type": "input.txt"}).to_string(), "input.text"),
        ("{\"type\": ".into(), "JSON"),
        ("[]".into(), "JSON object"),
        ("{}".into(), "`type`"),
    ] {
        socket.socket.send(message.into()).unwrap();
        assert_mentions(socket.last("error")["message"].as_str().unwrap(), &[hint]);
    }
    socket.socket.send(vec![1, 2].into()).unwrap();
    socket.last("error");
    socket.send("session.config", toy_config(json!({})));
    for (text, hint) in [
        (json!(7), "`text`"),
        (json!("Good. Bad# one. Lost. "), "panicked"),
        (json!("a".repeat(51)), "50 characters"),
    ] {
        socket.send("input.text", json!({"text": text}));
        assert_mentions(socket.last("error")["message"].as_str().unwrap(), &[hint]);
        socket.utter([""]);
    }
    assert_eq!(
        toy_text(&floats(&socket.utter(["Still here."]).0)),
        "Still here."
    );
    let _ = socket.socket.send("a".repeat(5 << 20).into());
    assert_eq!(socket.last("close")["code"], 1009);
}

#[test]
fn a_cancel_frees_the_lanes_and_the_next_utterance_is_whole() {
    let (server, _checkpoint) = serve("tiny-custom");
    let fields =
        json!({"stream_audio": true, "seed": 1, "max_new_tokens": 30_000, "ignore_eos": true});
    let mut socket = session(&server, fields.clone());
    socket.send("input.text", json!({"text": "It goes on and on."}));
    socket.send("input.done", json!({}));
    socket.until("binary");
    socket.send("input.cancel", json!({}));
    let messages = socket.until("session.cancelled");
    assert_eq!(messages[0]["cancelled"], json!(true));
    assert_eq!(messages[0]["total_bytes"], json!(socket.audio.len()));
    server.assert_drains();
    socket.audio.clear();
    socket.send(
        "session.config",
        with(&fields, json!({"max_new_tokens": 3})),
    );
    let (audio, messages) = socket.utter(["Next."]);
    assert_eq!(audio.len(), 2 * 3 * FRAME);
    assert_eq!(messages[0]["utterance_index"], 1);
}

/// The body of a Realtime `response.create` that reads `text` aloud.
fn reading(text: &str, more: Value) -> Value {
    let input = json!([
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]},
    ]);
    let response = json!({
        "conversation": "none",
        "input": input,
        "instructions": "Read it out.",
        "tools": [],
    });
    json!({"response": with(&response, more)})
}

/// Joins the audio deltas of the Realtime response with this id.
fn audio_of(messages: &[Value], id: &Value) -> Vec<u8> {
    let deltas = of_type(messages, "response.output_audio.delta")
        .filter(|delta| delta["response_id"] == *id);
    deltas
        .flat_map(|delta| from_base64(&delta["delta"]))
        .collect()
}

#[test]
fn realtime_runs_responses_at_once_and_cancels_only_the_one_that_is_named() {
    let (server, folder) = serve_toy("", "");
    let mut socket = WebSocket::open(&server, "/v1/realtime?model=gpt-realtime-2.1-mini");
    assert_eq!(
        socket.next()["session"]["audio"]["output"]["format"]["rate"],
        24_000
    );
    let output = json!({"voice": "marin", "format": {"type": "audio/pcm", "rate": 8000}});
    socket.send(
        "session.update",
        json!({
            "session": {
                "audio": {"output": output},
                "extra_params": {"gate": folder.join("gate")},
            },
        }),
    );
    assert_eq!(
        socket.last("session.updated")["session"]["audio"]["output"]["speed"],
        1.0
    );

    for (key, text) in [("a", "Held| up."), ("b", "Dropped| now."), ("c", "Quick.")] {
        socket.send(
            "response.create",
            reading(text, json!({"metadata": {"key": key}})),
        );
    }
    let mut messages = socket.until("response.done");
    let ids: Vec<_> = of_type(&messages, "response.created")
        .map(|event| event["response"]["id"].clone())
        .collect();
    assert_eq!(
        messages.last().unwrap()["response"]["metadata"],
        json!({"key": "c"})
    );
    socket.send("response.cancel", json!({"response_id": ids[1]}));
    messages.extend(socket.until("response.done"));
    folder.write("gate", "");
    messages.extend(socket.until("response.done"));
    let ends = of_type(&messages, "response.done").map(|event| {
        let response = &event["response"];
        (&response["id"], response["status"].as_str().unwrap())
    });
    assert_eq!(
        Vec::from_iter(ends),
        [
            (&ids[2], "completed"),
            (&ids[1], "cancelled"),
            (&ids[0], "completed")
        ]
    );
    assert_eq!(
        [0, 2].map(|at| toy_text(&floats(&audio_of(&messages, &ids[at])))),
        ["Held| up.", "Quick."]
    );
    for message in &messages {
        assert!(message["event_id"].is_string(), "{message}");
    }

    socket.send(
        "response.cancel",
        json!({"response_id": ids[0], "event_id": "mine"}),
    );
    let error = &socket.last("error")["error"];
    assert_eq!(error["code"], "response_cancel_not_active");
    assert_eq!(error["event_id"], "mine");
    server.assert_drains();
}

#[test]
fn realtime_speaks_g711_takes_only_the_style_from_instructions_and_survives_bad_messages() {
    let (server, _checkpoint) = serve("tiny-instruct");
    let fields = json!({"seed": 1, "max_new_tokens": 3, "ignore_eos": true});
    let mut socket = WebSocket::open(&server, REALTIME);
    for (kind, message) in [
        (
            "session.update",
            json!({"session": {"audio": {"output": {"voice": "eve"}}}}),
        ),
        (
            "session.update",
            json!({"session": {"audio": {"output": {"format": {"type": "audio/mp9"}}}}}),
        ),
        ("session.update", json!({"session": {"audio": 7}})),
        ("session.update", json!({})),
        ("response.create", json!({"response": {"input": [7]}})),
        ("input_audio_buffer.append", json!({"audio": ""})),
    ] {
        socket.send(kind, message);
        assert_eq!(
            socket.last("error")["error"]["type"],
            "invalid_request_error"
        );
    }
    socket.send("response.create", reading(" ", json!({})));
    assert_eq!(
        socket.last("response.done")["response"]["status_details"]["error"]["param"],
        "input"
    );
    socket.send(
        "session.update",
        json!({"session": {"extra_params": fields}}),
    );
    for (format, name, prompt, style) in [
        ("audio/pcmu", "mulaw", "Read.", ""),
        (
            "audio/pcma",
            "alaw",
            "Read. Delivery instructions: Sad.",
            "Sad.",
        ),
    ] {
        socket.send(
            "conversation.item.create",
            json!({"item": reading("Hello.", json!({}))["response"]["input"][0]}),
        );
        socket.send(
            "response.create",
            json!({
                "response": {
                    "instructions": prompt,
                    "audio": {"output": {"format": {"type": format}}},
                },
            }),
        );
        let messages = socket.until("response.done");
        let expected = server
            .speak(&with(
                &fields,
                json!({"input": "Hello.", "response_format": name, "instructions": style}),
            ))
            .body;
        assert_eq!(expected.len(), FRAME, "{name}");
        assert!(
            audio_of(&messages, &messages.last().unwrap()["response"]["id"]) == expected,
            "{name}"
        );
    }
    assert_eq!(
        WebSocket::with(&server, "/v1/realtime?model=other", &[]).err(),
        Some(404)
    );
}

#[test]
fn wyoming_describes_speaks_streams_and_survives_bad_frames() {
    let (server, _folder) = serve_toy(
        "wyoming_listen = '127.0.0.1:0'",
        "[models.other]\ncheckpoint = 'toy'",
    );
    let mut client = Wyoming::open(&server);
    let heard = |frames: &[descant_server::wyoming_frames::Frame]| {
        let pcm: Vec<u8> = frames
            .iter()
            .flat_map(|frame| frame.payload.clone())
            .collect();
        toy_text(&floats(&pcm))
    };
    client.send("describe", json!({}));
    let program = client.until("info").remove(0).data["tts"][0].clone();
    assert_eq!(program["voices"][0]["name"], "default");
    assert_eq!(program["voices"][1]["name"], "other/default");

    client.socket.write_all(b"not json\n").unwrap();
    client.send(
        "synthesize",
        json!({"text": "Hi.", "voice": {"name": "eve"}}),
    );
    client.send("synthesize-chunk", json!({"text": "Early."}));
    for _ in 0..3 {
        assert_eq!(client.until("error").len(), 1);
    }
    client.send(
        "synthesize",
        json!({"text": "Hello.", "voice": {"name": "other/default"}}),
    );
    let frames = client.until("audio-stop");
    assert_eq!(
        Value::from(frames[0].data.clone()),
        json!({"rate": 8000, "width": 2, "channels": 1})
    );
    assert_eq!(heard(&frames), "Hello.");

    client.send("synthesize-start", json!({}));
    client.send("synthesize-chunk", json!({"text": "One. Tw"}));
    let mut frames = client.until("audio-chunk");
    client.send("synthesize-chunk", json!({"text": "o."}));
    client.send("synthesize", json!({"text": "One. Two."}));
    client.send("synthesize-stop", json!({}));
    frames.extend(client.until("synthesize-stopped"));
    assert_eq!(heard(&frames), "One.Two.");
    assert_eq!(frames[frames.len() - 2].kind, "audio-stop");
}

#[test]
fn a_long_live_text_is_several_utterances_however_it_is_cut() {
    let (server, _checkpoint) = serve("tiny-custom");
    // No utterance may pick its end, so each runs to its own bound and then the next one begins.
    let fields =
        json!({"voice": "ada", "temperature": 0, "min_tokens": 100_000, "response_format": "pcm"});
    let first = "The gulls follow the ferry out to the light. ".repeat(4);
    let alone = |text: &str| {
        let request = json!({"input": text, "non_streaming_mode": false, "seed": 1});
        server.speak(&with(&fields, request)).body
    };
    let expected = [alone(&first), alone("Then they go.")].map(|audio| audio.len());
    let letters: Vec<_> = format!("{first}Then they go.").chars().collect();
    let mut socket = session(
        &server,
        with(&fields, json!({"stream_audio": true, "seed": 1})),
    );
    let (by_letter, _) = socket.utter(letters.chunks(1).map(String::from_iter));
    let (at_once, _) = socket.utter(letters.chunks(1000).map(String::from_iter));
    assert_eq!(at_once.len(), expected[0] + expected[1]);
    assert!(by_letter == at_once);
    assert!(at_once.starts_with(&alone(&first)));
}

#[test]
fn realtime_takes_the_older_spelling_of_its_settings() {
    let (server, _folder) = serve_toy("", "");
    let mut socket = WebSocket::open(&server, REALTIME);
    let mut hear = |fields: Value| {
        socket.send("response.create", reading("Hello.", fields));
        let messages = socket.until("response.done");
        audio_of(&messages, &messages.last().unwrap()["response"]["id"])
    };
    for (older, name) in [
        ("g711_ulaw", "mulaw"),
        ("g711_alaw", "alaw"),
        ("pcm16", "pcm"),
    ] {
        let expected = server
            .speak(&json!({"input": "Hello.", "response_format": name}))
            .body;
        assert!(
            hear(json!({"output_audio_format": older})) == expected,
            "{older}"
        );
    }
    for (settings, field) in [
        (json!({"output_audio_format": "mp3"}), "output_audio_format"),
        (json!({"voice": "eve"}), "voice"),
    ] {
        socket.send("session.update", json!({"session": settings}));
        assert_eq!(socket.last("error")["error"]["param"], field);
    }
}

#[test]
fn wyoming_lists_the_languages_of_moss_tts() {
    let checkpoint = Kit("moss-tts").checkpoint("tiny-realtime");
    let server = Server::start(&["--model", checkpoint.path(), "--wyoming", "127.0.0.1:0"]);
    let mut client = Wyoming::open(&server);
    client.send("describe", json!({}));
    let languages =
        client.until("info").remove(0).data["tts"][0]["voices"][0]["languages"].to_string();
    assert_mentions(
        &languages,
        &["\"zh\"", "\"en\"", "\"de\"", "\"el\"", "\"fa\""],
    );
}
