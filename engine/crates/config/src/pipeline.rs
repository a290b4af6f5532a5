//! The table `[pipelines.NAME]`.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::chat_server::ChatServerConfig;
use crate::model::ModelConfig;
use crate::suggest::unknown;

/// Models that are served under one name, each of which takes the output of the one before it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineConfig {
    /// The steps in the order in which they run. There is at least one.
    pub steps: Vec<StepConfig>,
    /// The capacity under real-time admission.
    pub max_streams: Option<NonZeroUsize>,
}

impl PipelineConfig {
    /// A pipeline of all the stages of these models.
    pub fn of_models(names: impl IntoIterator<Item = String>) -> Self {
        let steps = names.into_iter().map(StepSyntax::Name);
        Self {
            steps: steps.map(StepConfig::from).collect(),
            max_streams: None,
        }
    }

    /// Whether some step runs this model.
    pub(crate) fn uses(&self, model: &str) -> bool {
        self.steps.iter().any(|step| step.model == model)
    }

    /// Checks the pipeline called `name` against the deploy file's models and chat servers.
    pub(crate) fn check(
        &self,
        name: &str,
        models: &IndexMap<String, ModelConfig>,
        chat_servers: &IndexMap<String, ChatServerConfig>,
    ) -> Result<(), String> {
        let known = || models.keys().chain(chat_servers.keys());
        for step in &self.steps {
            if !known().any(|name| *name == step.model) {
                return Err(unknown("model", &step.model, known()));
            }
        }
        if models.contains_key(name) {
            return Err(format!("`{name}` is the name of a model too"));
        }
        if self.steps.is_empty() {
            return Err("a pipeline needs at least one step".into());
        }
        for step in &self.steps {
            if step.stages.as_ref().is_some_and(Vec::is_empty) {
                return Err("a step needs at least one stage".into());
            }
        }
        Ok(())
    }
}

/// One step of a pipeline: a model, or some of a model's stages.
#[derive(Clone, Deserialize)]
#[serde(from = "StepSyntax")]
pub struct StepConfig {
    /// The name of one of the deploy file's models or chat servers.
    pub model: String,
    /// The stages to run. `None` means all of the model's stages.
    pub stages: Option<Vec<String>>,
}

/// The two ways to write a step.
#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a model's name, or { model = \"NAME\", stages = [\"STAGE\"] }")]
enum StepSyntax {
    Name(String),
    Table {
        model: String,
        stages: Option<Vec<String>>,
    },
}

impl From<StepSyntax> for StepConfig {
    fn from(syntax: StepSyntax) -> Self {
        match syntax {
            StepSyntax::Name(model) => Self {
                model,
                stages: None,
            },
            StepSyntax::Table { model, stages } => Self { model, stages },
        }
    }
}
