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
    /// The one model or pipeline of the file to keep, or else a checkpoint.
    pub model: Option<String>,
    /// The precision of every model and every stage.
    pub precision: Option<Precision>,
    /// The backends of every model and every stage.
    pub backend: Option<Backends>,
    /// Replaces `server.threads`.
    pub threads: Option<Threads>,
    /// Replaces `server.voices_dir`.
    pub voices_dir: Option<PathBuf>,
}

impl Deploy {
    /// The deployment with these flags applied.
    pub fn with(mut self, flags: Overrides) -> Result<Self> {
        if let Some(name) = flags.model {
            self.select_model(name)?;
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

    /// Applies `--model`. A name that the file lacks is a checkpoint, which becomes the only model
    /// or replaces the only model's checkpoint.
    fn select_model(&mut self, name: String) -> Result<()> {
        if let Some(pipeline) = self.pipelines.get(&name) {
            self.models.retain(|model, _| pipeline.uses(model));
            self.pipelines.retain(|other, _| *other == name);
        } else if self.models.contains_key(&name) {
            self.models.retain(|other, _| *other == name);
            self.pipelines.clear();
        } else if self.models.len() > 1 {
            bail!("--model: {}", unknown("model", &name, self.served_names()));
        } else if let Some((_, only_model)) = self.models.first_mut() {
            only_model.checkpoint = name;
        } else {
            let model = ModelConfig {
                checkpoint: name.clone(),
                ..ModelConfig::default()
            };
            self.models.insert(name, model);
        }
        Ok(())
    }
}
