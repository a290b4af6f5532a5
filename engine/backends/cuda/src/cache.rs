//! Compiled kernels on disk.
//!
//! A file is named by the hash of everything that went into it, and starts with the hash of its
//! cubin. So a stale file is never found, and a damaged one is made again.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;

use plugin_api::Result;
use sha2::{Digest, Sha256};

const HASH_BYTES: usize = 32;

pub(crate) struct KernelCache {
    folder: Option<PathBuf>,
    warning: Once,
}

impl KernelCache {
    pub fn open() -> Self {
        Self {
            folder: descant_backend::cache_folder().map(|folder| folder.join("kernels")),
            warning: Once::new(),
        }
    }

    /// The cubin that is stored for `key`, or else a new one. A failure to store it only warns.
    pub fn get_or_compile(
        &self,
        key: &str,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else {
            return compile();
        };
        let name: String = Sha256::digest(key)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let path = folder.join(name);
        if let Some(cubin) = load(&path) {
            return Ok(cubin);
        }
        let cubin = compile()?;
        if let Err(error) = store(folder, &path, &cubin) {
            self.warning.call_once(|| {
                tracing::warn!(
                    "kernels are compiled at every start: cannot write {} ({error}); \
                     set DESCANT_CACHE",
                    folder.display()
                );
            });
        }
        Ok(cubin)
    }
}

/// Reads a cubin, unless its file is missing or damaged.
fn load(path: &Path) -> Option<Vec<u8>> {
    let contents = std::fs::read(path).ok()?;
    let (hash, cubin) = contents.split_first_chunk::<HASH_BYTES>()?;
    (Sha256::digest(cubin) == *hash).then(|| cubin.to_vec())
}

/// Writes a temporary file and renames it, since other processes may share the folder.
fn store(folder: &Path, path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Sha256::digest(cubin))?;
    file.write_all(cubin)?;
    file.persist(path)?;
    Ok(())
}
