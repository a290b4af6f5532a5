//! An index under construction, with a bound on its cost: a few bytes of a file can refer to much, many times over.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::formats::Entry;

pub const MAX_RANK: usize = 16;
/// Roughly in bytes. It allows more than 100 000 tensors.
const MAX_COST: usize = 1 << 25;

#[derive(Default)]
pub struct Index {
    pub entries: HashMap<String, Entry>,
    /// The plain numbers beside a pickle's tensors.
    pub integers: HashMap<String, i64>,
    cost: usize,
}

impl Index {
    pub fn charge(&mut self, cost: usize) -> Result<()> {
        let total = self
            .cost
            .checked_add(cost)
            .filter(|&total| total <= MAX_COST);
        self.cost = total.context("it names far more than any model holds")?;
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
}
