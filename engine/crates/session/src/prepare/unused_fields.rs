//! Deals with the API's fields that a model cannot honour. Ignoring one in silence would give a
//! reply that was not asked for.

use descant_runtime::Warnings;
use plugin_api::Result;

use crate::model::Model;
use crate::request::{Request, is_set, unusable_field};

/// Stock clients send these fields to every model, so the request goes on, with a warning.
const SENT_TO_ANY_MODEL: &[&str] = &[
    "instructions",
    "language",
    "task_type",
    "x_vector_only_mode",
    "temperature",
    "top_k",
    "top_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "min_tokens",
    "do_sample",
];

/// A family's clients send these fields to each of its variants, so a variant that has no use for
/// one gives only a warning.
const SENT_TO_ANY_VARIANT: &[&str] = &["duration_seconds"];

/// These fields ask for what only some families can do, so the other families refuse them.
const OF_OTHER_FAMILIES: &[&str] = &[
    "ambient_sound",
    "duration_seconds",
    "token_count",
    "mode",
    "repetition_window",
    "audio_temperature",
    "audio_top_k",
    "audio_top_p",
    "audio_repetition_penalty",
    "text_temperature",
    "text_top_k",
    "text_top_p",
    "subtalker_dosample",
    "subtalker_temperature",
    "subtalker_top_k",
    "subtalker_top_p",
    "talker_temperature",
    "talker_top_k",
    "talker_top_p",
    "talker_repetition_penalty",
    "stop",
    "logit_bias",
    "noise_scale",
    "length_scale",
    "noise_w",
    "sentence_silence",
];

/// Refuses a field that the model cannot honour, or returns a warning for it. Names that are not in
/// the API are ignored.
pub fn check_unused_fields(model: &Model, request: &Request) -> Result<Warnings> {
    let mut warnings = Warnings::default();
    for (name, value) in request.all_fields() {
        let asks_nothing = match name.as_str() {
            "language" => request.options.asked_language().is_none(),
            "x_vector_only_mode" => value == false,
            _ => !is_set(&value),
        };
        if asks_nothing || model.uses_field(&name) {
            continue;
        }
        let is_of_own_family = model.offer().unused_fields.contains(&name);
        let name = name.as_str();
        if SENT_TO_ANY_MODEL.contains(&name)
            || (is_of_own_family && SENT_TO_ANY_VARIANT.contains(&name))
        {
            warnings.push(format!(
                "`{name}` is ignored: this model does not follow it"
            ));
        } else if is_of_own_family || OF_OTHER_FAMILIES.contains(&name) {
            return Err(unusable_field(name));
        }
    }
    Ok(warnings)
}
