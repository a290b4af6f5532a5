//! From a deploy file to loaded models. Everything that can be wrong is found before any weight is packed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use descant_backend::Program;
use descant_checkpoint::formats::FileStamp;
use plugin_api::describe::{FieldType, SeparateVoice};
use plugin_api::{Blueprint, ErrorKind, Fields, ProgramId, StageId};

use crate::idle::Usage;
use crate::model::{LoadedModel, StageGroup};
use crate::placement::{Placer, Wanted};
use crate::plugin::{Finder, Instance, Plugin, PluginFault};
use crate::registry::Registry;
use crate::route::Route;
use crate::selftest;
use crate::separate_voices::first_usable_voice;
use descant_checkpoint::{Checkpoint, HubAccess, WeightFiles, WeightTable};
use descant_config::{Backends, Deploy, ModelConfig, StageConfig, unknown};

/// What [`Loader::check_offline`] has found out about one model.
pub struct OfflineCheck {
    /// A line for the user.
    pub report: String,
    /// `None` if the model's files are on the hub.
    pub blueprint: Option<Arc<Blueprint>>,
}

/// The self-test's cases for the custom ops of every plugin that the deployment names or could find.
pub fn plugin_cases(deploy: &Deploy, registry: &Registry) -> Result<Vec<selftest::Case>> {
    let plugins = Loader::for_plugins(deploy, registry)?.plugins()?;
    Ok(plugins.iter().flat_map(selftest::examples).collect())
}

/// All that a loaded model depends on. A reload keeps one for which this has not changed.
#[derive(Clone, PartialEq)]
pub struct Fingerprint {
    settings: [Option<toml::Value>; 2],
    plugin: Option<FileStamp>,
    files: BTreeSet<FileStamp>,
}

/// A checkpoint in a folder names another, which is on the hub.
#[derive(Debug)]
struct NeedsHub(String);

impl std::fmt::Display for NeedsHub {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} is on the hub", self.0)
    }
}

#[derive(Clone)]
pub struct Loader<'a> {
    hub: HubAccess,
    stays_local: bool,
    deploy: &'a Deploy,
    registry: &'a Registry,
    finder: Finder<'a>,
}

/// A model's part of the deploy file, checked against its plugin.
#[derive(Clone)]
struct Settings {
    options: Fields,
    stages: HashMap<String, StageConfig>,
}

/// A model whose plugin and checkpoint have been found.
#[derive(Clone)]
struct Opened<'a> {
    name: &'a str,
    plugin: Plugin,
    settings: Settings,
    files: Arc<WeightFiles>,
    voices: Vec<SeparateVoice>,
}

/// A model that lacks only its packed weights.
pub struct CheckedModel<'a> {
    pub name: &'a str,
    pub fingerprint: Fingerprint,
    pub blueprint: Arc<Blueprint>,
    /// Empty unless the model's voices have separate weights.
    pub separate_voices: Vec<SeparateVoice>,
    /// The one of those that was checked.
    pub voice: Option<usize>,
    config: &'a ModelConfig,
    plugin: Plugin,
    instance: Arc<Instance>,
    stages: Vec<StageConfig>,
    programs: Vec<Program>,
    pub table: Arc<WeightTable>,
    /// The file of each of its networks.
    networks: Vec<PathBuf>,
    route: Route,
}

impl<'a> Loader<'a> {
    pub fn new(deploy: &'a Deploy, registry: &'a Registry) -> Result<Self> {
        if deploy.models.is_empty() {
            return Err(deploy.source.at(
                &["models"],
                "there is no model; add [models.NAME] with a `checkpoint`, or pass --model",
            ));
        }
        Self::for_plugins(deploy, registry)
    }

    /// The deployment need have no model.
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

    fn mistake(&self, model: &str, keys: &[&str], message: impl std::fmt::Display) -> Error {
        self.deploy
            .source
            .at(&[&["models", model], keys].concat(), format!("{message:#}"))
    }

    fn checkpoint(&self, name: &str) -> Result<Checkpoint> {
        Checkpoint::open_with(&self.deploy.models[name].checkpoint, self.hub.clone())
            .map_err(|error| self.mistake(name, &["checkpoint"], error))
    }

