//! Clips as people have them: too long, too quiet, or with silence at their ends. How the part is
//! chosen is tested in the crate `descant-audio`.

use descant_text::compare;
use serde_json::{Value, json};

use crate::model_names::with_hub;
use crate::plugins::{toy_audio, toy_deployment};
use crate::support::*;
use crate::trained::may_download;
use crate::transcription::{EARS, TOY_RATE};

const FIRST: &str = "Good morning to you all.";
const SECOND: &str = "The gulls follow the ferry.";
const WHOLE_TRANSCRIPT: &str = "Good morning to you all. The GULLS follow the ferry!";

fn silence(seconds: usize) -> Vec<f32> {
    vec![0.0; seconds * TOY_RATE as usize]
}

/// The toy says `words` in the middle of a hum, which is too quiet for its recogniser to hear.
fn phrase(words: &str, seconds: usize) -> Vec<f32> {
    let hum = (0..seconds * TOY_RATE as usize / 2).map(|at| 0.05 * (0.2 * at as f32).sin());
    hum.clone().chain(toy_audio(words)).chain(hum).collect()
}

/// The second phrase is the better one, and starts at 42 s.
fn long_recording() -> Vec<u8> {
    wav(
        TOY_RATE,
        &[
            phrase(FIRST, 2),
            silence(40),
            phrase(SECOND, 4),
            silence(14),
        ]
        .concat(),
    )
}

fn serve(folder: &Folder, checkpoint: &Folder, more: &str) -> Server {
    let models = format!(
        "[models.cloner]\ncheckpoint = {:?}\n{more}",
        checkpoint.path()
    );
    Server::start(&[
        "--config",
        &toy_deployment(folder, &models),
        "--voices-dir",
        &folder.join("voices"),
    ])
}

fn request(fields: Value) -> Value {
    let short = json!({"model": "cloner", "input": "Tea there?", "seed": 5, "max_new_tokens": 3, "ignore_eos": true});
    with(&short, fields)
}

#[test]
fn a_long_recording_is_cut_and_so_is_its_transcript() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let recording = long_recording();
    let asked = request(json!({"ref_audio": data_url(&recording), "ref_text": WHOLE_TRANSCRIPT}));
    let refusal = serve(&folder, &checkpoint, "")
        .speak(&asked)
        .error(400, Some("ref_text"));
    assert_mentions(&refusal, &["ref_start", "--model whisper"]);

    let server = serve(&folder, &checkpoint, EARS);
    let reply = server.speak(&asked);
    assert_mentions(
        reply.header("x-warning"),
        &["too long", "41.8 s to 46.3 s of its 60.0 s"],
    );
    let parts = [
        ("name", &b"me"[..]),
        ("audio_sample", &recording),
        ("ref_text", WHOLE_TRANSCRIPT.as_bytes()),
    ];
    let stored = server.upload(&parts).json()["voice"].clone();
    assert_eq!(stored["ref_text"], "The GULLS follow the ferry!");
    assert!(server.get(&format!("{VOICES}/me/audio")).body == recording);

    // The stored voice needs no recogniser, and is the same as its part with the part's own words.
    let server = serve(&folder, &checkpoint, "");
    let part = json!({"ref_start": stored["ref_start"], "ref_end": stored["ref_end"], "ref_text": stored["ref_text"]});
    let by_hand = server.speak(&with(&asked, part));
    assert_eq!(by_hand.header("x-warning"), "");
    // `reply` is not compared, since the toy cannot hear a clip that was resampled for the cloner.
    assert!(server.speak(&request(json!({"voice": "me"}))).samples() == by_hand.samples());
}

