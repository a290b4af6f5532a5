//! What the cache holds of one model, for commands that list and remove models.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::access::HubAccess;

/// A model's folder in the cache.
pub struct Downloaded {
    /// The folder, which holds every revision of the model.
    pub folder: PathBuf,
    /// The size of all its files.
    pub bytes: u64,
    /// False if the model has never been fetched to its end.
    pub is_complete: bool,
}

impl Downloaded {
    /// `None` if the cache has nothing under this hub id. The hub is not asked.
    pub fn find(hub_id: &str) -> Option<Self> {
        let repo = HubAccess::cache_only().repo(hub_id)?;
        let folder = repo.cache_folder();
        Some(Self {
            bytes: size_of_files(folder).ok()?,
            folder: folder.into(),
            is_complete: repo.cached_commit().is_some(),
        })
    }

    /// Deletes the folder, including what other programs have put there.
    pub fn remove(self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot remove {}", self.folder.display()))
    }
}

/// Links are not followed, so a blob counts once.
fn size_of_files(folder: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            bytes += size_of_files(&entry.path())?;
        } else {
            bytes += metadata.len();
        }
    }
    Ok(bytes)
}
