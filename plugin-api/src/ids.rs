//! The indices by which the parts of a blueprint refer to each other.

use serde::{Deserialize, Serialize};

/// From [`Blueprint::cache`](crate::Blueprint::cache).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CacheId(pub usize);

/// From [`Blueprint::history`](crate::Blueprint::history).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HistoryId(pub usize);

/// From [`Blueprint::program`](crate::Blueprint::program). A [`Program`](crate::Program) holds one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProgramId(pub usize);

/// From [`Blueprint::network`](crate::Blueprint::network), for [`Io::run`](crate::Io::run).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NetworkId(pub usize);

/// From [`Blueprint::port`](crate::Blueprint::port), for [`Io::send`](crate::Io::send) and
/// [`Io::receive`](crate::Io::receive).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortId(pub usize);

/// From [`Blueprint::stage`](crate::Blueprint::stage). [`Model::open`](crate::Model::open) is
/// called with each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StageId(pub usize);

/// An index into [`Blueprint::weights`](crate::Blueprint::weights). A plugin declares a weight, and
/// never sees its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightId(pub usize);