    fn named_plugin(&self, name: &str) -> Result<Option<Plugin>> {
        let Some(plugin) = &self.deploy.models[name].plugin else {
            return Ok(None);
        };
        self.finder.named(plugin).map(Some).map_err(|error| {
            let (is_fault, error) = (
                error.is::<PluginFault>(),
                self.mistake(name, &["plugin"], error),
            );
            if is_fault {
                PluginFault(error).into()
            } else {
                error
            }
        })
    }

    /// Checks a model. If its voices have separate weights, it checks the first voice that can be used.
    pub fn check(&self, name: &'a str) -> Result<CheckedModel<'a>> {
        self.falling_back_on_cache(name, |loader| {
            let opened = loader.open(name)?;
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
        self.falling_back_on_cache(name, |loader| {
            let opened = Opened {
                voices: vec![voice.clone()],
                ..loader.open_files(name)?
            };
            loader.check_opened(opened, Some(0))
        })
    }

    /// If the hub fails part of the way, the check starts again on the cached copy, so that two commits never mix.
    fn falling_back_on_cache(
        &self,
        name: &str,
        check: impl Fn(&Self) -> Result<CheckedModel<'a>>,
    ) -> Result<CheckedModel<'a>> {
        let online = Self {
            hub: HubAccess::default(),
            ..self.clone()
        };
        let error = match check(&online) {
            Err(error) if online.hub.has_failed() => error,
            outcome => return outcome,
        };
        let Ok(cached) = check(&Self {
            hub: HubAccess::cache_only(),
            ..online
        }) else {
            return Err(error);
        };
        tracing::warn!(
            "{name} uses its cached copy: {}",
            format!("{error:#}").lines().next().unwrap_or_default()
        );
        Ok(cached)
    }

    /// Checks a model without loading its weights or using the network.
    pub fn check_offline(&self, name: &'a str) -> Result<OfflineCheck> {
        let loader = Self {
            stays_local: true,
            ..self.clone()
        };
        let checkpoint = &self.deploy.models[name].checkpoint;
        let on_the_hub = |remote: &str| OfflineCheck {
            report: format!(
                "{name}: the settings are valid; {remote} is no folder, so it is fetched from the \
                 hub and checked at start"
            ),
            blueprint: None,
        };
        if !loader.checkpoint(name)?.is_folder() {
            loader.check_settings_suit_a_plugin(name)?;
            return Ok(on_the_hub(checkpoint));
        }
        match loader.check_thoroughly(name) {
            Ok(checked) => {
                let plugin_name = &checked.plugin.description.name;
                let report = format!("{name}: {checkpoint} fits the plugin {plugin_name}");
                Ok(OfflineCheck {
                    report,
                    blueprint: Some(checked.blueprint),
                })
            }
            Err(error) => {
                let NeedsHub(remote) = error.downcast()?;
                Ok(on_the_hub(&remote))
            }
        }
    }

    /// With no files to tell the family by, the settings have to suit one of the plugins.
    fn check_settings_suit_a_plugin(&self, name: &str) -> Result<()> {
        let plugins = match self.named_plugin(name)? {
            Some(plugin) => vec![plugin],
            None => self.finder.all().collect(),
        };
        let mut first_error = None;
        for plugin in &plugins {
            let Err(error) = self.settings(name, plugin) else {
                return Ok(());
            };
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or(anyhow!("no plugin was found")))
    }

    /// Checks a model, with every one of its separate voices.
    fn check_thoroughly(&self, name: &'a str) -> Result<CheckedModel<'a>> {
        let opened = self.open(name)?;
        for index in 1..opened.voices.len() {
            self.check_opened(opened.clone(), Some(index))?;
        }
        let first = (!opened.voices.is_empty()).then_some(0);
        self.check_opened(opened, first)
    }

    fn open(&self, name: &'a str) -> Result<Opened<'a>> {
        let opened = self.open_files(name)?;
        let Opened {
            plugin,
            files,
            settings,
            ..
        } = &opened;
        tracing::info!(
            "{name}: the plugin {}, from {}",
            plugin.description.name,
            plugin.origin
        );
        let voices = plugin.separate_voices(files.clone(), &settings.options);
        let voices = voices.map_err(|error| self.refusal(name, &files.checkpoint, error))?;
        Ok(Opened { voices, ..opened })
    }

    /// As [`Self::open`], but it lists no voices.
    fn open_files(&self, name: &'a str) -> Result<Opened<'a>> {
        let mut checkpoint = self.checkpoint(name)?;
        checkpoint.stays_local = self.stays_local;
        let plugin = self
            .named_plugin(name)?
            .map_or_else(|| self.finder.detect(&checkpoint), Ok)?;
        let settings = self.settings(name, &plugin)?;
        let files = WeightFiles::new(
            checkpoint,
            &plugin.description.weight_files,
            &self.deploy.models[name].weights,
        );
        Ok(Opened {
            name,
            plugin,
            settings,
            files: files.into(),
            voices: Vec::new(),
        })
    }

    /// A plugin's reason for not loading a checkpoint, with the place that the user can mend.
    fn refusal(&self, name: &str, checkpoint: &Checkpoint, error: plugin_api::Error) -> Error {
        match (checkpoint.refused_mount.get(), &error.kind) {
            (Some(remote), _) => Error::msg(NeedsHub(remote.clone())),
            (_, ErrorKind::Invalid { field }) => self.mistake(name, &["options", field], &error),
            _ => anyhow!("cannot load {checkpoint}: {error}"),
        }
    }

    /// `voice` is an index into the model's separate voices.
    fn check_opened(&self, opened: Opened<'a>, voice: Option<usize>) -> Result<CheckedModel<'a>> {
        let Opened {
            name,
            plugin,
            settings,
            files,
            voices,
        } = opened;
        let Settings {
            mut options,
            stages: mut configs,
        } = settings;
        if let Some(index) = voice {
            options = voices[index].options.or(&options);
        }
        let config = &self.deploy.models[name];
        let description = &plugin.description;
        let checkpoint = &files.checkpoint;
        let loaded = plugin.load(files.clone(), &options);
        let (instance, blueprint) =
            loaded.map_err(|error| self.refusal(name, checkpoint, error))?;
        let unusable = |error: Error| {
            PluginFault(error.context(format!(
                "the plugin {} cannot run {checkpoint}",
                description.name
            )))
        };
        let blueprint = blueprint.map_err(|error| unusable(error.into()))?;
        let table = Arc::new(WeightTable::open(&files, &blueprint)?);
        let networks = blueprint
            .networks
            .iter()
            .map(|network| files.path(&network.file))
            .collect::<Result<_>>()?;
        let route = Route::of(&blueprint).map_err(unusable)?;
        let programs = blueprint.programs.iter().map(|program| {
            Program::new(&blueprint, &program.graph, program.traits)
                .with_context(|| format!("program `{}`", program.name))
        });
        let programs = programs.collect::<Result<_>>().map_err(unusable)?;
        let stages = blueprint.stages.iter().map(|stage| {
            configs
                .remove(&stage.name)
                .with_context(|| format!("it did not describe the stage `{}`", stage.name))
        });
        let stages = stages.collect::<Result<_>>().map_err(unusable)?;
        for (id, stage) in (0..).map(StageId).zip(&blueprint.stages) {
            let (backends, keys) = self.backends(name, &stage.name);
            let is_only_onnx =
                backends.is_some_and(|wanted| wanted.0.iter().all(|name| name == "onnx"));
            let has_programs = blueprint.programs.iter().any(|program| program.stage == id);
            if is_only_onnx && has_programs && !stage.networks_replace_programs {
                let message = format!(
                    "onnx runs only ONNX files, and `{}` has graphs of its own; add \"auto\"",
                    stage.name
                );
                return Err(self.mistake(name, &keys, message));
            }
        }
        checkpoint.record_downloads();
        let blueprint = Arc::new(blueprint);
        let fingerprint = Fingerprint {
            settings: [&["models", name][..], &["onnx"]].map(|keys| self.deploy.source.value(keys)),
            plugin: plugin.stamp.clone(),
            files: checkpoint.stamps(),
        };
        Ok(CheckedModel {
            name,
            fingerprint,
            separate_voices: voices,
            voice,
            config,
            plugin,
            instance,
            blueprint,
            stages,
            programs,
            table,
            networks,
            route,
        })
    }

    fn settings(&self, name: &str, plugin: &Plugin) -> Result<Settings> {
        let (config, description) = (&self.deploy.models[name], &plugin.description);
        let known = |what, table: &[&str], given: Vec<&String>, valid: Vec<&String>| {
            let stranger = given.into_iter().find(|key| !valid.contains(key));
            stranger.map_or(Ok(()), |key| {
                Err(self.mistake(name, &[table, &[key]].concat(), unknown(what, key, &valid)))
            })
        };
        known(
            "stage",
            &["stages"],
            config.stages.keys().collect(),
            description.stages.iter().collect(),
        )?;
        known(
            "option",
            &["options"],
            config.options.keys().collect(),
            description.options.iter().map(|o| &o.name).collect(),
        )?;
        known(
            "weight file",
            &["weights", "files"],
            config.weights.files.keys().collect(),
            description.weight_files.keys().collect(),
        )?;

        let mut options = Fields::default();
        for (field, value) in description
            .options
            .iter()
            .filter_map(|field| Some((field, config.options.get(&field.name)?)))
        {
            let value = field
                .check(value)
                .map_err(|error| self.mistake(name, &["options", &field.name], error))?;
            let value = match (&field.takes, value.as_str()) {
                (FieldType::Checkpoint, Some(name)) => self.deploy.checkpoint(name).into(),
                _ => value,
            };
            options.0.insert(field.name.clone(), value);
        }
        let stages = description
            .stages
            .iter()
            .map(|stage| Ok((stage.clone(), self.stage_config(name, stage)?)));
        Ok(Settings {
            options,
            stages: stages.collect::<Result<_>>()?,
        })
    }

    /// The stage's own list or else the model's, and the keys under which it stands.
    fn backends<'s>(&self, name: &str, stage: &'s str) -> (Option<&'a Backends>, Vec<&'s str>) {
        let model = &self.deploy.models[name];
        match model.stages.get(stage).and_then(|own| own.backend.as_ref()) {
            Some(own) => (Some(own), vec!["stages", stage, "backend"]),
            None => (model.backend.as_ref(), vec!["backend"]),
        }
    }

    /// Whether a device is present is not asked here: a file may be checked on another machine.
    fn stage_config(&self, name: &str, stage: &str) -> Result<StageConfig> {
        let model = &self.deploy.models[name];
        let own = model.stages.get(stage).cloned().unwrap_or_default();
        let (backend, keys) = self.backends(name, stage);
        let available: Vec<_> = self
            .registry
            .gpus
            .iter()
            .map(|kind| kind.name)
            .chain(["cpu", "reference", "onnx", "auto"])
            .collect();
        if let Some(Backends(wanted)) = backend
            && !wanted
                .iter()
                .any(|name| available.iter().any(|kind| name.starts_with(kind)))
        {
            let message = format!(
                "this build has no {} backend; it has {}",
                wanted.join(" or "),
                available.join(", ")
            );
            return Err(self.mistake(name, &keys, message));
        }
        Ok(StageConfig {
            backend: backend.cloned(),
            precision: own.precision.or(model.precision),
            ..own
        })
    }

    /// Every plugin that the deployment names or could find, each once.
    pub fn plugins(&self) -> Result<Vec<Plugin>> {
        let named: Vec<_> = self
            .deploy
            .models
            .keys()
            .map(|name| self.named_plugin(name))
            .collect::<Result<_>>()?;
        let (all, mut seen) = (
            named.into_iter().flatten().chain(self.finder.all()),
            HashSet::new(),
        );
        Ok(all
            .filter(|plugin| seen.insert(plugin.description.name.clone()))
            .collect())
    }
}

impl CheckedModel<'_> {
    pub fn load(self, placer: &mut Placer) -> Result<StageGroup> {
        let Self {
            name,
            blueprint,
            instance,
            ..
        } = self;
        let mut programs: Vec<_> = (0..).map(ProgramId).zip(self.programs).collect();
        let mut stages = Vec::new();
        for (id, config) in (0..).map(StageId).zip(self.stages) {
            let programs = programs
                .extract_if(.., |(program, _)| blueprint.programs[program.0].stage == id)
                .collect();
            let (plugin, blueprint, table) = (&self.plugin, &blueprint, &self.table);
            stages.push(Arc::new(placer.place(Wanted {
                model_name: name,
                plugin,
                blueprint,
                table,
                id,
                config,
                programs,
                networks: &self.networks,
                is_on_demand: self.config.load_on_demand,
            })?));
        }
        let usage = Arc::<Usage>::default();
        if let Some(seconds) = self.config.unload_after_seconds {
            usage.unload_when_idle(name, &stages, Duration::from_secs(seconds.get() as u64))?;
        }
        let model = LoadedModel {
            plugin_name: self.plugin.description.name,
            blueprint,
            request_fields: self.plugin.description.request_fields,
            files: self.fingerprint.files,
            instance,
            stages,
            usage,
        };
        Ok(StageGroup::whole(model, self.route))
    }
}
