//! Finds a model's checkpoint and plugin, and checks that they fit each other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use descant_backend::Program;
use descant_checkpoint::{Checkpoint, HubAccess, WeightFiles, WeightTable};
use descant_config::{Deploy, StageConfig};
use plugin_api::describe::SeparateVoice;
use plugin_api::{Blueprint, ErrorKind};

use super::checked::{CheckedModel, Fingerprint};
use super::settings::{ModelSection, Settings};
use crate::plugin::{Finder, Plugin, PluginFault};
use crate::registry::Registry;
use crate::route::Route;
use crate::selftest;
use crate::separate_voices::first_usable_voice;

/// The self-test's cases for the custom ops of every plugin that the deployment can use.
pub fn plugin_cases(deploy: &Deploy, registry: &Registry) -> Result<Vec<selftest::Case>> {
    let plugins = Loader::for_plugins(deploy, registry)?.plugins()?;
    Ok(plugins.iter().flat_map(selftest::examples).collect())
}

/// A checkpoint in a folder names another, which is on the hub.
#[derive(Debug)]
pub(super) struct NeedsHub(pub String);

impl std::fmt::Display for NeedsHub {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} is on the hub", self.0)
    }
}

/// Checks the models of one deployment.
#[derive(Clone)]
pub struct Loader<'a> {
    hub: HubAccess,
    /// A checkpoint may not mount another from the hub.
    pub(super) stays_local: bool,
    pub(super) deploy: &'a Deploy,
    pub(super) registry: &'a Registry,
    pub(super) finder: Finder<'a>,
}

/// A model whose plugin and checkpoint have been found.
#[derive(Clone)]
pub(super) struct OpenedModel<'a> {
    model: ModelSection<'a>,
    plugin: Plugin,
    settings: Settings,
    files: Arc<WeightFiles>,
    pub voices: Vec<SeparateVoice>,
}

impl<'a> Loader<'a> {
    /// Fails if the deployment has no model, or names a folder that does not exist.
    pub fn new(deploy: &'a Deploy, registry: &'a Registry) -> Result<Self> {
        if deploy.models.is_empty() {
            return Err(deploy.source.at(
                &["models"],
                "there is no model; add [models.NAME] with a `checkpoint`, or pass --model",
            ));
        }
        Self::for_plugins(deploy, registry)
    }

    /// A loader for listing plugins, whose deployment need have no model.
    pub fn for_plugins(deploy: &'a Deploy, registry: &'a Registry) -> Result<Self> {
        let server = &deploy.server;
        for (key, folders) in [
            ("plugin_dirs", &server.plugin_dirs[..]),
            ("allowed_media_dirs", &server.allowed_media_dirs),
            ("custom_voice_dir", server.custom_voice_dir.as_slice()),
        ] {
            if let Some(missing) = folders.iter().find(|folder| !folder.is_dir()) {
                return Err(deploy.source.at(
                    &["server", key],
                    format!("{} is not a folder", missing.display()),
                ));
            }
        }
        Ok(Self {
            hub: HubAccess::default(),
            stays_local: false,
            deploy,
            registry,
            finder: Finder::new(&deploy.server.plugin_dirs, &registry.linked_plugins),
        })
    }

    /// Every plugin that the deployment names or could find, each once.
    pub fn plugins(&self) -> Result<Vec<Plugin>> {
        let mut plugins = Vec::new();
        for name in self.deploy.models.keys() {
            if let Some(plugin) = self.named_plugin(ModelSection::new(self.deploy, name))? {
                plugins.push(plugin);
            }
        }
        plugins.extend(self.finder.all());
        let mut seen = HashSet::new();
        plugins.retain(|plugin| seen.insert(plugin.description.name.clone()));
        Ok(plugins)
    }

