//! A model that has passed every check, and the last step, which loads its weights.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use descant_backend::Program;
use descant_checkpoint::WeightTable;
use descant_checkpoint::formats::FileStamp;
use descant_config::{ModelConfig, StageConfig};
use plugin_api::describe::SeparateVoice;
use plugin_api::{Blueprint, ProgramId, StageId};

use crate::idle::Usage;
use crate::model::{LoadedModel, StageGroup};
use crate::placement::{Placer, StageSpec};
use crate::plugin::{Instance, Plugin};
use crate::route::Route;

/// All that a loaded model depends on. A reload keeps a model whose fingerprint has not changed.
#[derive(Clone, PartialEq)]
pub struct Fingerprint {
    pub(super) model_settings: Option<toml::Value>,
    pub(super) onnx_settings: Option<toml::Value>,
    pub(super) plugin: Option<FileStamp>,
    pub(super) files: BTreeSet<FileStamp>,
}

/// A model that lacks only its packed weights.
pub struct CheckedModel<'a> {
    /// The model's name in the deploy file.
    pub name: &'a str,
    /// Tells whether an already loaded model can be kept in this one's place.
    pub fingerprint: Fingerprint,
    /// What the plugin declared for the checkpoint.
    pub blueprint: Arc<Blueprint>,
    /// The model's voices, if each has weights of its own. Otherwise the list is empty.
    pub separate_voices: Vec<SeparateVoice>,
    /// The index in `separate_voices` of the voice that was checked.
    pub voice: Option<usize>,
    /// Where each stored weight lies in the checkpoint's files.
    pub table: Arc<WeightTable>,
    pub(super) config: &'a ModelConfig,
    pub(super) plugin: Plugin,
    pub(super) instance: Arc<Instance>,
    pub(super) stages: Vec<StageConfig>,
    pub(super) programs: Vec<Program>,
    /// The ONNX file of each of the blueprint's networks.
    pub(super) network_paths: Vec<PathBuf>,
    pub(super) route: Route,
}

impl CheckedModel<'_> {
    /// Places each stage on a device, and loads the weights that are not left for later.
    pub fn load(self, placer: &mut Placer) -> Result<StageGroup> {
        let blueprint = self.blueprint;
        let mut unplaced: Vec<_> = (0..).map(ProgramId).zip(self.programs).collect();
        let mut stages = Vec::new();
        for (id, config) in (0..).map(StageId).zip(self.stages) {
            let programs = unplaced
                .extract_if(.., |(program, _)| blueprint.programs[program.0].stage == id)
                .collect();
            let spec = StageSpec {
                model_name: self.name,
                plugin: &self.plugin,
                blueprint: &blueprint,
                table: &self.table,
                id,
                config,
                network_paths: &self.network_paths,
                is_on_demand: self.config.load_on_demand,
            };
            stages.push(placer.place(&spec, programs)?);
        }

        let usage = Arc::<Usage>::default();
        if let Some(seconds) = self.config.unload_after_seconds {
            let watched: Vec<_> = stages.iter().map(|placed| placed.stage.clone()).collect();
            let timeout = Duration::from_secs(seconds.get() as u64);
            usage.unload_when_idle(self.name, &watched, timeout)?;
        }
        let model = LoadedModel {
            plugin_name: self.plugin.description.name,
            blueprint,
            request_fields: self.plugin.description.request_fields,
            files: self.fingerprint.files,
            instance: self.instance,
            stages,
            usage,
        };
        Ok(StageGroup::whole(model, self.route))
    }
}
