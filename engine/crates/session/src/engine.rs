//! All the models of a deployment: loading and reloading them, and the way in for requests.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use descant_config::Deploy;
use descant_runtime::plugin::PluginFault;
use descant_runtime::{CheckedModel, Loader, Registry, Schedulers, Warnings};
use indexmap::IndexMap;
use plugin_api::Offer;

use crate::factory::ModelFactory;
use crate::generation::log_error;
use crate::listening::{check_can_verify, recogniser_for};
use crate::model::Model;
use crate::pipeline::PipelinePlan;
use crate::prepare::{Prepared, check_input_kind};
use crate::request::{Input, Options, Request};
use crate::resolve::{Resolver, VoiceFinder};
use crate::session::Session;
use crate::transcription::{Recogniser, no_recogniser_error};
use crate::voices::{Voices, profiles};

/// The only one of OpenAI's recognisers whose name does not start as its chat models' do.
const OPENAI_RECOGNISER: &str = "whisper-1";

/// A loaded deployment. It never changes, apart from loading voices: a reload makes a new engine.
pub struct Engine {
    // Dropped first, which stops the schedulers, so that no task outlives its model.
    pub(crate) factory: Arc<ModelFactory>,
    /// The pipelines, and then the models.
    models: Vec<Arc<Model>>,
    fingerprints: HashMap<String, Fingerprint>,
    /// The models and pipelines that are left out for a plugin's fault, each with that fault.
    pub unavailable: IndexMap<String, String>,
    /// The settings that only a restart changes, as they were at the start.
    fixed_settings: Vec<Option<toml::Value>>,
}

/// What a request needs its model to do, which decides the default model.
#[derive(Clone, Copy, PartialEq)]
pub enum ModelKind {
    /// It reads a text out.
    Speech,
    /// It answers a conversation.
    Chat,
    /// It turns a recording into text.
    Transcription,
    /// It holds a spoken conversation, or else reads a text out.
    Conversation,
}

/// All that a loaded model depends on. A reload keeps a model for which this has not changed.
#[derive(Clone, PartialEq)]
struct Fingerprint {
    stages: descant_runtime::Fingerprint,
    /// The name, content hash and transcript of each precomputed voice.
    profiles: Vec<(String, String, Option<String>)>,
}

impl Engine {
    /// Loads a deployment. It returns when every model is loaded and has run once.
    pub fn load(deploy: &Deploy, registry: &Registry) -> Result<Self> {
        let factory = ModelFactory {
            schedulers: Schedulers::default(),
            deploy: deploy.clone(),
            registry: registry.clone(),
            voices: Arc::new(Voices::new(deploy)),
            admission: deploy.server.admission,
        };
        Self::build(factory, None)
    }

    /// Loads the engine that takes this one's place. The two share their devices, and the models
    /// that have not changed. This engine's requests go on for as long as either lives.
    pub fn reload(&self, deploy: &Deploy, registry: &Registry) -> Result<Self> {
        let factory = ModelFactory {
            deploy: deploy.clone(),
            registry: registry.clone(),
            ..ModelFactory::clone(&self.factory)
        };
        let next = Self::build(factory, Some(self))?;
        if fixed_settings(deploy) != self.fixed_settings {
            tracing::warn!(
                "[server] and [devices] keep their old settings until a restart, except `plugin_dirs`"
            );
        }
        Ok(next)
    }

    fn build(factory: ModelFactory, old: Option<&Self>) -> Result<Self> {
        let factory = Arc::new(factory);
        let deploy = &factory.deploy;
        let loader = Loader::new(deploy, &factory.registry)?;
        let mut placer = factory.placer()?;
        // Everything is checked before the first weight is packed, so that a mistake in the last
        // model shows early.
        let checked = CheckedDeployment::new(deploy, &loader, old)?;

        let mut fingerprints = HashMap::new();
        let mut loaded = Vec::new();
        for (model, fingerprint) in checked.models {
            let name = model.name;
            let model = match old.and_then(|old| old.unchanged_model(name, &fingerprint)) {
                Some(unchanged) => unchanged.clone(),
                None => Arc::new(factory.load(model, &loader, &mut placer)?),
            };
            factory.refresh_separate_voices(&model);
            fingerprints.insert(name.to_owned(), fingerprint);
            loaded.push(model);
        }

        let mut models = Vec::new();
        for plan in checked.pipelines {
            let pipeline = plan.build(&loaded);
            let stated_streams = deploy.pipelines[&pipeline.name].max_streams;
            models.push(Arc::new(factory.with_capacity(pipeline, stated_streams)?));
        }
        models.extend(loaded);
        Ok(Self {
            factory: factory.clone(),
            models,
            fingerprints,
            unavailable: checked.unavailable,
            fixed_settings: old
                .map_or_else(|| fixed_settings(deploy), |old| old.fixed_settings.clone()),
        })
    }

