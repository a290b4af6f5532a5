//! The checkpoints of MOSS-TTS that its publisher has on the hub.

use plugin_api::published::{PublishedModel, Purpose};

/// The sizes include that of the codec, which all the models share.
pub fn models() -> Vec<PublishedModel> {
    let model = |name: &str, id: &str, megabytes, summary: &str| PublishedModel {
        name: name.into(),
        checkpoint: format!("OpenMOSS-Team/{id}"),
        summary: summary.into(),
        megabytes,
        languages: "19 languages".into(),
        licence: "Apache-2.0".into(),
        shared_checkpoint: Some("OpenMOSS-Team/MOSS-Audio-Tokenizer".into()),
        ..PublishedModel::default()
    };
    vec![
        model(
            "moss-tts",
            "MOSS-TTS",
            24_000,
            "cloned voices, to a target length",
        ),
        model(
            "moss-tts-realtime",
            "MOSS-TTS-Realtime",
            11_800,
            "cloned voices for voice agents",
        ),
        model(
            "moss-ttsd",
            "MOSS-TTSD-v1.0",
            24_000,
            "dialogue of up to five speakers",
        ),
        PublishedModel {
            languages: "English, Chinese".into(),
            ..model(
                "moss-voice-design",
                "MOSS-VoiceGenerator",
                11_300,
                "voices from a description",
            )
        },
        PublishedModel {
            purpose: Purpose::Other,
            languages: "English, Chinese".into(),
            ..model(
                "moss-sound-effect",
                "MOSS-SoundEffect",
                24_000,
                "sound effects",
            )
        },
    ]
}
