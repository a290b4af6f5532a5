//! Decides how a request's text is prepared for its model.

use descant_text::{Language, Lexicon, PreparerSettings, TextFormat};
use plugin_api::Offer;

use crate::languages::language_code;
use crate::request::Options;

/// The settings with which a session prepares a text for a model that has this `offer`. With them,
/// [`descant_text::words_to_speak`] shows what that model would be given.
pub fn text_settings(offer: &Offer, options: &Options, lexicon: Lexicon) -> PreparerSettings {
    let language = match offer.languages.as_slice() {
        [only] if !offer.takes_any_language => Some(only.as_str()),
        _ => options.asked_language(),
    };
    // The text of a model that makes sounds is a description, and is not read aloud.
    let format = if offer.takes_blank_text {
        TextFormat::Verbatim
    } else {
        options.text_format.unwrap_or_default()
    };
    PreparerSettings {
        format,
        ignores_commands: false,
        language: language.map_or(Language::Unknown, text_language),
        expands_written_forms: offer.needs_written_forms_expanded,
        own_markup: offer.markup.clone(),
        lexicon,
    }
}

/// The language with this name or code, as far as written forms depend on it.
pub(crate) fn text_language(given: &str) -> Language {
    language_code(given).map_or(Language::Other, |code| Language::from_code(&code))
}
