//! A model as data: its weights, state, programs, stages and ports.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

pub use crate::ids::{CacheId, HistoryId, NetworkId, PortId, ProgramId, StageId};
use crate::offer::Offer;
use crate::op::Subgraph;
use crate::weights::{Weight, WeightFormat, WeightId};

/// What [`Model::load`](crate::Model::load) fills in. Add to its lists through its methods, which
/// give the ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Blueprint {
    /// What the model can do. The plugin sets its fields directly.
    pub offer: Offer,
    /// The weights, indexed by [`WeightId`].
    pub weights: Vec<Weight>,
    /// The KV caches, indexed by [`CacheId`].
    pub caches: Vec<Cache>,
    /// The caches that hold f32 at every precision. See [`Self::hold_in_f32`].
    #[serde(default)]
    pub f32_caches: Vec<CacheId>,
    /// The histories, indexed by [`HistoryId`].
    pub histories: Vec<History>,
    /// The programs, indexed by [`ProgramId`].
    pub programs: Vec<Program>,
    /// The ONNX files, indexed by [`NetworkId`].
    #[serde(default)]
    pub networks: Vec<Network>,
    /// The ports, indexed by [`PortId`].
    pub ports: Vec<Port>,
    /// The stages, in the order in which data flows.
    pub stages: Vec<Stage>,
    #[serde(skip)]
    pub(crate) declared: HashMap<String, WeightId>,
}

/// Keys and values for layers that advance together. The host pages it, and frees what no window
/// can see.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cache {
    /// Each [`Attention`](crate::op::Attention) names one of them, from 0.
    pub layers: usize,
    /// The heads of keys and values, which may be fewer than those of queries.
    pub heads: usize,
    /// The channels of one head.
    pub head_size: usize,
    /// The cache starts empty in every call, instead of living in the lane.
    pub call_local: bool,
}

/// The last rows that one op saw, kept in the lane. It starts as zeros.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct History {
    /// How far back it reaches.
    pub rows: usize,
    /// The width of the op's input.
    pub channels: usize,
}

/// A graph that tasks call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    /// What errors and logs call the program.
    pub name: String,
    /// Only this stage's tasks may call it.
    pub stage: StageId,
    /// How it may be quantised, sliced and batched.
    pub traits: Traits,
    /// What the program computes.
    pub graph: Subgraph,
}

/// An ONNX file. It runs on the `onnx` backend, one call at a time, wherever its stage's programs
/// are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// The stage whose tasks run it.
    pub stage: StageId,
    /// A key of [`Description::weight_files`](crate::Description::weight_files), or else a path in
    /// the checkpoint.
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

/// A bounded queue within one request, from one stage to another, or between a stage and the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// What errors call the port.
    pub name: String,
    /// The host checks all that is sent against it.
    pub kind: PortKind,
}

/// What a port carries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortKind {
    /// Text. The text port that no stage writes carries the request's text, and the one that none
    /// reads a chat's reply or a transcript.
    Text,
    /// Mono samples, one to a row. The one that no stage reads is the reply, and the one that none
    /// writes is a recogniser's recording.
    Audio,
    /// [`Event`](crate::Event)s, each as one piece of JSON text. The host reads the one that no
    /// stage reads.
    Events,
    /// Rows of ids, such as a codec's frames.
    Ids {
        /// The ids in one row.
        channels: usize,
    },
    /// Rows of floats, such as hidden states or mel frames.
    Rows {
        /// The floats in one row.
        channels: usize,
    },
}

/// A part of a model with its own device and limits. Each request runs one task in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    /// One of [`Description::stages`](crate::Description::stages).
    pub name: String,
    /// The ports that it may receive from.
    pub inputs: Vec<PortId>,
    /// The ports that it may send to. They close when its task ends.
    pub outputs: Vec<PortId>,
    /// The stage gets its first input as that was sent, although it writes audio. For input that
    /// comes in bursts.
    pub is_unpaced: bool,
    /// The stage calls its programs only for a request with references, so the host may load them
    /// when the first comes.
    pub is_for_references: bool,
    /// A chat request for text alone does not run the stage, and what is sent to the stage is
    /// discarded.
    pub is_for_speech: bool,
    /// The stage never makes the writers of its inputs wait.
    pub has_unbounded_inputs: bool,
    /// The stage's networks compute what its programs do. The host loads the networks if the
    /// stage's backend is `onnx`, and otherwise the programs.
    /// [`Request::runs_networks`](crate::Request::runs_networks) says which.
    pub networks_replace_programs: bool,
    /// What [`Io::keep`](crate::Io::keep) should have room for, where that is more than usual.
    pub wanted_cache_bytes: Option<usize>,
}

impl Blueprint {
    /// Declares a port. It needs one writer and one reader, apart from the request's text and the
    /// reply: see [`PortKind`].
    pub fn port(&mut self, name: &str, kind: PortKind) -> PortId {
        self.ports.push(Port {
            name: name.into(),
            kind,
        });
        PortId(self.ports.len() - 1)
    }

    /// Declares a stage, after those that feed it. A stage that writes audio gets the ids or rows
    /// of its first input in growing chunks, paced by the host.
    pub fn stage(&mut self, name: &str, inputs: &[PortId], outputs: &[PortId]) -> StageId {
        self.stages.push(Stage {
            name: name.into(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            ..Stage::default()
        });
        StageId(self.stages.len() - 1)
    }

    /// Declares an ONNX file, named as in [`Network::file`].
    pub fn network(&mut self, stage: StageId, file: &str) -> NetworkId {
        self.networks.push(Network {
            stage,
            file: file.into(),
        });
        NetworkId(self.networks.len() - 1)
    }

    /// Declares a KV cache. Each lane that uses it gets its own.
    pub fn cache(&mut self, cache: Cache) -> CacheId {
        self.caches.push(cache);
        CacheId(self.caches.len() - 1)
    }

    /// Has a KV cache hold f32 at every precision, where it would otherwise hold bf16. That doubles
    /// its memory.
    ///
    /// Keys need it if they are much larger than the differences between them, as they are after a
    /// large bias.
    pub fn hold_in_f32(&mut self, cache: CacheId) {
        if !self.f32_caches.contains(&cache) {
            self.f32_caches.push(cache);
        }
    }

    /// Declares the state of one [`Op::Delay`](crate::op::Op::Delay) or streamed convolution. Each
    /// lane gets its own.
    pub fn history(&mut self, rows: usize, channels: usize) -> HistoryId {
        self.histories.push(History { rows, channels });
        HistoryId(self.histories.len() - 1)
    }
}
