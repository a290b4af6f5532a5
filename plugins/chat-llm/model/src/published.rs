//! A text model on the hub that is small enough for any machine.

use plugin_api::published::{PublishedModel, Purpose};

pub fn models() -> Vec<PublishedModel> {
    vec![PublishedModel {
        name: "smollm2".into(),
        checkpoint: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
        purpose: Purpose::TextChat,
        summary: "chat in text, quick and with little knowledge".into(),
        megabytes: 270,
        languages: "English".into(),
        licence: "Apache-2.0".into(),
        ..PublishedModel::default()
    }]
}
