//! All the models of a deployment, and the devices that they share.

use std::sync::Arc;

use anyhow::{Context, Result};
use descant_backend::Backend;
use plugin_api::Rows;
use plugin_api::abi::PluginRef;

use crate::Model;
use crate::deploy::Deploy;
use crate::load::Loader;
use crate::schedule::{Driver, Inbox};

/// Gets every labelled value of every call, on the driver's thread. Labelled values are not fused away.
pub type Tap = Arc<dyn Fn(&str, Rows) + Send + Sync>;

/// What the binary brings.
#[derive(Default)]
pub struct Parts {
    /// The first is what `auto` means.
    pub backends: Vec<BackendKind>,
    /// Plugins of last resort, for a binary that was installed without its libraries.
    pub linked_plugins: Vec<PluginRef>,
    pub tap: Option<Tap>,
}

pub struct BackendKind {
    pub name: &'static str,
    /// Takes the number of threads.
    pub open: fn(usize) -> Arc<dyn Backend>,
}

pub struct Engine {
    // Dropped first, so that no task outlives its model.
    _devices: Devices,
    models: Vec<Model>,
}

impl Engine {
    /// Returns when every model is loaded and has spoken once.
    pub fn load(deploy: &Deploy, parts: &Parts) -> Result<Self> {
        let loader = Loader::new(deploy, parts)?;
        // Every model is checked before the first is packed, so that a mistake in the last shows early.
        let checked: Vec<_> = deploy.models.keys().map(|name| loader.check(name)).collect::<Result<_>>()?;
        let mut devices = Devices { threads: deploy.threads(), open: Vec::new() };
        let models: Vec<_> = checked.into_iter().map(|model| model.load(parts, &mut devices)).collect::<Result<_>>()?;
        for model in &models {
            let spoken = model.speak(model.trial("Hello.", 2)).and_then(|reply| reply.collect());
            spoken.with_context(|| format!("the model {} failed to speak its warm-up", model.name))?;
        }
        Ok(Self { _devices: devices, models })
    }

    /// Never empty.
    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// By its name or its checkpoint. `None` asks for the first.
    pub fn model(&self, name: Option<&str>) -> Option<&Model> {
        let Some(name) = name else { return self.models.first() };
        let find = |key: fn(&Model) -> &str| self.models.iter().find(|model| key(model) == name);
        find(|model| &model.name).or_else(|| find(|model| &model.checkpoint))
    }
}

/// Each is opened when a stage first needs it.
pub(crate) struct Devices {
    threads: usize,
    open: Vec<(&'static str, Arc<dyn Backend>, Driver)>,
}

impl Devices {
    pub fn get(&mut self, kind: &BackendKind) -> Result<(Arc<dyn Backend>, Inbox)> {
        if let Some((_, backend, driver)) = self.open.iter().find(|(name, ..)| *name == kind.name) {
            return Ok((backend.clone(), driver.inbox.clone()));
        }
        self.open.push((kind.name, (kind.open)(self.threads), Driver::start(kind.name)?));
        self.get(kind)
    }
}
