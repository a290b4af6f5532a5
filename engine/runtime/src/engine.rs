//! All the models of a deployment, and the devices that they share.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use indexmap::IndexMap;
use plugin_api::Rows;
use plugin_api::abi::PluginRef;

use crate::Model;
use crate::deploy::Deploy;
use crate::devices::{Device, GpuKind, OpenHost};
use crate::load::{Fingerprint, Loader};
use crate::pipeline::Plan;
use crate::placement::{Drivers, Placer};
use crate::plugin::PluginFault;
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
        let mut models = Vec::new();
        for model in checked {
            let kept = old.filter(|old| old.fingerprints.get(model.name) == Some(&model.fingerprint));
            models.push(match kept.and_then(|old| old.model(Some(model.name))) {
                Some(kept) => kept.clone(),
                None => {
                    let needs_warm_up = !deploy.models[model.name].load_on_demand;
                    let model = model.load(&mut placer, &voices)?;
                    if needs_warm_up {
                        let spoken = model.speak(model.trial("Hello.", 2)).and_then(|reply| reply.collect());
                        spoken.with_context(|| format!("the model {} failed to speak its warm-up", model.name))?;
                    }
                    Arc::new(model)
                }
            });
        }
        let pipelines = Vec::from_iter(plans.iter().map(|plan| Arc::new(plan.build(&models))));
        let fixed = old.map_or_else(|| fixed_settings(deploy), |old| old.fixed.clone());
        let (drivers, models) = (placer.into_drivers(), [pipelines, models].concat());
        Ok(Self { drivers, models, fingerprints, unavailable, voices, fixed })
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
