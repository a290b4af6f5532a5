//! Packed weights on disk, a file for each program. A file is named by the hash of all that went into it, and ends with
//! a checksum. So one that is stale is never found, and one that is damaged is made again.
//!
//! Processes may share the folder. A file appears by renaming and never changes, and its users hold a shared lock on it.

mod mapping;
mod room;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;
use std::time::SystemTime;

use descant_backend::WeightCache;
use plugin_api::Result;
use sha2::{Digest, Sha256};

use crate::arena::Block;
use crate::matmul::LAYOUT_VERSION;

const WHOLE: &str = "packed";
const PARTIAL: &str = "partial";
const CHECKSUM_BYTES: usize = 4;
const HUGE_PAGE: usize = 2 << 20;

/// Fills the zeros of one part, given its index.
type Pack<'a> = &'a dyn Fn(usize, &mut [u8]) -> Result<()>;

/// How a file's bytes are read once it is loaded.
#[derive(Clone, Copy)]
pub enum Access {
    /// All of them, again and again, which is faster in huge pages.
    Streamed,
    /// A few rows of a table, so the other pages need never be in memory.
    Sparse,
}

/// The parts, end to end. `None` if the cache cannot give them, which costs only time or memory. The outer error is
/// `pack`'s.
pub fn get_or_make(
    cache: &WeightCache,
    key: &str,
    lens: &[usize],
    access: Access,
    pack: Pack,
) -> Result<Option<Block>> {
    let hash = Sha256::digest(format!(
        "{} {LAYOUT_VERSION} {key}",
        env!("CARGO_PKG_VERSION")
    ));
    let path = cache
        .folder
        .join(String::from_iter(
            hash.iter().map(|byte| format!("{byte:02x}")),
        ))
        .with_extension(WHOLE);
    let len = lens.iter().sum();
    match File::open(&path).and_then(|file| load(file, len, access)) {
        Ok(block) => return Ok(Some(block)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
        Err(error) => {
            tracing::warn!(
                "packing the weights again: cannot use {}: {error}",
                path.display()
            );
            let _ = std::fs::remove_file(&path);
        }
    }
    match store(cache, &path, lens, access, pack)
        .and_then(|file| load(file, len, access))
        .map_err(io::Error::downcast)
    {
        Ok(block) => Ok(Some(block)),
        Err(Ok(of_the_weights)) => Err(of_the_weights),
        Err(Err(error)) => {
            let (mib, folder) = (len >> 20, cache.folder.display());
            tracing::warn!(
                "{mib} MiB of weights are packed at every start: cannot keep them in {folder}: {error}; \
                 set DESCANT_CACHE, or `server.weight_cache`"
            );
            Ok(None)
        }
    }
}

fn load(mut file: File, len: usize, access: Access) -> io::Result<Block> {
    if file.metadata()?.len() != (len + CHECKSUM_BYTES) as u64 {
        return Err(io::Error::other("it has the wrong length"));
    }
    // Both only guide what is evicted, and not every file system allows them.
    let _ = (file.try_lock_shared(), file.set_modified(SystemTime::now()));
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
    Ok(Block::of_file(memory, file).part(0..len))
}

/// Reading through a mapping would leave every page of it in the process's memory.
fn checksum_by_reading(file: &mut File, len: usize) -> io::Result<u32> {
    let mut checksum = crc32fast::Hasher::new();
    let mut buffer = vec![0; 1 << 18];
    file.rewind()?;
    for start in (0..len).step_by(buffer.len()) {
        let piece_len = buffer.len().min(len - start);
        file.read_exact(&mut buffer[..piece_len])?;
        checksum.update(&buffer[..piece_len]);
    }
    Ok(checksum.finalize())
}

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
    room::make(cache, (lens.iter().sum::<usize>() + CHECKSUM_BYTES) as u64)?;
    let (mut pending, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
    for (index, len) in lens.iter().enumerate() {
        let start = pending.len();
        pending.resize(start + len, 0);
        pack(index, &mut pending[start..]).map_err(io::Error::other)?;
        checksum.update(&pending[start..]);
        // The system keeps in huge pages only what is written in whole ones. One row of a table would bring in a whole one.
        let whole = match access {
            Access::Streamed => pending.len() / HUGE_PAGE * HUGE_PAGE,
            Access::Sparse => pending.len(),
        };
        file.write_all(&pending[..whole])?;
        pending.drain(..whole);
    }
    pending.extend(checksum.finalize().to_le_bytes());
    file.write_all(&pending)?;
    file.persist(path).map_err(|error| error.error)
}
