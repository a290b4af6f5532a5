//! Reads files from `torch.save`: a zip archive of one pickle, and of the storages that the
//! pickle's tensors are views of.

mod archive;
mod globals;
mod objects;
mod opcodes;
mod pickle;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};

use self::archive::Archive;
use self::objects::{Objects, Value, View};
use super::entry::Entry;
use super::index::Index;
use super::source::Source;

/// How deeply dicts may be nested.
const MAX_DEPTH: usize = 32;

/// `bytes` are the contents of `source`. The keys of nested dicts are joined with `/`.
pub(super) fn read(source: &Source, bytes: &[u8]) -> Result<Index> {
    let archive = Archive::open(bytes)?;
    if let Some(byte_order) = archive.record("byteorder") {
        ensure!(
            byte_order == b"little",
            "it is not little-endian; load and save it again on a little-endian machine"
        );
    }
    let pickled = archive
        .record("data.pkl")
        .context("it is a zip archive, but not from `torch.save`")?;
    let pickle = pickle::read(pickled).context("cannot read its pickle")?;
    let Value::Dict(root) = pickle.root else {
        bail!("it holds no dict of tensors")
    };
    let mut flattener = Flattener {
        source,
        archive: &archive,
        objects: &pickle.objects,
        index: Index::default(),
    };
    flattener.add_dict(root, "", 0)?;
    Ok(flattener.index)
}

/// Turns nested dicts into a flat index.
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
        for &(key, value) in items {
            // A name is built only where its length is charged, since a key can be very long.
            if !matches!(value, Value::Dict(_) | Value::Tensor(_) | Value::Int(_)) {
                continue;
            }
            let name = match key {
                Value::Text(key) => format!("{prefix}{key}"),
                Value::Int(key) => format!("{prefix}{key}"),
                _ => continue,
            };
            match value {
                Value::Dict(inner) => {
                    self.index.charge(name.len() + size_of::<String>())?;
                    self.add_dict(inner, &(name + "/"), depth + 1)?;
                }
                Value::Tensor(view) => {
                    let entry = self
                        .entry(&self.objects.views[view])
                        .with_context(|| format!("{name} is damaged"))?;
                    self.index.insert(name, entry)?;
                }
                Value::Int(integer) => self.index.insert_integer(name, integer)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn entry(&mut self, view: &View) -> Result<Entry> {
        self.index.charge(view.storage_key.len())?;
        let storage = self
            .archive
            .span(&format!("data/{}", view.storage_key))
            .context("its storage is missing")?;
        let in_storage = view
            .span()
            .filter(|span| span.end <= storage.len())
            .context("it reaches outside its storage")?;
        let start = storage.start + in_storage.start;
        let end = storage.start + in_storage.end;
        Ok(Entry {
            source: self.source.clone(),
            shape: view.shape.clone(),
            dtype: view.element.dtype(),
            span: start as u64..end as u64,
            strides: (!view.is_row_major()).then(|| view.strides.clone()),
        })
    }
}
