//! The checkpoint of CosyVoice3 that its publisher has on the hub.

use plugin_api::published::PublishedModel;

pub fn models() -> Vec<PublishedModel> {
    vec![PublishedModel {
        name: "cosyvoice3".into(),
        checkpoint: "FunAudioLLM/Fun-CosyVoice3-0.5B-2512".into(),
        summary: "cloned voices, with instructions".into(),
        megabytes: 4400,
        languages: "9 languages".into(),
        licence: "Apache-2.0".into(),
        ..PublishedModel::default()
    }]
}
