//! A voice or a language chooses among the deployed models, for a request that names no model.

use serde_json::{Value, json};

use crate::piper::{LOW, SPEAKERS, folder_with};
use crate::support::*;

/// Two Piper models, a model with built-in voices, and one that clones.
struct Deployment {
    config: String,
    _folders: [Folder; 4],
}

impl Deployment {
    fn with_aliases(aliases: &str) -> Self {
        let folders = [
            folder_with(&[LOW]),
            folder_with(&[SPEAKERS]),
            Folder::checkpoint("tiny-custom"),
            Folder::checkpoint("tiny-base"),
        ];
        let mut text =
            "server.wyoming_listen = '127.0.0.1:0'\nserver.voices_dir = 'voices'\n".to_owned();
        for (name, folder) in ["british", "american", "qwen", "cloner"]
            .iter()
            .zip(&folders)
        {
            text += &format!("models.{name}.checkpoint = {:?}\n", folder.path());
        }
        text += &format!("[aliases.voices]\n{aliases}");
        Self {
            config: folders[0].write("deploy.toml", text),
            _folders: folders,
        }
    }
}

fn audio(server: &Server, fields: Value) -> Vec<f32> {
    let short =
        json!({"input": "Tea there?", "seed": 1, "max_new_tokens": 3, "response_format": "wav"});
    server.speak(&with(&short, fields)).samples()
}

#[test]
fn the_voice_chooses_the_model_and_failing_that_the_language_does() {
    let deployment =
        Deployment::with_aliases("onyx = 'american/default'\ncaptain = ['nobody', 'lan']");
    let server = Server::start(&["--config", &deployment.config]);
    let clip = wav(24_000, &sound(1, 30_000));
    server.upload(&[
        ("name", b"me"),
        ("audio_sample", &clip),
        ("ref_text", b"The gulls follow it."),
    ]);

    for (fields, model) in [
        (json!({}), "british"),
        (json!({"voice": "bob"}), "american"),
        (
            json!({"voice": "tiny-speakers:cyd", "model": "tts-1"}),
            "american",
        ),
        (json!({"voice": "american/default"}), "american"),
        (
            json!({"voice": "onyx", "model": "gpt-4o-mini-tts"}),
            "american",
        ),
        (json!({"voice": "captain"}), "qwen"),
        (json!({"voice": "me"}), "cloner"),
        (
            json!({"ref_audio": data_url(&clip), "ref_text": "The gulls follow it."}),
            "cloner",
        ),
        (json!({"language": "zh"}), "qwen"),
        (json!({"language": "Chinese", "voice": "nova"}), "qwen"),
        (json!({"language": "en", "voice": "ada"}), "qwen"),
    ] {
        let named = audio(&server, with(&fields, json!({"model": model})));
        assert!(audio(&server, fields.clone()) == named, "{fields}");
    }
    assert!(
        audio(&server, json!({"voice": "onyx"})) == audio(&server, json!({"model": "american"}))
    );

    let of_another = server.speak(&json!({"input": "Hi.", "model": "british", "voice": "ada"}));
    of_another.error(400, Some("voice"));
    let unknown = server.speak(&json!({"input": "Hi.", "voice": "adda"}));
    assert_mentions(&unknown.error(400, Some("voice")), &["tiny-low", "ada"]);

    let mut client = Wyoming::open(&server);
    client.send(
        "synthesize",
        json!({"text": "Hi.", "voice": {"name": "bob"}}),
    );
    assert_eq!(client.until("audio-stop")[0].data["rate"], 22_050);
}

#[test]
fn one_list_has_every_voice_under_a_name_that_leads_to_it() {
    let deployment = Deployment::with_aliases("");
    let server = Server::start(&["--config", &deployment.config]);
    let list = server.get(VOICES).json();
    assert_eq!(list["can_clone"], true);
    assert_mentions(
        &list["voices"].to_string(),
        &["\"tiny-low\"", "\"bob\"", "\"ada\"", "\"qwen/default\""],
    );
    for voice in list["voice_details"].as_array().unwrap() {
        if voice["model"] != "cloner" {
            let named = audio(
                &server,
                json!({"voice": voice["id"], "model": voice["model"]}),
            );
            assert!(
                audio(&server, json!({"voice": voice["id"]})) == named,
                "{voice}"
            );
        }
    }
    let own = server.get(&format!("{VOICES}?model=british")).json();
    assert_eq!(own["voices"], json!(["tiny-low", "default"]));
}

#[test]
fn an_alias_that_leads_nowhere_is_an_error_at_load() {
    for (alias, expected) in [
        ("onyx = 'john/default'", "unknown model `john`"),
        (
            "onyx = 'american/ada'",
            "no model has the voice american/ada",
        ),
        ("onyx = 'tiny-lou'", "did you mean tiny-low"),
    ] {
        let deployment = Deployment::with_aliases(alias);
        let error = fails(&mut engine(&[
            "serve",
            "--config",
            &deployment.config,
            "--listen",
            "127.0.0.1:0",
        ]));
        assert_mentions(&error, &["deploy.toml:8", expected]);
    }
    let deployment = Deployment::with_aliases("onyx = 'ada'");
    let server = Server::start(&[
        "--config",
        &deployment.config,
        "--model",
        "british",
        "--model",
        "american",
    ]);
    assert_eq!(
        server.get("/v1/models").json()["data"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}
