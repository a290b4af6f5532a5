//! Voices that each have weights of their own, as Piper's do. Each is loaded as a model when a request first asks for it.

use std::sync::{Arc, Mutex};

use descant_checkpoint::formats::FileStamp;
use plugin_api::describe::SeparateVoice;
use plugin_api::{Error, Offer, Result};
use serde_json::{Map, Value as Json};

use super::folded;
use crate::languages::{asked_language, closeness};
use crate::schedule::{Stage, lock};
use crate::{Engine, Model};

/// Stands between a voice's name and one of its speakers.
pub const SPEAKER_MARK: char = ':';

/// The separate voices of one deployed model.
pub struct SeparateVoices {
    /// The model's key in the deploy file.
    model_name: String,
    /// The default comes first.
    entries: Vec<Entry>,
}

struct Entry {
    voice: SeparateVoice,
    /// The values of `voice` that lists show for it.
    listed_names: Vec<String>,
    /// Held during a load, so that requests which arrive together share one.
    loading: Mutex<()>,
    loaded: Mutex<Option<Arc<Model>>>,
}

/// The outcome of `attempt` for the first voice with which it succeeds, or else the first error.
pub fn first_usable_voice<T>(
    model_name: &str,
    voices: &[SeparateVoice],
    mut attempt: impl FnMut(usize) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut errors = Vec::new();
    for index in 0..voices.len() {
        match attempt(index) {
            Ok(outcome) => {
                for (voice, error) in voices.iter().zip(errors) {
                    log_unusable(model_name, voice, &error);
                }
                return Ok(outcome);
            }
            Err(error) => errors.push(error),
        }
    }
    Err(errors.remove(0))
}

fn log_unusable(model_name: &str, voice: &SeparateVoice, error: &anyhow::Error) {
    tracing::error!(
        "{model_name}: the voice {} cannot be loaded: {error:#}",
        voice.name
    );
}

impl Entry {
    /// The default voice's speakers are listed by their own names, in the model's offer.
    fn new(voice: SeparateVoice, is_default: bool) -> Self {
        let mut listed_names = Vec::new();
        if voice.sample_rate.is_some() {
            listed_names.push(voice.name.clone());
        }
        if !is_default {
            listed_names.extend(
                voice
                    .speakers
                    .iter()
                    .map(|speaker| format!("{}{SPEAKER_MARK}{speaker}", voice.name)),
            );
        }
        Self {
            voice,
            listed_names,
            loading: Mutex::default(),
            loaded: Mutex::default(),
        }
    }

    fn loaded(&self) -> Option<Arc<Model>> {
        lock(&self.loaded).clone()
    }
}

impl SeparateVoices {
    /// The model that stands for all of `voices`, given the one at `index`, which is loaded.
    pub fn model(voices: Vec<SeparateVoice>, index: usize, loaded: Model) -> Model {
        let mut offer = Offer {
            voices: voices[0].speakers.clone(),
            languages: Vec::new(),
            ..loaded.offer.clone()
        };
        for language in voices.iter().flat_map(|voice| &voice.languages) {
            if !offer.languages.contains(language) {
                offer.languages.push(language.clone());
            }
        }
        let entries: Vec<_> = voices
            .into_iter()
            .enumerate()
            .map(|(at, voice)| Entry::new(voice, at == 0))
            .collect();
        *lock(&entries[index].loaded) = Some(loaded.clone().into());
        let all = Self {
            model_name: loaded.name.clone(),
            entries,
        };
        Model {
            offer,
            separate_voices: Some(all.into()),
            ..loaded
        }
    }

    /// The values of `voice` that name one of these voices, or a speaker of any but the default.
    pub fn listed_names(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().flat_map(|entry| &entry.listed_names)
    }

    /// The voice that speaks for a value of `voice`. A value that names none of them is left to the default voice.
    pub fn voice_for(&self, asked: &str) -> &SeparateVoice {
        &self
            .find(asked)
            .map_or(&self.entries[0], |(entry, _)| entry)
            .voice
    }

    /// The voices whose files could be read.
    pub fn usable(&self) -> impl Iterator<Item = &SeparateVoice> {
        self.entries
            .iter()
            .map(|entry| &entry.voice)
            .filter(|voice| voice.sample_rate.is_some())
    }

    pub fn has(&self, asked: &str) -> bool {
        self.find(asked).is_some()
    }

