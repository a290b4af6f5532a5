//! The checkpoints of Qwen3-TTS that its publisher has on the hub.

use plugin_api::describe::Sex;
use plugin_api::published::{PublishedModel, PublishedVoice};

use crate::config::SPEAKERS;

pub fn models() -> Vec<PublishedModel> {
    let model = |name: &str, id: &str, megabytes, summary: &str| PublishedModel {
        name: name.into(),
        checkpoint: format!("Qwen/Qwen3-TTS-12Hz-{id}"),
        summary: summary.into(),
        megabytes,
        languages: "10 languages".into(),
        licence: "Apache-2.0".into(),
        ..PublishedModel::default()
    };
    vec![
        PublishedModel {
            voices: voices(),
            ..model("qwen3-tts", "0.6B-CustomVoice", 2500, "nine voices")
        },
        PublishedModel {
            voices: voices(),
            ..model(
                "qwen3-tts-1.7b",
                "1.7B-CustomVoice",
                4500,
                "nine voices, with instructions",
            )
        },
        model("qwen3-tts-clone", "0.6B-Base", 2500, "cloned voices"),
        model("qwen3-tts-clone-1.7b", "1.7B-Base", 4500, "cloned voices"),
        model(
            "qwen3-tts-design",
            "1.7B-VoiceDesign",
            4500,
            "voices from a description",
        ),
    ]
}

fn voices() -> Vec<PublishedVoice> {
    let mut voices = Vec::new();
    for (name, sex, language) in SPEAKERS {
        let sex = match sex {
            Sex::Female => "female",
            Sex::Male => "male",
        };
        voices.push(PublishedVoice::new(
            name,
            &format!("{sex}, native language {language}"),
        ));
    }
    voices
}
