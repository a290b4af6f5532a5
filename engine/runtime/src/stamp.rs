//! Tells whether a file has been replaced.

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
        let about = path.metadata()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&about);
        #[cfg(not(unix))]
        let inode = 0;
        Ok(Self { path: path.canonicalize()?, len: about.len(), modified: about.modified().ok(), inode })
    }
}
