//! How a model's stages are joined, and where requests go in and come out.

use anyhow::{Result, ensure};
use plugin_api::{Blueprint, PortId, PortKind};

/// The ports that no stage writes, or that none reads.
#[derive(Clone, Copy, Default)]
pub struct Route {
    /// Unless it is a chat model.
    pub input: Option<PortId>,
    /// In place of `input`, for stages that run without those before them.
    pub codes: Option<(PortId, PortKind)>,
    /// Only for a chat model.
    pub text: Option<PortId>,
    pub audio: Option<PortId>,
}

impl Route {
    pub fn of(model: &Blueprint) -> Result<Self> {
        let mut ends = vec![(0, 0); model.ports.len()];
        for stage in &model.stages {
            let mut ports = stage.inputs.iter().chain(&stage.outputs);
            ensure!(
                ports.all(|port| port.0 < ends.len()),
                "the stage `{}` names an undeclared port",
                stage.name
            );
            stage.outputs.iter().for_each(|port| ends[port.0].0 += 1);
            stage.inputs.iter().for_each(|port| ends[port.0].1 += 1);
        }
        let (mut route, chats) = (Self::default(), model.offer.chat.is_some());
        for (index, (port, (writers, readers))) in model.ports.iter().zip(ends).enumerate() {
            let is_routed = match (port.kind, writers, readers) {
                (PortKind::Text, 0, 1) if !chats => route.input.replace(PortId(index)).is_none(),
                (PortKind::Text, 1, 0) if chats => route.text.replace(PortId(index)).is_none(),
                (PortKind::Audio, 1, 0) => route.audio.replace(PortId(index)).is_none(),
                (_, writers, readers) => (writers, readers) == (1, 1),
            };
            ensure!(
                is_routed,
                "the port `{}` has {writers} writers and {readers} readers",
                port.name
            );
        }
        ensure!(
            route.audio.is_none() || model.offer.sample_rate > 0,
            "it states no sample rate"
        );
        ensure!(
            !chats || route.text.is_some(),
            "it needs a text port that no stage reads"
        );
        ensure!(
            chats || route.input.is_some() && route.audio.is_some(),
            "it needs a text port that no stage writes, and an audio port that no stage reads"
        );
        Ok(route)
    }
}
