//! One model's output as another's input, and stages that run alone.

use std::path::Path;

use descant_config::Deploy;
use descant_session::Engine;
use serde_json::{Value, json};

use crate::http::WAV_HEADER;
use crate::plugins::{toy_audio, toy_deployment};
use crate::qwen_omni::{post, samples_of};
use crate::support::*;

const CHAT: &str = "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n";

/// A chat request for text and audio. The toy answers by repeating `text`.
fn saying(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}], "modalities": ["text", "audio"]})
}

/// Writes a deploy file in which one toy speaks what another writes. `speaker` holds the settings
/// of the speaking toy.
fn toy_chat(folder: &Folder, speaker: &str) -> String {
    toy_deployment(
        folder,
        &format!("{speaker}\n{CHAT}[pipelines.talk]\nsteps = ['echo', 'toy']"),
    )
}

#[test]
fn a_chat_is_spoken_by_sentence_or_as_one_live_text() {
    let text = "Dr. Li is in.  ---\n\nSo am I. Bye";
    for (speaker, paragraphs) in [
        ("", ["Dr. Li is in.", "So am I.Bye"]),
        (
            "options.takes_live_text = true",
            ["Dr. Li is in.  ---\n", "So am I. Bye"],
        ),
    ] {
        let folder = Folder::empty();
        let server = Server::start(&["--config", &toy_chat(&folder, speaker)]);
        let reply = post(&server, &saying(text)).json();
        assert_eq!(reply["model"], json!("talk"));
        assert_eq!(reply["choices"][0]["message"]["content"], json!(text));
        assert_eq!(
            samples_of(&reply["choices"][0]["message"]["audio"]["data"], WAV_HEADER),
            paragraphs.map(toy_audio).join([0.0; 4000].as_slice())
        );
        assert_eq!(
            reply["usage"]["completion_tokens_details"]["audio_tokens"],
            paragraphs.concat().len()
        );

        let silent = post(
            &server,
            &with(&saying(text), json!({"modalities": ["text"]})),
        )
        .json();
        assert!(silent["choices"][0]["message"]["content"] == text);
        assert!(silent["choices"][0]["message"]["audio"].is_null());
        assert_eq!(
            post(&server, &saying("")).json()["choices"][0]["message"]["content"],
            ""
        );
        post(&server, &with(&saying(text), json!({"voice": "eve"}))).error(400, Some("voice"));
        let error = post(&server, &saying("Fine. Not# fine.")).error(500, None);
        assert_mentions(&error, &["panicked"]);
        assert_eq!(
            server.speak(&json!({"input": "alone"})).samples(),
            toy_audio("alone")
        );
    }
}

#[test]
fn it_speaks_while_it_writes_and_a_client_that_leaves_stops_both() {
    let folder = Folder::empty();
    let deploy = Deploy::read(Path::new(&toy_chat(&folder, ""))).unwrap();
    let engine = Engine::load(&deploy, &registry()).unwrap();
    let request = with(
        &saying("First. Second| never comes."),
        json!({"gate": folder.join("absent")}),
    );
    let mut reply = start(&engine, &request, true);
    let mut text = String::new();
    let mut audio = Vec::new();
    while audio != toy_audio("First.") {
        match reply.wait().unwrap() {
            Event::Text(more) => text += &more,
            Event::Audio(samples) => audio.extend(samples),
            Event::Done(_) => panic!("the text is not finished"),
        }
    }
    assert!(text.starts_with("First. S"));
    assert!("First. Second".starts_with(&text));
    drop(reply);
    assert_drains(&engine);
}

#[test]
fn the_voice_goes_to_the_speaker_and_the_sampling_to_the_writer() {
    let folder = Folder::empty();
    let checkpoint = Folder::checkpoint("tiny-custom");
    let more = format!(
        "{CHAT}[models.tts]\ncheckpoint = {:?}\n[pipelines.talk]\nsteps = ['echo', 'tts']",
        checkpoint.path()
    );
    let server = Server::start(&["--config", &toy_deployment(&folder, &more)]);
    let shared = json!({"voice": "lan", "language": "English", "seed": 3});
    let chat = json!({"temperature": 0, "max_tokens": 1, "max_audio_tokens": 5});
    let reply = post(
        &server,
        &with(
            &with(&saying("Hello there. Never heard."), shared.clone()),
            chat,
        ),
    )
    .json();
    let as_live = json!({
        "model": "tts",
        "input": "Hello there.",
        "max_new_tokens": 5,
        "non_streaming_mode": false,
    });
    let alone = server.speak(&with(&shared, as_live));
    assert_eq!(alone.header("x-finish-reason"), "length");
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
    assert!(
        samples_of(&reply["choices"][0]["message"]["audio"]["data"], WAV_HEADER) == alone.samples()
    );
}

