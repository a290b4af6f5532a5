//! Tells whether a file has been replaced.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// With its links followed.
    path: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
    /// Reproducible builds give every version of a file one date.
    inode: u64,
}

impl Stamp {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        Ok(Self::new(path, &path.metadata()?))
    }

    /// Whether the file is still the one that was stamped.
    pub fn is_current(&self) -> bool {
        Self::of(&self.path).is_ok_and(|now| now == *self)
    }

    pub(crate) fn new(path: &Path, about: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(about);
        #[cfg(not(unix))]
        let inode = 0;
        let path = path.canonicalize().unwrap_or(path.into());
        Self { path, len: about.len(), modified: about.modified().ok(), inode }
    }
}
