//! The voices that stand in for OpenAI's. Each name gets one steady voice, of its own sex and in the request's language.

use plugin_api::Result;
use plugin_api::describe::Sex;
use serde_json::{Map, Value as Json};

use super::{DIALOGUE_FIELDS, REFERENCE_FIELDS, folded, is_set};
use crate::chat::wants_audio;
use crate::languages::{asked_language, closeness};
use crate::{Engine, Model};

const OPENAI_VOICES: [(&str, Sex); 13] = [
    ("alloy", Sex::Female),
    ("ash", Sex::Male),
    ("ballad", Sex::Male),
    ("coral", Sex::Female),
    ("echo", Sex::Male),
    ("fable", Sex::Male),
    ("onyx", Sex::Male),
    ("nova", Sex::Female),
    ("sage", Sex::Female),
    ("shimmer", Sex::Female),
    ("verse", Sex::Male),
    ("marin", Sex::Female),
    ("cedar", Sex::Male),
];

/// How well a voice suits one of OpenAI's names. The first field counts most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    speaks_language: bool,
    is_right_sex: bool,
    may_be_right_sex: bool,
    has_no_dialect: bool,
    is_native_speaker: bool,
}

impl Engine {
    /// Rewrites `fields` if `voice` is one of OpenAI's names, and gives the model that is then to speak.
    pub(crate) fn with_stand_in(
        &self,
        model: &Model,
        fields: &mut Map<String, Json>,
    ) -> Result<Model> {
        let asked = folded(
            fields
                .get("voice")
                .and_then(Json::as_str)
                .unwrap_or_default(),
        );
        let place = OPENAI_VOICES
            .iter()
            .position(|(name, _)| *name == asked)
            .filter(|_| !model.knows_voice(&asked));
        if let Some(place) = place {
            let own = model.best_voice_for(place, asked_language(fields));
            fields.insert("voice".into(), own.unwrap_or("default").into());
            if own.is_some() {
                return Ok(model.clone());
            }
        }
        // A pipeline may make a request for each sentence, and each of those would get another voice.
        let chat_speaker = model.joint.as_ref().and_then(|joint| joint.chat_speaker());
        let speaks_by_sentence = chat_speaker.is_some_and(|speaker| !speaker.offer.takes_live_text);
        let needs_steady_voice =
            place.is_some() || speaks_by_sentence && matches!(&*asked, "" | "default");
        let is_silent = model.offer.chat.is_some() && !wants_audio(fields.get("modalities"))?;
        let speaker = chat_speaker.unwrap_or(model);
        if !needs_steady_voice || is_silent || !speaker.would_invent_a_voice(fields) {
            return Ok(model.clone());
        }
        let cloner = match &model.joint {
            Some(_) => speaker.offer.cloning.as_ref().map(|_| model),
            None => self.cloner_for(model).map(|cloner| &**cloner),
        };
        let Some(cloner) = cloner else {
            return Ok(model.clone());
        };
        let sex = place.map(|place| OPENAI_VOICES[place].1);
        let sample = speaker.steady_sample(place.unwrap_or(OPENAI_VOICES.len()), sex, fields)?;
        cloner.ask_to_clone(&sample, fields);
        Ok(cloner.clone())
    }
}

impl Model {
    /// The built-in or separate voice for OpenAI's voice at `place`. Names of one sex take turns among equal voices.
    fn best_voice_for(&self, place: usize, language: Option<&str>) -> Option<&str> {
        let wanted_sex = OPENAI_VOICES[place].1;
        let language = language.or(self
            .separate_voices
            .as_ref()
            .and(self.offer.languages.first())
            .map(String::as_str));
        let language = language.unwrap_or("en");
        let speaks_language = |name: &str| {
            let separate = self
                .separate_voices
                .as_ref()
                .map(|voices| voices.voice_for(name));
            separate.is_none_or(|voice| {
                voice
                    .languages
                    .iter()
                    .any(|own| closeness(language, own) > 0)
            })
        };
        let fit = |name: &str, sex: Option<Sex>| {
            let speaker = self
                .offer
                .speakers
                .iter()
                .find(|speaker| speaker.voice == name)
                .cloned()
                .unwrap_or_default();
            let sex = sex.or(speaker.sex);
            Fit {
                speaks_language: speaks_language(name),
                is_right_sex: sex == Some(wanted_sex),
                may_be_right_sex: sex.is_none_or(|sex| sex == wanted_sex),
                has_no_dialect: !speaker.has_dialect,
                is_native_speaker: speaker
                    .native_language
                    .is_some_and(|own| closeness(language, &own) > 0),
            }
        };
        let mut candidates = Vec::from_iter(
            self.built_in_voices()
                .map(|name| (name.as_str(), fit(name, None))),
        );
        let separate = self
            .separate_voices
            .iter()
            .flat_map(|voices| voices.usable());
        candidates.extend(separate.map(|voice| (voice.name.as_str(), fit(&voice.name, voice.sex))));

        let best = candidates.iter().map(|&(_, fit)| fit).max()?;
        candidates.retain(|&(_, fit)| fit == best);
        let turn = if best.is_right_sex {
            OPENAI_VOICES[..place]
                .iter()
                .filter(|(_, sex)| *sex == wanted_sex)
                .count()
        } else {
            place
        };
        Some(candidates[turn % candidates.len()].0)
    }

    /// Whether a request that names no voice would get one that the model makes up.
    fn would_invent_a_voice(&self, fields: &Map<String, Json>) -> bool {
        let brings_a_voice = REFERENCE_FIELDS
            .iter()
            .chain(&DIALOGUE_FIELDS)
            .any(|&name| fields.get(name).is_some_and(is_set));
        let has_default = self
            .offer
            .cloning
            .as_ref()
            .is_some_and(|cloning| cloning.default_voice.is_some());
        self.can_invent_a_voice() && self.reads_text() && !brings_a_voice && !has_default
    }
}