#[test]
fn stages_run_alone_and_across_models() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let case = cases("tiny-custom").remove(0);
    let config = "[models.a]\n\
     checkpoint = '.'\n\
     precision = 'f32'\n\
     [models.b]\n\
     checkpoint = '.'\n\
     backend = 'reference'\n\
     [pipelines.decode]\n\
     steps = [{ model = 'a', stages = ['code2wav'] }]\n\
     [pipelines.mixed]\n\
     steps = [{ model = 'a', stages = ['talker'] }, { model = 'b', stages = ['code2wav'] }]";
    let config = checkpoint.write("deploy.toml", config);
    let server = Server::start(&["--config", &config]);
    let codes = &case.stored["codes"];
    let rows: Vec<_> = codes.values.chunks(codes.shape[1]).collect();
    for request in [
        json!({"model": "decode", "codes": rows}),
        case.request.clone(),
    ] {
        for way in [json!({}), json!({"stream_format": "audio"})] {
            let audio = server.speak(&with(&request, way)).samples();
            assert!(snr(&case.stored["audio"].values, &audio) >= case.min_snr_db);
        }
    }
    assert_mentions(&server.log(), &["model=\"mixed\""]);
    for bad in [
        json!(null),
        json!([]),
        json!([[1]]),
        json!(vec![vec![0; codes.shape[1]]; 65_537]),
        json!("1"),
        json!([vec![0.5; codes.shape[1]]]),
        json!([vec![-1; codes.shape[1]]]),
        json!([vec![1 << 20; codes.shape[1]]]),
    ] {
        server
            .speak(&json!({"model": "decode", "input": "Hi", "codes": bad}))
            .error(400, Some("codes"));
    }
    assert!(
        succeeds(&mut say_hello(&["--config", &config, "--model", "mixed"])).len() > WAV_HEADER
    );
}

#[test]
fn ports_that_do_not_fit_are_refused_at_load() {
    let folder = Folder::empty();
    let checkpoint = Folder::checkpoint("tiny-custom");
    for (steps, hint) in [
        (
            "'toy', 'tts'",
            "toy gives `audio` (audio), but tts takes `text` (text)",
        ),
        (
            "{ model = 'toy', stages = ['spell'] }, { model = 'tts', stages = ['code2wav'] }",
            "gives `letters` (rows of 1 ids)",
        ),
        (
            "{ model = 'toy', stages = ['spell'] }",
            "the last step must give audio",
        ),
        ("'echo', 'echo', 'toy'", "echo has no input port"),
        ("'echo', 'toyy'", "did you mean"),
        (
            "{ model = 'toy', stages = ['spel'] }",
            "did you mean `spell`?",
        ),
        ("{ model = 'toy', stage = 'spell' }", "stages = ["),
        ("{ model = 'toy', stages = [] }", "at least one stage"),
        ("", "at least one step"),
    ] {
        let more = format!(
            "{CHAT}[models.tts]\ncheckpoint = {:?}\n[pipelines.p]\nsteps = [{steps}]",
            checkpoint.path()
        );
        let refusal = fails(&mut engine(&[
            "check",
            "--config",
            &toy_deployment(&folder, &more),
        ]));
        assert_mentions(&refusal, &["deploy.toml:10:", hint]);
    }
}

#[test]
fn a_sentence_that_is_cut_makes_the_finish_reason_length() {
    let folder = Folder::empty();
    let server = Server::start(&["--config", &toy_chat(&folder, "")]);
    let reason =
        |request: Value| post(&server, &request).json()["choices"][0]["finish_reason"].take();
    assert_eq!(reason(saying("One. Two.")), "stop");
    assert_eq!(reason(saying("One~~ runs away. Two.")), "length");
    assert_eq!(
        reason(with(&saying("One. Two."), json!({"max_audio_tokens": 4}))),
        "length"
    );
}
