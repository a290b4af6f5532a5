//! Tells whether a file has been replaced.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Identifies one version of a file without reading it.
// The `Debug` form is part of `Entry::identity`, so renaming a field invalidates packed weights.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileStamp {
    /// The path with its links followed.
    path: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
    /// The inode number tells versions apart when reproducible builds give them all one date.
    inode: u64,
    /// The inode's ctime, which no program can set. Nothing else shows that `cp -p` has overwritten
    /// a file with a version of the same size and date.
    changed: (i64, i64),
}

impl FileStamp {
    /// Stamps the file that is at `path` now.
    pub fn of(path: &Path) -> std::io::Result<Self> {
        Ok(Self::new(path, &path.metadata()?))
    }

    /// Whether the file is still the one that was stamped.
    pub fn is_current(&self) -> bool {
        Self::of(&self.path).is_ok_and(|now| now == *self)
    }

    pub(super) fn new(path: &Path, metadata: &Metadata) -> Self {
        let inode = Inode::of(metadata);
        Self {
            path: path.canonicalize().unwrap_or(path.into()),
            len: metadata.len(),
            modified: metadata.modified().ok(),
            inode: inode.number,
            changed: inode.changed,
        }
    }
}

/// Whether an open file has been written to between two readings of its metadata.
pub(super) fn is_rewritten(before: &Metadata, now: &Metadata) -> bool {
    if before.len() != now.len() || before.modified().ok() != now.modified().ok() {
        return true;
    }
    let old = Inode::of(before);
    let new = Inode::of(now);
    // Removing a file, or moving another over it, changes its ctime and its count of links, but
    // leaves its bytes.
    old.changed != new.changed && old.links == new.links
}

/// The metadata that only Unix has. Elsewhere every field is zero.
#[derive(Default)]
struct Inode {
    number: u64,
    links: u64,
    /// The ctime, in seconds and nanoseconds.
    changed: (i64, i64),
}

impl Inode {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            number: metadata.ino(),
            links: metadata.nlink(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }
}
