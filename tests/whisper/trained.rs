//! The trained `whisper-tiny` and `whisper-base`, which are downloaded, on Piper's speech.

use std::f32::consts::TAU;

use super::*;
use crate::trained::may_download;

const SENTENCES: [&str; 3] = [
    "The keeper climbed the stairs and lit the lamp for the night.",
    "Nobody on the island had seen a storm like it.",
    "By morning the sea was flat again, and the boats went out.",
];

/// Serves Piper beside a trained Whisper. `None` means that the test is skipped.
fn serve_trained(size: &str) -> Option<(Server, Folder)> {
    if !may_download() {
        return None;
    }
    let folder = Folder::empty();
    let config = folder.write(
        "deploy.toml",
        format!(
            "[models.piper]\ncheckpoint = 'rhasspy/piper-voices'\nplugin = 'piper'\n\
             options.voice = 'en_US-ljspeech-medium'\n\
             [models.whisper]\ncheckpoint = 'openai/whisper-{size}'"
        ),
    );
    let mut command = engine(&["serve", "--config", &config, "--backend", "cpu"]);
    command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HOME");
    command.envs(std::env::vars_os());
    Some((Server::ready(command), folder))
}

fn spoken(server: &Server, text: &str) -> Vec<f32> {
    let request = json!({"input": text, "seed": 1, "sample_rate": RATE});
    server.speak(&request).samples()
}

/// The words of a text, with no case and no punctuation.
fn plain_words(text: &str) -> Vec<String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric());
    let words = words.filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// A tune of plucked chords.
fn music(seconds: usize) -> Vec<f32> {
    const MELODY: [f32; 8] = [0.0, 4.0, 7.0, 12.0, 9.0, 5.0, 7.0, 2.0];
    const NOTE_SAMPLES: usize = 6_000;
    let mut samples = Vec::new();
    for index in 0..seconds * RATE as usize {
        let semitones = MELODY[index / NOTE_SAMPLES % MELODY.len()];
        let root = 220.0 * (semitones / 12.0).exp2();
        let time = (index % NOTE_SAMPLES) as f32 / RATE as f32;
        let tones = [1.0, 1.5, 2.0, 3.0].map(|ratio| (TAU * root * ratio * time).sin());
        samples.push(0.1 * (-6.0 * time).exp() * tones.iter().sum::<f32>());
    }
    samples
}

fn noise(seconds: usize) -> Vec<f32> {
    let stream = plugin_api::random::Stream::seeded(1, "noise");
    let indices = 0..seconds * RATE as usize;
    indices.map(|at| 0.1 * (stream.uniform(at) - 0.5)).collect()
}

#[test]
fn sentences_far_apart_are_each_heard_once_and_at_their_times() {
    let Some((server, _folder)) = serve_trained("base") else {
        return;
    };
    // The second sentence lies across the end of the first 30 s, and music comes before the third.
    let mut samples = spoken(&server, SENTENCES[0]);
    samples.resize(29 * RATE as usize, 0.0);
    samples.extend(spoken(&server, SENTENCES[1]));
    samples.extend(music(45));
    samples.resize(80 * RATE as usize, 0.0);
    samples.extend(spoken(&server, SENTENCES[2]));

    let reply = transcribe(&server, &wav(RATE, &samples), &[VERBOSE, WITH_WORDS]).json();
    assert_eq!(reply["language"], "english");
    // The model mishears a few of Piper's short words, such as "their" for "the", so the test
    // follows the long ones.
    let is_long = |word: &String| word.len() > 4 && word != "their";
    let mut expected = plain_words(&SENTENCES.join(" "));
    let mut heard = plain_words(reply["text"].as_str().unwrap());
    assert!(heard.len().abs_diff(expected.len()) <= 1, "{heard:?}");
    expected.retain(is_long);
    heard.retain(is_long);
    assert_eq!(heard, expected);

    let words = reply["words"].as_array().unwrap();
    for (word, earliest) in [("keeper", 0.0), ("Nobody", 29.0), ("morning", 80.0)] {
        let is_it =
            |found: &&Value| plain_words(found["word"].as_str().unwrap()) == plain_words(word);
        let start = words.iter().find(is_it).unwrap()["start"].as_f64().unwrap();
        assert!(
            (earliest..earliest + 0.5).contains(&start),
            "{word} at {start} s"
        );
    }
}

#[test]
fn noise_and_music_give_no_text() {
    for size in ["tiny", "base"] {
        let Some((server, _folder)) = serve_trained(size) else {
            return;
        };
        for samples in [noise(3), noise(20), music(3), music(20)] {
            for language in ["", "en"] {
                let reply = transcribe(&server, &wav(RATE, &samples), &[("language", language)]);
                assert_eq!(reply.json()["text"], "", "{size}");
            }
        }
    }
}
