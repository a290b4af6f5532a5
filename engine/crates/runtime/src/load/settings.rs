//! Checks a model's section of the deploy file against what its plugin describes.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::{Error, Result};
use descant_config::{Backends, Deploy, ModelConfig, StageConfig, unknown};
use plugin_api::describe::FieldType;
use plugin_api::{Blueprint, Description, Fields, StageId};

use crate::registry::Registry;

/// The backend names that every build accepts.
const BUILT_IN_BACKENDS: [&str; 4] = ["cpu", "reference", "onnx", "auto"];

/// A model's settings, once they are known to suit its plugin.
#[derive(Clone)]
pub(super) struct Settings {
    pub options: Fields,
    /// Every stage of the plugin by name, with the model's settings where it has none of its own.
    pub stages: HashMap<String, StageConfig>,
}

/// One `[models.NAME]` table of a deploy file.
#[derive(Clone, Copy)]
pub(super) struct ModelSection<'a> {
    deploy: &'a Deploy,
    pub name: &'a str,
    pub config: &'a ModelConfig,
}

impl<'a> ModelSection<'a> {
    pub fn new(deploy: &'a Deploy, name: &'a str) -> Self {
        let config = &deploy.models[name];
        Self {
            deploy,
            name,
            config,
        }
    }

    /// An error that points at the setting under `keys` in this table.
    pub fn error_at(&self, keys: &[&str], message: impl Display) -> Error {
        let path = [&["models", self.name], keys].concat();
        self.deploy.source.at(&path, format!("{message:#}"))
    }

    /// Checks every name and option in the table against the plugin's description.
    pub fn check(&self, plugin: &Description, registry: &Registry) -> Result<Settings> {
        let config = self.config;
        self.check_names(
            "stage",
            &["stages"],
            config.stages.keys(),
            plugin.stages.iter(),
        )?;
        let option_names = plugin.options.iter().map(|option| &option.name);
        self.check_names("option", &["options"], config.options.keys(), option_names)?;
        self.check_names(
            "weight file",
            &["weights", "files"],
            config.weights.files.keys(),
            plugin.weight_files.keys(),
        )?;

        let options = self.options(plugin)?;
        let mut stages = HashMap::new();
        for stage in &plugin.stages {
            stages.insert(stage.clone(), self.stage_config(stage, registry)?);
        }
        Ok(Settings { options, stages })
    }

    /// Refuses a stage that may use only `onnx`, but has programs that no ONNX file replaces.
    pub fn check_onnx_only_stages(&self, blueprint: &Blueprint) -> Result<()> {
        for (id, stage) in (0..).map(StageId).zip(&blueprint.stages) {
            let (Some(backends), keys) = self.backends(&stage.name) else {
                continue;
            };
            let is_only_onnx = backends.0.iter().all(|name| name == "onnx");
            let has_programs = blueprint.programs.iter().any(|program| program.stage == id);
            if is_only_onnx && has_programs && !stage.networks_replace_programs {
                let message = format!(
                    "onnx runs only ONNX files, and `{}` has graphs of its own; add \"auto\"",
                    stage.name
                );
                return Err(self.error_at(&keys, message));
            }
        }
        Ok(())
    }

    fn check_names<'n>(
        &self,
        what: &str,
        table: &[&str],
        given: impl Iterator<Item = &'n String>,
        valid: impl Iterator<Item = &'n String>,
    ) -> Result<()> {
        let valid: Vec<_> = valid.collect();
        for name in given {
            if !valid.contains(&name) {
                let keys = [table, &[name]].concat();
                return Err(self.error_at(&keys, unknown(what, name, &valid)));
            }
        }
        Ok(())
    }

    fn options(&self, plugin: &Description) -> Result<Fields> {
        let mut options = Fields::default();
        for field in &plugin.options {
            let Some(given) = self.config.options.get(&field.name) else {
                continue;
            };
            let mut value = field
                .check(given)
                .map_err(|error| self.error_at(&["options", &field.name], error))?;
            if let (FieldType::Checkpoint, Some(name)) = (&field.field_type, value.as_str()) {
                value = self.deploy.checkpoint(name).into();
            }
            options.0.insert(field.name.clone(), value);
        }
        Ok(options)
    }

    /// The stage's own list of backends or else the model's, and the keys under which it stands.
    fn backends<'s>(&self, stage: &'s str) -> (Option<&'a Backends>, Vec<&'s str>) {
        let own = self.config.stages.get(stage);
        match own.and_then(|own| own.backend.as_ref()) {
            Some(backends) => (Some(backends), vec!["stages", stage, "backend"]),
            None => (self.config.backend.as_ref(), vec!["backend"]),
        }
    }

    /// This does not ask whether a device is present: a file may be checked on another machine.
    fn stage_config(&self, stage: &str, registry: &Registry) -> Result<StageConfig> {
        let gpu_names = registry.gpus.iter().map(|kind| kind.name);
        let available: Vec<_> = gpu_names.chain(BUILT_IN_BACKENDS).collect();
        let is_available = |name: &String| available.iter().any(|kind| name.starts_with(kind));

        let (backends, keys) = self.backends(stage);
        if let Some(Backends(wanted)) = backends
            && !wanted.iter().any(is_available)
        {
            let message = format!(
                "this build has no {} backend; it has {}",
                wanted.join(" or "),
                available.join(", ")
            );
            return Err(self.error_at(&keys, message));
        }
        let own = self.config.stages.get(stage).cloned().unwrap_or_default();
        Ok(StageConfig {
            backend: backends.cloned(),
            precision: own.precision.or(self.config.precision),
            ..own
        })
    }
}
