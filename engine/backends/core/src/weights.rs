//! Where a backend gets weights from, and where it may keep them once they are packed.

use std::ops::Range;
use std::path::PathBuf;

use plugin_api::{Result, WeightId};

use crate::Tensor;

/// The source of one model's weights.
pub trait Weights {
    /// Reads or computes a whole weight.
    fn get(&self, id: WeightId) -> Result<Tensor>;

    /// Part of the first axis of a weight that is read straight from a file. `None` for any other
    /// weight.
    fn stored_rows(&self, _id: WeightId, _rows: Range<usize>) -> Option<Result<Tensor>> {
        None
    }

    /// A key that two weights, of any models, share only if their values are equal. `None` if no
    /// such key is known.
    fn identity(&self, _id: WeightId) -> Option<String> {
        None
    }

    /// Where weights that have an identity may be kept once they are packed.
    fn cache(&self) -> Option<&WeightCache> {
        None
    }
}

/// A folder of packed weights, which other processes may share.
pub struct WeightCache {
    /// The folder, which need not exist yet.
    pub folder: PathBuf,
    /// The most bytes that the folder's files may take.
    pub limit: usize,
}

/// The folder for what can be made again: packed weights and compiled kernels.
pub fn cache_folder() -> Option<PathBuf> {
    if let Some(folder) = path_from_environment("DESCANT_CACHE") {
        return Some(folder);
    }
    let user_caches = match path_from_environment("XDG_CACHE_HOME") {
        Some(folder) => folder,
        None => std::env::home_dir()?.join(".cache"),
    };
    Some(user_caches.join("descant"))
}

/// A variable that is empty counts as unset.
fn path_from_environment(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
