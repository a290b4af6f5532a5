//! Keeps the cache within its limit, and from filling the disk.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use descant_backend::WeightCache;

/// The extension of a finished file.
pub(crate) const PACKED: &str = "packed";
/// The extension of a file that is being written.
pub(crate) const PARTIAL: &str = "partial";
/// What a new file must leave free on its disk.
const SPARE_BYTES: u64 = 1 << 30;

/// A finished file that no process is using. The order is that of last use.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnusedFile {
    last_used: SystemTime,
    len: u64,
    path: PathBuf,
}

/// What the cache's folder holds.
#[derive(Default)]
struct Contents {
    total_bytes: u64,
    unused: Vec<UnusedFile>,
}

/// Removes what killed processes have left, and then the least recently used files, until `len`
/// more bytes fit. Files that are in use stay, so a deployment that is larger than the cache does
/// not evict its own weights.
pub(crate) fn make_room(cache: &WeightCache, len: u64) -> io::Result<()> {
    let Contents {
        total_bytes,
        mut unused,
    } = clean_and_list(&cache.folder)?;
    let over_limit = (total_bytes + len).saturating_sub(cache.limit as u64);
    let over_disk = (len + SPARE_BYTES).saturating_sub(free_bytes(&cache.folder));
    let removable: u64 = unused.iter().map(|file| file.len).sum();
    if over_limit > removable {
        let mib = cache.limit >> 20;
        return Err(io::Error::other(format!(
            "the cache is limited to {mib} MiB"
        )));
    }
    if over_disk > removable {
        return Err(io::Error::other("the disk is nearly full"));
    }

    unused.sort();
    let mut excess = over_limit.max(over_disk);
    for file in unused {
        if excess == 0 {
            break;
        }
        // Another process may have removed the file first.
        if let Err(error) = std::fs::remove_file(&file.path)
            && file.path.exists()
        {
            return Err(error);
        }
        excess = excess.saturating_sub(file.len);
    }
    Ok(())
}

/// Removes abandoned partial files, and counts the cache's other files.
fn clean_and_list(folder: &Path) -> io::Result<Contents> {
    let mut contents = Contents::default();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let extension = path.extension().unwrap_or_default();
        let is_packed = extension == PACKED;
        let is_partial = extension == PARTIAL;
        // Another process may have removed the file since it was listed.
        let Ok(metadata) = path.metadata() else {
            continue;
        };
        if !metadata.is_file() || !(is_packed || is_partial) {
            continue;
        }
        let len = metadata.len();
        let is_in_use = is_locked(&path);
        // The writer of an empty partial file may be about to lock it.
        let is_abandoned = is_partial && !is_in_use && len > 0;
        if is_abandoned && std::fs::remove_file(&path).is_ok() {
            continue;
        }
        contents.total_bytes += len;
        if is_packed && !is_in_use {
            contents.unused.push(UnusedFile {
                last_used: metadata.modified()?,
                len,
                path,
            });
        }
    }
    Ok(contents)
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> u64 {
    u64::MAX
}
