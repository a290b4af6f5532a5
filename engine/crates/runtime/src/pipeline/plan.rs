//! Which stages a pipeline's steps run, and which of their ports are joined. It needs no weights.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use plugin_api::blueprint::Stage;
use plugin_api::{Blueprint, PortId, PortKind};

use super::Joint;
use crate::Model;
use crate::plugin::PluginFault;
use crate::route::Route;
use descant_config::{Deploy, StepConfig, unknown};

pub struct Plan {
    name: String,
    steps: Vec<Step>,
    /// Between each step and the next: an output, and the input that it feeds.
    links: Vec<Vec<(PortId, PortId)>>,
}

struct Step {
    model: String,
    blueprint: Arc<Blueprint>,
    stages: Vec<usize>,
    /// The ports that it reads and does not write, and the other way round.
    inputs: Vec<PortId>,
    outputs: Vec<PortId>,
    /// The input that it cannot do without. A chat has none.
    main_input: Option<PortId>,
    route: Route,
}

impl Plan {
    /// `None` if one of its models has no blueprint.
    pub fn of(
        deploy: &Deploy,
        name: &str,
        blueprints: &HashMap<&str, Arc<Blueprint>>,
    ) -> Result<Option<Self>> {
        let mistake = |error| {
            deploy
                .source
                .at(&["pipelines", name, "steps"], format!("{error:#}"))
        };
        let steps = deploy.pipelines[name]
            .steps
            .iter()
            .map(|step| Some(Step::new(step, blueprints.get(&*step.model)?)));
        let Some(steps) = steps.collect::<Option<Result<Vec<_>>>>() else {
            return Ok(None);
        };
        let steps = steps.map_err(mistake)?;
        let links = check_ends(&steps).and_then(|()| {
            steps
                .windows(2)
                .map(|pair| pair[0].links_to(&pair[1]))
                .collect()
        });
        let links = links.map_err(|error| PluginFault(mistake(error)))?;
        Ok(Some(Self {
            name: name.into(),
            steps,
            links,
        }))
    }

    pub fn build(&self, models: &[Arc<Model>]) -> Model {
        let view = |at: usize| {
            let step = &self.steps[at];
            let model = models
                .iter()
                .find(|model| model.name == step.model)
                .expect("its blueprint was known");
            let fed = at
                .checked_sub(1)
                .into_iter()
                .flat_map(|before| &self.links[before])
                .map(|link| link.1);
            let read = self.links.get(at).into_iter().flatten().map(|link| link.0);
            let mut view = Model {
                route: step.route,
                stages: step
                    .stages
                    .iter()
                    .map(|&stage| model.stages[stage].clone())
                    .collect(),
                joined: fed.chain(read).chain(step.main_input).collect(),
                ..Model::clone(model)
            };
            view.offer.chat.take_if(|_| step.route.text.is_none());
            view
        };
        let last = self.steps.len() - 1;
        let whole = (0..last).rev().fold(view(last), |rest, at| {
            Joint::model(view(at), rest, &self.links[at])
        });
        Model {
            name: self.name.clone(),
            checkpoint: self.name.clone(),
            capacity: None,
            ..whole
        }
    }
}

fn check_ends(steps: &[Step]) -> Result<()> {
    let (first, last) = (&steps[0], &steps[steps.len() - 1]);
    let Route {
        input, codes, text, ..
    } = first.route;
    ensure!(
        input.is_some() || codes.is_some() || text.is_some(),
        "the first step must take text, codes or a chat"
    );
    ensure!(
        last.route.audio.is_some() || steps.len() == 1 && text.is_some(),
        "the last step must give audio, and {} gives {}",
        last.model,
        last.describe(&last.outputs)
    );
    Ok(())
}

impl Step {
    fn new(config: &StepConfig, blueprint: &Arc<Blueprint>) -> Result<Self> {
        let names = Vec::from_iter(blueprint.stages.iter().map(|stage| stage.name.clone()));
        let wanted = config.stages.as_ref().unwrap_or(&names);
        if let Some(stranger) = wanted.iter().find(|name| !names.contains(name)) {
            return Err(anyhow!(unknown("stage", stranger, &names)).context(config.model.clone()));
        }
        let stages =
            Vec::from_iter((0..names.len()).filter(|&stage| wanted.contains(&names[stage])));
        let declared = || stages.iter().map(|&stage| &blueprint.stages[stage]);
        let ports =
            |side: fn(&Stage) -> &[PortId]| Vec::from_iter(declared().flat_map(side).copied());
        let (read, written) = (ports(|stage| &stage.inputs), ports(|stage| &stage.outputs));
        let inputs = Vec::from_iter(read.iter().copied().filter(|port| !written.contains(port)));
        let outputs = Vec::from_iter(written.iter().copied().filter(|port| !read.contains(port)));
        let main_input = declared()
            .filter_map(|stage| stage.inputs.first().copied())
            .find(|port| inputs.contains(port));

        let (whole, kind) = (Route::of(blueprint)?, |port: PortId| {
            blueprint.ports[port.0].kind
        });
        let route = Route {
            input: main_input.filter(|&port| kind(port) == PortKind::Text),
            codes: main_input
                .map(|port| (port, kind(port)))
                .filter(|(_, kind)| matches!(kind, PortKind::Ids { .. } | PortKind::Rows { .. })),
            text: whole.text.filter(|port| outputs.contains(port)),
            audio: whole.audio.filter(|port| outputs.contains(port)),
        };
        Ok(Self {
            model: config.model.clone(),
            blueprint: blueprint.clone(),
            stages,
            inputs,
            outputs,
            main_input,
            route,
        })
    }

    /// Ports of one name and type are joined. The main input may also take the first output of its type.
    fn links_to(&self, next: &Self) -> Result<Vec<(PortId, PortId)>> {
        let main = next
            .main_input
            .with_context(|| format!("{} has no input port, so it must be first", next.model))?;
        let source = |input: PortId| {
            let wanted = &next.blueprint.ports[input.0];
            let mut fitting = self
                .outputs
                .iter()
                .copied()
                .filter(|port| self.blueprint.ports[port.0].kind == wanted.kind);
            let named = fitting
                .clone()
                .find(|port| self.blueprint.ports[port.0].name == wanted.name);
            named.or(fitting.next().filter(|_| input == main))
        };
        let (gives, takes) = (self.describe(&self.outputs), next.describe(&[main]));
        let fed = source(main).with_context(|| {
            format!(
                "{} gives {gives}, but {} takes {takes}",
                self.model, next.model
            )
        })?;
        let others = next
            .inputs
            .iter()
            .filter_map(|&input| Some((source(input).filter(|&from| from != fed)?, input)));
        Ok([(fed, main)].into_iter().chain(others).collect())
    }

    fn describe(&self, ports: &[PortId]) -> String {
        let describe = |port: &PortId| {
            let port = &self.blueprint.ports[port.0];
            let kind = match port.kind {
                PortKind::Text => "text".into(),
                PortKind::Audio => "audio".into(),
                PortKind::Ids { channels } => format!("rows of {channels} ids"),
                PortKind::Rows { channels } => format!("rows of {channels} floats"),
            };
            format!("`{}` ({kind})", port.name)
        };
        ports
            .iter()
            .map(describe)
            .reduce(|list, next| format!("{list} and {next}"))
            .unwrap_or("nothing".into())
    }
}
