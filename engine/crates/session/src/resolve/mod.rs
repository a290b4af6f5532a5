//! Works out which weights and which voice a request's names stand for.

mod openai_voices;
mod routing;
mod voice_finder;

use std::sync::Arc;

use descant_config::Aliases;
use plugin_api::Result;
pub use routing::{ListedVoice, is_voice_of_every_model};
pub use voice_finder::VoiceFinder;

use crate::factory::ModelFactory;
use crate::generator::unknown_voice_error;
use crate::languages::check_language;
use crate::model::{Model, Step};
use crate::request::{Request, Split};
use crate::sampling::{ask_to_clone, steady_sample};
use crate::voices::{folded, is_default_voice};

/// What a deployment knows about names.
pub struct Resolver<'a> {
    pub aliases: &'a Aliases,
    pub models: &'a [Arc<Model>],
    pub factory: &'a Arc<ModelFactory>,
}

impl<'a> Resolver<'a> {
    /// Returns the model that speaks in the request's voice, and changes `request` to ask that
    /// model for it. This waits while a voice is loaded, or while a model makes one up.
    pub async fn resolve(&self, model: &Model, request: &mut Request) -> Result<Model> {
        if let Some(asked) = &request.voice.name {
            let name = self
                .alias_target(model, asked)
                .unwrap_or(model.unqualified(asked));
            request.voice.name = Some(name.into());
        }
        let model = self.choose_steady_voice(model, request).await?;
        self.with_separate_voice(model, request).await
    }

    /// A model that can keep to a voice which `model` has made up: itself, or one of its family.
    pub fn cloner_for(&self, model: &Model) -> Option<&Arc<Model>> {
        let family = model.voice_step().stages.plugin_name();
        let can_clone = |other: &&Arc<Model>| {
            let offer = other.offer();
            other.voice_step().stages.plugin_name() == family
                && other.reads_text()
                && other.steps.len() == 1
                && offer.cloning.is_some()
                && offer.sample_rate == model.offer().sample_rate
                && !offer.takes_blank_text
        };
        // A model that needs a description may weigh that above the clip, so it comes last.
        let rank = |other: &&Arc<Model>| (other.offer().designs_voices, other.name != model.name);
        self.models.iter().filter(can_clone).min_by_key(rank)
    }

    /// The voice that one of the deploy file's aliases stands for: the first of its targets that
    /// `model` has.
    fn alias_target(&self, model: &Model, asked: &str) -> Option<&'a str> {
        let asked = folded(asked);
        let matching = self
            .aliases
            .voices
            .iter()
            .filter(|(alias, _)| folded(alias) == asked);
        let mut targets = matching.flat_map(|(_, targets)| &targets.0);
        targets.find_map(|target| model.own_name_of(target))
    }

    /// Gives each of OpenAI's voice names one steady voice: a built-in one if the model has any,
    /// and otherwise a clone of a sample that the model makes up once.
    async fn choose_steady_voice(&self, model: &Model, request: &mut Request) -> Result<Model> {
        let step = model.voice_step();
        let asked = request.voice.name.clone().unwrap_or_default();
        let openai_voice = openai_voices::find(&asked).filter(|_| !step.knows_voice(&asked));
        if let Some(openai_voice) = openai_voice {
            let own = openai_voice.best_match(step, request.options.asked_language());
            request.voice.name = own.map(String::from);
            if own.is_some() {
                return Ok(model.clone());
            }
        }

        // A chat that is spoken sentence by sentence would get another voice for each sentence.
        let is_cut =
            request.options.verifies() || matches!(request.split, Split::Sentence | Split::Clause);
        let is_one_utterance = step.offer.takes_live_text && !is_cut;
        let speaks_by_sentence = model.has_writer() && !is_one_utterance;
        let needs_steady_voice =
            openai_voice.is_some() || (speaks_by_sentence && is_default_voice(&asked));
        if !needs_steady_voice || !request.wants_audio() || !would_invent_a_voice(step, request) {
            return Ok(model.clone());
        }
        let is_one_step = model.all_steps().count() == 1 && !model.has_writer();
        let cloner = if is_one_step {
            self.cloner_for(model).map(Arc::as_ref)
        } else {
            step.offer.cloning.is_some().then_some(model)
        };
        let Some(cloner) = cloner else {
            return Ok(model.clone());
        };

        let number = openai_voice.map_or(openai_voices::COUNT, |voice| voice.index);
        let sex = openai_voice.map(|voice| voice.sex);
        let sample = steady_sample(model, number, sex, &request.options).await?;
        ask_to_clone(cloner, &sample, request);
        Ok(cloner.clone())
    }

    /// The model with the weights that the request's voice, or else its language, asks for. The
    /// request's voice becomes the speaker within those weights.
    async fn with_separate_voice(&self, model: Model, request: &mut Request) -> Result<Model> {
        let step = model.voice_step();
        let Some(voices) = &step.separate_voices else {
            return Ok(model);
        };
        let asked = request.voice.name.clone().unwrap_or_default();
        let slot = if let Some((slot, speaker)) = voices.find(&asked) {
            request.voice.name = speaker.map(String::from);
            slot
        } else if is_default_voice(&asked) {
            // Here the error can list the languages of every voice.
            let language = request.options.asked_language();
            check_language(language, &step.offer, step.stages.request_fields())?;
            voices.for_language(language.unwrap_or_default())
        } else if step.knows_voice(&asked) {
            voices.default_slot()
        } else {
            return Err(unknown_voice_error(step, "voice", &asked));
        };

        let voice_model = self
            .factory
            .separate_voice(&voices.model_name, slot)
            .await?;
        let voice_step = voice_model.voice_step();
        let mut resolved = model.with_voice_step(Step {
            stages: step.stages.with_weights_of(&voice_step.stages)?,
            ..voice_step.clone()
        });
        if !model.is_pipeline {
            resolved.capacity = voice_model.capacity.clone();
        }
        Ok(resolved)
    }
}

/// Whether the model would make up a voice if the request named none.
fn would_invent_a_voice(step: &Step, request: &Request) -> bool {
    let has_default = step
        .offer
        .cloning
        .as_ref()
        .is_some_and(|cloning| cloning.default_voice.is_some());
    step.can_invent_a_voice()
        && step.stages.route().input.is_some()
        && !request.voice.brings_a_voice()
        && !has_default
}
