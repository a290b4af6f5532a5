//! Matches a blueprint's stored weights with the checkpoint's tensors, and reports every problem at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use descant_backend::Tensor;
use plugin_api::Blueprint;
use plugin_api::weights::Recipe;
use serde::Deserialize;

use super::Checkpoint;
use super::safetensors::{Entry, read_header};
use crate::deploy::WeightOverrides;

const NAMES_SHOWN: usize = 20;

/// The stored weights, by the plugin's names for the file and the tensor.
#[derive(Default)]
pub struct WeightTable(HashMap<(String, String), Entry>);

impl WeightTable {
    /// Reads only headers.
    pub fn open(
        checkpoint: &Checkpoint,
        model: &Blueprint,
        files: &BTreeMap<String, String>,
        overrides: &WeightOverrides,
    ) -> Result<Self> {
        let mut wanted = BTreeMap::<&String, Vec<(&String, &[usize])>>::new();
        for weight in &model.weights {
            if let Recipe::Stored { file, name } = &weight.recipe {
                wanted.entry(file).or_default().push((name, &weight.shape));
            }
        }
        let (mut table, mut reports) = (Self::default(), Vec::new());
        for (file, tensors) in wanted {
            let path = overrides.files.get(file).or(files.get(file));
            let path =
                path.with_context(|| format!("the plugin uses a weight file `{file}` that it does not describe"))?;
            // A failed download ends the load at once. A damaged file is reported beside the others.
            let shards = shards(checkpoint, path)?;
            let outcome = match read_headers(checkpoint, &shards) {
                Ok(entries) => {
                    table.add(file, entries, &tensors, overrides).with_context(|| format!("{checkpoint}/{path}"))
                }
                Err(error) => {
                    Err(error.context(format!("cannot read {} and {} more tensors", tensors[0].0, tensors.len() - 1)))
                }
            };
            reports.extend(outcome.err().map(|error| format!("{error:#}")));
        }
        ensure!(reports.is_empty(), "{}", reports.join("\n"));
        Ok(table)
    }

    fn add(
        &mut self,
        file: &str,
        mut entries: HashMap<String, Entry>,
        tensors: &[(&String, &[usize])],
        overrides: &WeightOverrides,
    ) -> Result<()> {
        let (mut problems, mut any_missing) = (Vec::new(), false);
        for &(name, shape) in tensors {
            let (stored_name, key) = (renamed(name, overrides), (file.to_owned(), name.clone()));
            if let Some(entry) = entries.remove(&stored_name) {
                self.0.insert(key.clone(), entry);
            }
            any_missing |= !self.0.contains_key(&key);
            let checked = self.0.get(&key).context("is missing").and_then(|entry| entry.check(shape));
            problems.extend(checked.err().map(|problem| format!("{stored_name} {problem}")));
        }
        let unused: Vec<_> = entries.into_keys().collect::<BTreeSet<_>>().into_iter().collect();
        if problems.is_empty() {
            tracing::debug!("{} tensors of the {file} file are not used:{}", unused.len(), listed(&unused));
            return Ok(());
        }
        let mut report = format!("{} of its tensors cannot be used:{}", problems.len(), listed(&problems));
        if any_missing && !unused.is_empty() {
            report += &format!("\nIt has these unused ones, which `weights.rename` can map:{}", listed(&unused));
        }
        bail!(report)
    }

    pub(super) fn tensor(&self, file: &str, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.0.get(&(file.into(), name.into())).context("it is not in the weight table")?.map(shape)
    }
}

/// The longest prefix that matches wins.
fn renamed(name: &str, overrides: &WeightOverrides) -> String {
    let renamed =
        overrides.rename.iter().rev().find_map(|(from, to)| Some(format!("{to}{}", name.strip_prefix(from)?)));
    renamed.unwrap_or(name.into())
}

fn listed(lines: &[String]) -> String {
    let mut list: String = lines.iter().take(NAMES_SHOWN).flat_map(|line| ["\n  ", line]).collect();
    if lines.len() > NAMES_SHOWN {
        list += &format!("\n  and {} more", lines.len() - NAMES_SHOWN);
    }
    list
}

/// A file's name in the checkpoint, and its path if it exists.
type Shard = (String, Option<PathBuf>);

/// The file itself, or else those that its index names.
fn shards(checkpoint: &Checkpoint, name: &str) -> Result<Vec<Shard>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let (whole, index_name) = (checkpoint.file(name)?, format!("{name}.index.json"));
    let index = if whole.is_none() { checkpoint.text(&index_name)? } else { None };
    let Some(index) = index else { return Ok(vec![(name.into(), whole)]) };
    let index: Index = serde_json::from_str(&index).context(index_name)?;
    let shard = |shard: String| {
        let shard = Path::new(name).with_file_name(shard).to_string_lossy().into_owned();
        checkpoint.file(&shard).map(|path| (shard, path))
    };
    index.weight_map.into_values().collect::<BTreeSet<_>>().into_iter().map(shard).collect()
}

fn read_headers(checkpoint: &Checkpoint, shards: &[Shard]) -> Result<HashMap<String, Entry>> {
    let mut entries = HashMap::new();
    for (name, path) in shards {
        let path = path.as_ref().with_context(|| checkpoint.lacks(name))?;
        entries.extend(read_header(path).with_context(|| path.display().to_string())?);
    }
    Ok(entries)
}
