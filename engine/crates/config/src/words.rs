//! `[aliases]` and `[lexicon]`.

use anyhow::Result;
use descant_text::Lexicon;
use indexmap::IndexMap;
use serde::Deserialize;

use super::values::OneOrMany;
use super::{Deploy, Source, unknown};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Aliases {
    pub models: IndexMap<String, String>,
    pub voices: IndexMap<String, Candidates>,
}

/// The first that a request's model has is used.
#[derive(Clone, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct Candidates(pub Vec<String>);

impl From<OneOrMany> for Candidates {
    fn from(names: OneOrMany) -> Self {
        Self(names.into_list())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "IndexMap<String, String>")]
pub struct LexiconConfig(pub Lexicon);

impl TryFrom<IndexMap<String, String>> for LexiconConfig {
    type Error = String;

    fn try_from(entries: IndexMap<String, String>) -> Result<Self, String> {
        Lexicon::new(entries).map(Self)
    }
}

pub(super) fn check_aliases(deploy: &Deploy, source: &Source) -> Result<()> {
    let names = || deploy.pipelines.keys().chain(deploy.models.keys());
    match deploy
        .aliases
        .models
        .iter()
        .find(|(_, target)| names().all(|name| name != *target))
    {
        Some((alias, target)) => Err(source.at(
            &["aliases", "models", alias],
            unknown("model", target, names()),
        )),
        None => Ok(()),
    }
}
