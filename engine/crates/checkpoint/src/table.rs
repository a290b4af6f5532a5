//! Matches a blueprint's stored weights with the checkpoint's tensors, and reports every problem at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::formats::Entry;
use anyhow::{Context, Result, bail, ensure};
use plugin_api::Blueprint;
use plugin_api::weights::Recipe;

use super::WeightFiles;

const NAMES_SHOWN: usize = 20;

/// The stored weights, by the plugin's names for the file and the tensor.
#[derive(Default)]
pub struct WeightTable {
    entries: HashMap<(String, String), Entry>,
    places: Vec<String>,
}

impl WeightTable {
    /// Reads only headers.
    pub fn open(files: &WeightFiles, model: &Blueprint) -> Result<Self> {
        let mut wanted = BTreeMap::<&String, Vec<(&String, &[usize])>>::new();
        for weight in &model.weights {
            if let Recipe::Stored { file, name } = &weight.recipe {
                wanted.entry(file).or_default().push((name, &weight.shape));
            }
        }
        let (mut table, mut reports) = (Self::default(), Vec::new());
        for (file, tensors) in wanted {
            let (checkpoint, path) = (&files.checkpoint, files.name(file));
            table.places.push(checkpoint.place_of(path));
            // A failed download ends the load at once. A damaged file is reported beside the others.
            let shards = files.shards(file)?;
            let outcome = match files.index(&shards) {
                Ok(entries) => table
                    .add(file, entries, &tensors, files)
                    .with_context(|| checkpoint.place_of(path)),
                Err(error) => Err(error.context(format!(
                    "cannot read {} and {} more tensors",
                    tensors[0].0,
                    tensors.len() - 1
                ))),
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
        files: &WeightFiles,
    ) -> Result<()> {
        let (mut problems, mut any_missing) = (Vec::new(), false);
        for &(name, shape) in tensors {
            let (stored_name, key) = (files.stored_name(name), (file.to_owned(), name.clone()));
            if let Some(entry) = entries.remove(&stored_name) {
                self.entries.insert(key.clone(), entry);
            }
            any_missing |= !self.entries.contains_key(&key);
            let checked = self
                .entries
                .get(&key)
                .context("is missing")
                .and_then(|entry| entry.check(shape));
            problems.extend(
                checked
                    .err()
                    .map(|problem| format!("{stored_name} {problem}")),
            );
        }
        let unused: Vec<_> = entries
            .into_keys()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        if problems.is_empty() {
            tracing::debug!(
                "{} tensors of the {file} file are not used:{}",
                unused.len(),
                listed(&unused)
            );
            return Ok(());
        }
        let mut report = format!(
            "{} of its tensors cannot be used:{}",
            problems.len(),
            listed(&problems)
        );
        if any_missing && !unused.is_empty() {
            report += &format!(
                "\nIt has these unused ones, which `weights.rename` can map:{}",
                listed(&unused)
            );
        }
        bail!(report)
    }

    /// Where the files that hold the weights are, for errors.
    pub fn places(&self) -> &[String] {
        &self.places
    }

    pub fn identity(&self, file: &str, name: &str) -> Option<String> {
        self.entry(file, name).ok().map(Entry::identity)
    }

    pub fn entry(&self, file: &str, name: &str) -> Result<&Entry> {
        self.entries
            .get(&(file.into(), name.into()))
            .context("it is not in the weight table")
    }
}

fn listed(lines: &[String]) -> String {
    let mut list: String = lines
        .iter()
        .take(NAMES_SHOWN)
        .flat_map(|line| ["\n  ", line])
        .collect();
    if lines.len() > NAMES_SHOWN {
        list += &format!("\n  and {} more", lines.len() - NAMES_SHOWN);
    }
    list
}
