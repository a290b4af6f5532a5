//! Packed weights on disk, a file for each program. A file is named by the hash of all that went
//! into it, and ends with a checksum. So a stale file is never found, and a damaged file is made
//! again.
//!
//! Processes may share the folder. A file appears by renaming and never changes, and its users hold
//! a shared lock on it.

mod eviction;
mod mapping;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use descant_backend::WeightCache;
use eviction::{PACKED, PARTIAL};
use mapping::HUGE_PAGE;
use plugin_api::{Error, Result};
use sha2::{Digest, Sha256};

use crate::arena::Region;
use crate::matmul::LAYOUT_VERSION;

const CHECKSUM_BYTES: usize = 4;
const READ_BUFFER_BYTES: usize = 256 << 10;

/// Fills the zeros of one part, given its index.
type Pack<'a> = &'a dyn Fn(usize, &mut [u8]) -> Result<()>;

/// How a file's bytes are read once it is loaded.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// All the bytes are read again and again, which is faster in huge pages.
    Streamed,
    /// A few rows of a table are read, so the other pages need never be in memory.
    Sparse,
}

/// Returns the parts that `pack` makes, end to end, from the file for `key`. The file is written
/// first if it is missing or damaged. `lens` holds the length of each part.
///
/// `None` means that the cache cannot be used, which costs only time or memory. Any error is
/// `pack`'s.
pub(crate) fn get_or_make(
    cache: &WeightCache,
    key: &str,
    lens: &[usize],
    access: Access,
    pack: Pack,
) -> Result<Option<Region>> {
    let path = path_of(cache, key);
    let len = lens.iter().sum();
    match File::open(&path).and_then(|file| load(file, len, access)) {
        Ok(region) => return Ok(Some(region)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
        Err(error) => {
            tracing::warn!(
                "packing the weights again: cannot use {}: {error}",
                path.display()
            );
            let _ = std::fs::remove_file(&path);
        }
    }
    let error =
        match store(cache, &path, lens, access, pack).and_then(|file| load(file, len, access)) {
            Ok(region) => return Ok(Some(region)),
            Err(error) => error,
        };
    // `store` wraps an error of `pack` in an I/O error.
    let error = match error.downcast::<Error>() {
        Ok(pack_error) => return Err(pack_error),
        Err(error) => error,
    };
    let mib = len >> 20;
    let folder = cache.folder.display();
    tracing::warn!(
        "{mib} MiB of weights are packed at every start: cannot keep them in {folder}: {error}; \
         set DESCANT_CACHE, or `server.weight_cache`"
    );
    Ok(None)
}

fn path_of(cache: &WeightCache, key: &str) -> PathBuf {
    let version = env!("CARGO_PKG_VERSION");
    let hash = Sha256::digest(format!("{version} {LAYOUT_VERSION} {key}"));
    let name: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    cache.folder.join(name).with_extension(PACKED)
}

/// Maps a file whose contents should be `len` bytes long, and verifies its checksum.
fn load(mut file: File, len: usize, access: Access) -> io::Result<Region> {
    if file.metadata()?.len() != (len + CHECKSUM_BYTES) as u64 {
        return Err(io::Error::other("it has the wrong length"));
    }
    // The lock and the time only guide eviction, and not every file system allows them.
    let _ = file.try_lock_shared();
    let _ = file.set_modified(SystemTime::now());
    let memory = match access {
        Access::Streamed => mapping::in_huge_pages(&file)?,
        Access::Sparse => mapping::on_demand(&file)?,
    };
    let checksum = match access {
        Access::Streamed => crc32fast::hash(&memory[..len]),
        Access::Sparse => checksum_by_reading(&mut file, len)?,
    };
    if checksum.to_le_bytes() != memory[len..] {
        return Err(io::Error::other("it is damaged"));
    }
    Ok(Region::of_file(memory, file).part(0..len))
}

/// The checksum of the first `len` bytes. Reading through a mapping would leave every page of it in
/// the process's memory.
fn checksum_by_reading(file: &mut File, len: usize) -> io::Result<u32> {
    let mut checksum = crc32fast::Hasher::new();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    file.rewind()?;
    for start in (0..len).step_by(buffer.len()) {
        let piece_len = buffer.len().min(len - start);
        file.read_exact(&mut buffer[..piece_len])?;
        checksum.update(&buffer[..piece_len]);
    }
    Ok(checksum.finalize())
}

/// Writes the parts and their checksum to a temporary file, and renames it to `path`.
fn store(
    cache: &WeightCache,
    path: &Path,
    lens: &[usize],
    access: Access,
    pack: Pack,
) -> io::Result<File> {
    std::fs::create_dir_all(&cache.folder)?;
    let mut file = tempfile::Builder::new()
        .suffix(&format!(".{PARTIAL}"))
        .tempfile_in(&cache.folder)?;
    let _ = file.as_file().try_lock_shared();
    let file_len = lens.iter().sum::<usize>() + CHECKSUM_BYTES;
    eviction::make_room(cache, file_len as u64)?;
    let mut pending = Vec::new();
    let mut checksum = crc32fast::Hasher::new();
    for (index, len) in lens.iter().enumerate() {
        let start = pending.len();
        pending.resize(start + len, 0);
        pack(index, &mut pending[start..]).map_err(io::Error::other)?;
        checksum.update(&pending[start..]);
        // The system keeps in huge pages only what is written in whole huge pages. A table is
        // written otherwise, since reading one of its rows would bring in a whole huge page.
        let ready = match access {
            Access::Streamed => pending.len() / HUGE_PAGE * HUGE_PAGE,
            Access::Sparse => pending.len(),
        };
        file.write_all(&pending[..ready])?;
        pending.drain(..ready);
    }
    pending.extend(checksum.finalize().to_le_bytes());
    file.write_all(&pending)?;
    file.persist(path).map_err(|error| error.error)
}
