//! All the models of a deployment, and the devices that they share.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use descant_text::Lexicon;
use indexmap::IndexMap;
use plugin_api::Rows;
use plugin_api::abi::PluginRef;
use plugin_api::describe::SeparateVoice;

use crate::Model;
use crate::admission::Capacity;
use crate::devices::{Device, GpuKind, OpenHost};
use crate::load::{Checked, Fingerprint, Loader};
use crate::pipeline::Plan;
use crate::placement::{Drivers, Placer};
use crate::plugin::PluginFault;
use crate::schedule::{Stage, lock};
use crate::voices::Voices;
use crate::voices::separate::{SeparateVoices, first_usable_voice};
use descant_config::{Admission, Aliases, Deploy};

/// Gets every labelled value of every call, on the driver's thread. Labelled values are not fused away.
pub type Tap = Arc<dyn Fn(&str, Rows) + Send + Sync>;

/// What the binary brings.
#[derive(Clone)]
pub struct Parts {
    /// The last resort of `auto`. GPUs are checked against it at load, and it computes their derived weights.
    pub cpu: OpenHost,
    /// The oracle of the self-test.
    pub reference: OpenHost,
    /// In the order in which `auto` tries them.
    pub gpus: Vec<GpuKind>,
    /// Opens an ONNX file.
    pub onnx: descant_backend::onnx::Open,
    /// Plugins of last resort, for a binary that was installed without its libraries.
    pub linked_plugins: Vec<PluginRef>,
    /// Where packed weights are kept. With none, they are packed at every start.
    pub cache_folder: Option<PathBuf>,
    pub tap: Option<Tap>,
}

pub struct Engine {
    // Dropped first, so that no task outlives its model.
    drivers: Drivers,
    models: Vec<Arc<Model>>,
    fingerprints: HashMap<String, Fingerprint>,
    /// The models and pipelines that are left out for a plugin's fault, and that fault.
    pub unavailable: IndexMap<String, String>,
    pub voices: Arc<Voices>,
    pub lexicon: Lexicon,
    pub(crate) aliases: Aliases,
    admission: Admission,
    /// Kept for the voices that load at their first use.
    deploy: Arc<Deploy>,
    parts: Parts,
    /// The settings that only a restart changes.
    fixed: Vec<Option<toml::Value>>,
}

impl Engine {
    /// Returns when every model is loaded and has spoken once.
    pub fn load(deploy: &Deploy, parts: &Parts) -> Result<Self> {
        Self::build(deploy, parts, None)
    }

    /// The engine that takes this one's place. They share their devices, and the models that have not changed. This one
    /// is not harmed, and its requests go on for as long as either lives.
    pub fn reload(&self, deploy: &Deploy, parts: &Parts) -> Result<Self> {
        let next = Self::build(deploy, parts, Some(self))?;
        if fixed_settings(deploy) != self.fixed {
            tracing::warn!(
                "[server] and [devices] keep their old settings until a restart, except `plugin_dirs`"
            );
        }
        Ok(next)
    }

