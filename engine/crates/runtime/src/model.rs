//! A loaded model, and handles on some or all of its stages.

use std::collections::BTreeSet;
use std::sync::Arc;

use descant_checkpoint::formats::FileStamp;
use plugin_api::{Blueprint, Error, Field, PortId, Result, StageId};

use crate::idle::Usage;
use crate::plugin::Instance;
use crate::route::Route;
use crate::scheduler::{SchedulerHandle, Stage, StageStats};

/// A stage, and the scheduler of the device that it is on.
#[derive(Clone)]
pub(crate) struct PlacedStage {
    pub stage: Arc<Stage>,
    pub scheduler: SchedulerHandle,
}

/// A plugin's model, with each of its stages placed on a device.
pub(crate) struct LoadedModel {
    pub plugin_name: String,
    pub blueprint: Arc<Blueprint>,
    pub request_fields: Vec<Field>,
    pub files: BTreeSet<FileStamp>,
    pub instance: Arc<Instance>,
    pub stages: Vec<PlacedStage>,
    pub usage: Arc<Usage>,
}

/// The stages of one model that run a request together: all of them, or those of a pipeline's
/// step. A clone shares everything that is loaded.
#[derive(Clone)]
pub struct StageGroup {
    pub(crate) model: Arc<LoadedModel>,
    stages: Vec<PlacedStage>,
    route: Route,
    /// The ports that lead out of the group, to the client or to another step of a pipeline.
    pub(crate) external_ports: Vec<PortId>,
}

impl StageGroup {
    /// The group of all of a model's stages.
    pub(crate) fn whole(model: LoadedModel, route: Route) -> Self {
        Self {
            stages: model.stages.clone(),
            model: Arc::new(model),
            route,
            external_ports: Vec::new(),
        }
    }

    /// A group of some of the same model's stages. The caller writes or reads `external_ports` in
    /// place of the stages that are left out.
    pub fn select(&self, stages: &[StageId], route: Route, external_ports: Vec<PortId>) -> Self {
        Self {
            model: self.model.clone(),
            stages: stages
                .iter()
                .map(|id| self.model.stages[id.0].clone())
                .collect(),
            route,
            external_ports,
        }
    }

    /// The same stages and ports in `other`'s model, which is another voice of the same plugin.
    pub fn with_weights_of(&self, other: &Self) -> Result<Self> {
        let ids: Vec<_> = self.stages().map(|stage| stage.id).collect();
        let has_stages = ids.iter().all(|id| id.0 < other.model.stages.len());
        let has_ports = other.blueprint().ports.len() == self.blueprint().ports.len();
        if !has_stages || !has_ports {
            return Err(Error::failed(
                "the plugin's voices differ in their stages or ports",
            ));
        }
        Ok(other.select(&ids, self.route, self.external_ports.clone()))
    }

    /// Whether both groups use the same loaded weights.
    pub fn has_same_model(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.model, &other.model)
    }

    /// The name of the plugin, which is the model's family.
    pub fn plugin_name(&self) -> &str {
        &self.model.plugin_name
    }

    /// What the plugin declared when it loaded the checkpoint.
    pub fn blueprint(&self) -> &Blueprint {
        &self.model.blueprint
    }

    /// The schemas of the plugin's own request fields.
    pub fn request_fields(&self) -> &[Field] {
        &self.model.request_fields
    }

    /// The checkpoint's files, as they were when the model was loaded from them.
    pub fn files(&self) -> &BTreeSet<FileStamp> {
        &self.model.files
    }

    /// The ports by which a request's input enters this group and its reply leaves.
    pub fn route(&self) -> Route {
        self.route
    }

    /// Each stage's name and its figures at this moment.
    pub fn stats(&self) -> impl Iterator<Item = (&str, StageStats)> {
        self.stages().map(|stage| (stage.name(), *stage.stats()))
    }

    /// The most requests that every stage runs at once.
    pub fn max_requests(&self) -> usize {
        let limits = self.stages().map(|stage| stage.limits.max_requests);
        limits.min().unwrap_or(usize::MAX)
    }

    /// Has each stage on a GPU size its buffers and capture its graphs. This blocks.
    pub fn prepare_for_streams(&self) -> Result<()> {
        self.stages().try_for_each(Stage::prepare_for_streams)
    }

    /// Fails with a `Busy` error if a stage's queue has no room for another request.
    pub fn check_queues(&self) -> Result<()> {
        self.stages().try_for_each(|stage| stage.check_queue())
    }

    pub(crate) fn placed_stages(&self) -> &[PlacedStage] {
        &self.stages
    }

    fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().map(|placed| &*placed.stage)
    }
}
