//! Keeps the cache within its limit, and from filling the disk.

use std::fs::File;
use std::io;
use std::path::Path;

use descant_backend::WeightCache;

use super::{PARTIAL, WHOLE};

/// What a new file must leave free on its disk.
const SPARE_BYTES: u64 = 1 << 30;

/// Removes what a killed process has left, and then the files that were used longest ago, until `len` more bytes fit.
/// Files that are in use stay, so a deployment that is larger than the cache does not evict its own.
pub fn make(cache: &WeightCache, len: u64) -> io::Result<()> {
    let (mut held, mut unused) = (0, Vec::new());
    for entry in std::fs::read_dir(&cache.folder)? {
        let path = entry?.path();
        let is = |kind| path.extension().is_some_and(|extension| extension == kind);
        // Another process may have removed it meanwhile.
        let Some(about) = path
            .metadata()
            .ok()
            .filter(|about| about.is_file() && (is(WHOLE) || is(PARTIAL)))
        else {
            continue;
        };
        let is_in_use = File::open(&path)
            .is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)));
        // An empty one may be about to be locked.
        if is(PARTIAL) && !is_in_use && about.len() > 0 && std::fs::remove_file(&path).is_ok() {
            continue;
        }
        held += about.len();
        if is(WHOLE) && !is_in_use {
            unused.push((about.modified()?, about.len(), path));
        }
    }
    let over_limit = (held + len).saturating_sub(cache.limit as u64);
    let over_disk = (len + SPARE_BYTES).saturating_sub(free_bytes(&cache.folder));
    let removable: u64 = unused.iter().map(|(_, len, _)| len).sum();
    if over_limit > removable {
        return Err(io::Error::other(format!(
            "the cache is limited to {} MiB",
            cache.limit >> 20
        )));
    }
    if over_disk > removable {
        return Err(io::Error::other("the disk is nearly full"));
    }
    unused.sort();
    let mut excess = over_limit.max(over_disk);
    for (_, len, path) in unused {
        if excess > 0 {
            std::fs::remove_file(&path)
                .or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
            excess = excess.saturating_sub(len);
        }
    }
    Ok(())
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> u64 {
    u64::MAX
}
