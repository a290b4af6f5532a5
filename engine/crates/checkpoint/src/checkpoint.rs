//! A checkpoint's files, in a folder or on the hub.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use plugin_api::describe::Signature;

use crate::formats::FileStamp;
use crate::hub::{HubAccess, Repo};

/// The files of one model. It displays as the folder's path or the hub id.
#[derive(Default)]
pub struct Checkpoint {
    name: String,
    /// `None` for a folder, whose path is `name`.
    repo: Option<Repo>,
    hub: HubAccess,
    mounts: Mutex<Vec<Mount>>,
    /// The stamps of the files that have been asked for.
    stamps: Mutex<BTreeSet<FileStamp>>,
    /// Makes [`Self::mount`] accept only folders, and refuse hub ids.
    pub stays_local: bool,
    /// The first hub id that [`Self::mount`] refused because of `stays_local`.
    pub refused_mount: OnceLock<String>,
}

/// Another checkpoint that stands in for a subfolder.
struct Mount {
    /// The subfolder's name, with a `/` at its end.
    prefix: String,
    checkpoint: Arc<Checkpoint>,
}

impl Checkpoint {
    /// Opens a folder or a hub id. A folder wins over a hub id of the same name.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, HubAccess::default())
    }

    /// As [`Self::open`], but `hub` decides whether files may be downloaded, and records failures.
    pub fn open_with(name: &str, hub: HubAccess) -> Result<Self> {
        let path = Path::new(name);
        let repo = if path.is_dir() {
            None
        } else if path.exists() {
            bail!("{name} is a file; give the checkpoint's folder, the one that holds config.json");
        } else if let Some(repo) = hub.repo(name) {
            Some(repo)
        } else {
            bail!("the checkpoint {name:?} is neither a folder nor a hub id such as owner/model");
        };
        Ok(Self {
            name: name.into(),
            repo,
            hub,
            ..Self::default()
        })
    }

    /// Whether the checkpoint is a local folder, and not a hub id.
    pub fn is_folder(&self) -> bool {
        self.repo.is_none()
    }

    /// The last part of the checkpoint's path or hub id.
    ///
    /// A snapshot in the hub's cache is named after a commit, so it goes by the name of the model's
    /// folder above it.
    pub fn short_name(&self) -> String {
        let given = PathBuf::from(&self.name);
        let path = given.canonicalize().unwrap_or(given);
        let mut folder = path.as_path();
        if let Some(parent) = path.parent()
            && parent.ends_with("snapshots")
            && let Some(model_folder) = parent.parent()
        {
            folder = model_folder;
        }
        let name = folder.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// Makes the files of the checkpoint `name` appear in the subfolder `folder`.
    ///
    /// `name` is first tried as a path relative to this checkpoint's folder.
    pub fn mount(&self, folder: &str, name: &str) -> Result<()> {
        let relative = Path::new(&self.name).join(name);
        let other = if self.is_folder() && relative.exists() {
            Self::open_with(&relative.to_string_lossy(), self.hub.clone())?
        } else {
            Self::open_with(name, self.hub.clone())?
        };
        if self.stays_local && !other.is_folder() {
            let refused = self.refused_mount.get_or_init(|| name.into());
            bail!("{refused} is on the hub");
        }
        self.mounts.lock().push(Mount {
            prefix: format!("{folder}/"),
            checkpoint: Arc::new(other),
        });
        Ok(())
    }

    /// The mounted checkpoint that holds a file, and the file's name there.
    fn find_mount<'a>(&self, name: &'a str) -> Option<(Arc<Self>, &'a str)> {
        for mount in self.mounts.lock().iter() {
            if let Some(inner_name) = name.strip_prefix(&mount.prefix) {
                return Some((mount.checkpoint.clone(), inner_name));
            }
        }
        None
    }

    /// Where a file is, for error messages.
    pub(crate) fn location_of(&self, name: &str) -> String {
        match self.find_mount(name) {
            Some((other, inner_name)) => other.location_of(inner_name),
            None => format!("{self}/{name}"),
        }
    }

    /// A file's local path, after downloading it if need be. `None` if there is no such file.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.find(name)?;
        if let Some(path) = &path
            && let Ok(stamp) = FileStamp::of(path)
        {
            self.stamps.lock().insert(stamp);
        }
        Ok(path)
    }

    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        if let Some((other, inner_name)) = self.find_mount(name) {
            return other.file(inner_name);
        }
        if let Some(repo) = &self.repo
            && !Path::new(name).is_absolute()
        {
            return repo.file(name).inspect_err(|_| self.hub.record_failure());
        }
        let path = Path::new(&self.name).join(name);
        Ok(path.is_file().then_some(path))
    }

    /// Lets later starts use the downloaded files without the hub. Call it once every file that the
    /// model needs has arrived.
    pub fn record_downloads(&self) {
        if let Some(repo) = &self.repo
            && let Err(error) = repo.record_commit()
        {
            tracing::warn!("{self} will need the hub at the next start too: {error:#}");
        }
        for mount in self.mounts.lock().iter() {
            mount.checkpoint.record_downloads();
        }
    }

    /// The stamps of all the files that have been found so far, to notice later changes with.
    pub fn stamps(&self) -> BTreeSet<FileStamp> {
        self.stamps.lock().clone()
    }

    /// The sorted names of the files at the top of a folder. The list is empty for a hub id.
    pub fn list(&self) -> Vec<String> {
        if !self.is_folder() {
            return Vec::new();
        }
        let Ok(entries) = std::fs::read_dir(&self.name) else {
            return Vec::new();
        };
        let mut names: Vec<String> = entries
            .flatten()
            .filter(|entry| entry.path().is_file())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort();
        names
    }

    /// The error message for a file that [`Self::file`] did not find.
    pub fn lacks(&self, name: &str) -> String {
        if let Some((other, inner_name)) = self.find_mount(name) {
            return other.lacks(inner_name);
        }
        match &self.repo {
            Some(repo) if repo.is_offline() => {
                format!("{name} is not in the cache; start once with the hub in reach")
            }
            Some(_) => {
                format!("the hub has no {name} under the name {self}, and there is no such folder")
            }
            None => format!("{} is missing", Path::new(&self.name).join(name).display()),
        }
    }

    /// Reads a text file. `None` if there is no such file.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.file(name)? else {
            return Ok(None);
        };
        let text = descant_text::file::read(&path).with_context(|| path.display().to_string())?;
        Ok(Some(text))
    }

    /// Reads a text file, and fails if there is no such file.
    pub fn required_text(&self, name: &str) -> Result<String> {
        self.text(name)?.with_context(|| self.lacks(name))
    }

    /// The string at a JSON pointer in a file. `None` if the file or the string is missing.
    pub fn json_string(&self, name: &str, pointer: &str) -> Result<Option<String>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let json: serde_json::Value =
            serde_json::from_str(&text).with_context(|| format!("{self}: {name} is not JSON"))?;
        let string = json.pointer(pointer).and_then(|value| value.as_str());
        Ok(string.map(String::from))
    }

    /// Whether the checkpoint has the file and the value by which a plugin recognises its models.
    pub fn matches(&self, signature: &Signature) -> Result<bool> {
        if let Some(suffix) = signature.file.strip_prefix('*') {
            return Ok(self.list().iter().any(|name| name.ends_with(suffix)));
        }
        let Some((pointer, wanted)) = &signature.holds else {
            return Ok(self.file(&signature.file)?.is_some());
        };
        let found = self.json_string(&signature.file, pointer)?;
        Ok(found.as_ref() == Some(wanted))
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}
