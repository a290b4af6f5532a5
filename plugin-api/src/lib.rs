//! All that a Descant plugin links.
//!
//! A plugin describes its maths once, at load, as straight-line [`Graph`]s in a [`Blueprint`]. Its
//! control flow is ordinary Rust written for one request. The host batches the graph calls of all
//! requests, and owns every thread, device, weight and cache. Start at [`Model`].

#![warn(missing_docs)]

pub mod abi;
pub mod blueprint;
pub mod chat;
mod declare_weights;
pub mod describe;
mod error;
mod event;
mod fields;
mod graph;
mod ids;
pub mod kernel;
pub mod layers;
pub mod mel;
mod offer;
pub mod op;
pub mod operands;
pub mod protocol;
pub mod published;
pub mod random;
mod request;
pub mod resample;
mod rows;
mod sdk;
pub mod shape;
#[cfg(feature = "testing")]
pub mod testing;
pub mod text;
pub mod transcription;
pub mod weights;
pub mod windows;

pub use blueprint::{Blueprint, CacheId, NetworkId, PortId, PortKind, ProgramId, StageId};
pub use describe::{Description, Field, Fields, Offer};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use graph::Graph;
pub use op::Value;
pub use protocol::Span;
pub use request::{Finish, FinishReason, Reference, Request, Role, Sampling};
pub use rows::{Data, Kind, Rows};
pub use sdk::{
    Host, Io, Lane, Model, Network, NetworkInput, Next, Port, PortData, Program, Received, Task,
    Tokenizer, exported_header, linked_table,
};
pub use serde_json::Value as Json;
pub use weights::{Scope, WeightFormat, WeightId};
