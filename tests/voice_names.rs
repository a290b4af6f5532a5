//! OpenAI's voice names, and voices that a model makes up and must then keep.

use serde_json::{Value, json};

use crate::http::hello;
use crate::piper::{LOW, folder_with};
use crate::support::*;

const WOMEN: [&str; 6] = ["alloy", "coral", "nova", "sage", "shimmer", "marin"];
const MEN: [&str; 7] = ["ash", "ballad", "echo", "fable", "onyx", "verse", "cedar"];

/// The one of `voices` that gives the same audio as `name` does.
fn voice_behind<'a>(server: &Server, name: &str, fields: &Value, voices: &[&'a str]) -> &'a str {
    let audio = |voice: &str| {
        let request = with(&hello(), fields.clone());
        server.speak(&with(&request, json!({"voice": voice}))).body
    };
    let heard = audio(name);
    voices
        .iter()
        .find(|voice| audio(voice) == heard)
        .unwrap_or_else(|| panic!("{name} is none of {voices:?}"))
}

#[test]
fn a_built_in_voice_is_chosen_by_sex_and_language() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    checkpoint.edit_json("config.json", |config| {
        let talker = &mut config["talker_config"];
        talker["spk_id"] =
            json!({"eric": 891, "vivian": 1082, "uncle_fu": 1026, "ryan": 1027, "sohee": 1028});
        talker["spk_is_dialect"] = json!({"eric": "river_dialect"});
    });
    let server = Server::start(&["--model", checkpoint.path()]);
    let chinese = json!({"language": "zh"});
    for name in WOMEN {
        voice_behind(&server, name, &json!({}), &["vivian", "sohee"]);
        voice_behind(&server, name, &chinese, &["vivian"]);
    }
    for name in MEN {
        voice_behind(&server, name, &json!({}), &["ryan"]);
        voice_behind(&server, name, &chinese, &["uncle_fu"]);
    }
}

#[test]
fn a_piper_voice_must_speak_the_language_before_its_sex_counts() {
    let seeded = folder_with(&[LOW]);
    let folder = Folder::empty();
    let voices = ["en_US-amy-low", "en_US-john-low", "nl_NL-ramona-low"];
    for (index, voice) in voices.iter().enumerate() {
        folder.write(
            &format!("{voice}.onnx"),
            seeded.read(&format!("{LOW}.onnx")),
        );
        folder.write(
            &format!("{voice}.onnx.json"),
            seeded.read(&format!("{LOW}.onnx.json")),
        );
        folder.edit_json(&format!("{voice}.onnx.json"), |config| {
            config["language"] = json!({"code": voice[..5]});
            // The rate in the WAV header tells the voices apart.
            config["audio"]["sample_rate"] = json!(16_000 + 1000 * index);
        });
    }
    let server = Server::start(&["--model", folder.path()]);
    assert_eq!(
        voice_behind(&server, "nova", &json!({}), &voices),
        voices[0]
    );
    assert_eq!(
        voice_behind(&server, "onyx", &json!({}), &voices),
        voices[1]
    );
    assert_eq!(
        voice_behind(&server, "onyx", &json!({"language": "nl"}), &voices),
        voices[2]
    );
}

/// The clips that a request's prompt shows, as the rows that hold codes.
fn clip_rows(rows: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let padding = &rows[0][1..];
    rows.iter()
        .filter(|row| row[1..] != *padding)
        .cloned()
        .collect()
}

#[test]
fn a_model_that_makes_up_voices_gives_each_name_one_that_stays() {
    let checkpoint = Kit("moss-tts").checkpoint("tiny-tts");
    let uncached = "stages.talker.cache_memory = '0 MB'";
    let clip_of = |engine: &Probed, voice: &str, text: &str| {
        let request = json!({"input": text, "voice": voice, "max_new_tokens": 1});
        engine.narrate(&request);
        let rows = engine.narrate(&request).remove("rows").unwrap();
        let mut clip = clip_rows(&rows);
        // The rows after the clip hold the one frame of the reply, which has a random seed.
        clip.truncate(16);
        clip
    };
    let engine = Probed::load(checkpoint.path(), uncached);
    let restarted = Probed::load(checkpoint.path(), uncached);
    let alloy = clip_of(&engine, "alloy", "One.");
    assert_eq!(alloy.len(), 16);
    assert!(clip_of(&engine, "alloy", "Another text.") == alloy);
    assert!(clip_of(&restarted, "alloy", "Two.") == alloy);
    assert!(clip_of(&engine, "onyx", "One.") != alloy);
}

#[test]
fn a_designed_voice_that_cannot_be_kept_is_refused_before_any_audio() {
    let checkpoint = Folder::checkpoint("tiny-design");
    let server = Server::start(&["--model", checkpoint.path()]);
    let fields = json!({"instructions": "An old man.", "seed": 1, "stream_format": "audio"});
    for text in [
        "One. [pause 1s] Two.".into(),
        "The gulls follow the ferry out. ".repeat(30),
    ] {
        let refusal = server
            .speak(&with(&fields, json!({"input": text})))
            .error(400, Some("input"));
        assert_mentions(&refusal, &["new voice for each", "Base"]);
    }
    let one_segment = with(&hello(), json!({"input": "One. Two. [pause 1s]"}));
    assert_eq!(server.speak(&with(&fields, one_segment)).status, 200);
}

#[test]
fn each_speaker_of_a_long_dialogue_keeps_a_voice_of_their_own() {
    let checkpoint = Kit("moss-tts").checkpoint("tiny-ttsd");
    let engine = Probed::load(checkpoint.path(), "");
    let text = "[S1] Is it late? [S2] It is. [pause 0.1s] [S2] Go now. [S1] I will.";
    let made = engine
        .narrate(&json!({"input": text, "seed": 1, "max_new_tokens": 12, "ignore_eos": true}));

    // The encoder hears the samples that the two speakers gave alone, and nothing of the dialogue
    // itself.
    let stock = descant_session::voices::stock_sentence(false);
    let alone = Probed::load(checkpoint.path(), "");
    let mut expected = Vec::new();
    for (seed, words) in [(1, "Is it late?"), (2, "It is.")] {
        let sample =
            json!({"input": format!("[S1] {words} {stock}"), "seed": seed, "min_tokens": 16});
        let clip = data_url(&wav(24_000, &alone.record(&sample)["reply"][0]));
        let cloned =
            alone.record(&json!({"input": "[S1] Hi.", "ref_audio": clip, "max_new_tokens": 1}));
        expected.extend(cloned["reference_latent"].clone());
    }
    assert!(made["reference_latent"].starts_with(&expected));
}
