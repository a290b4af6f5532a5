//! Works out, without any weights, which stages a pipeline's steps run and which ports are joined.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use descant_config::{Deploy, StepConfig, unknown};
use descant_runtime::Route;
use descant_runtime::plugin::PluginFault;
use plugin_api::{Blueprint, PortId, PortKind, StageId};

use crate::chat_server::ChatServer;
use crate::model::{Model, PortLink, Step};

/// A pipeline whose steps are known to fit each other.
pub struct PipelinePlan {
    name: String,
    /// The model of a recogniser that comes before `steps`, which then start with a chat model.
    listener: Option<String>,
    /// Another program that is the chat model. `steps` then start with a speech model.
    chat_server: Option<Arc<ChatServer>>,
    steps: Vec<StepPlan>,
    /// The links from each step to the next. The first of each list feeds the main input.
    links: Vec<Vec<PortLink>>,
}

/// The stages of one model that a step runs, and the ports that lead in and out of them.
struct StepPlan {
    model: String,
    blueprint: Arc<Blueprint>,
    stages: Vec<StageId>,
    /// The ports that the step reads and does not write.
    inputs: Vec<PortId>,
    /// The ports that the step writes and does not read.
    outputs: Vec<PortId>,
    /// The input that the step cannot do without. A chat model has none.
    main_input: Option<PortId>,
    route: Route,
}

impl PipelinePlan {
    /// Plans the pipeline called `name`. Returns `None` if one of its models has no blueprint.
    pub fn new(
        deploy: &Deploy,
        name: &str,
        blueprints: &HashMap<&str, Arc<Blueprint>>,
    ) -> Result<Option<Self>> {
        let located = |error: anyhow::Error| {
            let keys = ["pipelines", name, "steps"];
            deploy.source.at(&keys, format!("{error:#}"))
        };
        let mut steps = Vec::new();
        let mut chat_server = None;
        let mut server_places = Vec::new();
        for (place, config) in deploy.pipelines[name].steps.iter().enumerate() {
            if let Some(settings) = deploy.chat_servers.get(&config.model) {
                let server = ChatServer::new(&config.model, settings)
                    .map_err(|error| deploy.source.at(&["chat_servers", &config.model], error))?;
                chat_server = Some(Arc::new(server));
                server_places.push(place);
                continue;
            }
            let Some(blueprint) = blueprints.get(config.model.as_str()) else {
                return Ok(None);
            };
            steps.push(StepPlan::new(config, blueprint).map_err(located)?);
        }
        let listener = if server_places.is_empty() {
            take_listener(&mut steps).map_err(located)?
        } else {
            take_listener_of_server(&mut steps, &server_places).map_err(located)?
        };
        let links = link_steps(&steps).map_err(|error| PluginFault(located(error)))?;
        Ok(Some(Self {
            name: name.into(),
            listener,
            chat_server,
            steps,
            links,
        }))
    }

    /// Whether the first step writes a chat's reply, and the second speaks that text.
    fn starts_with_writer(&self) -> bool {
        let Some(links) = self.links.first() else {
            return false;
        };
        Some(links[0].from) == self.steps[0].route.text
    }

    /// Makes the pipeline out of the loaded `models`, whose weights it shares.
    pub fn build(&self, models: &[Arc<Model>]) -> Model {
        let mut steps: Vec<_> = (0..self.steps.len())
            .map(|index| self.build_step(index, models))
            .collect();
        let writer = if self.starts_with_writer() {
            Some(steps.remove(0))
        } else {
            None
        };
        let mut model = Model::pipeline(&self.name, writer, steps);
        if let Some(name) = &self.listener {
            model = model.with_listener(name, whole_step(name, models));
        }
        if let Some(chat_server) = &self.chat_server {
            model = model.with_chat_server(chat_server.clone());
        }
        model
    }