    fn unchanged_model(&self, name: &str, fingerprint: &Fingerprint) -> Option<&Arc<Model>> {
        if self.fingerprints.get(name) != Some(fingerprint) {
            return None;
        }
        self.loaded_models().find(|model| model.name == name)
    }

    /// If a device is lost: why, and the engine without that device and its models. Such an engine
    /// is fit only to be [reloaded](Self::reload).
    pub fn without_lost_devices(&self) -> Option<(String, Self)> {
        let (reason, schedulers) = self.schedulers().without_lost_devices()?;
        let survives = |model: &&Arc<Model>| {
            model.all_steps().all(|step| {
                let other_voices = step.other_voices_stages();
                schedulers.can_run(&step.stages)
                    && other_voices.iter().all(|stages| schedulers.can_run(stages))
            })
        };
        let models = self.models.iter().filter(survives).cloned().collect();
        let survivors = Self {
            factory: Arc::new(ModelFactory {
                schedulers,
                ..ModelFactory::clone(&self.factory)
            }),
            models,
            fingerprints: self.fingerprints.clone(),
            unavailable: self.unavailable.clone(),
            fixed_settings: self.fixed_settings.clone(),
        };
        Some((reason, survivors))
    }

    /// The schedulers of the devices that have, or once had, a stage.
    pub fn schedulers(&self) -> &Schedulers {
        &self.factory.schedulers
    }

    /// The pipelines, and then the models. There is at least one.
    pub fn models(&self) -> &[Arc<Model>] {
        &self.models
    }

