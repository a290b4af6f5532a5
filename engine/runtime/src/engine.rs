//! All the models of a deployment, and the devices that they share.

use std::sync::Arc;

use anyhow::{Context, Result};

use plugin_api::Rows;
use plugin_api::abi::PluginRef;

use crate::Model;
use crate::deploy::Deploy;
use crate::devices::{Device, GpuKind, OpenHost};
use crate::load::Loader;
use crate::placement::Placer;
use crate::schedule::Driver;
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
    drivers: Vec<(Device, Driver)>,
    models: Vec<Model>,
    pub voices: Arc<Voices>,
}

impl Engine {
    /// Returns when every model is loaded and has spoken once.
    pub fn load(deploy: &Deploy, parts: &Parts) -> Result<Self> {
        let (loader, mut placer) = (Loader::new(deploy, parts)?, Placer::new(deploy, parts)?);
        // Every model is checked before the first is packed, so that a mistake in the last shows early.
        let checked: Vec<_> = deploy.models.keys().map(|name| loader.check(name)).collect::<Result<_>>()?;
        let voices = Arc::new(Voices::new(deploy));
        let models = checked.into_iter().map(|model| model.load(&mut placer, &voices)).collect::<Result<_>>()?;
        let engine = Self { drivers: placer.into_drivers(), models, voices };
        for model in &engine.models {
            let spoken = model.speak(model.trial("Hello.", 2)).and_then(|reply| reply.collect());
            spoken.with_context(|| format!("the model {} failed to speak its warm-up", model.name))?;
        }
        Ok(engine)
    }

    /// Those that have a stage.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.drivers.iter().map(|(device, _)| device)
    }

    /// Never empty.
    pub fn models(&self) -> &[Model] {
        &self.models
    }

    /// The first that chats, or else the first that takes a text to speak. Failing that, the first of all.
    pub fn default_model(&self, chats: bool) -> &Model {
        self.models.iter().find(|model| model.offer().chat.is_some() == chats).unwrap_or(&self.models[0])
    }

    /// By its name or its checkpoint. `None` asks for the first.
    pub fn model(&self, name: Option<&str>) -> Option<&Model> {
        let Some(name) = name else { return self.models.first() };
        let find = |key: fn(&Model) -> &str| self.models.iter().find(|model| key(model) == name);
        find(|model| &model.name).or_else(|| find(|model| &model.checkpoint))
    }
}
