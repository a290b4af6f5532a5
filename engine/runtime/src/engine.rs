//! All the models of a deployment, and the devices that they share.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use descant_script::Lexicon;
use indexmap::IndexMap;
use plugin_api::Rows;
use plugin_api::abi::PluginRef;

use crate::Model;
use crate::admission::Capacity;
use crate::deploy::{Admission, Aliases, Deploy};
use crate::devices::{Device, GpuKind, OpenHost};
use crate::load::{Fingerprint, Loader};
use crate::pipeline::Plan;
use crate::placement::{Drivers, Placer};
use crate::plugin::PluginFault;
use crate::schedule::Stage;
use crate::voices::Voices;

/// Gets every labelled value of every call, on the driver's thread. Labelled values are not fused away.
pub type Tap = Arc<dyn Fn(&str, Rows) + Send + Sync>;

/// What the binary brings.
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
            tracing::warn!("[server] and [devices] keep their old settings until a restart, except `plugin_dirs`");
        }
        Ok(next)
    }

    fn build(deploy: &Deploy, parts: &Parts, old: Option<&Self>) -> Result<Self> {
        let loader = Loader::new(deploy, parts)?;
        let mut placer = Placer::new(deploy, parts, old.map_or(Vec::new(), |old| old.drivers.clone()))?;
        let mut faults = Faults { old, found: IndexMap::new() };
        // Everything is checked before the first weight is packed, so that a mistake in the last model shows early.
        let mut checked = Vec::new();
        for name in deploy.models.keys() {
            checked.extend(faults.tolerate(name, loader.check(name))?);
        }
        let blueprints = checked.iter().map(|model| (model.name, model.blueprint.clone())).collect();
        let mut plans = Vec::new();
        for name in deploy.pipelines.keys() {
            let lacks_a_model = || PluginFault(anyhow!("one of its models is unavailable")).into();
            let plan = Plan::of(deploy, name, &blueprints).and_then(|plan| plan.ok_or_else(lacks_a_model));
            plans.extend(faults.tolerate(name, plan)?);
        }
        let unavailable = faults.report(!checked.is_empty())?;

        let voices = old.map_or_else(|| Arc::new(Voices::new(deploy)), |old| old.voices.clone());
        let fingerprints = checked.iter().map(|model| (model.name.into(), model.fingerprint.clone())).collect();
        let admission = old.map_or(deploy.server.admission, |old| old.admission);
        let with_capacity = |model: Model, stated: Option<NonZeroUsize>| {
            let streams = match stated {
                _ if admission != Admission::Realtime || !model.speaks() || model.takes_codes() => None,
                Some(streams) => Some(streams.get()),
                None => Some(model.measure_capacity().with_context(|| format!("cannot time {}", model.name))?),
            };
            Ok::<_, Error>(Arc::new(Model { capacity: streams.map(|streams| Capacity::new(streams).into()), ..model }))
        };
        let mut models = Vec::new();
        for model in checked {
            let kept = old.filter(|old| old.fingerprints.get(model.name) == Some(&model.fingerprint));
            models.push(match kept.and_then(|old| old.model(Some(model.name))) {
                Some(kept) => kept.clone(),
                None => {
                    let config = &deploy.models[model.name];
                    let model = model.load(&mut placer, &voices)?;
                    if !config.load_on_demand {
                        let spoken = model.speak(model.trial("Hello.", 2)).and_then(|reply| reply.collect());
                        spoken.with_context(|| format!("the model {} failed to speak its warm-up", model.name))?;
                    }
                    with_capacity(model, config.max_streams)?
                }
            });
        }
        let pipelines = plans.iter().map(|plan| plan.build(&models)).map(|pipeline| {
            let stated = deploy.pipelines[&pipeline.name].max_streams;
            with_capacity(pipeline, stated)
        });
        let pipelines = pipelines.collect::<Result<Vec<_>>>()?;
        let fixed = old.map_or_else(|| fixed_settings(deploy), |old| old.fixed.clone());
        let (drivers, models) = (placer.into_drivers(), [pipelines, models].concat());
        let (lexicon, aliases) = (deploy.lexicon.0.clone(), deploy.aliases.clone());
        Ok(Self { drivers, models, fingerprints, unavailable, voices, lexicon, aliases, admission, fixed })
    }

    /// If a device is lost: why, and the engine without it, which is fit only to be [reloaded](Self::reload).
    pub fn survivors(&self) -> Option<(String, Self)> {
        let (mut drivers, mut lost, mut reasons) = (Drivers::new(), Vec::new(), Vec::new());
        for (device, driver) in &self.drivers {
            match plugin_api::Error::catch("the driver", || device.backend.probe()) {
                Ok(()) => drivers.push((device.clone(), driver.clone())),
                Err(error) => {
                    lost.push(driver.inbox.seats());
                    reasons.push(format!("{} is lost: {error}", device.name));
                }
            }
        }
        let is_lost = |stage: &Arc<Stage>| lost.iter().any(|seats| Arc::ptr_eq(seats, stage.inbox.seats()));
        let survivors = || Self {
            drivers,
            models: self.models.iter().filter(|model| !model.stages.iter().any(is_lost)).cloned().collect(),
            fingerprints: self.fingerprints.clone(),
            unavailable: self.unavailable.clone(),
            voices: self.voices.clone(),
            lexicon: self.lexicon.clone(),
            aliases: self.aliases.clone(),
            admission: self.admission,
            fixed: self.fixed.clone(),
        };
        (!lost.is_empty()).then(|| (reasons.join("; "), survivors()))
    }

    /// The longest that any device has been in its present step. It grows without end if a plugin or a driver hangs.
    pub fn longest_step(&self) -> Duration {
        self.drivers.iter().map(|(_, driver)| driver.inbox.busy_for()).max().unwrap_or_default()
    }

    /// The models without the pipelines, which only share their stages.
    pub fn loaded_models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models.iter().filter(|model| self.fingerprints.contains_key(&model.name))
    }

    /// Those that have, or once had, a stage.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.drivers.iter().map(|(device, _)| device)
    }

    /// The pipelines, and then the models. Never empty.
    pub fn models(&self) -> &[Arc<Model>] {
        &self.models
    }

    /// The first that chats, or else the first that takes a text to speak. Failing that, the first of all.
    pub fn default_model(&self, chats: bool) -> &Arc<Model> {
        let suits =
            |model: &&Arc<Model>| if chats { model.offer().chat.is_some() } else { model.route.input.is_some() };
        self.models.iter().find(suits).unwrap_or(&self.models[0])
    }

    /// By its name or its checkpoint. `None` asks for the first.
    pub fn model(&self, name: Option<&str>) -> Option<&Arc<Model>> {
        let Some(name) = name else { return self.models.first() };
        let find = |key: fn(&Model) -> &str| self.models.iter().find(|model| key(model) == name);
        find(|model| &model.name).or_else(|| find(|model| &model.checkpoint))
    }
}

fn fixed_settings(deploy: &Deploy) -> Vec<Option<toml::Value>> {
    let mut server = deploy.source.value(&["server"]).unwrap_or(toml::Table::new().into());
    server.as_table_mut().map(|table| table.remove("plugin_dirs"));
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
                if error.is::<PluginFault>() && self.old.is_none_or(|old| old.unavailable.contains_key(name)) =>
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
            let line = error.to_string().lines().next().unwrap_or_default().to_owned();
            tracing::error!("{name} is left out: {line}");
            Ok((name, line))
        };
        self.found.into_iter().map(line).collect()
    }
}
