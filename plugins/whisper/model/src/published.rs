//! The checkpoints of Whisper that OpenAI has on the hub.

use plugin_api::published::{PublishedModel, Purpose};

pub fn models() -> Vec<PublishedModel> {
    let model = |name: &str, size: &str, megabytes, summary: &str| PublishedModel {
        name: name.into(),
        checkpoint: format!("openai/whisper-{size}"),
        purpose: Purpose::Transcription,
        summary: summary.into(),
        megabytes,
        languages: "99 languages".into(),
        licence: "Apache-2.0".into(),
        ..PublishedModel::default()
    };
    vec![
        model(
            "whisper",
            "base",
            290,
            "speech to text, translation and word times",
        ),
        model(
            "whisper-tiny",
            "tiny",
            150,
            "speech to text, quicker and with more errors",
        ),
        model(
            "whisper-small",
            "small",
            970,
            "speech to text, slower and with fewer errors",
        ),
        PublishedModel {
            licence: "MIT".into(),
            ..model(
                "whisper-turbo",
                "large-v3-turbo",
                1620,
                "speech to text with the fewest errors",
            )
        },
    ]
}
