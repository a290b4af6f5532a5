//! A checkpoint's files, in a folder or on the hub.

mod files;
pub mod formats;
pub mod hub;
mod table;
mod tokenizer;
mod vocabulary;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::formats::FileStamp;
use crate::hub::{Repo, Settings};
use anyhow::{Context, Result, bail};
pub use files::{WeightFiles, WeightOverrides};
use plugin_api::describe::Signature;
pub use table::WeightTable;
pub use tokenizer::Tokenizer;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Checkpoint {
    name: String,
    /// `None` for a folder, whose path is the name.
    repo: Option<Repo>,
    hub: HubAccess,
    /// Other checkpoints, by the folders that they stand for.
    mounts: Mutex<Vec<(String, Arc<Checkpoint>)>>,
    /// Of the files that were asked for.
    stamps: Mutex<BTreeSet<FileStamp>>,
    /// It may mount only folders.
    pub stays_local: bool,
    /// The hub id that it was then asked to mount.
    pub refused_mount: OnceLock<String>,
}

/// How one attempt to load a model uses the hub. A checkpoint shares it with those that it mounts.
#[derive(Clone, Default)]
pub struct HubAccess {
    is_cache_only: bool,
    has_failed: Arc<AtomicBool>,
}

impl HubAccess {
    pub fn cache_only() -> Self {
        Self {
            is_cache_only: true,
            ..Self::default()
        }
    }

    /// Whether a file could not be fetched.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    fn repo(&self, name: &str) -> Option<Repo> {
        let mut settings = Settings::from_env();
        settings.offline |= self.is_cache_only;
        Repo::new(name, &settings)
    }
}

pub fn is_hub_id(name: &str) -> bool {
    HubAccess::cache_only().repo(name).is_some()
}

impl Checkpoint {
    /// A folder wins over a hub id of the same name.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, HubAccess::default())
    }

    pub fn open_with(name: &str, hub: HubAccess) -> Result<Self> {
        let path = Path::new(name);
        if path.is_dir() {
            return Ok(Self {
                name: name.into(),
                hub,
                ..Self::default()
            });
        }
        if path.exists() {
            bail!("{name} is a file; give the checkpoint's folder, the one that holds config.json");
        }
        match hub.repo(name) {
            Some(repo) => Ok(Self {
                name: name.into(),
                repo: Some(repo),
                hub,
                ..Self::default()
            }),
            None => bail!(
                "the checkpoint {name:?} is neither a folder nor a hub id such as owner/model"
            ),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.repo.is_none()
    }

    /// A snapshot in the hub's cache is named by a commit, so it goes by the model's folder above it.
    pub fn short_name(&self) -> String {
        let path = Path::new(&self.name)
            .canonicalize()
            .unwrap_or(self.name.clone().into());
        let named = path
            .parent()
            .filter(|above| above.ends_with("snapshots"))
            .and_then(Path::parent)
            .unwrap_or(&path);
        named
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub fn mount(&self, folder: &str, name: &str) -> Result<()> {
        let beside =
            Some(Path::new(&self.name).join(name)).filter(|path| self.is_folder() && path.exists());
        let other = Self::open_with(
            &beside.map_or(name.into(), |path| path.to_string_lossy().into_owned()),
            self.hub.clone(),
        )?;
        if self.stays_local && !other.is_folder() {
            bail!(
                "{} is on the hub",
                self.refused_mount.get_or_init(|| name.into())
            );
        }
        self.mounts
            .lock()
            .push((format!("{folder}/"), other.into()));
        Ok(())
    }

    /// The mounted checkpoint that holds a file, and its name there.
    fn mounted<'a>(&self, name: &'a str) -> Option<(Arc<Self>, &'a str)> {
        self.mounts
            .lock()
            .iter()
            .find_map(|(folder, other)| Some((other.clone(), name.strip_prefix(folder)?)))
    }

    /// Where a file is, for errors.
    pub fn place_of(&self, name: &str) -> String {
        self.mounted(name).map_or_else(
            || format!("{self}/{name}"),
            |(other, name)| other.place_of(name),
        )
    }

    /// A file's path on this machine, after downloading it if need be.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.find(name)?;
        self.stamps
            .lock()
            .extend(path.as_ref().and_then(|path| FileStamp::of(path).ok()));
        Ok(path)
    }

    /// All the files that the model needs have come, so a start without the hub may use them from now on.
    pub fn record_downloads(&self) {
        if let Some(Err(error)) = self.repo.as_ref().map(Repo::record_commit) {
            tracing::warn!("{self} will need the hub at the next start too: {error:#}");
        }
        for (_, mounted) in self.mounts.lock().iter() {
            mounted.record_downloads();
        }
    }

    pub fn stamps(&self) -> BTreeSet<FileStamp> {
        self.stamps.lock().clone()
    }

    /// The files at the top of a folder, sorted. The hub is not asked for a list.
    pub fn list(&self) -> Vec<String> {
        let entries = self
            .is_folder()
            .then(|| std::fs::read_dir(&self.name).ok())
            .flatten()
            .into_iter()
            .flatten();
        let files = entries.flatten().filter(|entry| entry.path().is_file());
        BTreeSet::from_iter(files.filter_map(|entry| entry.file_name().into_string().ok()))
            .into_iter()
            .collect()
    }

    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        if let Some((other, name)) = self.mounted(name) {
            return other.file(name);
        }
        match &self.repo {
            Some(repo) if !Path::new(name).is_absolute() => repo
                .file(name)
                .inspect_err(|_| self.hub.has_failed.store(true, Ordering::Relaxed)),
            _ => Ok(Some(Path::new(&self.name).join(name)).filter(|path| path.is_file())),
        }
    }

    /// Says that a file is missing.
    pub fn lacks(&self, name: &str) -> String {
        if let Some((other, name)) = self.mounted(name) {
            return other.lacks(name);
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

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let read = |path: PathBuf| {
            descant_text::file::read(&path).with_context(|| path.display().to_string())
        };
        self.file(name)?.map(read).transpose()
    }

    pub fn required_text(&self, name: &str) -> Result<String> {
        self.text(name)?.with_context(|| self.lacks(name))
    }

    pub fn json_string(&self, name: &str, pointer: &str) -> Result<Option<String>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let json: serde_json::Value =
            serde_json::from_str(&text).with_context(|| format!("{self}: {name} is not JSON"))?;
        Ok(json
            .pointer(pointer)
            .and_then(|value| value.as_str())
            .map(String::from))
    }

    pub fn matches(&self, signature: &Signature) -> Result<bool> {
        if let Some(ending) = signature.file.strip_prefix('*') {
            return Ok(self.list().iter().any(|name| name.ends_with(ending)));
        }
        Ok(match &signature.holds {
            Some((pointer, wanted)) => {
                self.json_string(&signature.file, pointer)?.as_ref() == Some(wanted)
            }
            None => self.file(&signature.file)?.is_some(),
        })
    }
}

impl std::fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}
