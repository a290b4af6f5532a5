//! The checkpoints of Qwen2.5-Omni that its publisher has on the hub.

use plugin_api::published::{PublishedModel, PublishedVoice, Purpose};

pub fn models() -> Vec<PublishedModel> {
    let model = |name: &str, size: &str, megabytes, licence: &str| PublishedModel {
        name: name.into(),
        checkpoint: format!("Qwen/Qwen2.5-Omni-{size}"),
        purpose: Purpose::Other,
        summary: "chat that hears, sees and speaks".into(),
        megabytes,
        languages: "English, Chinese".into(),
        licence: licence.into(),
        voices: vec![
            PublishedVoice::new("Chelsie", "female"),
            PublishedVoice::new("Ethan", "male"),
        ],
        ..PublishedModel::default()
    };
    vec![
        model("qwen2.5-omni", "7B", 22_400, "Apache-2.0"),
        model("qwen2.5-omni-3b", "3B", 12_000, "non-commercial"),
    ]
}
