//! The zip archive that an EPUB is. Nothing in it is ever written to a disk.

use std::collections::HashMap;
use std::io::{Read, Seek};

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use zip::ZipArchive;

use crate::encoding::decode;
use crate::html::tree::Tree;

/// The limit on the sizes that all the entries state, with pictures and sound that are never read.
const MAX_STATED_BYTES: u64 = 2 << 30;
/// The limit on one entry that is read.
const MAX_ENTRY_BYTES: u64 = 32 << 20;
/// The limit on all the entries that are read.
const MAX_READ_BYTES: u64 = 128 << 20;

pub struct Archive<R> {
    zip: ZipArchive<R>,
    /// The index of each entry by its name in lower case, for a book whose links are careless.
    by_folded_name: HashMap<String, usize>,
    bytes_read: u64,
}

impl<R: Read + Seek> Archive<R> {
    /// Fails if the archive is damaged or too large, or if an entry's name leads out of it.
    pub fn open(file: R) -> Result<Self> {
        let mut zip = ZipArchive::new(file).map_err(damaged)?;
        let mut by_folded_name = HashMap::new();
        let mut stated_bytes: u64 = 0;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(damaged)?;
            let name = entry.name().map_err(damaged)?.replace('\\', "/");
            ensure!(
                !name.starts_with('/') && !name.contains(":/"),
                points_outside(&name)
            );
            by_folded_name.insert(join("", &name)?.to_lowercase(), index);
            stated_bytes = stated_bytes.saturating_add(entry.size());
        }
        ensure!(
            stated_bytes <= MAX_STATED_BYTES,
            "it expands to over {} GiB, which is the limit",
            MAX_STATED_BYTES >> 30
        );
        Ok(Self {
            zip,
            by_folded_name,
            bytes_read: 0,
        })
    }

    pub fn has(&self, path: &str) -> bool {
        self.index_of(path).is_some()
    }

    /// The same number for every spelling of an entry's path.
    pub fn index_of(&self, path: &str) -> Option<usize> {
        let exact = self.zip.index_for_name(path);
        exact.or_else(|| self.by_folded_name.get(&path.to_lowercase()).copied())
    }

    pub fn read(&mut self, path: &str) -> Result<Vec<u8>> {
        let index = self
            .index_of(path)
            .ok_or_else(|| damaged(format!("{path:?} is missing")))?;
        let is_encrypted = self.zip.by_index_raw(index).map_err(damaged)?.encrypted();
        ensure!(!is_encrypted, "it is locked with a password");
        let cannot_unpack =
            |error: String| damaged(format!("{path:?} cannot be unpacked: {error}"));
        let entry = self
            .zip
            .by_index(index)
            .map_err(|error| cannot_unpack(error.to_string()))?;
        // The size that an entry states may be false, so the limit applies to what comes out.
        let mut bytes = Vec::new();
        entry
            .take(MAX_ENTRY_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| cannot_unpack(error.to_string()))?;
        ensure!(
            bytes.len() as u64 <= MAX_ENTRY_BYTES,
            "its entry {path:?} expands to over {} MiB, which is the limit",
            MAX_ENTRY_BYTES >> 20
        );
        self.bytes_read += bytes.len() as u64;
        ensure!(
            self.bytes_read <= MAX_READ_BYTES,
            "its text expands to over {} MiB, which is the limit",
            MAX_READ_BYTES >> 20
        );
        Ok(bytes)
    }

    /// Reads an entry that is XML or HTML.
    pub fn parse(&mut self, path: &str) -> Result<Tree> {
        let bytes = self.read(path)?;
        let text = decode(&bytes, None).map_err(|_| damaged(format!("{path:?} is not text")))?;
        Tree::parse(&text).with_context(|| format!("in {path:?}"))
    }
}

/// The error for an EPUB that has this problem.
pub fn damaged(problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("it is a damaged EPUB: {problem}")
}

fn points_outside(path: &str) -> String {
    format!("it has an entry that points outside the archive: {path:?}")
}

/// Where a link in an EPUB leads.
#[derive(Clone)]
pub struct Target {
    /// The name of an entry of the archive.
    pub path: String,
    /// The id of an element, or nothing for the start of the entry.
    pub fragment: String,
}

impl Target {
    /// Resolves a link in the entry `base`. `None` for a link to the web.
    pub fn resolve(base: &str, link: &str) -> Result<Option<Self>> {
        let (path, fragment) = link.trim().split_once('#').unwrap_or((link.trim(), ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        let path = decoded(path).replace('\\', "/");
        ensure!(!path.starts_with("file:"), points_outside(link));
        if path.contains("://") {
            return Ok(None);
        }
        let folder = base.rsplit_once('/').unwrap_or_default().0;
        let path = match path.as_str() {
            "" => base.into(),
            rooted if rooted.starts_with('/') => join("", rooted)?,
            relative => join(folder, relative)?,
        };
        Ok(Some(Self {
            path,
            fragment: decoded(fragment).into(),
        }))
    }
}

/// The name of the entry that `path` leads to from `folder`.
fn join(folder: &str, path: &str) -> Result<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.is_empty() => bail!(points_outside(path)),
            ".." => parts.truncate(parts.len() - 1),
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}
