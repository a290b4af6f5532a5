//! Whether a load may use the hub, and whether the hub failed it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::repo::Repo;
use super::settings::Settings;

/// How one attempt to load a model uses the hub. By default, files are downloaded.
///
/// A checkpoint shares its `HubAccess` with the checkpoints that it mounts.
#[derive(Clone, Default)]
pub struct HubAccess {
    is_cache_only: bool,
    has_failed: Arc<AtomicBool>,
}

impl HubAccess {
    /// Uses only the files that are already cached, and never the network.
    pub fn cache_only() -> Self {
        Self {
            is_cache_only: true,
            ..Self::default()
        }
    }

    /// Whether some file could not be fetched.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn record_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// `None` if `name` is not a hub id.
    pub(crate) fn repo(&self, name: &str) -> Option<Repo> {
        let mut settings = Settings::from_env();
        settings.offline |= self.is_cache_only;
        Repo::new(name, &settings)
    }
}

/// Whether `name` has the form `owner/model` or `owner/model@revision`. The hub is not asked.
pub fn is_hub_id(name: &str) -> bool {
    HubAccess::cache_only().repo(name).is_some()
}
