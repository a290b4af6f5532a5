//! One model's folder in the hub's cache, which other processes may be using too.
//!
//! ```text
//! models--OWNER--MODEL/
//!   blobs/ETAG               a file's contents
//!   snapshots/COMMIT/NAME    a link to a blob
//!   .no_exist/COMMIT/NAME    an empty file, which records that the commit has no such file
//!   refs/REVISION            the commit that a branch or a tag resolved to
//! .locks/models--OWNER--MODEL/ETAG.lock
//! ```

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(super) struct ModelCache {
    pub folder: PathBuf,
    lock_folder: PathBuf,
}

impl ModelCache {
    pub fn new(root: &Path, owner: &str, model: &str) -> Self {
        let name = format!("models--{owner}--{model}");
        Self {
            folder: root.join(&name),
            lock_folder: root.join(".locks").join(&name),
        }
    }

    pub fn blob_path(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    pub fn snapshot_path(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(name)
    }

    fn absence_path(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    fn ref_path(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence_path(commit, name).is_file()
    }

    /// Records that a commit has no such file. Errors are ignored, so that a read-only cache still
    /// works.
    pub fn record_absence(&self, commit: &str, name: &str) {
        let path = self.absence_path(commit, name);
        if create_parent(&path).is_ok() {
            let _ = File::create(path);
        }
    }

    /// The commit that the cache holds for a revision.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = match fs::read_to_string(self.ref_path(revision)) {
            Ok(text) => text.trim().to_owned(),
            // The revision may be a commit itself.
            Err(_) => revision.to_owned(),
        };
        let snapshot = self.folder.join("snapshots").join(&commit);
        snapshot.is_dir().then_some(commit)
    }

    /// Points a revision at a commit. The write is atomic, since another process may be reading.
    pub fn write_ref(&self, revision: &str, commit: &str) -> Result<()> {
        let path = self.ref_path(revision);
        create_parent(&path)?;
        let draft_name = format!("ref-{}.incomplete", std::process::id());
        let draft = self.folder.join(draft_name);
        fs::write(&draft, commit)
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Locks a blob until the returned file is dropped. `model_id` is for the log.
    pub fn lock_blob(&self, etag: &str, model_id: &str) -> Result<File> {
        let path = self.lock_folder.join(format!("{etag}.lock"));
        create_parent(&path)?;
        let file =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            tracing::info!("waiting for another process that is downloading {model_id}");
            file.lock()?;
        }
        Ok(file)
    }

    /// Puts a blob into a snapshot. The link is relative, so that the cache can be moved. Where the
    /// file system has no links, the blob itself is moved.
    pub fn link_blob(&self, etag: &str, commit: &str, name: &str) -> Result<()> {
        let path = self.snapshot_path(commit, name);
        create_parent(&path)?;
        // A link whose blob was deleted may be in the way.
        let _ = fs::remove_file(&path);
        #[cfg(unix)]
        {
            let model_folder = "../".repeat(name.split('/').count() + 1);
            let target = Path::new(&model_folder).join("blobs").join(etag);
            if std::os::unix::fs::symlink(target, &path).is_ok() {
                return Ok(());
            }
        }
        Ok(fs::rename(self.blob_path(etag), path)?)
    }
}

/// Creates the folder of the cache that is to hold `path`.
pub(super) fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| {
        format!(
            "cannot create {}; set HF_HOME to move the cache",
            folder.display()
        )
    })
}
