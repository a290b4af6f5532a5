//! The API's fields that a model cannot honour. Ignoring one in silence would give a reply that was not asked for.

use plugin_api::{Error, Result};
use serde_json::{Map, Value as Json};

use crate::Model;
use crate::languages::asked_language;
use crate::voices::is_set;

/// Stock clients send these to every model, so the request goes on, with a warning.
#[rustfmt::skip]
const SENT_TO_ANY_MODEL: &[&str] = &[
    "instructions", "language", "task_type", "x_vector_only_mode", "temperature", "top_k", "top_p", "repetition_penalty",
    "presence_penalty", "frequency_penalty", "min_tokens", "do_sample",
];

/// Clients of a family send these to each of its variants, so a variant that has no use for one gives a warning.
const SENT_TO_ANY_VARIANT: &[&str] = &["duration_seconds"];

/// Whoever sends one of these wants what only some families can do.
#[rustfmt::skip]
const OF_OTHER_FAMILIES: &[&str] = &[
    "ambient_sound", "duration_seconds", "token_count", "mode", "repetition_window",
    "audio_temperature", "audio_top_k", "audio_top_p", "audio_repetition_penalty",
    "text_temperature", "text_top_k", "text_top_p",
    "subtalker_dosample", "subtalker_temperature", "subtalker_top_k", "subtalker_top_p",
    "talker_temperature", "talker_top_k", "talker_top_p", "talker_repetition_penalty", "stop", "logit_bias",
    "noise_scale", "length_scale", "noise_w", "sentence_silence",
];

impl Model {
    /// Whether a request field changes what this model does.
    pub fn uses_field(&self, name: &str) -> bool {
        let is_language_checked = name == "language" && !self.offer.languages.is_empty();
        let is_taken = is_language_checked || self.field_names().any(|known| known == name);
        is_taken && !self.offer.unused_fields.iter().any(|unused| unused == name)
    }

    /// Refuses a field that the model cannot honour, or gives a warning for it. Names outside the API are ignored.
    pub(crate) fn check_unused_fields(&self, fields: &Map<String, Json>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, value) in fields {
            let asks_nothing = !is_set(value)
                || name == "language" && asked_language(fields).is_none()
                || name == "x_vector_only_mode" && value == false;
            if asks_nothing || self.uses_field(name) {
                continue;
            }
            let is_of_own_family = self.offer.unused_fields.contains(name);
            let is_sent_anyway = SENT_TO_ANY_MODEL.contains(&name.as_str())
                || is_of_own_family && SENT_TO_ANY_VARIANT.contains(&name.as_str());
            if is_sent_anyway {
                warnings.push(format!(
                    "`{name}` is ignored: this model does not follow it"
                ));
            } else if OF_OTHER_FAMILIES.contains(&name.as_str()) || is_of_own_family {
                return Err(unusable_field(name));
            }
        }
        Ok(warnings)
    }
}

pub(crate) fn unusable_field(name: &str) -> Error {
    Error::invalid(
        name,
        "is not a field that this model can follow; leave it out",
    )
}
