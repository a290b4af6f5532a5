//! How a model's stages are joined, and where requests go in and come out.

use anyhow::{Result, bail, ensure};
use plugin_api::{Blueprint, PortId, PortKind};

/// The ports by which a request enters a group of stages, and by which its reply leaves.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// The port that takes the text to speak. A chat model has none.
    pub input: Option<PortId>,
    /// The port that takes codes in place of text, if the stages run without those before them.
    pub codes: Option<(PortId, PortKind)>,
    /// The port that takes a recogniser's recording.
    pub audio_input: Option<PortId>,
    /// The port that gives a chat model's written reply, or a recogniser's transcript.
    pub text: Option<PortId>,
    /// The port that gives structured events, each as JSON text.
    pub events: Option<PortId>,
    /// The port that gives the audio.
    pub audio: Option<PortId>,
}

/// How many stages use one port.
#[derive(Clone, Copy, Default)]
struct PortUsers {
    writers: usize,
    readers: usize,
}

impl Route {
    /// The route through all of a model's stages. Fails unless each port is either an end of the
    /// route, or joins one writer to one reader.
    pub fn of(model: &Blueprint) -> Result<Self> {
        let users = count_port_users(model)?;
        let is_chat = model.offer.chat.is_some();
        let listens = model.offer.recogniser.is_some();
        let writes = is_chat || listens;
        let mut route = Self::default();
        for (index, port) in model.ports.iter().enumerate() {
            let PortUsers { writers, readers } = users[index];
            let id = Some(PortId(index));
            match (port.kind, writers, readers) {
                (_, 1, 1) => {}
                (PortKind::Text, 0, 1) if !writes && route.input.is_none() => route.input = id,
                (PortKind::Text, 1, 0) if writes && route.text.is_none() => route.text = id,
                (PortKind::Events, 1, 0) if route.events.is_none() => route.events = id,
                (PortKind::Audio, 0, 1) if listens && route.audio_input.is_none() => {
                    route.audio_input = id;
                }
                (PortKind::Audio, 1, 0) if route.audio.is_none() => route.audio = id,
                _ => bail!(
                    "the port `{}` has {writers} writers and {readers} readers",
                    port.name
                ),
            }
        }

        if route.audio.is_some() {
            ensure!(model.offer.sample_rate > 0, "it states no sample rate");
        }
        if let Some(recogniser) = &model.offer.recogniser {
            ensure!(!is_chat, "it cannot be both a recogniser and a chat model");
            ensure!(recogniser.sample_rate > 0, "it states no sample rate");
            ensure!(
                route.audio_input.is_some() && route.text.is_some() && route.events.is_some(),
                "it needs an audio port that no stage writes, and a text port and an events port \
                 that no stage reads"
            );
        } else if is_chat {
            ensure!(
                route.text.is_some(),
                "it needs a text port that no stage reads"
            );
        } else {
            ensure!(
                route.input.is_some() && route.audio.is_some(),
                "it needs a text port that no stage writes, and an audio port that no stage reads"
            );
        }
        Ok(route)
    }
}

fn count_port_users(model: &Blueprint) -> Result<Vec<PortUsers>> {
    let mut users = vec![PortUsers::default(); model.ports.len()];
    for stage in &model.stages {
        let mut ports = stage.inputs.iter().chain(&stage.outputs);
        let are_declared = ports.all(|port| port.0 < users.len());
        ensure!(
            are_declared,
            "the stage `{}` names an undeclared port",
            stage.name
        );
        for port in &stage.outputs {
            users[port.0].writers += 1;
        }
        for port in &stage.inputs {
            users[port.0].readers += 1;
        }
    }
    Ok(users)
}
