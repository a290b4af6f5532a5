//! Loads checked models and warms them up: at the start, at a reload, or at a voice's first use.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result};
use descant_checkpoint::formats::FileStamp;
use descant_config::{Admission, Deploy};
use descant_runtime::{
    Capacity, CheckedModel, Loader, Placer, Registry, Schedulers, first_usable_voice,
    log_unusable_voice,
};
use plugin_api::Error;
use plugin_api::describe::SeparateVoice;

use crate::model::{Model, Step};
use crate::pool::LONG_JOBS;
use crate::trial::{measure_capacity, warm_up};
use crate::voices::{SeparateVoiceSlot, SeparateVoices, Voices, profiles};

/// In characters, which make about 40 s of speech. Models are trained on shorter utterances, and
/// drift or run away on much longer ones.
const DEFAULT_LONGEST_UTTERANCE: usize = 600;

/// All that it takes to load one of a deployment's models.
#[derive(Clone)]
pub struct ModelFactory {
    pub schedulers: Schedulers,
    pub deploy: Deploy,
    pub registry: Registry,
    pub voices: Arc<Voices>,
    /// The server's setting at its start, which a reload does not change.
    pub admission: Admission,
}

impl ModelFactory {
    pub fn placer(&self) -> Result<Placer<'_>> {
        Placer::new(&self.deploy, &self.registry, self.schedulers.clone())
    }

    /// Loads a model. If its voices have separate weights, the first voice that works is loaded,
    /// and the others wait for their first use.
    pub fn load<'a>(
        &self,
        checked: CheckedModel<'a>,
        loader: &Loader<'a>,
        placer: &mut Placer,
    ) -> Result<Model> {
        let Some(first) = checked.voice else {
            return self.load_weights(checked, placer);
        };
        let name = checked.name;
        let voices = checked.separate_voices.clone();
        let mut already_checked = Some(checked);
        let (index, model) = first_usable_voice(name, &voices[first..], |offset| {
            let index = first + offset;
            let checked = match already_checked.take() {
                Some(checked) => checked,
                None => loader.check_voice(name, &voices[index])?,
            };
            Ok((index, self.load_weights(checked, placer)?))
        })?;
        Ok(with_separate_voices(model, voices, index))
    }

    /// Places a model's stages, and has it speak once unless its weights wait for a request.
    fn load_weights(&self, checked: CheckedModel, placer: &mut Placer) -> Result<Model> {
        let name = checked.name;
        let config = &self.deploy.models[name];
        let weight_files = checked.table.places().join(" and ");
        let offer = checked.blueprint.offer.clone();
        let step = Step {
            profiles: profiles::load_for(&self.deploy, &offer)?.into(),
            stages: checked.load(placer)?,
            offer,
            inputs: Vec::new(),
            voices: self.voices.clone(),
            invented_voices: Arc::default(),
            separate_voices: None,
            longest_utterance: config
                .max_utterance_characters
                .map_or(DEFAULT_LONGEST_UTTERANCE, usize::from),
        };
        let model = Model::single(name, &config.checkpoint, step);
        if !config.load_on_demand {
            let source = if weight_files.is_empty() {
                &config.checkpoint
            } else {
                &weight_files
            };
            let verb = if model.transcribes() {
                "transcribe"
            } else {
                "speak"
            };
            warm_up(&model).with_context(|| {
                format!("the model {name} failed to {verb} its warm-up from {source}")
            })?;
        }
        self.with_capacity(model, config.max_streams)
    }

    /// With real-time admission, gives the model the `stated` capacity, or else measures it.
    pub fn with_capacity(&self, mut model: Model, stated: Option<NonZeroUsize>) -> Result<Model> {
        if self.admission != Admission::Realtime || !model.speaks() || model.takes_codes() {
            return Ok(model);
        }
        let streams = match stated {
            Some(streams) => streams.get(),
            None => {
                // A chat server's work is not this machine's, and may cost money.
                let timed = match model.chat_server {
                    Some(_) => &model.without_writer(),
                    None => &model,
                };
                measure_capacity(timed).with_context(|| format!("cannot time {}", model.name))?
            }
        };
        model.capacity = Some(Arc::new(Capacity::new(streams)));
        Ok(model)
    }

    /// Brings a model's separate voices up to date, at the start or at a reload.
    pub fn refresh_separate_voices(&self, model: &Model) {
        let Some(voices) = &model.voice_step().separate_voices else {
            return;
        };
        // Timing a voice at its first use would take the device from the streams that are playing.
        let is_timed = self.admission == Admission::Realtime
            && self.deploy.models[&model.name].max_streams.is_none();
        for slot in &voices.slots {
            let has_changed = |voice: &mut Arc<Model>| {
                !voice
                    .voice_step()
                    .stages
                    .files()
                    .iter()
                    .all(FileStamp::is_current)
            };
            slot.model.lock().take_if(has_changed);
            if is_timed && slot.loaded().is_none() {
                // A failure has been logged, and the voice is tried again at its next use.
                let _ = self.fill_slot(&voices.model_name, slot);
            }
        }
    }

    /// The model of one separate voice, which is downloaded and loaded if this is its first use.
    pub async fn separate_voice(
        self: &Arc<Self>,
        model_name: &str,
        slot: &Arc<SeparateVoiceSlot<Model>>,
    ) -> plugin_api::Result<Arc<Model>> {
        if let Some(model) = slot.loaded() {
            return Ok(model);
        }
        let loading = slot.loading.clone().lock_owned().await;
        if let Some(model) = slot.loaded() {
            return Ok(model);
        }
        let factory = self.clone();
        let model_name = model_name.to_owned();
        let slot = slot.clone();
        let load = move || {
            // The job holds the lock, since it goes on even if this request is cancelled.
            let _loading = loading;
            factory.fill_slot(&model_name, &slot)
        };
        LONG_JOBS.run(load).await
    }

    fn fill_slot(
        &self,
        model_name: &str,
        slot: &SeparateVoiceSlot<Model>,
    ) -> plugin_api::Result<Arc<Model>> {
        match self.load_voice(model_name, &slot.voice) {
            Ok(model) => Ok(slot.model.lock().insert(Arc::new(model)).clone()),
            Err(error) => {
                log_unusable_voice(model_name, &slot.voice, &error);
                Err(Error::failed(format!(
                    "the voice {} cannot be loaded: {error:#}",
                    slot.voice.name
                )))
            }
        }
    }

    fn load_voice(&self, model_name: &str, voice: &SeparateVoice) -> Result<Model> {
        let checked = Loader::new(&self.deploy, &self.registry)?.check_voice(model_name, voice)?;
        self.load_weights(checked, &mut self.placer()?)
    }
}

/// The model that stands for all of `voices`, given the `loaded` model of the voice at `index`.
fn with_separate_voices(loaded: Model, voices: Vec<SeparateVoice>, index: usize) -> Model {
    let voices = SeparateVoices::new(&loaded.name, voices);
    *voices.slots[index].model.lock() = Some(Arc::new(loaded.clone()));

    let mut step = loaded.voice_step().clone();
    step.offer.voices = voices.default_slot().voice.speakers.clone();
    step.offer.languages = voices.languages();
    step.separate_voices = Some(Arc::new(voices));
    loaded.with_voice_step(step)
}
