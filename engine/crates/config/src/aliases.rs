//! The table `[aliases]`.

use indexmap::IndexMap;
use serde::Deserialize;

use crate::values::OneOrMany;

/// Other names for models and voices, for clients that send fixed names.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Aliases {
    /// Maps an alias to a model or a pipeline of the deploy file.
    pub models: IndexMap<String, String>,
    /// Maps an alias to the voices that it may stand for.
    pub voices: IndexMap<String, VoiceCandidates>,
}

/// The names of voices, each perhaps as `MODEL/VOICE`. A request uses the first that its model has.
#[derive(Clone, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct VoiceCandidates(pub Vec<String>);

impl From<OneOrMany> for VoiceCandidates {
    fn from(names: OneOrMany) -> Self {
        Self(names.into_list())
    }
}
