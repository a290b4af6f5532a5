//! Markdown, HTML and SSML are read on every route, whether the text is whole or live. The rules
//! themselves are tested in the crate `descant-text`.

use serde_json::{Value, json};

use crate::http::WAV_HEADER;
use crate::plugins::{serve_toy, toy_text};
use crate::qwen_omni::{post, samples_of};
use crate::support::*;

/// The toy's silence is this many underscores in [`toy_text`] for each millisecond.
const MARKS_PER_MILLISECOND: usize = 2;

const REPLY: &str = "## Part II\n\nRead [the **guide**](https://example.org/a_b?x=1) first.[^1]\n\n\
    - Pack `rope` 😊\n- Fill the wa-\n  ter can\n\n| Day | Port |\n|---|---|\n| Mon | Leith |\n\n\
    # End\nTom &amp; Ann";
const SPOKEN_REPLY: &str = "Part two{800}Read the guide first.{500}Pack rope{250}\
    Fill the water can{500}Day, Port{250}Mon, Leith{1800}End{800}Tom & Ann";

/// What the toy has said, with each silence as its milliseconds in braces. The whitespace before a
/// silence is not heard.
fn heard(samples: &[f32]) -> String {
    let text = toy_text(samples);
    let mut script = String::new();
    let mut rest = text.as_str();
    while let Some(start) = rest.find('_') {
        script += rest[..start].trim_end();
        let after = rest[start..].trim_start_matches('_');
        let marks = rest.len() - start - after.len();
        script += &format!("{{{}}}", marks / MARKS_PER_MILLISECOND);
        rest = after;
    }
    script + rest
}

fn open_stream(server: &Server, fields: Value) -> WebSocket {
    let mut socket = WebSocket::open(server, STREAM);
    let config = json!({"stream_audio": true, "sample_rate": 8000});
    socket.send("session.config", with(&config, fields));
    socket
}

fn characters(text: &str) -> impl Iterator<Item = String> {
    text.chars().map(String::from)
}

fn wyoming_audio(client: &mut Wyoming, last_frame: &str) -> Vec<f32> {
    let frames = client.until(last_frame).into_iter();
    floats(&Vec::from_iter(frames.flat_map(|frame| frame.payload)))
}

#[test]
fn a_markdown_reply_is_the_same_on_every_route_whole_or_a_character_at_a_time() {
    for speaker in ["", "options.takes_live_text = true"] {
        let chat = "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n\
            [pipelines.talk]\nsteps = ['echo', 'toy']";
        let (server, folder) = serve_toy(
            "wyoming_listen = '127.0.0.1:0'",
            &format!("{speaker}\n{chat}"),
        );
        let whole = server.speak(&json!({"input": REPLY})).samples();
        assert_eq!(heard(&whole), SPOKEN_REPLY);

        let (live, _) = open_stream(&server, json!({})).utter(characters(REPLY));
        assert_eq!(heard(&floats(&live)), SPOKEN_REPLY);

        let mut one_file = open_stream(&server, json!({"split_granularity": "none"}));
        let (audio, messages) = one_file.utter(characters(REPLY));
        assert_eq!(heard(&floats(&audio)), SPOKEN_REPLY);
        assert_eq!(messages.last().unwrap()["total_sentences"], 1);

        let mut client = Wyoming::open(&server);
        client.send("synthesize-start", json!({"text_format": "text"}));
        for character in characters(REPLY) {
            client.send("synthesize-chunk", json!({"text": character}));
        }
        client.send("synthesize-stop", json!({}));
        let streamed = wyoming_audio(&mut client, "synthesize-stopped");
        assert_eq!(heard(&streamed), SPOKEN_REPLY);

        // The toy that chats takes a bar as a command to wait.
        let written = "# Plan\n\n1. Go **now** [pause 9s]\n2. See [this](http://a.b)";
        let request = json!({
            "messages": [{"role": "user", "content": written}],
            "modalities": ["text", "audio"],
        });
        let message = &post(&server, &request).json()["choices"][0]["message"];
        assert_eq!(message["content"], written);
        assert_eq!(
            heard(&samples_of(&message["audio"]["data"], WAV_HEADER)),
            "Plan{800}1. Go now [pause 9s]{250}2. See this"
        );

        let config = folder.join("deploy.toml");
        let flags = ["--config", &config, "--model", "toy", "-o", "-"];
        let said = succeeds(engine(&["say", REPLY]).args(flags));
        assert_eq!(heard(&floats(&said[WAV_HEADER..])), SPOKEN_REPLY);
    }
}

#[test]
fn subtitles_show_the_clean_text_and_leave_out_the_silence() {
    let (server, _folder) = serve_toy("", "");
    let request = json!({"input": "# Act IV\n\n*Go* [on](a.md).", "subtitle_format": "srt"});
    let expected = json!([
        {"start": 0.0, "end": 0.004, "text": "Act IV"},
        {"start": 0.804, "end": 0.807, "text": "Go on."},
    ]);
    assert_eq!(server.speak(&request).json()["segments"], expected);
}

