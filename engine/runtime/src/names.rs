//! The other names by which clients ask for a model, a voice or a language.

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::voices::folded;
use crate::{Engine, Model};

const OPENAI_VOICES: [&str; 13] =
    ["alloy", "ash", "ballad", "coral", "echo", "fable", "onyx", "nova", "sage", "shimmer", "verse", "marin", "cedar"];

/// Tags for Chinese that ISO 639-1 lacks, and the names under which models list them.
const OTHER_CODES: [(&str, &str); 2] = [("cmn", "Chinese"), ("yue", "Cantonese")];

/// It changes its list often, and these are the families.
pub fn is_openai_model(name: &str) -> bool {
    name.starts_with("tts-1") || name.starts_with("gpt-")
}

impl Engine {
    /// As [`Self::model`], by an alias too. One of OpenAI's names that has none gets the default model.
    pub fn model_called(&self, name: &str, chats: bool) -> Option<&Arc<Model>> {
        match self.aliases.models.get(name) {
            Some(target) => self.model(Some(target)),
            None => self.model(Some(name)).or(is_openai_model(name).then(|| self.default_model(chats))),
        }
    }

    /// The model that speaks in a request's voice, for which `fields` is rewritten. It blocks if that voice has weights of
    /// its own which are not loaded yet.
    pub fn model_for_voice(&self, model: &Model, fields: &mut Map<String, Json>) -> plugin_api::Result<Model> {
        self.name_the_voice(model, fields);
        self.with_separate_voice(model, fields)
    }

    /// Replaces an alias in `voice`. One of OpenAI's names that has none gets one of the model's own voices, and always
    /// the same. It may read the disk.
    fn name_the_voice(&self, model: &Model, fields: &mut Map<String, Json>) {
        let Some(asked) = fields.get("voice").and_then(Json::as_str).map(folded) else { return };
        let targets = self.aliases.voices.iter().filter(|(alias, _)| folded(alias) == asked);
        let configured = targets.flat_map(|(_, targets)| &targets.0).find(|voice| model.knows_voice(voice));
        let stand_in = || {
            let place = OPENAI_VOICES.iter().position(|name| *name == asked).filter(|_| !model.knows_voice(&asked))?;
            let own = Vec::from_iter(model.built_in_voices());
            Some(if own.is_empty() { "default" } else { own[place % own.len()].as_str() })
        };
        fields.extend(configured.map(String::as_str).or_else(stand_in).map(|voice| ("voice".into(), voice.into())));
    }

    /// A model that can keep to a voice which this one has made up: itself, or another of its family.
    pub fn cloner_for(&self, model: &Model) -> Option<&Arc<Model>> {
        let clones = |other: &&Arc<Model>| {
            other.plugin_name == model.plugin_name
                && other.offer.cloning.is_some()
                && other.offer.sample_rate == model.offer.sample_rate
                && other.route.input.is_some()
                && other.joint.is_none()
                && !other.offer.takes_blank_text
        };
        // One that needs a description may weigh that above the clip.
        self.models().iter().filter(clones).min_by_key(|other| (other.offer.designs_voices, other.name != model.name))
    }
}

impl Model {
    /// Gives `language` the model's own spelling. A model that lists names may know more, so a code becomes a name.
    pub(crate) fn name_the_language(&self, fields: &mut Map<String, Json>) {
        let (offered, asked) = (&self.offer.languages, fields.get("language").and_then(Json::as_str));
        let asked = asked.filter(|asked| !offered.iter().any(|known| folded(known) == folded(asked)));
        let Some(name) = asked.and_then(language_name) else { return };
        let own = offered.iter().find(|known| language_name(known) == Some(name)).map(String::as_str);
        let lists_names = offered.iter().any(|known| language_name(known) == Some(known));
        fields.extend(own.or(lists_names.then_some(name)).map(|language| ("language".into(), language.into())));
    }
}

/// Languages as codes, such as `en` or `en-US`. Those that have no code are left out.
pub(crate) fn language_codes(languages: &[String]) -> Vec<String> {
    languages.iter().filter_map(|language| language_code(language)).collect()
}

fn language_code(given: &str) -> Option<String> {
    match (language(given)?.to_639_1()?, given.split(['-', '_']).nth(1)) {
        (code, Some(region)) if region.len() == 2 => Some(format!("{code}-{}", region.to_uppercase())),
        (code, _) => Some(code.into()),
    }
}

/// 2 for the same language and region, 1 for the same language, and otherwise 0.
pub(crate) fn closeness(asked: &str, offered: &str) -> usize {
    if language_name(asked).is_none() || language_name(asked) != language_name(offered) {
        return 0;
    }
    if language_code(asked) == language_code(offered) { 2 } else { 1 }
}

/// From an English name, or a code with or without a region.
fn language(given: &str) -> Option<isolang::Language> {
    let given = folded(given);
    let code = given.split(['-', '_']).next()?;
    let is_meant = |language: &isolang::Language| {
        language.to_639_1().is_some_and(|short| short == code || language.to_639_3() == code)
            || language.to_639_1().is_some() && language.to_name().eq_ignore_ascii_case(&given)
    };
    isolang::languages().find(is_meant)
}

fn language_name(given: &str) -> Option<&'static str> {
    let other = OTHER_CODES.iter().find(|(code, _)| folded(given).split(['-', '_']).next() == Some(code));
    // The standard calls Greek "Modern Greek".
    other.map(|(_, name)| *name).or_else(|| Some(language(given)?.to_name().trim_start_matches("Modern ")))
}

#[cfg(test)]
mod tests {
    use super::language_name;

    #[test]
    fn a_language_is_known_by_its_code_with_any_region_or_by_its_name() {
        for given in ["ja", "ja-JP", " JA_jp", "jpn", "japanese"] {
            assert_eq!(language_name(given), Some("Japanese"), "{given}");
        }
        assert_eq!(["zh-Hant-TW", "cmn", "el"].map(language_name), ["Chinese", "Chinese", "Greek"].map(Some));
        assert_eq!(["", "auto", "xx", "river_dialect", "-"].map(language_name), [None; 5]);
    }
}