#[test]
fn silent_ends_are_trimmed_and_a_quiet_clip_is_raised() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let server = Server::start(&["--model", checkpoint.path()]);
    let warning_for = |samples: &[f32]| {
        let clip = json!({"model": null, "ref_audio": data_url(&wav(TOY_RATE, samples)), "ref_text": SECOND});
        let reply = server.speak(&request(clip));
        assert_eq!(reply.status, 200);
        reply.header("x-warning").to_owned()
    };
    let speech = phrase("", 2);
    assert_eq!(warning_for(&speech), "");
    let padded = [silence(20), speech.clone(), silence(20)].concat();
    assert_mentions(&warning_for(&padded), &["silent ends", "of its 42.0 s"]);
    let quiet: Vec<f32> = speech.iter().map(|sample| sample / 10.0).collect();
    assert_mentions(&warning_for(&quiet), &["raised by 23 dB"]);
}

#[test]
fn a_part_that_cannot_be_taken_is_refused() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let server = serve(&folder, &checkpoint, EARS);
    let clip = data_url(&long_recording());
    for (fields, field, cause) in [
        (
            json!({"ref_audio": clip, "ref_start": 70}),
            "ref_audio",
            "lasts 60.0 s",
        ),
        (
            json!({"ref_audio": clip, "ref_start": 5, "ref_end": 4}),
            "ref_audio",
            "nothing between",
        ),
        (
            json!({"ref_audio": clip, "ref_start": 5, "ref_end": 9}),
            "ref_audio",
            "is silent",
        ),
        (
            json!({"ref_audio": clip, "ref_end": -1}),
            "ref_end",
            "from 0",
        ),
        (json!({"ref_start": 1}), "ref_start", "needs a recording"),
    ] {
        assert_mentions(
            &server.speak(&request(fields)).error(400, Some(field)),
            &[cause],
        );
    }
}

#[test]
fn of_uploads_that_may_not_overwrite_exactly_one_is_stored() {
    let checkpoint = Folder::checkpoint("tiny-base");
    let folder = Folder::empty();
    let servers = [
        serve(&folder, &checkpoint, ""),
        serve(&folder, &checkpoint, ""),
    ];
    let clip = |index: usize| wav(24_000, &sound(index as i64, 30_000));
    let statuses = concurrently(0..6, |index| {
        let parts = [
            ("name", &b"me"[..]),
            ("overwrite", b"false"),
            ("audio_sample", &clip(index)),
        ];
        servers[index % 2].upload(&parts).status
    });
    assert_eq!(statuses.iter().filter(|&&status| status == 409).count(), 5);
    let winner = statuses.iter().position(|&status| status == 200).unwrap();
    assert!(servers[0].get(&format!("{VOICES}/me/audio")).body == clip(winner));
}

#[test]
fn a_minute_with_long_silences_becomes_a_stored_voice_in_one_command() {
    if !may_download() {
        return;
    }
    let sentences = [
        "Is this thing on?",
        "When the last ferry had left the harbour, the keeper climbed the stairs and lit the lamp.",
        "Nobody on the island had seen a storm like it.",
        "That is all.",
    ];
    let [a, b, c, d] = sentences;
    let script =
        format!("[pause 9s] {a} [pause 14s] {b} [pause 700ms] {c} [pause 16s] {d} [pause 9s]");
    let folder = Folder::empty();
    let recording = folder.join("me.mp3");
    succeeds(&mut with_hub(&[
        "say", "--model", "piper", &script, "--seed", "1", "-o", &recording,
    ]));

    let voices = folder.join("voices");
    let added = run(
        &mut with_hub(&["voices", "add", "me", &recording, "--voices-dir", &voices]),
        b"",
    );
    assert_eq!(added.code, Some(0));
    assert_mentions(&added.stderr, &["too long", "heard"]);
    let store = descant_session::voices::Store::new(voices.into());
    let (voice, file) = store.get("me").unwrap().unwrap();
    assert!(file == folder.read("me.mp3"));
    let comparison = compare(&format!("{b} {c}"), &voice.heard_transcript.unwrap(), "en");
    assert!(comparison.wrong_words <= 1, "{}", added.stderr);
}
