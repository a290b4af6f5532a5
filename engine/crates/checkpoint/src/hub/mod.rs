//! Files of a Hugging Face model, through the cache that the Python tools use. Downloads resume, and are checked.

mod remote;
mod retry;
mod settings;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use remote::{PATIENCE, Remote};
pub use settings::Settings;

/// How long a look-up is tried again when the cache holds a copy of the model, which may serve instead.
const PATIENCE_WITH_A_COPY: Duration = Duration::from_secs(4);

pub struct Repo {
    id: String,
    revision: String,
    /// This model's folder in the cache.
    folder: PathBuf,
    /// `None` in offline mode.
    remote: Option<Result<Remote>>,
    pin: OnceLock<Pin>,
}

/// All of a checkpoint's files come from the commit that the first one resolved to.
struct Pin {
    commit: String,
    online: bool,
}

fn is_name(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('.')
        && part
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_path(path: &str) -> bool {
    path.split('/').all(is_name)
}

/// A path that stays inside the folder that it is joined to, on every system. It may be in any script.
fn is_file_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && !part.contains(|c: char| c.is_control() || "\\:".contains(c))
    };
    name.split('/').all(is_part)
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
        ensure!(
            is_file_name(name),
            "{name:?} is not a file name that can be downloaded"
        );
        let pin = match self.pin.get() {
            Some(pin) => pin,
            None => {
                let Some(pin) = self.resolve(name)? else {
                    return Ok(None);
                };
                self.pin.get_or_init(|| pin)
            }
        };
        let path = self.folder.join("snapshots").join(&pin.commit).join(name);
        if path.is_file() {
            return Ok(Some(path));
        }
        // A commit never changes, so the hub is asked only once about a file that it lacks.
        let absence = self.folder.join(".no_exist").join(&pin.commit).join(name);
        if !pin.online || absence.is_file() {
            return Ok(None);
        }
        let remote = self.remote()?;
        let patience = if self.cached_commit().is_some() {
            PATIENCE_WITH_A_COPY
        } else {
            PATIENCE
        };
        let Some(entry) = remote
            .look_up(&pin.commit, name, patience)
            .map_err(|error| self.refused(name, error))?
        else {
            // A cache that is read-only still serves.
            let _ = create_parent(&absence).map(|()| File::create(&absence));
            return Ok(None);
        };
        let blob = self.folder.join("blobs").join(&entry.etag);
        // Another process may be fetching the same file. The lock lasts until the link exists.
        let _lock = self.lock(&entry.etag)?;
        if !path.is_file() {
            if !blob.is_file() {
                remote
                    .download(name, &entry, &blob)
                    .map_err(|error| self.refused(name, error))?;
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
        self.folder
            .join("snapshots")
            .join(&commit)
            .is_dir()
            .then_some(commit)
    }

    /// Points the revision at the commit whose files were fetched. Call it once all of them have come: until then, the
    /// earlier commit is the one that can serve without the hub.
    pub fn record_commit(&self) -> Result<()> {
        let Some(Pin {
            commit,
            online: true,
        }) = self.pin.get()
        else {
            return Ok(());
        };
        if *commit == self.revision || self.cached_commit().as_ref() == Some(commit) {
            return Ok(());
        }
        let reference = self.folder.join("refs").join(&self.revision);
        create_parent(&reference)?;
        // Another process may be reading it.
        let draft = self
            .folder
            .join(format!("ref-{}.incomplete", std::process::id()));
        let written = fs::write(&draft, commit).and_then(|()| fs::rename(&draft, &reference));
        written.with_context(|| format!("cannot write {}", reference.display()))
    }

    fn remote(&self) -> Result<&Remote> {
        let remote = self
            .remote
            .as_ref()
            .context("it is not in the cache, and HF_HUB_OFFLINE is set")?;
        remote.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn resolve(&self, name: &str) -> Result<Option<Pin>> {
        let patience = if self.cached_commit().is_some() {
            Duration::ZERO
        } else {
            PATIENCE
        };
        let problem = match self
            .remote()
            .and_then(|remote| remote.look_up(&self.revision, name, patience))
        {
            Ok(entry) => {
                return Ok(entry.map(|entry| Pin {
                    commit: entry.commit,
                    online: true,
                }));
            }
            Err(error) => error,
        };
        let Some(commit) = self.cached_commit() else {
            return Err(self.refused(name, problem));
        };
        if self.remote.is_some() {
            tracing::warn!("using the cached copy of {}: {problem:#}", self.id);
        }
        Ok(Some(Pin {
            commit,
            online: false,
        }))
    }

    fn lock(&self, etag: &str) -> Result<File> {
        let (cache, name) = (
            self.folder.parent().unwrap_or(&self.folder),
            self.folder.file_name().unwrap_or_default(),
        );
        let path = cache.join(".locks").join(name).join(format!("{etag}.lock"));
        create_parent(&path)?;
        let file =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            tracing::info!(
                "waiting for another process that is downloading {}",
                self.id
            );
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
    fs::create_dir_all(folder).with_context(|| {
        format!(
            "cannot create {}; set HF_HOME to move the cache",
            folder.display()
        )
    })
}

/// A relative link, so that the cache can be moved. Where there are no links, the blob itself is moved.
fn link(blob: &Path, path: &Path, name: &str) -> Result<()> {
    create_parent(path)?;
    // A link whose blob was deleted.
    let _ = fs::remove_file(path);
    #[cfg(unix)]
    {
        let up = "../".repeat(name.split('/').count() + 1);
        if std::os::unix::fs::symlink(
            Path::new(&up)
                .join("blobs")
                .join(blob.file_name().unwrap_or_default()),
            path,
        )
        .is_ok()
        {
            return Ok(());
        }
    }
    Ok(fs::rename(blob, path)?)
}
