//! One model with many voices, and voices whose files are wrong.

use super::*;

fn hello(voice: &str) -> Value {
    json!({"input": "Hello.", "voice": voice, "seed": 1})
}

/// What a server that has only `voice` answers.
fn alone(voice: &str, speaker: &str) -> Vec<f32> {
    let folder = folder_with(&[voice]);
    Server::start(&["--model", folder.path()])
        .speak(&hello(speaker))
        .samples()
}

/// Serves both seeded voices as one model, over HTTP and Wyoming.
fn serve_both(folder: &Folder) -> Server {
    let deploy =
        format!("[models.piper]\ncheckpoint = '.'\noptions.voices = ['{LOW}', '{SPEAKERS}']");
    Server::start(&[
        "--config",
        &folder.write("deploy.toml", deploy),
        "--wyoming",
        "127.0.0.1:0",
    ])
}

#[test]
fn each_listed_voice_is_loaded_at_its_first_use_and_has_its_own_rate() {
    let folder = folder_with(&[LOW, SPEAKERS]);
    let server = serve_both(&folder);
    let loads = || {
        server
            .log()
            .matches("Piper voice tiny-speakers.onnx")
            .count()
    };
    let low = alone(LOW, "default");
    for name in ["default", LOW, "Tiny-Low"] {
        let reply = server.speak(&hello(name));
        assert!(reply.samples() == low, "{name}");
        assert_eq!(reply.header("x-sample-rate"), "16000", "{name}");
    }
    assert_eq!(loads(), 0);

    concurrently(
        [(SPEAKERS, "ann"), ("tiny-speakers:bob", "bob")],
        |(name, speaker)| {
            let reply = server.speak(&hello(name));
            assert!(reply.samples() == alone(SPEAKERS, speaker), "{name}");
            assert_eq!(reply.header("x-sample-rate"), "22050", "{name}");
        },
    );
    assert_eq!(loads(), 1);

    let by_language = server.speak(&with(&hello("default"), json!({"language": "en-US"})));
    assert_eq!(by_language.header("x-sample-rate"), "22050");
    server.assert_drains();
}

#[test]
fn http_and_wyoming_list_each_voice_with_its_language_and_rate() {
    let folder = folder_with(&[LOW, SPEAKERS]);
    let server = serve_both(&folder);
    let mut wyoming = Wyoming::open(&server);
    wyoming.send("describe", json!({}));
    let over_wyoming = wyoming.until("info").remove(0).data["tts"][0]["voices"].clone();
    let over_http = server.get(VOICES).json()["voice_details"].clone();
    for list in [over_http, over_wyoming] {
        for (name, language, rate) in [
            (LOW, "en-GB", 16_000),
            (SPEAKERS, "en-US", 22_050),
            ("tiny-speakers:cyd", "en-US", 22_050),
        ] {
            let listed = list
                .as_array()
                .unwrap()
                .iter()
                .find(|voice| voice["name"] == name);
            let listed = listed.unwrap_or_else(|| panic!("{name} is not in {list}"));
            assert_eq!(listed["languages"], json!([language]));
            assert_eq!(listed["sample_rate"], json!(rate));
        }
    }

    wyoming.send(
        "synthesize",
        json!({"text": "Hello.", "voice": {"name": SPEAKERS, "speaker": "bob"}}),
    );
    assert_eq!(wyoming.until("audio-stop")[0].data["rate"], 22_050);
}

#[test]
fn an_unknown_voice_or_speaker_gets_the_choices() {
    let folder = folder_with(&[LOW, SPEAKERS]);
    let server = serve_both(&folder);
    assert_mentions(
        &server.speak(&hello("amy")).error(400, Some("voice")),
        &["amy", LOW, SPEAKERS],
    );
    assert_mentions(
        &server
            .speak(&hello("tiny-speakers:amy"))
            .error(400, Some("voice")),
        &["amy", "ann", "cyd"],
    );
}

#[test]
fn a_voice_that_fails_to_load_leaves_the_other_serving_and_can_be_mended() {
    for (broken, intact) in [(LOW, SPEAKERS), (SPEAKERS, LOW)] {
        let folder = folder_with(&[LOW, SPEAKERS]);
        let file = format!("{broken}.onnx");
        let whole = folder.read(&file);
        folder.write(&file, &whole[..whole.len() / 2]);
        let server = serve_both(&folder);
        assert_mentions(&server.speak(&hello(broken)).error(500, None), &[&file]);
        assert!(server.speak(&hello(intact)).samples() == alone(intact, "default"));

        folder.write(&file, whole);
        assert!(server.speak(&hello(broken)).samples() == alone(broken, "default"));
    }
}

#[test]
fn a_voice_with_no_files_is_logged_and_left_out_of_the_list() {
    let folder = folder_with(&[LOW]);
    let server = serve_both(&folder);
    assert_mentions(&server.log(), &["the voice tiny-speakers is not listed"]);
    assert_eq!(server.get(VOICES).json()["voices"], json!([LOW, "default"]));
}

/// The error with which `engine say` refuses the voice in `folder`.
fn complaint_about(folder: &Folder) -> String {
    fails(&mut engine(&[
        "say",
        "Hello.",
        "--model",
        folder.path(),
        "-o",
        "-",
    ]))
}

#[test]
fn a_damaged_network_is_named() {
    let folder = folder_with(&[LOW]);
    let whole = folder.read("tiny-low.onnx");
    let page = b"<!DOCTYPE html><title>Not found</title>";
    for damaged in [
        &whole[..0],
        &whole[..100],
        &whole[..whole.len() - 5],
        &whole[7..],
        page,
    ] {
        folder.write("tiny-low.onnx", damaged);
        assert_mentions(&complaint_about(&folder), &["tiny-low.onnx"]);
    }
}

#[test]
fn a_config_that_disagrees_with_its_weights_is_refused() {
    let mistakes = [
        (
            "/num_speakers",
            json!(1),
            "`num_speakers` is 1, but the weights have 3",
        ),
        ("/num_symbols", json!(256), "`num_symbols` is 256"),
        ("/phoneme_id_map/a", json!([300]), "the id 300"),
        (
            "/speaker_id_map/cyd",
            json!(3),
            "the speaker cyd has the id 3",
        ),
    ];
    for (place, value, cause) in mistakes {
        let folder = folder_with(&[SPEAKERS]);
        folder.edit_json("tiny-speakers.onnx.json", |config| {
            *config.pointer_mut(place).unwrap() = value
        });
        assert_mentions(
            &complaint_about(&folder),
            &["tiny-speakers.onnx.json", cause],
        );
    }
}
