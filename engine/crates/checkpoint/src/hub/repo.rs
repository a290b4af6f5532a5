//! One revision of a model on the hub: decides between the cache and a download for each file.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::cache::ModelCache;
use super::client::{Client, FileMetadata};
use super::download::download;
use super::names::{is_file_name, is_plain_name, is_revision};
use super::retry::RETRY_PERIOD;
use super::settings::Settings;

/// How long a look-up is retried when the cache holds a copy of the model, which may serve instead.
const RETRY_PERIOD_IF_CACHED: Duration = Duration::from_secs(4);

pub(crate) struct Repo {
    /// `owner/model`.
    id: String,
    revision: String,
    cache: ModelCache,
    /// `None` in offline mode. An error is reported only when the hub is needed.
    client: Option<Result<Client>>,
    /// Set when the first file is asked for, so that all files come from one commit.
    resolved: OnceLock<ResolvedRevision>,
}

struct ResolvedRevision {
    commit: String,
    /// Whether the hub named the commit. If the cache did, only cached files are available.
    is_online: bool,
}

impl Repo {
    /// `None` unless `name` looks like `owner/model` or `owner/model@revision`.
    pub(super) fn new(name: &str, settings: &Settings) -> Option<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        let (owner, model) = id.split_once('/')?;
        if !is_plain_name(owner) || !is_plain_name(model) || !is_revision(revision) {
            return None;
        }
        Some(Self {
            id: id.into(),
            revision: revision.into(),
            cache: ModelCache::new(&settings.cache, owner, model),
            client: (!settings.offline).then(|| Client::new(id, settings)),
            resolved: OnceLock::new(),
        })
    }

    /// The file's path in the cache, after downloading it if need be. `None` if the model has no
    /// such file, or if the file is not cached and the hub is out of reach.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        ensure!(
            is_file_name(name),
            "{name:?} is not a file name that can be downloaded"
        );
        let Some(ResolvedRevision { commit, is_online }) = self.resolve_once(name)? else {
            return Ok(None);
        };
        let path = self.cache.snapshot_path(commit, name);
        if path.is_file() {
            return Ok(Some(path));
        }
        // A commit never changes, so the hub is asked only once about a file that it lacks.
        if !is_online || self.cache.is_known_absent(commit, name) {
            return Ok(None);
        }
        let retry_period = match self.cached_commit() {
            Some(_) => RETRY_PERIOD_IF_CACHED,
            None => RETRY_PERIOD,
        };
        let metadata = self
            .client()?
            .look_up(commit, name, retry_period)
            .map_err(|error| self.download_error(name, error))?;
        let Some(metadata) = metadata else {
            self.cache.record_absence(commit, name);
            return Ok(None);
        };
        self.add_to_snapshot(commit, name, &metadata)?;
        Ok(Some(path))
    }

    fn add_to_snapshot(&self, commit: &str, name: &str, metadata: &FileMetadata) -> Result<()> {
        // Another process may be fetching the same file. The lock lasts until the link exists.
        let _lock = self.cache.lock_blob(&metadata.etag, &self.id)?;
        let path = self.cache.snapshot_path(commit, name);
        if path.is_file() {
            return Ok(());
        }
        let blob = self.cache.blob_path(&metadata.etag);
        if !blob.is_file() {
            download(self.client()?, name, metadata, &blob)
                .map_err(|error| self.download_error(name, error))?;
        }
        self.cache
            .link_blob(&metadata.etag, commit, name)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Whether only the files that are already cached are available.
    pub fn is_offline(&self) -> bool {
        let resolved = self.resolved.get();
        self.client.is_none() || resolved.is_some_and(|resolved| !resolved.is_online)
    }

    /// Points the revision at the commit whose files were fetched. Call it once all the files have
    /// arrived: until then, the earlier commit is the one that can serve without the hub.
    pub fn record_commit(&self) -> Result<()> {
        let Some(ResolvedRevision { commit, is_online }) = self.resolved.get() else {
            return Ok(());
        };
        if !is_online || *commit == self.revision || self.cached_commit().as_ref() == Some(commit) {
            return Ok(());
        }
        self.cache.write_ref(&self.revision, commit)
    }

    pub(super) fn cache_folder(&self) -> &Path {
        &self.cache.folder
    }

    pub(super) fn cached_commit(&self) -> Option<String> {
        self.cache.commit_of(&self.revision)
    }

    fn client(&self) -> Result<&Client> {
        match &self.client {
            Some(Ok(client)) => Ok(client),
            Some(Err(error)) => Err(anyhow!("{error:#}")),
            None => Err(anyhow!("it is not in the cache, and HF_HUB_OFFLINE is set")),
        }
    }

    fn resolve_once(&self, name: &str) -> Result<Option<&ResolvedRevision>> {
        if let Some(resolved) = self.resolved.get() {
            return Ok(Some(resolved));
        }
        let Some(resolved) = self.resolve(name)? else {
            return Ok(None);
        };
        Ok(Some(self.resolved.get_or_init(|| resolved)))
    }

    /// Learns the revision's commit by asking the hub about the file `name`, and falls back to the
    /// cache. `None` if the hub has no such file.
    fn resolve(&self, name: &str) -> Result<Option<ResolvedRevision>> {
        let retry_period = match self.cached_commit() {
            Some(_) => Duration::ZERO,
            None => RETRY_PERIOD,
        };
        let answer = self
            .client()
            .and_then(|client| client.look_up(&self.revision, name, retry_period));
        let error = match answer {
            Ok(None) => return Ok(None),
            Ok(Some(metadata)) => {
                return Ok(Some(ResolvedRevision {
                    commit: metadata.commit,
                    is_online: true,
                }));
            }
            Err(error) => error,
        };
        let Some(commit) = self.cached_commit() else {
            return Err(self.download_error(name, error));
        };
        if self.client.is_some() {
            tracing::warn!("using the cached copy of {}: {error:#}", self.id);
        }
        Ok(Some(ResolvedRevision {
            commit,
            is_online: false,
        }))
    }

    fn download_error(&self, name: &str, cause: anyhow::Error) -> anyhow::Error {
        anyhow!(
            "cannot download {name} of {id}: {cause:#}\n\
             There is no folder named {id} either. What to do:\n  \
             - if the model is private or gated, accept its terms and set HF_TOKEN\n  \
             - if the hub is blocked here, set HF_ENDPOINT to a mirror, or HTTPS_PROXY\n  \
             - or copy the checkpoint from elsewhere, and give its folder to --model or as \
             `checkpoint`",
            id = self.id
        )
    }
}
