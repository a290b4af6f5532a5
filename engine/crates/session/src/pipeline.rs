//! Which stages a pipeline's steps run, and which of their ports are joined. It needs no weights.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use plugin_api::blueprint::Stage;
use plugin_api::{Blueprint, PortId, PortKind, StageId};

use descant_config::{Deploy, StepConfig, unknown};
use descant_runtime::Route;
use descant_runtime::plugin::PluginFault;

use crate::model::{Model, PortLink, Step};

pub struct PipelinePlan {
    name: String,
    steps: Vec<StepPlan>,
    /// Between each step and the next: an output, and the input that it feeds.
    links: Vec<Vec<(PortId, PortId)>>,
}

struct StepPlan {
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

impl PipelinePlan {
    /// `None` if one of its models has no blueprint.
    pub fn new(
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
            .map(|step| Some(StepPlan::new(step, blueprints.get(&*step.model)?)));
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

    /// Makes the pipeline out of the loaded `models`, whose weights it shares.
    pub fn build(&self, models: &[Arc<Model>]) -> Model {
        let mut steps: Vec<_> = (0..self.steps.len())
            .map(|index| self.build_step(index, models))
            .collect();
        let main_link = self.links.first().map(|links| links[0].0);
        let speaks_a_chat = main_link.is_some() && main_link == self.steps[0].route.text;
        let writer = speaks_a_chat.then(|| steps.remove(0));
        Model::pipeline(&self.name, writer, steps)
    }

    fn build_step(&self, index: usize, models: &[Arc<Model>]) -> Step {
        let plan = &self.steps[index];
        let model = models.iter().find(|model| model.name == plan.model);
        let mut step = model
            .expect("the plan was made from this model's blueprint")
            .voice_step()
            .clone();

        let mut external_ports = Vec::from_iter(plan.main_input);
        // Only the text of a chat goes on to the step that speaks it, and the session carries that.
        let follows_writer = index == 1 && Some(self.links[0][0].0) == self.steps[0].route.text;
        if index > 0 && !follows_writer {
            for &(from, to) in &self.links[index - 1] {
                step.inputs.push(PortLink { from, to });
                external_ports.push(to);
            }
        }
        if let Some(links) = self.links.get(index) {
            external_ports.extend(links.iter().map(|&(from, _)| from));
        }

        let stages: Vec<_> = plan.stages.iter().copied().map(StageId).collect();
        step.stages = step.stages.select(&stages, plan.route, external_ports);
        if plan.route.text.is_none() {
            step.offer.chat = None;
        }
        step
    }
}

fn check_ends(steps: &[StepPlan]) -> Result<()> {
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

impl StepPlan {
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
