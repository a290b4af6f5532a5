//! An index under construction, with a bound on its memory: a few bytes of a hostile file can refer
//! to a large object many times over.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::entry::Entry;

/// The most axes that a tensor may have.
pub(super) const MAX_RANK: usize = 16;
/// The most that an index may cost, roughly in bytes. It allows more than 100 000 tensors.
const MAX_COST: usize = 1 << 25;

#[derive(Default)]
pub(super) struct Index {
    pub entries: HashMap<String, Entry>,
    /// The plain numbers beside a pickle's tensors.
    pub integers: HashMap<String, i64>,
    cost: usize,
}

impl Index {
    /// Counts memory or work against the bound, and fails once the bound is passed.
    pub fn charge(&mut self, cost: usize) -> Result<()> {
        self.cost = self.cost.saturating_add(cost);
        ensure!(
            self.cost <= MAX_COST,
            "it names far more than any model holds"
        );
        Ok(())
    }

    pub fn insert(&mut self, name: String, entry: Entry) -> Result<()> {
        self.charge(name.len() + size_of::<Entry>())?;
        ensure!(
            !self.entries.contains_key(&name),
            "it has two tensors named {name}"
        );
        self.entries.insert(name, entry);
        Ok(())
    }

    pub fn insert_integer(&mut self, name: String, value: i64) -> Result<()> {
        self.charge(name.len() + size_of::<(String, i64)>())?;
        self.integers.insert(name, value);
        Ok(())
    }
}
