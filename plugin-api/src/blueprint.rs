//! A model as data: its weights, state, programs, stages and ports.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::op::Subgraph;
use crate::weights::Weight;
use crate::{Graph, Offer, Value, WeightFormat, WeightId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Blueprint {
    pub offer: Offer,
    pub weights: Vec<Weight>,
    pub caches: Vec<Cache>,
    pub histories: Vec<History>,
    pub programs: Vec<Program>,
    #[serde(default)]
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    /// In the order in which data flows.
    pub stages: Vec<Stage>,
    #[serde(skip)]
    pub(crate) declared: HashMap<String, WeightId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CacheId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HistoryId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProgramId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NetworkId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StageId(pub usize);

/// Keys and values for layers that advance together. The host pages it, and frees what no window can see.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cache {
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    /// It starts empty in every call, instead of living in the lane.
    pub call_local: bool,
}

/// The last rows that one op saw, kept in the lane. It starts as zeros.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct History {
    pub rows: usize,
    pub channels: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub stage: StageId,
    pub traits: Traits,
    pub graph: Subgraph,
}

/// An ONNX file. It runs on the `onnx` backend, one call at a time, wherever its stage's programs are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub stage: StageId,
    /// A key of [`Description::weight_files`](crate::Description::weight_files), or else a path in the checkpoint.
    pub file: String,
}

/// What the host may do with a program.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Traits {
    /// The coarsest weights that it tolerates.
    pub lowest_format: WeightFormat,
    /// Running a call's steps in slices, and joining the outputs, gives the same result.
    pub sliceable: bool,
    /// The steps worth packing into one batch, unless the deployment says otherwise.
    pub batch_rows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub kind: PortKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortKind {
    /// The one that no stage writes carries the request's text, and the one that none reads a chat's reply.
    Text,
    /// Mono samples, one to a row. The one that no stage reads is the reply.
    Audio,
    Ids {
        channels: usize,
    },
    Rows {
        channels: usize,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub name: String,
    pub inputs: Vec<PortId>,
    pub outputs: Vec<PortId>,
    /// It gets its first input as that was sent, although it writes audio. For input that comes in bursts.
    pub is_unpaced: bool,
    /// It calls its programs only for a request with references, so the host may load them when the first comes.
    pub is_for_references: bool,
    /// A chat request for text alone does not run it, and what is sent to it is discarded.
    pub is_for_speech: bool,
    /// It never makes the writers of its inputs wait.
    pub has_unbounded_inputs: bool,
    /// What [`Io::keep`](crate::Io::keep) should have room for, where that is more than usual.
    pub wanted_cache_bytes: Option<usize>,
}

impl Blueprint {
    pub fn port(&mut self, name: &str, kind: PortKind) -> PortId {
        self.ports.push(Port { name: name.into(), kind });
        PortId(self.ports.len() - 1)
    }

    /// A stage that writes audio gets the ids or rows of its first input in growing chunks, paced by the host.
    pub fn stage(&mut self, name: &str, inputs: &[PortId], outputs: &[PortId]) -> StageId {
        self.stages.push(Stage {
            name: name.into(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            ..Stage::default()
        });
        StageId(self.stages.len() - 1)
    }

    pub fn network(&mut self, stage: StageId, file: &str) -> NetworkId {
        self.networks.push(Network { stage, file: file.into() });
        NetworkId(self.networks.len() - 1)
    }

    pub fn cache(&mut self, cache: Cache) -> CacheId {
        self.caches.push(cache);
        CacheId(self.caches.len() - 1)
    }

    pub fn history(&mut self, rows: usize, channels: usize) -> HistoryId {
        self.histories.push(History { rows, channels });
        HistoryId(self.histories.len() - 1)
    }

    /// `build` declares the inputs, in the order in which calls give them, and returns the outputs.
    pub fn program(
        &mut self,
        stage: StageId,
        name: &str,
        traits: Traits,
        build: impl FnOnce(&mut Graph) -> Vec<Value>,
    ) -> ProgramId {
        let mut graph = Graph::new(self);
        let outputs = build(&mut graph);
        let graph = graph.into_subgraph(outputs);
        self.programs.push(Program { name: name.into(), stage, traits, graph });
        ProgramId(self.programs.len() - 1)
    }
}
