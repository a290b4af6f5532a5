//! Pipelines that start with a recogniser.

use serde_json::{Value, json};

use super::{EARS, toy_wav};
use crate::plugins::{toy_audio, toy_deployment};
use crate::qwen_omni::{post, samples_of};
use crate::support::*;

const ECHO: &str = "[models.echo]\ncheckpoint = 'toy'\noptions.chats = true\n";

fn asking(model: &str, file: &[u8]) -> Value {
    let sound = json!({"data": data_url(file), "format": "wav"});
    let content = json!([{"type": "input_audio", "input_audio": sound}]);
    json!({"model": model, "messages": [{"role": "user", "content": content}]})
}

#[test]
fn a_chat_model_hears_through_a_recogniser_and_answers_in_text_or_in_speech() {
    let folder = Folder::empty();
    let pipelines = "[pipelines]\nhear.steps = ['ears', 'echo']\n\
        talk.steps = ['ears', 'echo', 'toy']";
    let config = toy_deployment(&folder, &format!("{EARS}{ECHO}{pipelines}"));
    let server = Server::start(&["--config", &config]);
    let question = toy_wav("Who is there?");

    let written = post(&server, &asking("hear", &question)).json();
    assert_eq!(written["choices"][0]["message"]["content"], "Who is there?");

    let aloud = json!({"modalities": ["text", "audio"]});
    let spoken = post(&server, &with(&asking("talk", &toy_wav("Hello.")), aloud)).json();
    let audio = &spoken["choices"][0]["message"]["audio"]["data"];
    assert_eq!(samples_of(audio, WAV_HEADER_BYTES), toy_audio("Hello."));

    let typed = json!({"model": "hear", "messages": [{"role": "user", "content": "Typed"}]});
    let reply = post(&server, &typed).json();
    assert_eq!(reply["choices"][0]["message"]["content"], "Typed");

    let part = Some("messages[0].content[0]");
    let error = post(&server, &asking("hear", &question[..60])).error(400, part);
    assert_mentions(&error, &["is cut short"]);
    let error = post(&server, &asking("ears", &question)).error(400, Some("model"));
    assert_mentions(&error, &["/v1/audio/transcriptions"]);
    server.assert_drains();
}

#[test]
fn a_recogniser_in_any_other_place_is_refused() {
    for (steps, words) in [
        (
            "['toy', 'ears']",
            "ears is a recogniser, so it must be first",
        ),
        ("['ears', 'toy']", "a chat model must follow it"),
    ] {
        let folder = Folder::empty();
        let config = toy_deployment(&folder, &format!("{EARS}[pipelines.p]\nsteps = {steps}"));
        let error = fails(&mut engine(&["check", "--config", &config]));
        assert_mentions(&error, &[words]);
    }
}