#[test]
fn the_request_chooses_the_format() {
    let (server, _folder) = serve_toy("", "");
    let text = "*Act* <i>IV</i>\n\nEnd.";
    for (fields, expected) in [
        (json!({}), "Act four{800}End."),
        (json!({"text_format": "Markdown"}), "Act four{800}End."),
        (json!({"text_format": "html"}), "*Act* IV End."),
        (json!({"text_format": "plain"}), "*Act* <i>IV</i>{500}End."),
        (json!({"text_format": "verbatim"}), text),
        (json!({"split_granularity": "none"}), "Act four\n\nEnd."),
        (json!({"max_new_tokens": 50}), "Act four\n\nEnd."),
    ] {
        let reply = server.speak(&with(&json!({"input": text}), fields.clone()));
        assert_eq!(heard(&reply.samples()), expected, "{fields}");
    }
    let unknown = server.speak(&json!({"input": text, "text_format": "rtf"}));
    assert_mentions(&unknown.error(400, Some("text_format")), &["verbatim"]);
}

#[test]
fn a_pause_replaces_the_silence_of_a_break_and_speed_shortens_only_that() {
    let (server, _folder) = serve_toy("", "");
    let speak = |fields| server.speak(&fields).samples();
    let paused = speak(json!({"input": "One.\n\n[pause 100ms]\n\nTwo."}));
    assert_eq!(heard(&paused), "One.{100}Two.");
    let fast = speak(json!({"input": "One.\n\nTwo.", "speed": 2}));
    assert_eq!(fast.len(), 8 + 2000 + 8);
}

#[test]
fn ssml_works_over_http_and_wyoming() {
    let (server, _folder) = serve_toy("wyoming_listen = '127.0.0.1:0'", "");
    let body = "<s>Wait <break time='1s'/> for <sub alias='the web'>WWW</sub></s>\
        <p><say-as interpret-as='digits'>12</say-as> *</p>";
    let expected = "Wait{1000}for the web{500}1 2 *";
    let reply = server.speak(&json!({"input": format!("<speak>{body}</speak>")}));
    assert_eq!(heard(&reply.samples()), expected);

    let mut client = Wyoming::open(&server);
    client.send("synthesize", json!({"text": body, "text_format": "ssml"}));
    assert_eq!(heard(&wyoming_audio(&mut client, "audio-stop")), expected);

    let word = "a".repeat(500);
    let input = format!("<speak>{word}<prosody rate='50%'>{word}</prosody></speak>");
    let slowed = server.speak(&json!({"input": input})).samples();
    assert_eq!(slowed.len(), 2000 + 4000);
}

#[test]
fn half_finished_markup_neither_stalls_a_live_text_nor_loses_its_words() {
    let (server, _folder) = serve_toy("", "");
    let mut socket = open_stream(&server, json!({}));
    for (start, spoken) in [
        ("A **bold start", "A bold start"),
        ("See [the guide", "See [the guide"),
        ("Run `this one", "Run this one"),
        ("See [this](https://a.b and go", "See this and go"),
    ] {
        socket.send("input.text", json!({"text": format!("{start}. The n")}));
        socket.until("audio.done");
        let (audio, _) = socket.utter(["ext"]);
        assert_eq!(heard(&floats(&audio)), format!("{spoken}.The next"));
    }
}

#[test]
fn bad_markup_is_refused_by_its_cause() {
    let (server, _folder) = serve_toy("", "");
    let entities = "<!DOCTYPE a [<!ENTITY a 'ha'><!ENTITY b '&a;&a;&a;'>]><speak>&b;</speak>";
    let mut socket = open_stream(&server, json!({}));
    for (text, cause) in [
        (entities.to_owned(), "XML entity"),
        ("<div>".repeat(20_000) + "a", "256 levels"),
        (">".repeat(100_000) + " a", "256 levels"),
        ("<speak><break time='soon'/></speak>".into(), "soon"),
        ("Hello. [voice eve] Hi there. It is".into(), "\"eve\""),
    ] {
        let refusal = server.speak(&json!({"input": text}));
        assert_mentions(&refusal.error(400, Some("input")), &[cause]);

        socket.send("input.text", json!({"text": text}));
        assert_mentions(socket.last("error")["message"].as_str().unwrap(), &[cause]);
        socket.utter([""]);
    }
    server.assert_drains();
}

#[test]
fn each_voice_of_a_cast_sounds_as_it_does_alone() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let deploy = "models.tts.checkpoint = '.'\naliases.voices.captain = 'lan'";
    let server = Server::start(&["--config", &checkpoint.write("deploy.toml", deploy)]);
    let fields = json!({"voice": "ada", "seed": 3, "max_new_tokens": 4, "ignore_eos": true});
    let speak = |more: Value| server.speak(&with(&fields, more)).samples();
    let expected = [("ada", "One."), ("lan", "Two."), ("ada", "Three.")]
        .map(|(voice, text)| speak(json!({"input": text, "voice": voice})));
    assert!(expected[1] != speak(json!({"input": "Two."})));
    for text in [
        "One. [voice Lan] Two. [voice default] Three.",
        "<speak>One. <voice name='captain'>Two.</voice> Three.</speak>",
    ] {
        assert!(speak(json!({"input": text})) == expected.concat(), "{text}");
    }
    server.assert_drains();
}

#[test]
fn a_model_that_cannot_keep_its_voice_speaks_paragraphs_as_one_segment() {
    let checkpoint = Folder::checkpoint("tiny-design");
    let server = Server::start(&["--model", checkpoint.path()]);
    let fields = json!({"instructions": "An old man.", "seed": 1});
    let speak = |more: Value| server.speak(&with(&fields, more)).samples();
    assert!(
        speak(json!({"input": "# One\n*Two.*"}))
            == speak(json!({"input": "One\n\nTwo.", "text_format": "verbatim"}))
    );
}
