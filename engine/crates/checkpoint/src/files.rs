//! A model's weight files and tensor names, as its plugin describes them and its deployment overrides them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::formats::{Entry, read_index};
use anyhow::{Context, Result};
use serde::Deserialize;

use super::Checkpoint;

/// For fine-tunes that were saved under other names.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct WeightOverrides {
    /// By the plugin's name for the file.
    pub files: BTreeMap<String, String>,
    /// From the prefix that the plugin expects to the one in the file.
    pub rename: BTreeMap<String, String>,
}

pub struct WeightFiles {
    pub checkpoint: Checkpoint,
    /// From the plugin's name for a file to its name in the checkpoint.
    names: BTreeMap<String, String>,
    /// From the prefix that the plugin expects to the one in the file.
    renames: BTreeMap<String, String>,
}

/// A file's name in the checkpoint, and its path if it exists.
pub(super) type Shard = (String, Option<PathBuf>);

impl WeightFiles {
    pub fn new(
        checkpoint: Checkpoint,
        described: &BTreeMap<String, String>,
        overrides: &WeightOverrides,
    ) -> Self {
        let names = described
            .clone()
            .into_iter()
            .chain(overrides.files.clone())
            .collect();
        Self {
            checkpoint,
            names,
            renames: overrides.rename.clone(),
        }
    }

    /// A file's name in the checkpoint. One that the plugin does not describe goes by that name already.
    pub(super) fn name<'a>(&'a self, file: &'a str) -> &'a str {
        self.names.get(file).map_or(file, String::as_str)
    }

    /// Of a file that is not sharded.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        let name = self.name(file);
        self.checkpoint
            .file(name)?
            .with_context(|| self.checkpoint.lacks(name))
    }

    /// A tensor's name in its file. The longest prefix that matches wins.
    pub(super) fn stored_name(&self, name: &str) -> String {
        let renamed = self
            .renames
            .iter()
            .rev()
            .find_map(|(from, to)| Some(format!("{to}{}", name.strip_prefix(from)?)));
        renamed.unwrap_or(name.into())
    }

    /// By the names that the plugin would ask for.
    pub fn shapes(&self, file: &str) -> Result<BTreeMap<String, Vec<usize>>> {
        let shape = |(stored, entry): (String, Entry)| {
            let mut candidates = self
                .renames
                .iter()
                .filter_map(|(from, to)| Some(format!("{from}{}", stored.strip_prefix(to)?)));
            (
                candidates
                    .find(|name| self.stored_name(name) == stored)
                    .unwrap_or(stored.clone()),
                entry.shape().into(),
            )
        };
        Ok(self
            .index(&self.shards(file)?)?
            .into_iter()
            .map(shape)
            .collect())
    }

    /// The file itself, or else those that its index names.
    pub(super) fn shards(&self, file: &str) -> Result<Vec<Shard>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let (checkpoint, name) = (&self.checkpoint, self.name(file));
        let (whole, index_name) = (checkpoint.file(name)?, format!("{name}.index.json"));
        let index = if whole.is_none() {
            checkpoint.text(&index_name)?
        } else {
            None
        };
        let Some(index) = index else {
            return Ok(vec![(name.into(), whole)]);
        };
        let index: Index = serde_json::from_str(&index).context(index_name)?;
        let shard = |shard: String| {
            let shard = Path::new(name)
                .with_file_name(shard)
                .to_string_lossy()
                .into_owned();
            checkpoint.file(&shard).map(|path| (shard, path))
        };
        index
            .weight_map
            .into_values()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(shard)
            .collect()
    }

    pub(super) fn index(&self, shards: &[Shard]) -> Result<HashMap<String, Entry>> {
        let mut entries = HashMap::new();
        for (name, path) in shards {
            let path = path.as_ref().with_context(|| self.checkpoint.lacks(name))?;
            entries.extend(read_index(path).with_context(|| path.display().to_string())?);
        }
        Ok(entries)
    }
}