    /// Checks a model. If its voices have separate weights, the first usable voice is checked.
    pub fn check(&self, name: &'a str) -> Result<CheckedModel<'a>> {
        self.with_cache_fallback(name, |loader| {
            let opened = loader.open(ModelSection::new(self.deploy, name))?;
            if opened.voices.is_empty() {
                return loader.check_opened(opened, None);
            }
            first_usable_voice(name, &opened.voices, |index| {
                loader.check_opened(opened.clone(), Some(index))
            })
        })
    }

    /// Checks one of a model's separate voices.
    pub fn check_voice(&self, name: &'a str, voice: &SeparateVoice) -> Result<CheckedModel<'a>> {
        self.with_cache_fallback(name, |loader| {
            let mut opened = loader.open_files(ModelSection::new(self.deploy, name))?;
            opened.voices = vec![voice.clone()];
            loader.check_opened(opened, Some(0))
        })
    }

    /// If the hub fails part of the way, the check starts again on the cached copy, so that the
    /// files of two commits never mix.
    fn with_cache_fallback(
        &self,
        name: &str,
        check: impl Fn(&Self) -> Result<CheckedModel<'a>>,
    ) -> Result<CheckedModel<'a>> {
        let mut loader = self.clone();
        loader.hub = HubAccess::default();
        let error = match check(&loader) {
            Err(error) if loader.hub.has_failed() => error,
            outcome => return outcome,
        };
        loader.hub = HubAccess::cache_only();
        let Ok(cached) = check(&loader) else {
            return Err(error);
        };
        let reason = format!("{error:#}");
        let first_line = reason.lines().next().unwrap_or_default();
        tracing::warn!("{name} uses its cached copy: {first_line}");
        Ok(cached)
    }

    pub(super) fn checkpoint(&self, model: ModelSection) -> Result<Checkpoint> {
        Checkpoint::open_with(&model.config.checkpoint, self.hub.clone())
            .map_err(|error| model.error_at(&["checkpoint"], error))
    }

    /// The plugin that the model's `plugin` setting names, if it has that setting.
    pub(super) fn named_plugin(&self, model: ModelSection) -> Result<Option<Plugin>> {
        let Some(name) = &model.config.plugin else {
            return Ok(None);
        };
        match self.finder.named(name) {
            Ok(plugin) => Ok(Some(plugin)),
            Err(error) if error.is::<PluginFault>() => {
                Err(PluginFault(model.error_at(&["plugin"], error)).into())
            }
            Err(error) => Err(model.error_at(&["plugin"], error)),
        }
    }

    /// Finds the model's checkpoint and plugin, and lists its separate voices.
    pub(super) fn open(&self, model: ModelSection<'a>) -> Result<OpenedModel<'a>> {
        let mut opened = self.open_files(model)?;
        let plugin = &opened.plugin;
        tracing::info!(
            "{}: the plugin {}, from {}",
            model.name,
            plugin.description.name,
            plugin.origin
        );
        opened.voices = plugin
            .separate_voices(opened.files.clone(), &opened.settings.options)
            .map_err(|error| explain_refusal(model, &opened.files.checkpoint, error))?;
        Ok(opened)
    }

    /// Finds the model's checkpoint and plugin, but lists no voices.
    fn open_files(&self, model: ModelSection<'a>) -> Result<OpenedModel<'a>> {
        let mut checkpoint = self.checkpoint(model)?;
        checkpoint.stays_local = self.stays_local;
        let plugin = match self.named_plugin(model)? {
            Some(plugin) => plugin,
            None => self.finder.detect(&checkpoint)?,
        };
        let settings = model.check(&plugin.description, self.registry)?;
        let files = WeightFiles::new(
            checkpoint,
            &plugin.description.weight_files,
            &model.config.weights,
        );
        Ok(OpenedModel {
            model,
            plugin,
            settings,
            files: Arc::new(files),
            voices: Vec::new(),
        })
    }

    /// Has the plugin load the checkpoint, and checks the blueprint that it gives. `voice` is an
    /// index into the model's separate voices.
    pub(super) fn check_opened(
        &self,
        opened: OpenedModel<'a>,
        voice: Option<usize>,
    ) -> Result<CheckedModel<'a>> {
        let OpenedModel {
            model,
            plugin,
            settings,
            files,
            voices,
        } = opened;
        let options = match voice {
            Some(index) => voices[index].options.or(&settings.options),
            None => settings.options,
        };
        let checkpoint = &files.checkpoint;
        let plugin_fault = |error: Error| {
            let name = &plugin.description.name;
            PluginFault(error.context(format!("the plugin {name} cannot run {checkpoint}")))
        };

        let (instance, blueprint) = plugin
            .load(files.clone(), &options)
            .map_err(|error| explain_refusal(model, checkpoint, error))?;
        let blueprint = blueprint.map_err(|error| plugin_fault(error.into()))?;
        let table = Arc::new(WeightTable::open(&files, &blueprint)?);
        let mut network_paths = Vec::new();
        for network in &blueprint.networks {
            network_paths.push(files.path(&network.file)?);
        }
        let route = Route::of(&blueprint).map_err(plugin_fault)?;
        let programs = check_programs(&blueprint).map_err(plugin_fault)?;
        let stages = in_stage_order(settings.stages, &blueprint).map_err(plugin_fault)?;
        model.check_onnx_only_stages(&blueprint)?;

        checkpoint.record_downloads();
        let fingerprint = Fingerprint {
            model_settings: self.deploy.source.value(&["models", model.name]),
            onnx_settings: self.deploy.source.value(&["onnx"]),
            plugin: plugin.stamp.clone(),
            files: checkpoint.stamps(),
        };
        Ok(CheckedModel {
            name: model.name,
            fingerprint,
            blueprint: Arc::new(blueprint),
            separate_voices: voices,
            voice,
            table,
            config: model.config,
            plugin,
            instance,
            stages,
            programs,
            network_paths,
            route,
        })
    }
}

/// A plugin's reason for not loading a checkpoint, with the place that the user can mend.
fn explain_refusal(
    model: ModelSection,
    checkpoint: &Checkpoint,
    error: plugin_api::Error,
) -> Error {
    if let Some(remote) = checkpoint.refused_mount.get() {
        return Error::msg(NeedsHub(remote.clone()));
    }
    match &error.kind {
        ErrorKind::Invalid { field } => model.error_at(&["options", field], &error),
        _ => anyhow!("cannot load {checkpoint}: {error}"),
    }
}

fn check_programs(blueprint: &Blueprint) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for declared in &blueprint.programs {
        let program = Program::new(blueprint, &declared.graph, declared.traits)
            .with_context(|| format!("program `{}`", declared.name))?;
        programs.push(program);
    }
    Ok(programs)
}

fn in_stage_order(
    mut configs: HashMap<String, StageConfig>,
    blueprint: &Blueprint,
) -> Result<Vec<StageConfig>> {
    let mut ordered = Vec::new();
    for stage in &blueprint.stages {
        let config = configs
            .remove(&stage.name)
            .with_context(|| format!("it did not describe the stage `{}`", stage.name))?;
        ordered.push(config);
    }
    Ok(ordered)
}
