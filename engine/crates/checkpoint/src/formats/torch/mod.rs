//! Files from `torch.save`: a zip archive of one pickle, and of the storages that its tensors are views of.

mod archive;
mod globals;
mod objects;
mod pickle;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use self::archive::Archive;
use self::objects::{Objects, Value, View};
use crate::formats::Entry;
use crate::formats::index::Index;
use crate::formats::source::Source;

const MAX_DEPTH: usize = 32;

pub fn read(source: &Source, bytes: &[u8]) -> Result<Index> {
    let archive = Archive::open(bytes)?;
    ensure!(
        archive
            .record("byteorder")
            .is_none_or(|order| order == b"little"),
        "it is not little-endian; load and save it again on a little-endian machine"
    );
    let pickled = archive
        .record("data.pkl")
        .context("it is a zip archive, but not from `torch.save`")?;
    let (objects, root) = pickle::read(pickled).context("cannot read its pickle")?;
    let Value::Dict(root) = root else {
        bail!("it holds no dict of tensors")
    };
    let mut flattener = Flattener {
        source,
        archive: &archive,
        objects: &objects,
        index: Index::default(),
    };
    flattener.add_dict(root, "", 0)?;
    Ok(flattener.index)
}

struct Flattener<'a> {
    source: &'a Source,
    archive: &'a Archive<'a>,
    objects: &'a Objects<'a>,
    index: Index,
}

impl Flattener<'_> {
    fn add_dict(&mut self, dict: usize, prefix: &str, depth: usize) -> Result<()> {
        ensure!(
            depth < MAX_DEPTH,
            "its dicts are nested too deeply, or contain themselves"
        );
        let items = &self.objects.dicts[dict];
        self.index.charge(items.len())?;
        for &(key, value) in items
            .iter()
            .filter(|(_, value)| matches!(value, Value::Dict(_) | Value::Tensor(_) | Value::Int(_)))
        {
            let name = match key {
                Value::Text(key) => format!("{prefix}{key}"),
                Value::Int(key) => format!("{prefix}{key}"),
                _ => continue,
            };
            if let Value::Dict(inner) = value {
                self.index.charge(name.len() + size_of::<String>())?;
                self.add_dict(inner, &(name + "/"), depth + 1)?;
            } else if let Value::Tensor(view) = value {
                let entry = self
                    .entry(&self.objects.views[view])
                    .with_context(|| format!("{name} is damaged"))?;
                self.index.insert(name, entry)?;
            } else if let Value::Int(number) = value {
                self.index.charge(name.len() + size_of::<(String, i64)>())?;
                self.index.integers.insert(name, number);
            }
        }
        Ok(())
    }

    fn entry(&mut self, view: &View) -> Result<Entry> {
        self.index.charge(view.storage.len())?;
        let storage = self
            .archive
            .span(&format!("data/{}", view.storage))
            .context("its storage is missing")?;
        let span = view
            .span()
            .filter(|span| span.end <= storage.len())
            .context("it reaches outside its storage")?;
        Ok(Entry {
            source: self.source.clone(),
            shape: view.shape.clone(),
            dtype: view.element.dtype(),
            span: (storage.start + span.start) as u64..(storage.start + span.end) as u64,
            strides: (!view.is_row_major()).then(|| view.strides.clone()),
        })
    }
}