    fn build_step(&self, index: usize, models: &[Arc<Model>]) -> Step {
        let plan = &self.steps[index];
        let mut step = whole_step(&plan.model, models);
        if plan.is_recogniser() {
            return step;
        }

        let mut external_ports = Vec::from_iter(plan.main_input);
        // A writer's text needs no link: the session carries it to the step that speaks it.
        let follows_writer = index == 1 && self.starts_with_writer();
        if index > 0 && !follows_writer {
            for &PortLink { from, to } in &self.links[index - 1] {
                step.inputs.push(PortLink { from, to });
                external_ports.push(to);
            }
        }
        if let Some(links) = self.links.get(index) {
            external_ports.extend(links.iter().map(|link| link.from));
        }

        step.stages = step.stages.select(&plan.stages, plan.route, external_ports);
        if plan.route.text.is_none() {
            step.offer.chat = None;
        }
        step
    }
}

/// All the stages of the loaded model with this name.
fn whole_step(name: &str, models: &[Arc<Model>]) -> Step {
    let model = models.iter().find(|model| model.name == name);
    let model = model.expect("the plan was made from this model's blueprint");
    model.voice_step().clone()
}

/// Removes a recogniser that comes before a chat model, and returns its name. It needs no link: its
/// transcripts go into the chat's messages. The only other place for a recogniser is on its own.
fn take_listener(steps: &mut Vec<StepPlan>) -> Result<Option<String>> {
    check_recognisers(steps)?;
    let [first, second, ..] = steps.as_slice() else {
        return Ok(None);
    };
    if !first.is_recogniser() {
        return Ok(None);
    }
    ensure!(
        second.route.text.is_some(),
        "{} is a recogniser, so a chat model must follow it, and {} is not one",
        first.model,
        second.model
    );
    Ok(Some(steps.remove(0).model))
}

/// As [`take_listener`], for the `steps` that are left without the chat servers at `server_places`.
fn take_listener_of_server(
    steps: &mut Vec<StepPlan>,
    server_places: &[usize],
) -> Result<Option<String>> {
    check_recognisers(steps)?;
    let has_listener = steps.first().is_some_and(StepPlan::is_recogniser);
    ensure!(
        server_places == [usize::from(has_listener)],
        "a pipeline may have one chat server, which must be first or follow a recogniser"
    );
    let listener = has_listener.then(|| steps.remove(0).model);
    ensure!(
        steps.first().is_some_and(|step| step.route.input.is_some()),
        "a model that speaks a text must follow the chat server"
    );
    Ok(listener)
}

fn check_recognisers(steps: &[StepPlan]) -> Result<()> {
    for (index, step) in steps.iter().enumerate() {
        if !step.is_recogniser() {
            continue;
        }
        let name = &step.model;
        ensure!(index == 0, "{name} is a recogniser, so it must be first");
        ensure!(
            step.stages.len() == step.blueprint.stages.len(),
            "{name} is a recogniser, so it must run all its stages"
        );
    }
    Ok(())
}

fn link_steps(steps: &[StepPlan]) -> Result<Vec<Vec<PortLink>>> {
    check_ends(steps)?;
    steps
        .windows(2)
        .map(|pair| pair[0].links_to(&pair[1]))
        .collect()
}

fn check_ends(steps: &[StepPlan]) -> Result<()> {
    let first = &steps[0];
    let last = &steps[steps.len() - 1];
    let Route {
        input, codes, text, ..
    } = first.route;
    ensure!(
        input.is_some() || codes.is_some() || text.is_some(),
        "the first step must take text, codes or a chat"
    );
    let is_only_a_writer = steps.len() == 1 && text.is_some();
    ensure!(
        last.route.audio.is_some() || is_only_a_writer,
        "the last step must give audio, and {} gives {}",
        last.model,
        last.describe(&last.outputs)
    );
    Ok(())
}

