//! Clips that come with no transcript.

use serde_json::{Value, json};

use crate::moss_tts;
use crate::plugins::{toy_audio, toy_deployment};
use crate::support::*;
use crate::transcription::{EARS, TOY_RATE};

const WORDS: &str = "The gulls follow the ferry.";

/// The toy says [`WORDS`], and then hums too quietly for its recogniser to hear.
fn clip() -> Vec<u8> {
    let mut samples = toy_audio(WORDS);
    samples.extend((0..12_000).map(|at| 0.05 * (0.2 * at as f32).sin()));
    wav(TOY_RATE, &samples)
}

/// A deploy file with the model `cloner`, and after it the tables in `more`.
fn deployment(folder: &Folder, checkpoint: &Folder, more: &str) -> String {
    let models = format!(
        "[models.cloner]\ncheckpoint = {:?}\n{more}",
        checkpoint.path()
    );
    toy_deployment(folder, &models)
}

fn serve(folder: &Folder, checkpoint: &Folder, more: &str) -> Server {
    let config = deployment(folder, checkpoint, more);
    Server::start(&["--config", &config, "--voices-dir", &folder.join("voices")])
}

fn request(fields: Value) -> Value {
    let short = json!({"model": "cloner", "input": "Tea there?", "seed": 5, "max_new_tokens": 4, "ignore_eos": true});
    with(&short, fields)
}

fn transcriptions(server: &Server) -> usize {
    server.log().matches(": transcribed").count()
}

#[test]
fn a_clip_is_transcribed_once_and_only_where_the_model_would_refuse_it() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let asked = request(json!({"ref_audio": data_url(&clip())}));
    let error = serve(&folder, &checkpoint, "")
        .speak(&asked)
        .error(400, Some("ref_text"));
    assert_mentions(&error, &["x_vector_only_mode", "[models.whisper]"]);

    let server = serve(&folder, &checkpoint, EARS);
    let at_start = transcriptions(&server);
    let by_embedding = server
        .speak(&with(&asked, json!({"x_vector_only_mode": true})))
        .samples();
    assert_eq!(transcriptions(&server), at_start);
    for audio in concurrently(0..4, |_| server.speak(&asked).samples()) {
        assert!(audio != by_embedding);
    }
    assert_eq!(transcriptions(&server), at_start + 1);

    let hum: Vec<_> = (0..12_000)
        .map(|at| 0.05 * (0.2 * at as f32).sin())
        .collect();
    let wordless = server.speak(&request(
        json!({"ref_audio": data_url(&wav(TOY_RATE, &hum))}),
    ));
    assert_mentions(&wordless.error(400, Some("ref_text")), &["no words"]);
}

#[test]
fn an_uploaded_voice_keeps_what_was_heard_and_needs_no_recogniser_later() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let uploaded =
        serve(&folder, &checkpoint, EARS).upload(&[("name", b"me"), ("audio_sample", &clip())]);
    assert_eq!(uploaded.json()["voice"]["heard_text"], WORDS);

    let server = serve(&folder, &checkpoint, "");
    let speak = |fields| server.speak(&request(fields)).samples();
    assert!(speak(json!({"voice": "me"})) == speak(json!({"voice": "me", "ref_text": WORDS})));
    assert!(
        speak(json!({"voice": "me"})) != speak(json!({"voice": "me", "x_vector_only_mode": true}))
    );
}

#[test]
fn a_mode_that_takes_no_transcript_is_the_same_after_another_has_needed_one() {
    let checkpoint = moss_tts::KIT.checkpoint("tiny-ttsd");
    let folder = Folder::empty();
    let server = serve(&folder, &checkpoint, EARS);
    server.upload(&[("name", b"me"), ("audio_sample", &clip())]);
    let heard = || server.get(VOICES).json()["uploaded_voices"][0]["heard_text"].clone();
    let speak = |fields| server.speak(&request(fields)).samples();
    let cloned = speak(json!({"voice": "me"}));
    assert_eq!(heard(), Value::Null);

    let continued = speak(json!({"voice": "me", "mode": "continuation"}));
    assert_eq!(heard(), WORDS);
    let typed = ("ref_text", WORDS.as_bytes());
    server.upload(&[("name", b"typed"), ("audio_sample", &clip()), typed]);
    assert!(continued == speak(json!({"voice": "typed", "mode": "continuation"})));
    assert!(speak(json!({"voice": "me"})) == cloned);
}

#[test]
fn the_commands_load_a_recogniser_for_a_clip() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let config = deployment(&folder, &checkpoint, EARS);
    let clip = folder.write("me.wav", clip());
    let voices = folder.join("voices");
    succeeds(&mut say_hello(&[
        "--config",
        &config,
        "--model",
        "cloner",
        "--ref-audio",
        &clip,
    ]));
    succeeds(&mut engine(&[
        "voices",
        "add",
        "me",
        &clip,
        "--config",
        &config,
        "--voices-dir",
        &voices,
    ]));
    let list = succeeds(&mut engine(&["voices", "list", "--voices-dir", &voices]));
    assert_eq!(
        String::from_utf8(list).unwrap(),
        format!("me\taudio/wav\theard as {WORDS:?}\n")
    );

    // These commands cannot reach the hub.
    let error = fails(&mut say_hello(&[
        "--model",
        checkpoint.path(),
        "--ref-audio",
        &clip,
    ]));
    assert_mentions(&error, &["ref_text", "openai/whisper-base"]);
    let added = run(
        &mut engine(&["voices", "add", "you", &clip, "--voices-dir", &voices]),
        b"",
    );
    assert_eq!(added.code, Some(0));
    assert_mentions(
        &added.stderr,
        &["not transcribed", "openai/whisper-base", "--ref-text"],
    );
}
