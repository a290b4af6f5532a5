//! `[pipelines.NAME]`.

use anyhow::Result;
use serde::Deserialize;

use super::{Deploy, Source, unknown};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineConfig {
    pub steps: Vec<StepConfig>,
    pub max_streams: Option<std::num::NonZeroUsize>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "Spelling")]
pub struct StepConfig {
    pub model: String,
    /// `None` for all of them.
    pub stages: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected a model's name, or { model = \"NAME\", stages = [\"STAGE\"] }")]
enum Spelling {
    Name(String),
    Table {
        model: String,
        stages: Option<Vec<String>>,
    },
}

impl From<Spelling> for StepConfig {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Name(model) => Self {
                model,
                stages: None,
            },
            Spelling::Table { model, stages } => Self { model, stages },
        }
    }
}

pub(super) fn check_names(deploy: &Deploy, source: &Source) -> Result<()> {
    for (name, PipelineConfig { steps, .. }) in &deploy.pipelines {
        let stranger = steps
            .iter()
            .find(|step| !deploy.models.contains_key(&step.model));
        let problem = match stranger {
            Some(step) => unknown("model", &step.model, deploy.models.keys()),
            None if deploy.models.contains_key(name) => {
                format!("`{name}` is the name of a model too")
            }
            None if steps.is_empty() => "a pipeline needs at least one step".into(),
            None if steps
                .iter()
                .any(|step| step.stages.as_ref().is_some_and(Vec::is_empty)) =>
            {
                "a step needs at least one stage".into()
            }
            None => continue,
        };
        return Err(source.at(&["pipelines", name, "steps"], problem));
    }
    Ok(())
}