impl StepPlan {
    fn new(config: &StepConfig, blueprint: &Arc<Blueprint>) -> Result<Self> {
        let stages = chosen_stages(config, blueprint)?;
        let mut read = Vec::new();
        let mut written = Vec::new();
        for stage in &stages {
            read.extend_from_slice(&blueprint.stages[stage.0].inputs);
            written.extend_from_slice(&blueprint.stages[stage.0].outputs);
        }
        let inputs = difference(&read, &written);
        let outputs = difference(&written, &read);
        let main_input = stages
            .iter()
            .filter_map(|stage| blueprint.stages[stage.0].inputs.first().copied())
            .find(|port| inputs.contains(port));

        let whole = Route::of(blueprint)?;
        let mut route = Route {
            input: None,
            codes: None,
            audio_input: None,
            events: None,
            text: whole.text.filter(|port| outputs.contains(port)),
            audio: whole.audio.filter(|port| outputs.contains(port)),
        };
        if let Some(port) = main_input {
            let kind = blueprint.ports[port.0].kind;
            match kind {
                PortKind::Text => route.input = Some(port),
                PortKind::Ids { .. } | PortKind::Rows { .. } => route.codes = Some((port, kind)),
                PortKind::Audio | PortKind::Events => {}
            }
        }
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

    fn is_recogniser(&self) -> bool {
        self.blueprint.offer.recogniser.is_some()
    }

    /// Joins the ports that have the same name and type. If no output has the main input's name,
    /// that input takes the first output of its type.
    fn links_to(&self, next: &Self) -> Result<Vec<PortLink>> {
        let Some(main_input) = next.main_input else {
            bail!("{} has no input port, so it must be first", next.model);
        };
        let main_kind = next.blueprint.ports[main_input.0].kind;
        let first_of_its_type = self.outputs_of_kind(main_kind).next();
        let Some(main_source) = self.output_named_as(next, main_input).or(first_of_its_type) else {
            let gives = self.describe(&self.outputs);
            let takes = next.describe(&[main_input]);
            bail!(
                "{} gives {gives}, but {} takes {takes}",
                self.model,
                next.model
            );
        };

        let mut links = vec![PortLink {
            from: main_source,
            to: main_input,
        }];
        for &to in &next.inputs {
            if let Some(from) = self.output_named_as(next, to)
                && from != main_source
            {
                links.push(PortLink { from, to });
            }
        }
        Ok(links)
    }

    fn outputs_of_kind(&self, kind: PortKind) -> impl Iterator<Item = PortId> {
        let outputs = self.outputs.iter().copied();
        outputs.filter(move |port| self.blueprint.ports[port.0].kind == kind)
    }

    /// The output that has the name and the type of `next`'s port `input`.
    fn output_named_as(&self, next: &Self, input: PortId) -> Option<PortId> {
        let wanted = &next.blueprint.ports[input.0];
        self.outputs_of_kind(wanted.kind)
            .find(|port| self.blueprint.ports[port.0].name == wanted.name)
    }

    /// Lists ports with their types, for an error message.
    fn describe(&self, ports: &[PortId]) -> String {
        if ports.is_empty() {
            return "nothing".into();
        }
        let mut descriptions = Vec::new();
        for port in ports {
            let port = &self.blueprint.ports[port.0];
            let kind = match port.kind {
                PortKind::Text => "text".into(),
                PortKind::Audio => "audio".into(),
                PortKind::Events => "events".into(),
                PortKind::Ids { channels } => format!("rows of {channels} ids"),
                PortKind::Rows { channels } => format!("rows of {channels} floats"),
            };
            descriptions.push(format!("`{}` ({kind})", port.name));
        }
        descriptions.join(" and ")
    }
}

/// The stages that a step names, or else all of them, in the blueprint's order.
fn chosen_stages(config: &StepConfig, blueprint: &Blueprint) -> Result<Vec<StageId>> {
    let names: Vec<_> = blueprint
        .stages
        .iter()
        .map(|stage| stage.name.clone())
        .collect();
    let wanted = config.stages.as_ref().unwrap_or(&names);
    if let Some(name) = wanted.iter().find(|name| !names.contains(name)) {
        return Err(anyhow!(unknown("stage", name, &names)).context(config.model.clone()));
    }
    let ids = (0..names.len()).map(StageId);
    Ok(ids.filter(|id| wanted.contains(&names[id.0])).collect())
}

fn difference(ports: &[PortId], excluded: &[PortId]) -> Vec<PortId> {
    let ports = ports.iter().copied();
    ports.filter(|port| !excluded.contains(port)).collect()
}