    /// The models without the pipelines, which only share their stages.
    pub fn loaded_models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models.iter().filter(|model| !model.is_pipeline)
    }

    /// The first model of this kind, or else the first that is not a recogniser, or else the first.
    pub fn default_model(&self, kind: ModelKind) -> &Arc<Model> {
        let suits = |model: &&Arc<Model>| match kind {
            ModelKind::Speech => model.reads_text(),
            ModelKind::Chat => model.chats(),
            ModelKind::Transcription => model.transcribes(),
            ModelKind::Conversation => model.listener.is_some() && model.speaks(),
        };
        let suitable = self.models.iter().find(suits);
        if suitable.is_none() && kind == ModelKind::Conversation {
            return self.default_model(ModelKind::Speech);
        }
        suitable
            .or_else(|| self.models.iter().find(|model| !model.transcribes()))
            .unwrap_or(&self.models[0])
    }

    /// The default recogniser, if the deployment has any.
    pub fn recogniser(&self) -> Option<Recogniser> {
        self.models.iter().find_map(Recogniser::shared)
    }

    /// The model with this name, or else with this checkpoint.
    pub fn model(&self, name: &str) -> Option<&Arc<Model>> {
        let by_name = self.models.iter().find(|model| model.name == name);
        by_name.or_else(|| self.models.iter().find(|model| model.checkpoint == name))
    }

    /// As [`Self::model`], by an alias too. One of OpenAI's model names that is no alias gets the
    /// default model of this kind.
    pub fn model_called(&self, name: &str, kind: ModelKind) -> Option<&Arc<Model>> {
        if let Some(target) = self.factory.deploy.aliases.models.get(name) {
            return self.model(target);
        }
        let kind = if name == OPENAI_RECOGNISER && self.recogniser().is_some() {
            ModelKind::Transcription
        } else {
            kind
        };
        self.model(name)
            .or_else(|| is_openai_model(name).then(|| self.default_model(kind)))
    }

    /// Whether a request's `model` names no deployed model, and so leaves the choice to the server.
    pub fn may_choose_model(&self, name: Option<&str>) -> bool {
        let name = name.unwrap_or_default();
        let is_deployed = self.factory.deploy.aliases.models.contains_key(name)
            || self.unavailable.contains_key(name)
            || self.model(name).is_some();
        name.is_empty() || (is_openai_model(name) && name != OPENAI_RECOGNISER && !is_deployed)
    }

    /// Resolves the request's voice, checks its fields against `model`, and fetches and decodes its
    /// media. Nothing is queued yet.
    pub async fn prepare(&self, model: &Model, request: Request) -> plugin_api::Result<Prepared> {
        self.resolve_and_prepare(model, request)
            .await
            .inspect_err(log_error)
    }

    async fn resolve_and_prepare(
        &self,
        model: &Model,
        mut request: Request,
    ) -> plugin_api::Result<Prepared> {
        let is_recording = matches!(request.input, Input::Recording(_));
        if is_recording && self.recogniser().is_none() {
            return Err(no_recogniser_error("file"));
        }
        check_input_kind(model, &request)?;
        if is_recording {
            // A recogniser has no voices to resolve.
            return Prepared::new(model.clone(), request).await;
        }
        let deploy = &self.factory.deploy;
        let resolver = Resolver {
            aliases: &deploy.aliases,
            models: &self.models,
            factory: &self.factory,
        };
        // A request that is not verified has the same fields whether it says so or not.
        request.options.verify = self.verifies(model, &request.options).then_some(true);
        let mut warnings = Warnings::default();
        let recogniser = recogniser_for(model, &mut request, self.recogniser(), &mut warnings)?;

        let voice_finder = model
            .reads_text()
            .then(|| VoiceFinder::new(&resolver, model, &request, self.recogniser()));
        let model = resolver.resolve(model, &mut request).await?;
        let cloner = resolver.cloner_for(&model).cloned();
        let mut prepared = Prepared::new(model, request).await?;
        prepared.warnings.append(warnings);
        if let Some(speech) = &mut prepared.speech {
            speech
                .add_missing_transcripts(self.recogniser().as_ref())
                .await?;
        }
        Ok(Prepared {
            lexicon: deploy.lexicon.0.clone(),
            cloner,
            voice_finder: voice_finder.map(Arc::new),
            recogniser,
            ..prepared
        })
    }

    /// Whether a request with these `options` asks for `verify`, itself or by the deploy file. A
    /// pipeline has the setting if any of its models has.
    fn verifies(&self, model: &Model, options: &Options) -> bool {
        let deploy = &self.factory.deploy;
        let is_set = |name: &String| deploy.models.get(name).is_some_and(|config| config.verify);
        let by_default = match deploy.pipelines.get(&model.name) {
            Some(pipeline) => pipeline.steps.iter().any(|step| is_set(&step.model)),
            None => is_set(&model.name),
        };
        options.verify.unwrap_or(by_default)
    }

    /// Fails for a setting that would fail or mislead a server's requests: `verify` with no
    /// recogniser, or an alias that leads nowhere.
    pub fn check_can_serve(&self) -> Result<()> {
        check_can_verify(&self.factory.deploy, self.recogniser().is_some())?;
        self.check_voice_aliases()
    }

    /// Makes the buffers and graphs that many streams need on a GPU, so that none of them waits for
    /// that. It comes after all models are loaded, since their weights need the memory more.
    pub fn prepare_for_streams(&self) {
        for model in self.loaded_models() {
            for step in model.all_steps() {
                if let Err(error) = step.stages.prepare_for_streams() {
                    tracing::warn!("{} will size its buffers under load: {error}", model.name);
                }
            }
        }
    }

    /// The deployment that the engine was loaded from.
    pub fn deploy(&self) -> &Deploy {
        &self.factory.deploy
    }

    /// Prepares a request, and returns its session once the first work is queued.
    pub async fn start(&self, model: &Model, request: Request) -> plugin_api::Result<Session> {
        let mut session = Session::new(self.prepare(model, request).await?)?;
        session.submit().await?;
        Ok(session)
    }
}

/// Whether a name is of one of OpenAI's model families. Its list of models changes often.
pub fn is_openai_model(name: &str) -> bool {
    name.starts_with("tts-1") || name.starts_with("gpt-") || name == OPENAI_RECOGNISER
}

/// The name of the deployment's first model whose offer `suits`. The models up to that one are
/// checked, and downloaded if need be, but none is loaded.
pub fn first_model_that(
    deploy: &Deploy,
    registry: &Registry,
    suits: impl Fn(&Offer) -> bool,
) -> Result<Option<String>> {
    let loader = Loader::new(deploy, registry)?;
    for name in deploy.models.keys() {
        if suits(&loader.check(name)?.blueprint.offer) {
            return Ok(Some(name.clone()));
        }
    }
    Ok(None)
}