    fn build(deploy: &Deploy, parts: &Parts, old: Option<&Self>) -> Result<Self> {
        let loader = Loader::new(deploy, parts)?;
        let drivers = old.map_or_else(Drivers::default, |old| old.drivers.clone());
        let mut placer = Placer::new(deploy, parts, drivers.clone())?;
        let mut faults = Faults {
            old,
            found: IndexMap::new(),
        };
        // Everything is checked before the first weight is packed, so that a mistake in the last model shows early.
        let mut checked = Vec::new();
        for name in deploy.models.keys() {
            checked.extend(faults.tolerate(name, loader.check(name))?);
        }
        let blueprints = checked
            .iter()
            .map(|model| (model.name, model.blueprint.clone()))
            .collect();
        let mut plans = Vec::new();
        for name in deploy.pipelines.keys() {
            let lacks_a_model = || PluginFault(anyhow!("one of its models is unavailable")).into();
            let plan =
                Plan::of(deploy, name, &blueprints).and_then(|plan| plan.ok_or_else(lacks_a_model));
            plans.extend(faults.tolerate(name, plan)?);
        }
        let unavailable = faults.report(!checked.is_empty())?;

        let mut engine = Self {
            drivers,
            models: Vec::new(),
            fingerprints: checked
                .iter()
                .map(|model| (model.name.into(), model.fingerprint.clone()))
                .collect(),
            unavailable,
            voices: old.map_or_else(|| Arc::new(Voices::new(deploy)), |old| old.voices.clone()),
            lexicon: deploy.lexicon.0.clone(),
            aliases: deploy.aliases.clone(),
            admission: old.map_or(deploy.server.admission, |old| old.admission),
            deploy: deploy.clone().into(),
            parts: parts.clone(),
            fixed: old.map_or_else(|| fixed_settings(deploy), |old| old.fixed.clone()),
        };
        let mut models = Vec::new();
        for model in checked {
            let kept =
                old.filter(|old| old.fingerprints.get(model.name) == Some(&model.fingerprint));
            let model = match kept.and_then(|old| old.model(Some(model.name))) {
                Some(kept) => kept.clone(),
                None => engine
                    .start_with_voices(model, &loader, &mut placer)?
                    .into(),
            };
            if let Some(voices) = &model.separate_voices {
                voices.forget_changed();
            }
            // Timing a voice at its first use would take the device from the streams that are playing.
            if engine.admission == Admission::Realtime
                && deploy.models[&model.name].max_streams.is_none()
            {
                engine.load_every_voice(&model);
            }
            models.push(model);
        }
        for plan in plans {
            let pipeline = plan.build(&models);
            let stated = deploy.pipelines[&pipeline.name].max_streams;
            engine
                .models
                .push(engine.with_capacity(pipeline, stated)?.into());
        }
        engine.models.extend(models);
        Ok(engine)
    }

