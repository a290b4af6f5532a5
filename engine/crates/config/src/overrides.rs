//! Applies the command line's flags, which win over the deploy file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use descant_backend::Precision;

use crate::backends::Backends;
use crate::deploy::Deploy;
use crate::model::ModelConfig;
use crate::suggest::unknown;
use crate::values::Threads;

/// The flags that override the deploy file. `None` leaves the file's value as it is.
#[derive(Default)]
pub struct Overrides {
    /// The models and pipelines to serve. With none, they are those of the file.
    pub models: Vec<ModelChoice>,
    /// The precision of every model and every stage.
    pub precision: Option<Precision>,
    /// The backends of every model and every stage.
    pub backend: Option<Backends>,
    /// Replaces `server.threads`.
    pub threads: Option<Threads>,
    /// Replaces `server.voices_dir`.
    pub voices_dir: Option<PathBuf>,
}

/// One value of `--model`.
pub struct ModelChoice {
    /// The name of a model or a pipeline in the file, or else the name for a new model.
    pub name: String,
    /// The checkpoint, if the file has no such name.
    pub checkpoint: String,
    /// The plugin, if it is known without looking at the checkpoint.
    pub plugin: Option<String>,
}

impl ModelChoice {
    /// A name in the file, or else a folder or a hub id.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            checkpoint: name.into(),
            plugin: None,
        }
    }
}

impl Deploy {
    /// The deployment with these flags applied.
    pub fn with(mut self, flags: Overrides) -> Result<Self> {
        if !flags.models.is_empty() {
            self.select_models(flags.models)?;
        }
        self.server.threads = flags.threads.or(self.server.threads);
        self.server.voices_dir = flags.voices_dir.or(self.server.voices_dir);
        for model in self.models.values_mut() {
            if let Some(precision) = flags.precision {
                model.override_precision(precision);
            }
            if let Some(backend) = &flags.backend {
                model.override_backend(backend);
            }
        }
        Ok(self)
    }

    /// Whether the file has a model or a pipeline with this name.
    pub fn serves(&self, name: &str) -> bool {
        self.served_names().any(|served| served == name)
    }

    /// Applies `--model`. One name that the file lacks replaces the checkpoint of the file's only
    /// model. Otherwise the file keeps only the named models, and gets those that it lacks.
    fn select_models(&mut self, choices: Vec<ModelChoice>) -> Result<()> {
        self.is_partial = !self.models.is_empty();
        if let [choice] = choices.as_slice()
            && !self.serves(&choice.name)
            && !self.models.is_empty()
        {
            return self.replace_checkpoint(choice);
        }

        let is_chosen = |name: &String| choices.iter().any(|choice| choice.name == *name);
        self.pipelines.retain(|name, _| is_chosen(name));
        let pipelines = &self.pipelines;
        self.models.retain(|name, _| {
            is_chosen(name) || pipelines.values().any(|pipeline| pipeline.uses(name))
        });
        for choice in choices {
            if !self.serves(&choice.name) {
                let model = ModelConfig {
                    checkpoint: choice.checkpoint,
                    plugin: choice.plugin,
                    ..ModelConfig::default()
                };
                self.models.insert(choice.name, model);
            }
        }
        Ok(())
    }

    fn replace_checkpoint(&mut self, choice: &ModelChoice) -> Result<()> {
        if self.models.len() > 1 {
            bail!(
                "--model: {}",
                unknown("model", &choice.name, self.served_names())
            );
        }
        let only_model = &mut self.models[0];
        if let (Some(own), Some(chosen)) = (&only_model.plugin, &choice.plugin)
            && own != chosen
        {
            bail!(
                "--model: the deploy file's model is not of the family {chosen}; leave out --config"
            );
        }
        only_model.checkpoint = choice.checkpoint.clone();
        Ok(())
    }
}
