//! Tells whether a file has been replaced.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileStamp {
    /// With its links followed.
    path: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
    /// Reproducible builds give every version of a file one date.
    inode: u64,
    /// When the inode last changed, which no program can set. Nothing else shows a `cp -p` of such a version.
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        Ok(Self::new(path, &path.metadata()?))
    }

    /// Whether the file is still the one that was stamped.
    pub fn is_current(&self) -> bool {
        Self::of(&self.path).is_ok_and(|now| now == *self)
    }

    pub(crate) fn new(path: &Path, about: &Metadata) -> Self {
        let path = path.canonicalize().unwrap_or(path.into());
        let Inode {
            number, changed, ..
        } = Inode::of(about);
        Self {
            path,
            len: about.len(),
            modified: about.modified().ok(),
            inode: number,
            changed,
        }
    }
}

/// Whether an open file has been written to between two looks at it.
pub(crate) fn is_rewritten(before: &Metadata, now: &Metadata) -> bool {
    let [old, new] = [before, now].map(Inode::of);
    // Removing a file, or moving another over it, changes its inode and leaves its bytes.
    let is_unexplained = old.changed != new.changed && old.links == new.links;
    before.len() != now.len() || before.modified().ok() != now.modified().ok() || is_unexplained
}

#[derive(Default)]
struct Inode {
    number: u64,
    links: u64,
    /// In seconds and nanoseconds.
    changed: (i64, i64),
}

impl Inode {
    #[cfg(unix)]
    fn of(about: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            number: about.ino(),
            links: about.nlink(),
            changed: (about.ctime(), about.ctime_nsec()),
        }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }
}
