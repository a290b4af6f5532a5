//! Memory for packed weights, in huge pages where the system has them: a frame streams through all of it, and with
//! small pages the TLB misses cost a good part of the bandwidth.

#![allow(unsafe_code)]

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use plugin_api::{Error, Result};

/// Only the part that is handed out is ever resident.
const CHUNK_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub struct Arena {
    /// The current chunk, and how much of it is used.
    current: Option<(Arc<MmapRaw>, usize)>,
}

/// Zeroed bytes, aligned to a cache line, that no other block shares.
pub struct Block {
    chunk: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl Arena {
    pub fn allocate(&mut self, len: usize) -> Result<Block> {
        let (chunk, offset) = match self.current.take() {
            Some((chunk, used)) if used + len <= chunk.len() => (chunk, used),
            _ => (Arc::new(map(len.max(CHUNK_BYTES))?), 0),
        };
        self.current = Some((chunk.clone(), (offset + len).next_multiple_of(ALIGNMENT)));
        Ok(Block { chunk, offset, len })
    }
}

fn map(len: usize) -> Result<MmapRaw> {
    let chunk = MmapMut::map_anon(len).map_err(|error| Error::failed(format!("no memory for the weights: {error}")))?;
    // Only advice: the memory works without it.
    #[cfg(target_os = "linux")]
    let _ = chunk.advise(memmap2::Advice::HugePage);
    Ok(chunk.into())
}

impl Block {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is inside the chunk, which the block keeps mapped, and belongs to this block alone.
        unsafe { std::slice::from_raw_parts(self.chunk.as_ptr().add(self.offset), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the block is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.chunk.as_mut_ptr().add(self.offset), self.len) }
    }
}
