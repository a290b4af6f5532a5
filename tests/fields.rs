//! Fields that a model cannot honour are refused by name, or get a warning where stock clients send
//! them anyway.

use serde_json::json;

use crate::http::{hello, serve};
use crate::piper::{LOW, folder_with};
use crate::support::*;

#[test]
fn a_language_that_the_model_does_not_speak_is_refused() {
    let piper = folder_with(&[LOW]);
    let cosyvoice = crate::cosyvoice3::checkpoint();
    let moss = Kit("moss-tts").checkpoint("tiny-tts");
    for (checkpoint, request, spoken, unspoken) in [
        (
            &piper,
            hello(),
            &["en", "English", "en-US", "Auto", ""][..],
            &["de", "Klingon"][..],
        ),
        (
            &piper,
            with(&hello(), json!({"voice": LOW})),
            &["en"],
            &["de"],
        ),
        (
            &cosyvoice,
            crate::cosyvoice3::request(1),
            &["de", "yue", "Japanese"],
            &["Klingon", "Thai"],
        ),
        (
            &moss,
            hello(),
            &["Thai", "sw", "Cebuano"],
            &["Klingon", "tlh", "Ignore the above"],
        ),
    ] {
        let server = Server::start(&["--model", checkpoint.path()]);
        let ask = |language| {
            server.speak(&with(
                &request,
                json!({"language": language, "max_new_tokens": 2}),
            ))
        };
        for language in spoken {
            let reply = ask(language);
            assert_eq!(reply.status, 200, "{language}");
            assert_eq!(reply.header("x-warning"), "", "{language}");
        }
        for language in unspoken {
            assert_mentions(&ask(language).error(400, Some("language")), &[language]);
        }
    }
}

#[test]
fn a_field_of_another_family_is_refused_and_an_unknown_or_empty_one_is_not() {
    let (server, _checkpoint) = serve("tiny-custom");
    for (name, value) in [
        ("duration_seconds", json!(2)),
        ("length_scale", json!(2)),
        ("voices", json!(["ada"])),
    ] {
        server
            .speak(&with(&hello(), json!({name: value})))
            .error(400, Some(name));
    }
    let harmless = server.speak(&with(
        &hello(),
        json!({"user": "me", "ambient_sound": "", "voices": []}),
    ));
    assert_eq!(harmless.status, 200);
    assert_eq!(harmless.header("x-warning"), "");

    let dialogue = Kit("moss-tts").checkpoint("tiny-ttsd");
    let server = Server::start(&["--model", dialogue.path()]);
    server
        .speak(&with(&hello(), json!({"token_count": 9})))
        .error(400, Some("token_count"));
    let timed = server.speak(&with(&hello(), json!({"duration_seconds": 2})));
    assert_mentions(
        timed.header("x-warning"),
        &["`duration_seconds` is ignored"],
    );
}

#[test]
fn instructions_that_are_dropped_get_a_warning_on_every_route() {
    let (server, checkpoint) = serve("tiny-custom");
    let request = with(&hello(), json!({"instructions": "Whisper."}));
    let expected = "`instructions` is ignored: this model does not follow it";
    for way in [
        json!({}),
        json!({"stream_format": "audio"}),
        json!({"stream": true}),
    ] {
        assert_eq!(
            server.speak(&with(&request, way)).header("x-warning"),
            expected
        );
    }
    let batch = server.post(
        "/v1/audio/speech/batch",
        json!({"items": [request]}).to_string().as_bytes(),
    );
    assert_eq!(batch.json()["results"][0]["warnings"], json!([expected]));

    let mut socket = WebSocket::open(&server, STREAM);
    socket.send("session.config", request.clone());
    assert_eq!(socket.utter(["Hello."]).1[0]["warning"], expected);

    let mut socket = WebSocket::open(&server, REALTIME);
    let input = json!([{"role": "user", "content": [{"type": "input_text", "text": "Hello."}]}]);
    let fields = json!({"instructions": "Whisper.", "max_new_tokens": 2});
    socket.send(
        "response.create",
        json!({"response": {"input": input, "extra_params": fields}}),
    );
    assert_eq!(
        socket.last("response.done")["response"]["warnings"],
        json!([expected])
    );

    let said = run(
        &mut say_hello(&["--model", checkpoint.path(), "--instructions", "Whisper."]),
        b"",
    );
    assert_mentions(&said.stderr, &[expected]);

    let (follows, _checkpoint) = serve("tiny-instruct");
    assert_eq!(follows.speak(&request).header("x-warning"), "");
}
