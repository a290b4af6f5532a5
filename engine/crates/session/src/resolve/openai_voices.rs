//! Finds a model's best match for each of OpenAI's voices, by language and sex.

use plugin_api::describe::Sex;

use crate::languages::closeness;
use crate::model::Step;
use crate::voices::folded;

pub const COUNT: usize = 13;

/// The order is fixed, since a voice's index seeds the voice that a model makes up for it.
const VOICES: [(&str, Sex); COUNT] = [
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

#[derive(Clone, Copy)]
pub struct OpenAiVoice {
    pub index: usize,
    pub sex: Sex,
}

/// How well one of a model's voices suits. Of the fields, the first counts most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    speaks_language: bool,
    is_right_sex: bool,
    may_be_right_sex: bool,
    has_no_dialect: bool,
    is_native_speaker: bool,
}

pub fn find(name: &str) -> Option<OpenAiVoice> {
    let name = folded(name);
    let index = VOICES.iter().position(|(known, _)| *known == name)?;
    Some(OpenAiVoice {
        index,
        sex: VOICES[index].1,
    })
}

impl OpenAiVoice {
    /// The built-in or separate voice that suits best. `None` if the model has no such voices.
    pub fn best_match<'a>(self, step: &'a Step, asked_language: Option<&str>) -> Option<&'a str> {
        let language = asked_language.unwrap_or(default_language(step));
        let mut candidates = Vec::new();
        for name in step.built_in_voices() {
            candidates.push((name, self.fit(step, name, None, language)));
        }
        for voice in step
            .separate_voices
            .iter()
            .flat_map(|voices| voices.usable())
        {
            candidates.push((
                &voice.name,
                self.fit(step, &voice.name, voice.sex, language),
            ));
        }
        let best = candidates.iter().map(|&(_, fit)| fit).max()?;
        candidates.retain(|&(_, fit)| fit == best);

        // OpenAI's voices take turns among equal candidates, so that they sound different.
        let turn = if best.is_right_sex {
            VOICES[..self.index]
                .iter()
                .filter(|(_, sex)| *sex == self.sex)
                .count()
        } else {
            self.index
        };
        let (name, _) = candidates[turn % candidates.len()];
        Some(name)
    }

    fn fit(self, step: &Step, name: &str, known_sex: Option<Sex>, language: &str) -> Fit {
        let is_language = |own: &String| closeness(language, own) > 0;
        let speaker = step
            .offer
            .speakers
            .iter()
            .find(|speaker| speaker.voice == name);
        let speaker = speaker.cloned().unwrap_or_default();
        let sex = known_sex.or(speaker.sex);
        let speaks_language = match &step.separate_voices {
            Some(voices) => voices.voice_for(name).languages.iter().any(is_language),
            None => true,
        };
        Fit {
            speaks_language,
            is_right_sex: sex == Some(self.sex),
            may_be_right_sex: sex.is_none_or(|sex| sex == self.sex),
            has_no_dialect: !speaker.has_dialect,
            is_native_speaker: speaker.native_language.as_ref().is_some_and(is_language),
        }
    }
}

/// A separate voice speaks only its own language, so the default voice's is the best guess.
fn default_language(step: &Step) -> &str {
    match step.offer.languages.first() {
        Some(language) if step.separate_voices.is_some() => language,
        _ => "en",
    }
}
