//! A model's weight files and tensor names, as its plugin describes them and its deployment
//! overrides them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::checkpoint::Checkpoint;
use crate::formats::{Entry, read_index};

/// A model's `weights` table in the deploy file, for fine-tunes that were saved under other names.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct WeightOverrides {
    /// Maps the plugin's name for a file to the file to read instead.
    pub files: BTreeMap<String, String>,
    /// Maps a prefix of tensor names that the plugin expects to the prefix in the file.
    pub rename: BTreeMap<String, String>,
}

/// Translates a plugin's names for files and tensors to the names in a checkpoint.
pub struct WeightFiles {
    /// The checkpoint that holds the files.
    pub checkpoint: Checkpoint,
    /// Maps the plugin's name for a file to the file's name in the checkpoint.
    file_names: BTreeMap<String, String>,
    /// Maps a prefix that the plugin expects to the prefix in the file.
    renames: BTreeMap<String, String>,
}

/// One of the files over which a weight file is split, or the whole file.
pub(super) struct Shard {
    /// The shard's name in the checkpoint.
    name: String,
    /// `None` if the shard does not exist.
    path: Option<PathBuf>,
}

/// The contents of `NAME.index.json`.
#[derive(Deserialize)]
struct Index {
    /// Maps each tensor to its shard.
    weight_map: HashMap<String, String>,
}

impl WeightFiles {
    /// `described` maps the plugin's names for its files to their usual names in a checkpoint.
    pub fn new(
        checkpoint: Checkpoint,
        described: &BTreeMap<String, String>,
        overrides: &WeightOverrides,
    ) -> Self {
        let mut file_names = described.clone();
        file_names.extend(overrides.files.clone());
        Self {
            checkpoint,
            file_names,
            renames: overrides.rename.clone(),
        }
    }

    /// A file's name in the checkpoint. A file that the plugin does not describe keeps its name.
    pub(super) fn stored_file_name<'a>(&'a self, file: &'a str) -> &'a str {
        self.file_names.get(file).map_or(file, String::as_str)
    }

    /// The local path of a file that is not sharded.
    pub fn path(&self, file: &str) -> Result<PathBuf> {
        let name = self.stored_file_name(file);
        let path = self.checkpoint.file(name)?;
        path.with_context(|| self.checkpoint.lacks(name))
    }

    /// A tensor's name in its file. The longest prefix that matches wins.
    pub(super) fn stored_tensor_name(&self, name: &str) -> String {
        // A prefix sorts before every longer prefix of the same name.
        for (expected_prefix, stored_prefix) in self.renames.iter().rev() {
            if let Some(suffix) = name.strip_prefix(expected_prefix) {
                return format!("{stored_prefix}{suffix}");
            }
        }
        name.into()
    }

    /// The inverse of [`Self::stored_tensor_name`].
    fn expected_tensor_name(&self, stored_name: &str) -> String {
        for (expected_prefix, stored_prefix) in &self.renames {
            if let Some(suffix) = stored_name.strip_prefix(stored_prefix) {
                let name = format!("{expected_prefix}{suffix}");
                if self.stored_tensor_name(&name) == stored_name {
                    return name;
                }
            }
        }
        stored_name.into()
    }

    /// The shape of each tensor in a file, by the name that the plugin would ask for.
    pub fn shapes(&self, file: &str) -> Result<BTreeMap<String, Vec<usize>>> {
        let shards = self.shards(file)?;
        let mut shapes = BTreeMap::new();
        for (stored_name, entry) in self.index(&shards)? {
            let name = self.expected_tensor_name(&stored_name);
            shapes.insert(name, entry.shape().to_vec());
        }
        Ok(shapes)
    }

    /// The file itself if it exists, or else the shards that its index names. Downloads them.
    pub(super) fn shards(&self, file: &str) -> Result<Vec<Shard>> {
        let name = self.stored_file_name(file);
        let whole = self.find_shard(name.into())?;
        if whole.path.is_some() {
            return Ok(vec![whole]);
        }
        let index_name = format!("{name}.index.json");
        let Some(index_text) = self.checkpoint.text(&index_name)? else {
            return Ok(vec![whole]);
        };
        let index: Index = serde_json::from_str(&index_text).context(index_name)?;
        let shard_names: BTreeSet<String> = index.weight_map.into_values().collect();

        let mut shards = Vec::new();
        for shard_name in shard_names {
            let beside_index = Path::new(name).with_file_name(shard_name);
            shards.push(self.find_shard(beside_index.to_string_lossy().into_owned())?);
        }
        Ok(shards)
    }

    fn find_shard(&self, name: String) -> Result<Shard> {
        let path = self.checkpoint.file(&name)?;
        Ok(Shard { name, path })
    }

    /// The tensors of all the shards, by their stored names.
    pub(super) fn index(&self, shards: &[Shard]) -> Result<HashMap<String, Entry>> {
        let mut entries = HashMap::new();
        for Shard { name, path } in shards {
            let path = path.as_ref().with_context(|| self.checkpoint.lacks(name))?;
            let index = read_index(path).with_context(|| path.display().to_string())?;
            entries.extend(index);
        }
        Ok(entries)
    }
}
