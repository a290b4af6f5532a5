//! A text of only punctuation or emoji is a short silence, and never reaches a model.

use serde_json::json;

use crate::http::WAV_HEADER;
use crate::plugins::serve_toy;
use crate::qwen_omni::{post, samples_of};
use crate::support::*;

const WORDLESS: [&str; 3] = ["...", "😀 👍🏽", "— «?!»"];

/// The quarter of a second of silence that a wordless text gives.
fn silence(rate: usize) -> Vec<f32> {
    vec![0.0; rate / 4]
}

#[test]
fn every_family_gives_silence_and_still_checks_the_request() {
    let clip = json!({"ref_audio": data_url(&wav(24_000, &sound(1, 24_000)))});
    for (checkpoint, fields) in [
        (Folder::checkpoint("tiny-custom"), json!({})),
        (crate::cosyvoice3::checkpoint(), clip),
        (Kit("moss-tts").checkpoint("tiny-tts"), json!({})),
        (crate::piper::folder_with(&[crate::piper::LOW]), json!({})),
    ] {
        let server = Server::start(&["--model", checkpoint.path()]);
        for text in WORDLESS {
            for way in [
                json!({"input": text}),
                json!({"input": text, "stream_format": "audio"}),
            ] {
                let reply = server.speak(&with(&fields, way));
                let rate = reply.header("x-sample-rate").parse().unwrap();
                assert!(reply.samples() == silence(rate), "{text}");
            }
        }
        server
            .speak(&with(
                &fields,
                json!({"input": "...", "language": "Klingon"}),
            ))
            .error(400, Some("language"));
        server
            .speak(&with(&fields, json!({"input": " "})))
            .error(400, Some("input"));
    }
}

#[test]
fn every_route_gives_silence() {
    for speaker in ["", "options.takes_live_text = true"] {
        let chat = "[models.echo]\n\
         checkpoint = 'toy'\n\
         options.chats = true\n\
         [pipelines.talk]\n\
         steps = ['echo', 'toy']";
        let (server, folder) = serve_toy(
            "wyoming_listen = '127.0.0.1:0'",
            &format!("{speaker}\n{chat}"),
        );
        let mut socket = WebSocket::open(&server, STREAM);
        socket.send(
            "session.config",
            json!({"stream_audio": true, "sample_rate": 8000}),
        );
        assert!(floats(&socket.utter([".", "😀"]).0) == silence(8000));

        let mut client = Wyoming::open(&server);
        client.send("synthesize", json!({"text": "..."}));
        let payloads: Vec<_> = client
            .until("audio-stop")
            .into_iter()
            .flat_map(|frame| frame.payload)
            .collect();
        assert!(floats(&payloads) == silence(8000));

        let request = json!({
            "messages": [{"role": "user", "content": "😀."}],
            "modalities": ["text", "audio"],
        });
        let reply = post(&server, &request).json();
        assert!(
            samples_of(&reply["choices"][0]["message"]["audio"]["data"], WAV_HEADER)
                == silence(8000)
        );

        let config = folder.join("deploy.toml");
        let arguments = [
            "say", "...", "--config", &config, "--model", "toy", "-o", "-",
        ];
        let said = succeeds(&mut engine(&arguments));
        assert!(floats(&said[WAV_HEADER..]) == silence(8000));
    }
}

#[test]
fn a_sound_effect_needs_no_words() {
    let checkpoint = Kit("moss-tts").checkpoint("tiny-soundeffect");
    let server = Server::start(&["--model", checkpoint.path()]);
    let request =
        json!({"input": "", "ambient_sound": "Rain.", "max_new_tokens": 3, "ignore_eos": true});
    let samples = server.speak(&request).samples();
    assert!(samples.iter().any(|&sample| sample != 0.0));
}
