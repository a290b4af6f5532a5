//! Matches a blueprint's stored weights with the checkpoint's tensors, and reports every problem
//! at once.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use plugin_api::Blueprint;
use plugin_api::weights::Recipe;

use super::files::WeightFiles;
use crate::formats::Entry;

/// The most lines in one list of a report.
const MAX_LISTED: usize = 20;

/// Where each stored weight of a model lies. Every entry has the shape that the model expects.
#[derive(Default)]
pub struct WeightTable {
    entries: HashMap<WeightKey, Entry>,
    locations: Vec<String>,
}

/// The plugin's names for a file and for a tensor in it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct WeightKey {
    file: String,
    name: String,
}

impl WeightKey {
    fn new(file: &str, name: &str) -> Self {
        Self {
            file: file.into(),
            name: name.into(),
        }
    }
}

/// A tensor that the blueprint reads from a file.
struct ExpectedTensor<'a> {
    name: &'a str,
    shape: &'a [usize],
}

impl WeightTable {
    /// Finds and checks every stored weight of `model`. Only the files' headers are read.
    pub fn open(files: &WeightFiles, model: &Blueprint) -> Result<Self> {
        let mut table = Self::default();
        let mut reports = Vec::new();
        for (file, tensors) in expected_tensors(model) {
            let location = files.checkpoint.location_of(files.stored_file_name(file));
            table.locations.push(location.clone());
            // A failed download ends the load at once. A damaged file only adds to the report.
            let shards = files.shards(file)?;
            let outcome = match files.index(&shards) {
                Ok(entries) => table.add(file, entries, &tensors, files).context(location),
                Err(error) => {
                    let first = tensors[0].name;
                    let others = tensors.len() - 1;
                    Err(error.context(format!("cannot read {first} and {others} more tensors")))
                }
            };
            if let Err(error) = outcome {
                reports.push(format!("{error:#}"));
            }
        }
        ensure!(reports.is_empty(), "{}", reports.join("\n"));
        Ok(table)
    }

    /// Moves the expected tensors of one file from `stored` into the table, and checks them.
    fn add(
        &mut self,
        file: &str,
        mut stored: HashMap<String, Entry>,
        tensors: &[ExpectedTensor],
        files: &WeightFiles,
    ) -> Result<()> {
        let mut problems = Vec::new();
        let mut any_missing = false;
        for tensor in tensors {
            let stored_name = files.stored_tensor_name(tensor.name);
            let key = WeightKey::new(file, tensor.name);
            if let Some(entry) = stored.remove(&stored_name) {
                self.entries.insert(key.clone(), entry);
            }
            // A blueprint may name a tensor twice, so the entry may have been moved earlier.
            let Some(entry) = self.entries.get(&key) else {
                any_missing = true;
                problems.push(format!("{stored_name} is missing"));
                continue;
            };
            if let Err(problem) = entry.check(tensor.shape) {
                problems.push(format!("{stored_name} {problem}"));
            }
        }

        let mut unused: Vec<String> = stored.into_keys().collect();
        unused.sort();
        if problems.is_empty() {
            tracing::debug!(
                "{} tensors of the {file} file are not used:{}",
                unused.len(),
                indented_list(&unused)
            );
            return Ok(());
        }
        let mut report = format!("{} of its tensors cannot be used:", problems.len());
        report += &indented_list(&problems);
        if any_missing && !unused.is_empty() {
            report += "\nIt has these unused ones, which `weights.rename` can map:";
            report += &indented_list(&unused);
        }
        bail!(report)
    }

    /// Where the files that hold the weights are, for error messages.
    pub fn places(&self) -> &[String] {
        &self.locations
    }

    /// The [identity](Entry::identity) of a weight. `None` if the table does not hold the weight.
    pub fn identity(&self, file: &str, name: &str) -> Option<String> {
        self.entry(file, name).ok().map(Entry::identity)
    }

    /// Looks a weight up by the plugin's names for the file and the tensor.
    pub fn entry(&self, file: &str, name: &str) -> Result<&Entry> {
        let entry = self.entries.get(&WeightKey::new(file, name));
        entry.context("it is not in the weight table")
    }
}

/// The stored weights of a model, grouped by the plugin's name for their file.
fn expected_tensors(model: &Blueprint) -> BTreeMap<&str, Vec<ExpectedTensor<'_>>> {
    let mut by_file = BTreeMap::<&str, Vec<_>>::new();
    for weight in &model.weights {
        if let Recipe::Stored { file, name } = &weight.recipe {
            let shape = &weight.shape;
            let tensors = by_file.entry(file).or_default();
            tensors.push(ExpectedTensor { name, shape });
        }
    }
    by_file
}

fn indented_list(lines: &[String]) -> String {
    let mut list = String::new();
    for line in lines.iter().take(MAX_LISTED) {
        list += "\n  ";
        list += line;
    }
    if lines.len() > MAX_LISTED {
        list += &format!("\n  and {} more", lines.len() - MAX_LISTED);
    }
    list
}
