//! The other names by which clients ask for a model or a voice.

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::voices::folded;
use crate::{Engine, Model};

/// It changes its list often, and these are the families.
pub fn is_openai_model(name: &str) -> bool {
    name.starts_with("tts-1") || name.starts_with("gpt-")
}

impl Engine {
    /// As [`Self::model`], by an alias too. One of OpenAI's names that has none gets the default model.
    pub fn model_called(&self, name: &str, chats: bool) -> Option<&Arc<Model>> {
        match self.aliases.models.get(name) {
            Some(target) => self.model(Some(target)),
            None => self
                .model(Some(name))
                .or(is_openai_model(name).then(|| self.default_model(chats))),
        }
    }

    /// The model that speaks in a request's voice, for which `fields` is rewritten. It blocks while a voice with weights
    /// of its own is loaded, or while a model makes up the voice for one of OpenAI's names.
    pub fn model_for_voice(
        &self,
        model: &Model,
        fields: &mut Map<String, Json>,
    ) -> plugin_api::Result<Model> {
        self.replace_voice_alias(model, fields);
        let model = self.with_stand_in(model, fields)?;
        self.with_separate_voice(&model, fields)
    }

    /// Applies the deploy file's aliases to `voice`. It may read the disk.
    fn replace_voice_alias(&self, model: &Model, fields: &mut Map<String, Json>) {
        let Some(asked) = fields.get("voice").and_then(Json::as_str).map(folded) else {
            return;
        };
        let targets = self
            .aliases
            .voices
            .iter()
            .filter(|(alias, _)| folded(alias) == asked);
        if let Some(voice) = targets
            .flat_map(|(_, targets)| &targets.0)
            .find(|voice| model.knows_voice(voice))
        {
            fields.insert("voice".into(), voice.as_str().into());
        }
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
        self.models()
            .iter()
            .filter(clones)
            .min_by_key(|other| (other.offer.designs_voices, other.name != model.name))
    }
}