    /// Starts a model. If its voices have separate weights, it starts the first that works, and the others wait.
    fn start_with_voices<'a>(
        &self,
        checked: Checked<'a>,
        loader: &Loader<'a>,
        placer: &mut Placer,
    ) -> Result<Model> {
        let Some(first) = checked.voice else {
            return self.start(checked, placer);
        };
        let name = checked.name;
        let voices = checked.separate_voices.clone();
        let mut unstarted = Some(checked);
        let (index, model) = first_usable_voice(name, &voices[first..], |offset| {
            let checked = unstarted
                .take()
                .map_or_else(|| loader.check_voice(name, &voices[first + offset]), Ok)?;
            Ok((first + offset, self.start(checked, placer)?))
        })?;
        Ok(SeparateVoices::model(voices, index, model))
    }

    /// Loads a model's weights, and has it speak once unless they wait for a request.
    fn start(&self, checked: Checked, placer: &mut Placer) -> Result<Model> {
        let config = &self.deploy.models[checked.name];
        let weight_files = checked.table.places().join(" and ");
        let model = checked.load(placer, &self.voices)?;
        if !config.load_on_demand {
            let spoken = model
                .speak(model.trial("Hello.", 2))
                .and_then(|reply| reply.collect());
            let source = if weight_files.is_empty() {
                &model.checkpoint
            } else {
                &weight_files
            };
            spoken.with_context(|| {
                format!(
                    "the model {} failed to speak its warm-up from {source}",
                    model.name
                )
            })?;
        }
        self.with_capacity(model, config.max_streams)
    }

    /// Loads one of a model's separate voices, as a model of its own.
    pub(crate) fn load_voice(&self, model_name: &str, voice: &SeparateVoice) -> Result<Model> {
        let checked = Loader::new(&self.deploy, &self.parts)?.check_voice(model_name, voice)?;
        self.start(
            checked,
            &mut Placer::new(&self.deploy, &self.parts, self.drivers.clone())?,
        )
    }

    fn with_capacity(&self, model: Model, stated: Option<NonZeroUsize>) -> Result<Model> {
        let streams = match stated {
            _ if self.admission != Admission::Realtime
                || !model.speaks()
                || model.takes_codes() =>
            {
                None
            }
            Some(streams) => Some(streams.get()),
            None => Some(
                model
                    .measure_capacity()
                    .with_context(|| format!("cannot time {}", model.name))?,
            ),
        };
        Ok(Model {
            capacity: streams.map(|streams| Capacity::new(streams).into()),
            ..model
        })
    }

    /// If a device is lost: why, and the engine without it, which is fit only to be [reloaded](Self::reload).
    pub fn survivors(&self) -> Option<(String, Self)> {
        let (mut drivers, mut lost, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
        let all = lock(&self.drivers).clone();
        for (device, driver) in &all {
            let probe = || plugin_api::Error::catch("the driver", || device.backend.probe());
            match driver.inbox.fault().cloned().map_or_else(probe, Err) {
                Ok(()) => drivers.push((device.clone(), driver.clone())),
                Err(error) => {
                    lost.push(driver.inbox.seats());
                    reasons.push(format!("{} is lost: {error}", device.name));
                }
            }
        }
        let is_lost = |stage: &Arc<Stage>| {
            lost.iter()
                .any(|seats| Arc::ptr_eq(seats, stage.inbox.seats()))
        };
        let survives = |model: &&Arc<Model>| {
            !model
                .stages
                .iter()
                .chain(&model.other_voices_stages())
                .any(is_lost)
        };
        let survivors = || Self {
            drivers: Arc::new(drivers.into()),
            models: self.models.iter().filter(survives).cloned().collect(),
            fingerprints: self.fingerprints.clone(),
            unavailable: self.unavailable.clone(),
            voices: self.voices.clone(),
            lexicon: self.lexicon.clone(),
            aliases: self.aliases.clone(),
            admission: self.admission,
            deploy: self.deploy.clone(),
            parts: self.parts.clone(),
            fixed: self.fixed.clone(),
        };
        (!lost.is_empty()).then(|| (reasons.join("; "), survivors()))
    }

    /// Whether a device's scheduler has ended in a panic. [`Self::survivors`] counts that device as lost.
    pub fn has_failed_scheduler(&self) -> bool {
        lock(&self.drivers)
            .iter()
            .any(|(_, driver)| driver.inbox.fault().is_some())
    }

    /// The longest that any device has been in its present step. It grows without end if a plugin or a driver hangs.
    pub fn longest_step(&self) -> Duration {
        lock(&self.drivers)
            .iter()
            .map(|(_, driver)| driver.inbox.busy_for())
            .max()
            .unwrap_or_default()
    }

    /// The models without the pipelines, which only share their stages.
    pub fn loaded_models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models
            .iter()
            .filter(|model| self.fingerprints.contains_key(&model.name))
    }

    /// Those that have, or once had, a stage.
    pub fn devices(&self) -> impl Iterator<Item = Device> {
        lock(&self.drivers)
            .clone()
            .into_iter()
            .map(|(device, _)| device)
    }

    /// The pipelines, and then the models. Never empty.
    pub fn models(&self) -> &[Arc<Model>] {
        &self.models
    }

    /// The first that chats, or else the first that takes a text to speak. Failing that, the first of all.
    pub fn default_model(&self, chats: bool) -> &Arc<Model> {
        let suits = |model: &&Arc<Model>| {
            if chats {
                model.offer().chat.is_some()
            } else {
                model.route.input.is_some()
            }
        };
        self.models.iter().find(suits).unwrap_or(&self.models[0])
    }

    /// By its name or its checkpoint. `None` asks for the first.
    pub fn model(&self, name: Option<&str>) -> Option<&Arc<Model>> {
        let Some(name) = name else {
            return self.models.first();
        };
        let find = |key: fn(&Model) -> &str| self.models.iter().find(|model| key(model) == name);
        find(|model| &model.name).or_else(|| find(|model| &model.checkpoint))
    }
}

fn fixed_settings(deploy: &Deploy) -> Vec<Option<toml::Value>> {
    let mut server = deploy
        .source
        .value(&["server"])
        .unwrap_or(toml::Table::new().into());
    server
        .as_table_mut()
        .map(|table| table.remove("plugin_dirs"));
    vec![Some(server), deploy.source.value(&["devices"])]
}

/// At the start, a plugin's fault leaves out only its own models. A reload accepts no new one.
struct Faults<'a> {
    old: Option<&'a Engine>,
    found: IndexMap<String, Error>,
}

impl Faults<'_> {
    fn tolerate<T>(&mut self, name: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error)
                if error.is::<PluginFault>()
                    && self
                        .old
                        .is_none_or(|old| old.unavailable.contains_key(name)) =>
            {
                self.found.insert(name.into(), error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn report(self, is_any_model_left: bool) -> Result<IndexMap<String, String>> {
        let line = |(name, error): (String, Error)| {
            if !is_any_model_left {
                return Err(error);
            }
            let line = error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned();
            tracing::error!("{name} is left out: {line}");
            Ok((name, line))
        };
        self.found.into_iter().map(line).collect()
    }
}
