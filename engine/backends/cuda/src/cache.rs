//! Compiled kernels on disk. A file is named by the hash of all that went into it, and starts with the hash of the rest
//! of itself. So one that is stale is never found, and one that is damaged is made again.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;

use plugin_api::Result;
use sha2::{Digest, Sha256};

pub struct Cache {
    folder: Option<PathBuf>,
    warned: Once,
}

impl Cache {
    pub fn open() -> Self {
        Self {
            folder: descant_backend::cache_folder().map(|folder| folder.join("kernels")),
            warned: Once::new(),
        }
    }

    pub fn get_or_make(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else {
            return make();
        };
        let path = folder.join(
            Sha256::digest(key)
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>(),
        );
        let stored = std::fs::read(&path).unwrap_or_default();
        if let Some((hash, cubin)) = stored.split_first_chunk::<32>()
            && Sha256::digest(cubin) == *hash
        {
            return Ok(cubin.into());
        }
        let cubin = make()?;
        if let Err(error) = store(folder, &path, &cubin) {
            self.warned.call_once(|| {
                let folder = folder.display();
                tracing::warn!(
                    "kernels are compiled at every start: cannot write {folder} ({error}); set DESCANT_CACHE"
                );
            });
        }
        Ok(cubin)
    }
}

/// By renaming, since other processes may share the folder.
fn store(folder: &Path, path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[&Sha256::digest(cubin)[..], cubin].concat())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
