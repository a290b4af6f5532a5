//! The models and voices that the plugins say can be downloaded, and their short names.

use std::path::Path;

use anyhow::{Result, bail};
use descant_checkpoint::{Checkpoint, is_hub_id};
use descant_config::{Deploy, ModelChoice, nearest};
use descant_runtime::plugin::{Finder, Plugin};
use descant_session::voices::{SPEAKER_MARK, folded};
use plugin_api::published::{PublishedModel, PublishedVoice};
use regex::Regex;

use crate::registry::registry;

/// What all the plugins have published, in the plugins' order of precedence.
pub struct Catalogue {
    pub entries: Vec<Entry>,
}

/// A published model, and the plugin that runs it.
pub struct Entry {
    pub model: PublishedModel,
    plugin: Plugin,
}

impl Catalogue {
    /// The catalogue of the plugins that `deploy` can use.
    pub fn of(deploy: &Deploy) -> Self {
        let registry = registry();
        let finder = Finder::new(&deploy.server.plugin_dirs, &registry.linked_plugins);
        let mut catalogue = Self {
            entries: Vec::new(),
        };
        // A library that does not load is reported when a model needs it.
        for plugin in finder.candidates().flatten() {
            for model in &plugin.description.published {
                if catalogue.find(&model.name).is_none() {
                    catalogue.entries.push(Entry {
                        model: model.clone(),
                        plugin: plugin.clone(),
                    });
                }
            }
        }
        catalogue
    }

    /// The model with this short name or hub id.
    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| {
            entry.model.name.eq_ignore_ascii_case(name) || entry.model.checkpoint == name
        })
    }

    /// What a value of `--model` stands for. A folder wins over a short name.
    pub fn choice(&self, name: &str) -> Result<ModelChoice> {
        let is_path = Path::new(name).exists() || name.contains(std::path::is_separator);
        if is_path || is_hub_id(name) {
            return Ok(ModelChoice::named(name));
        }
        match self.find(name) {
            Some(entry) => Ok(entry.choice()),
            None if self.owner_of_voice(name).is_some() => {
                bail!("{name} is a voice, and not a model; give it to --voice")
            }
            None => bail!("{}", self.unknown_model(name)),
        }
    }

    /// The message for a name that is no model's.
    pub fn unknown_model(&self, name: &str) -> String {
        let names = self.entries.iter().map(|entry| entry.model.name.as_str());
        format!(
            "{name:?} is neither a model's short name, a folder nor a hub id such as owner/model.{} \
             To see the models, run: engine models list",
            suggestion(name, names)
        )
    }

    /// The model that would download a voice with a name of this form.
    pub fn owner_of_voice(&self, voice: &str) -> Option<&Entry> {
        let voice = without_speaker(voice);
        self.entries.iter().find(|entry| {
            let pattern = entry.model.catalogue.as_ref().map(|it| &it.name_pattern);
            pattern.is_some_and(|pattern| Regex::new(pattern).is_ok_and(|it| it.is_match(voice)))
        })
    }

    /// The message for a name that is no published voice's. It asks the hub for the catalogues.
    pub fn unknown_voice(&self, name: &str) -> String {
        let mut names = Vec::new();
        for entry in &self.entries {
            for voice in entry.voices().unwrap_or_default() {
                if !names.contains(&voice.name) {
                    names.push(voice.name);
                }
            }
        }
        format!(
            "there is no voice {name:?}.{} To see a model's voices, run: engine voices list --model piper",
            suggestion(name, names.iter().map(String::as_str))
        )
    }
}

impl Entry {
    /// The model, to be deployed under its short name.
    pub fn choice(&self) -> ModelChoice {
        ModelChoice {
            name: self.model.name.clone(),
            checkpoint: self.model.checkpoint.clone(),
            plugin: Some(self.plugin.description.name.clone()),
        }
    }

    /// The model's voices. A catalogue of them is downloaded, but no weights are.
    pub fn voices(&self) -> Result<Vec<PublishedVoice>> {
        if self.model.catalogue.is_none() {
            return Ok(self.model.voices.clone());
        }
        let checkpoint = Checkpoint::open(&self.model.checkpoint)?;
        Ok(self.plugin.voice_catalogue(checkpoint)?)
    }

    /// Whether the model's voices are known, and this is not among them.
    pub fn lacks_voice(&self, name: &str) -> bool {
        let name = folded(without_speaker(name));
        let voices = self.voices().unwrap_or_default();
        !voices.is_empty() && !voices.iter().any(|voice| folded(&voice.name) == name)
    }

    /// Has the deployment's copy of this model serve `voice` from its catalogue. Returns false if
    /// the model is not deployed.
    pub fn add_voice(&self, deploy: &mut Deploy, voice: &str) -> bool {
        let mut models = deploy.models.values_mut();
        let deployed = models.find(|config| config.checkpoint == self.model.checkpoint);
        let (Some(config), Some(catalogue)) = (deployed, &self.model.catalogue) else {
            return false;
        };
        let listed = config.options.entry(&catalogue.option);
        if let Some(names) = listed.or_insert(serde_json::json!([])).as_array_mut() {
            names.push(without_speaker(voice).into());
        }
        true
    }
}

fn without_speaker(voice: &str) -> &str {
    voice.split(SPEAKER_MARK).next().unwrap_or(voice)
}

/// A sentence with a space before it, or nothing if no name is near `given`.
fn suggestion<'a>(given: &str, names: impl Iterator<Item = &'a str>) -> String {
    let near = nearest(given, names);
    if near.is_empty() {
        return String::new();
    }
    format!(" Did you mean {}?", near.join(" or "))
}