/// Checks a deployment without loading weights or using the network. Returns a line about each
/// model and pipeline.
pub fn check_deployment(deploy: &Deploy, registry: &Registry) -> Result<Vec<String>> {
    let loader = Loader::new(deploy, registry)?;
    let mut lines = Vec::new();
    let mut blueprints = HashMap::new();
    for name in deploy.models.keys() {
        let checked = loader.check_offline(name)?;
        lines.push(checked.report);
        if let Some(blueprint) = checked.blueprint {
            profiles::load_for(deploy, &blueprint.offer)?;
            blueprints.insert(name.as_str(), blueprint);
        }
    }
    // A model that is still on the hub may turn out to be a recogniser.
    let may_listen = blueprints.len() < deploy.models.len()
        || blueprints
            .values()
            .any(|blueprint| blueprint.offer.recogniser.is_some());
    check_can_verify(deploy, may_listen)?;
    for name in deploy.pipelines.keys() {
        lines.push(match PipelinePlan::new(deploy, name, &blueprints)? {
            Some(_) => format!("{name}: its ports fit"),
            None => format!("{name}: its ports are checked at start"),
        });
    }
    Ok(lines)
}

fn fixed_settings(deploy: &Deploy) -> Vec<Option<toml::Value>> {
    let mut server = deploy
        .source
        .value(&["server"])
        .unwrap_or(toml::Table::new().into());
    if let Some(table) = server.as_table_mut() {
        table.remove("plugin_dirs");
    }
    vec![Some(server), deploy.source.value(&["devices"])]
}

/// A deployment's models and pipelines, checked and not loaded yet.
struct CheckedDeployment<'a> {
    models: Vec<(CheckedModel<'a>, Fingerprint)>,
    pipelines: Vec<PipelinePlan>,
    unavailable: IndexMap<String, String>,
}

impl<'a> CheckedDeployment<'a> {
    /// At the start, a plugin's fault leaves out only that plugin's models. A reload, which has an
    /// `old` engine, accepts no new fault.
    fn new(deploy: &'a Deploy, loader: &Loader<'a>, old: Option<&Engine>) -> Result<Self> {
        let mut faults: Vec<(&String, Error)> = Vec::new();
        let is_tolerated = |name: &str, error: &Error| {
            error.is::<PluginFault>() && old.is_none_or(|old| old.unavailable.contains_key(name))
        };

        let mut models = Vec::new();
        let mut blueprints = HashMap::new();
        for name in deploy.models.keys() {
            match loader.check(name) {
                Ok(model) => {
                    let fingerprint = Fingerprint::of(&model, deploy)?;
                    blueprints.insert(model.name, model.blueprint.clone());
                    models.push((model, fingerprint));
                }
                Err(error) if is_tolerated(name, &error) => faults.push((name, error)),
                Err(error) => return Err(error),
            }
        }

        let mut pipelines = Vec::new();
        for name in deploy.pipelines.keys() {
            let error = match PipelinePlan::new(deploy, name, &blueprints) {
                Ok(Some(plan)) => {
                    pipelines.push(plan);
                    continue;
                }
                Ok(None) => PluginFault(anyhow!("one of its models is unavailable")).into(),
                Err(error) => error,
            };
            if !is_tolerated(name, &error) {
                return Err(error);
            }
            faults.push((name, error));
        }

        let mut unavailable = IndexMap::new();
        for (name, error) in faults {
            if models.is_empty() {
                return Err(error);
            }
            let first_line = error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned();
            tracing::error!("{name} is left out: {first_line}");
            unavailable.insert(name.clone(), first_line);
        }
        Ok(Self {
            models,
            pipelines,
            unavailable,
        })
    }
}

impl Fingerprint {
    fn of(model: &CheckedModel, deploy: &Deploy) -> Result<Self> {
        let mut profiles = Vec::new();
        for (name, reference) in profiles::load_for(deploy, &model.blueprint.offer)? {
            profiles.push((name, reference.hash, reference.transcript));
        }
        Ok(Self {
            stages: model.fingerprint.clone(),
            profiles,
        })
    }
}
