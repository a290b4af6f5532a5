//! Files of a Hugging Face model, through the cache that the Python tools use. Downloads resume, and are checked.

mod remote;
mod settings;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use remote::Remote;
pub use settings::Settings;

pub struct Repo {
    id: String,
    revision: String,
    /// This model's folder in the cache.
    folder: PathBuf,
    /// `None` in offline mode.
    remote: Option<Remote>,
    pin: OnceLock<Pin>,
}

/// All of a checkpoint's files come from the commit that the first one resolved to.
struct Pin {
    commit: String,
    online: bool,
}

fn is_name(part: &str) -> bool {
    !part.is_empty() && !part.starts_with('.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_path(path: &str) -> bool {
    path.split('/').all(is_name)
}

impl Repo {
    /// `None` unless `name` looks like `owner/model` or `owner/model@revision`.
    pub fn new(name: &str, settings: &Settings) -> Option<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        let (owner, model) = id.split_once('/')?;
        (is_name(owner) && is_name(model) && is_path(revision)).then(|| Self {
            id: id.into(),
            revision: revision.into(),
            folder: settings.cache.join(format!("models--{owner}--{model}")),
            remote: (!settings.offline).then(|| Remote::new(id, settings)),
            pin: OnceLock::new(),
        })
    }

    /// The file's path in the cache, after downloading it if need be. `None` if the model has no such file, or if it
    /// is not cached and the hub is out of reach.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        ensure!(is_path(name), "{name:?} is not a file name that can be downloaded");
        let pin = match self.pin.get() {
            Some(pin) => pin,
            None => {
                let Some(pin) = self.resolve(name)? else { return Ok(None) };
                self.pin.get_or_init(|| pin)
            }
        };
        let path = self.folder.join("snapshots").join(&pin.commit).join(name);
        if path.is_file() {
            return Ok(Some(path));
        }
        let Some(remote) = self.remote.as_ref().filter(|_| pin.online) else { return Ok(None) };
        let Some(entry) = remote.look_up(&pin.commit, name).map_err(|error| self.refused(name, error))? else {
            return Ok(None);
        };
        let blob = self.folder.join("blobs").join(&entry.etag);
        // Another process may be fetching the same file. The lock lasts until the link exists.
        let _lock = self.lock(&entry.etag)?;
        if !path.is_file() {
            if !blob.is_file() {
                remote.download(&pin.commit, name, &entry, &blob).map_err(|error| self.refused(name, error))?;
            }
            link(&blob, &path, name).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Some(path))
    }

    /// Only what is already cached can be had.
    pub fn is_offline(&self) -> bool {
        self.remote.is_none() || self.pin.get().is_some_and(|pin| !pin.online)
    }

    /// The commit that the cache holds for the revision.
    pub fn cached_commit(&self) -> Option<String> {
        let named = fs::read_to_string(self.folder.join("refs").join(&self.revision));
        let commit = named.map_or(self.revision.clone(), |commit| commit.trim().into());
        self.folder.join("snapshots").join(&commit).is_dir().then_some(commit)
    }

    fn resolve(&self, name: &str) -> Result<Option<Pin>> {
        let problem = match self.remote.as_ref().map(|remote| remote.look_up(&self.revision, name)) {
            Some(Ok(None)) => return Ok(None),
            Some(Ok(Some(entry))) => {
                if entry.commit != self.revision && self.cached_commit().as_ref() != Some(&entry.commit) {
                    let reference = self.folder.join("refs").join(&self.revision);
                    create_parent(&reference)?;
                    fs::write(&reference, &entry.commit)
                        .with_context(|| format!("cannot write {}", reference.display()))?;
                }
                return Ok(Some(Pin { commit: entry.commit, online: true }));
            }
            Some(Err(error)) => error,
            None => anyhow!("it is not in the cache, and HF_HUB_OFFLINE is set"),
        };
        let Some(commit) = self.cached_commit() else { return Err(self.refused(name, problem)) };
        if self.remote.is_some() {
            tracing::warn!("using the cached copy of {}: {problem:#}", self.id);
        }
        Ok(Some(Pin { commit, online: false }))
    }

    fn lock(&self, etag: &str) -> Result<File> {
        let (cache, name) = (self.folder.parent().unwrap_or(&self.folder), self.folder.file_name().unwrap_or_default());
        let path = cache.join(".locks").join(name).join(format!("{etag}.lock"));
        create_parent(&path)?;
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            tracing::info!("waiting for another process that is downloading {}", self.id);
            file.lock()?;
        }
        Ok(file)
    }

    fn refused(&self, name: &str, cause: anyhow::Error) -> anyhow::Error {
        anyhow!(
            "cannot download {name} of {id}: {cause:#}\n\
             There is no folder named {id} either. What to do:\n  \
             - if the model is private or gated, accept its terms and set HF_TOKEN\n  \
             - if the hub is blocked here, set HF_ENDPOINT to a mirror, or HTTPS_PROXY\n  \
             - or copy the checkpoint from elsewhere, and give its folder to --model or as `checkpoint`",
            id = self.id
        )
    }
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot create {}; set HF_HOME to move the cache", folder.display()))
}

/// A relative link, so that the cache can be moved. Where there are no links, the blob itself is moved.
fn link(blob: &Path, path: &Path, name: &str) -> Result<()> {
    create_parent(path)?;
    // A link whose blob was deleted.
    let _ = fs::remove_file(path);
    #[cfg(unix)]
    {
        let up = "../".repeat(name.split('/').count() + 1);
        if std::os::unix::fs::symlink(Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default()), path)
            .is_ok()
        {
            return Ok(());
        }
    }
    Ok(fs::rename(blob, path)?)
}
