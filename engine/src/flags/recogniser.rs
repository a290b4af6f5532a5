//! The flag that chooses the recogniser of a command whose own model does not listen.

use anyhow::{Context, Result, ensure};
use clap::Args;
use descant_config::{Deploy, ModelConfig};
use descant_session::listening::lacks_recogniser;
use descant_session::{Engine, Model, Prepared, Request, first_model_that};
use pollster::block_on;

use super::deployment::Deployment;
use crate::catalogue::Catalogue;
use crate::registry::{RECOGNISER_MODEL, registry};

#[derive(Args)]
pub struct RecogniserFlag {
    #[arg(long, value_name = "NAME", help = format!(
        "The speech recogniser, which is fetched only if it is needed \
         [default: the deploy file's, or {RECOGNISER_MODEL}]"
    ))]
    recogniser: Option<String>,
}

impl RecogniserFlag {
    /// Prepares a request. If that needs a recogniser, `engine` is reloaded with one.
    pub fn prepare(
        &self,
        engine: &mut Engine,
        deployment: &Deployment,
        model: &Model,
        request: Request,
    ) -> Result<Prepared> {
        match block_on(engine.prepare(model, request.clone())) {
            Err(error) if lacks_recogniser(&error, &request) && engine.recogniser().is_none() => {
                self.add_to(engine, deployment)
                    .with_context(|| format!("{error}\nFetching a recogniser has failed"))?;
                Ok(block_on(engine.prepare(model, request))?)
            }
            prepared => Ok(prepared?),
        }
    }

    /// Reloads `engine` with a recogniser beside its models, unless it has one already.
    pub fn add_to(&self, engine: &mut Engine, deployment: &Deployment) -> Result<()> {
        if engine.recogniser().is_some() {
            return Ok(());
        }
        let deploy = self.with_recogniser(engine.deploy().clone(), deployment)?;
        *engine = engine.reload(&deploy, &registry())?;
        check_listens(engine)
    }

    /// Loads an engine with the settings of `deploy`, whose only model is the recogniser.
    pub fn load_alone(&self, mut deploy: Deploy, deployment: &Deployment) -> Result<Engine> {
        deploy.models.clear();
        deploy.pipelines.clear();
        let engine = Engine::load(&self.with_recogniser(deploy, deployment)?, &registry())?;
        check_listens(&engine)?;
        Ok(engine)
    }

    /// The flags that set a model's precision and backend do not apply to the recogniser.
    fn with_recogniser(&self, mut deploy: Deploy, deployment: &Deployment) -> Result<Deploy> {
        if self.recogniser.is_none()
            && let Some((name, config)) = recogniser_in_file(deployment, &deploy)?
        {
            deploy.models.insert(name, config);
            return Ok(deploy);
        }
        let name = self.recogniser.as_deref().unwrap_or(RECOGNISER_MODEL);
        let choice = Catalogue::of(&deploy).choice(name)?;
        let config = ModelConfig {
            checkpoint: choice.checkpoint,
            ..ModelConfig::default()
        };
        deploy.models.entry(choice.name).or_insert(config);
        Ok(deploy)
    }
}

/// The deploy file's first recogniser, of the models that `loaded` lacks.
fn recogniser_in_file(
    deployment: &Deployment,
    loaded: &Deploy,
) -> Result<Option<(String, ModelConfig)>> {
    let mut others = deployment.read_file()?;
    others
        .models
        .retain(|name, _| !loaded.models.contains_key(name));
    if others.models.is_empty() {
        return Ok(None);
    }
    let found = first_model_that(&others, &registry(), |offer| offer.recogniser.is_some())?;
    Ok(found.and_then(|name| others.models.shift_remove_entry(&name)))
}

fn check_listens(engine: &Engine) -> Result<()> {
    ensure!(
        engine.recogniser().is_some(),
        "--recogniser must name a model that turns speech into text, such as {RECOGNISER_MODEL}"
    );
    Ok(())
}