    /// Reads `NAME` or `NAME:SPEAKER`.
    fn find<'a>(&self, asked: &'a str) -> Option<(&Entry, Option<&'a str>)> {
        let named = |name: &str| {
            self.entries
                .iter()
                .find(|entry| folded(&entry.voice.name) == folded(name))
        };
        if let Some(entry) = named(asked) {
            return Some((entry, None));
        }
        let (name, speaker) = asked.split_once(SPEAKER_MARK)?;
        Some((named(name)?, Some(speaker)))
    }

    /// The first of the voices that come closest to a language, or else the default.
    fn for_language(&self, asked: &str) -> &Entry {
        let best_match = |entry: &&Entry| {
            entry
                .voice
                .languages
                .iter()
                .map(|own| closeness(asked, own))
                .max()
                .unwrap_or(0)
        };
        self.entries
            .iter()
            .rev()
            .max_by_key(best_match)
            .unwrap_or(&self.entries[0])
    }

    /// Has each voice whose files were replaced loaded again at its next use.
    pub fn forget_changed(&self) {
        for entry in &self.entries {
            lock(&entry.loaded).take_if(|model| !model.files.iter().all(FileStamp::is_current));
        }
    }
}

impl Model {
    /// Whether `name` is one of its separate voices, or a speaker of one.
    pub fn has_separate_voice(&self, name: &str) -> bool {
        self.separate_voices
            .as_ref()
            .is_some_and(|voices| voices.has(name))
    }

    /// The stages of the loaded separate voices, apart from the one whose stages are this model's own.
    pub(crate) fn other_voices_stages(&self) -> Vec<Arc<Stage>> {
        let loaded = self
            .separate_voices
            .iter()
            .flat_map(|voices| &voices.entries)
            .filter_map(Entry::loaded);
        let others = loaded.filter(|voice| !Arc::ptr_eq(&voice.instance, &self.instance));
        others.flat_map(|voice| voice.stages.clone()).collect()
    }

    /// This model, or this step of a pipeline, with the weights of one of its separate voices.
    fn with_weights_of(&self, voice: &Self) -> Result<Self> {
        let stages = self
            .stages
            .iter()
            .map(|stage| voice.stages.get(stage.id.0).cloned());
        let stages = stages
            .collect::<Option<_>>()
            .filter(|_| voice.blueprint.ports.len() == self.blueprint.ports.len());
        Ok(Self {
            name: self.name.clone(),
            checkpoint: self.checkpoint.clone(),
            route: self.route,
            joined: self.joined.clone(),
            stages: stages.ok_or_else(|| {
                Error::failed("the plugin's voices differ in their stages or ports")
            })?,
            ..voice.clone()
        })
    }
}

impl Engine {
    /// The model with the weights that a request's `voice`, or else its `language`, asks for. `voice` becomes the speaker
    /// within those weights. This blocks while a voice is downloaded and loaded.
    pub(crate) fn with_separate_voice(
        &self,
        model: &Model,
        fields: &mut Map<String, Json>,
    ) -> Result<Model> {
        let Some(voices) = &model.separate_voices else {
            return Ok(model.clone());
        };
        if let Some(joint) = &model.joint {
            return joint.with_speaking_step(model, |step| self.with_separate_voice(step, fields));
        }
        let asked = fields
            .get("voice")
            .and_then(Json::as_str)
            .unwrap_or_default()
            .to_owned();
        let entry = match voices.find(&asked) {
            Some((entry, speaker)) => {
                fields.insert("voice".into(), speaker.into());
                entry
            }
            None if matches!(&*folded(&asked), "" | "default") => {
                // Here the error can list the languages of every voice.
                model.check_language(fields)?;
                voices.for_language(asked_language(fields).unwrap_or_default())
            }
            None if model.knows_voice(&asked) => &voices.entries[0],
            None => return Err(model.unknown_voice("voice", &asked)),
        };
        model.with_weights_of(&*self.load_entry(&voices.model_name, entry)?)
    }

    /// A voice that cannot be loaded is logged, and tried again at its next use.
    pub(crate) fn load_every_voice(&self, model: &Model) {
        let Some(voices) = &model.separate_voices else {
            return;
        };
        for entry in &voices.entries {
            let _ = self.load_entry(&voices.model_name, entry);
        }
    }

    fn load_entry(&self, model_name: &str, entry: &Entry) -> Result<Arc<Model>> {
        let _loading = lock(&entry.loading);
        if let Some(model) = entry.loaded() {
            return Ok(model);
        }
        let model = Arc::new(self.load_voice(model_name, &entry.voice).map_err(|error| {
            log_unusable(model_name, &entry.voice, &error);
            Error::failed(format!(
                "the voice {} cannot be loaded: {error:#}",
                entry.voice.name
            ))
        })?);
        *lock(&entry.loaded) = Some(model.clone());
        Ok(model)
    }
}
