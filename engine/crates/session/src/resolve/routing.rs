//! Lets a voice or a language choose among all the deployed models, for a request that names none.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use descant_config::nearest;
use plugin_api::Error;

use super::openai_voices;
use crate::engine::{Engine, ModelKind};
use crate::model::Model;
use crate::request::Request;
use crate::voices::{StoredVoice, folded, is_default_voice};

/// Stands between a model's name and the name of one of its voices. No voice's own name has it.
const MODEL_MARK: char = '/';

/// One entry in the list of all the models' voices.
pub struct ListedVoice<'a> {
    /// A value of the field `voice` that leads to this voice with no `model`.
    pub id: String,
    /// The model that has the voice.
    pub model: &'a Model,
    /// What that model calls the voice.
    pub name: &'a str,
}

/// Whether a value of the field `voice` means something to any model that speaks.
pub fn is_voice_of_every_model(name: &str) -> bool {
    is_default_voice(name) || openai_voices::find(name).is_some()
}

impl Model {
    /// What this model calls the voice `NAME` or `MODEL/NAME`. `None` if it has no such voice.
    pub(super) fn own_name_of<'a>(&self, voice: &'a str) -> Option<&'a str> {
        let name = self.unqualified(voice);
        let is_known = !name.contains(MODEL_MARK) && self.voice_step().knows_voice(name);
        is_known.then_some(name)
    }

    /// `voice`, without this model's name before it.
    pub(super) fn unqualified<'a>(&self, voice: &'a str) -> &'a str {
        match voice.rsplit_once(MODEL_MARK) {
            Some((model, name)) if model == self.name => name,
            _ => voice,
        }
    }
}

impl Engine {
    /// The model for a speech request that leaves the choice to the server. It is the first model
    /// that has the request's voice or can clone its clip, and among those the first that speaks its
    /// language.
    pub fn speech_model_for(&self, request: &Request) -> plugin_api::Result<&Arc<Model>> {
        let mut candidates = self.models_with_voice(request);
        if candidates.is_empty() {
            candidates = self.speech_models().collect();
            let asked = request.voice.name.as_deref().unwrap_or_default();
            if candidates.len() > 1
                && !request.voice.brings_a_clip()
                && !is_voice_of_every_model(asked)
            {
                let stored = self.voice_store().list().unwrap_or_default();
                let names = self.all_voices(&stored).into_iter().map(|voice| voice.id);
                return Err(Error::not_one_of("voice", asked, names));
            }
        }
        let language = request.options.asked_language();
        let speaks_language =
            |model: &&&Arc<Model>| language.is_some_and(|language| model.lists_language(language));
        let found = candidates
            .iter()
            .find(speaks_language)
            .or(candidates.first());
        Ok(found
            .copied()
            .unwrap_or(self.default_model(ModelKind::Speech)))
    }

    /// The models that read a text aloud, the default first.
    pub fn speech_models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models().iter().filter(|model| model.reads_text())
    }

    fn models_with_voice(&self, request: &Request) -> Vec<&Arc<Model>> {
        if request.voice.brings_a_clip() {
            let clones = |model: &&Arc<Model>| model.offer().cloning.is_some();
            return self.speech_models().filter(clones).collect();
        }
        let asked = request.voice.name.as_deref().unwrap_or_default();
        let aliases = &self.deploy().aliases.voices;
        let matching = aliases
            .iter()
            .filter(|(alias, _)| folded(alias) == folded(asked));
        let targets = matching
            .flat_map(|(_, targets)| &targets.0)
            .map(String::as_str);
        for name in targets.chain([asked]) {
            let has_voice = |model: &&Arc<Model>| {
                model.unqualified(name) != name || model.own_name_of(name).is_some()
            };
            let found: Vec<_> = self.speech_models().filter(has_voice).collect();
            if !found.is_empty() {
                return found;
            }
        }
        Vec::new()
    }

    /// The voices of all the models that read a text aloud. A name that an earlier model has too is
    /// listed as `MODEL/NAME`.
    pub fn all_voices<'a>(&'a self, stored: &'a [StoredVoice]) -> Vec<ListedVoice<'a>> {
        let mut taken = HashSet::new();
        let mut voices = Vec::new();
        for model in self.speech_models() {
            for name in model.voices(stored) {
                let id = if taken.insert(folded(name)) {
                    name.to_owned()
                } else {
                    format!("{}{MODEL_MARK}{name}", model.name)
                };
                voices.push(ListedVoice { id, model, name });
            }
        }
        voices
    }

    /// Fails if an alias stands for no voice of any model. An alias may be meant for a model that
    /// `--model` or a plugin's fault has left out, so nothing is checked then.
    pub(crate) fn check_voice_aliases(&self) -> Result<()> {
        let deploy = self.deploy();
        if deploy.is_partial || !self.unavailable.is_empty() {
            return Ok(());
        }
        for (alias, targets) in &deploy.aliases.voices {
            let is_voice = |target: &String| {
                let mut speakers = self.models().iter().filter(|model| model.speaks());
                speakers.any(|model| model.own_name_of(target).is_some())
            };
            if targets.0.iter().any(is_voice) {
                continue;
            }
            let stored = self.voice_store().list().unwrap_or_default();
            let voices = self.all_voices(&stored);
            let first = targets.0.first().map_or("", String::as_str);
            let near = nearest(first, voices.iter().map(|voice| voice.id.as_str()));
            let mut problem = format!("no model has the voice {}", targets.0.join(" or "));
            if !near.is_empty() {
                problem += &format!("; did you mean {}?", near.join(" or "));
            }
            return Err(deploy.source.at(&["aliases", "voices", alias], problem));
        }
        Ok(())
    }
}
