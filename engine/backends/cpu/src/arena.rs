//! Memory for packed weights, in huge pages where the system has them. Each frame streams through
//! all the weights, and with small pages the TLB misses cost a quarter of the bandwidth.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut, MmapRaw};
use plugin_api::{Error, Result};

use crate::isa::CACHE_LINE;

/// The bytes that are mapped at a time. Only the part that is handed out is ever resident.
const CHUNK_BYTES: usize = 256 << 20;

/// A bump allocator. A chunk is freed when its last [`Region`] is dropped.
#[derive(Default)]
pub(crate) struct Arena {
    /// The current chunk, and how much of it is used.
    current: Option<(Arc<Chunk>, usize)>,
}

struct Chunk {
    memory: MmapRaw,
    /// The cache's file that the bytes came from. The file's lock marks it as in use.
    _source: Option<File>,
}

/// Bytes that no longer change.
#[derive(Clone)]
pub(crate) struct Region {
    chunk: Arc<Chunk>,
    offset: usize,
    len: usize,
}

impl Arena {
    /// Makes a region of `len` bytes. `fill` gets them as zeros, aligned to a cache line.
    pub(crate) fn allocate(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Region> {
        let (chunk, offset) = match self.current.take() {
            Some((chunk, used)) if used + len <= chunk.memory.len() => (chunk, used),
            _ => {
                let memory = huge_pages(len.max(CHUNK_BYTES)).map_err(|error| {
                    Error::failed(format!("no memory for the weights: {error}"))
                })?;
                let chunk = Chunk {
                    memory: memory.into(),
                    _source: None,
                };
                (Arc::new(chunk), 0)
            }
        };
        self.current = Some((chunk.clone(), (offset + len).next_multiple_of(CACHE_LINE)));
        // SAFETY: the range is inside the chunk, and no region has it yet.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(chunk.memory.as_mut_ptr().add(offset), len) };
        fill(bytes);
        Ok(Region { chunk, offset, len })
    }
}

/// Maps `len` zeros, and asks the system for huge pages.
pub(crate) fn huge_pages(len: usize) -> std::io::Result<MmapMut> {
    let memory = MmapMut::map_anon(len)?;
    // This is only advice: the memory works in small pages too.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

impl Region {
    /// Wraps the contents of a file, and keeps the file open.
    pub(crate) fn of_file(memory: Mmap, source: File) -> Self {
        Self {
            len: memory.len(),
            offset: 0,
            chunk: Arc::new(Chunk {
                memory: memory.into(),
                _source: Some(source),
            }),
        }
    }

    /// Some of the bytes, with no copy. Panics if the range is outside the region.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self {
            len: self.bytes()[range.clone()].len(),
            offset: self.offset + range.start,
            chunk: self.chunk.clone(),
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the range is inside the chunk, which the region keeps mapped, and nothing writes
        // to it.
        unsafe { std::slice::from_raw_parts(self.chunk.memory.as_ptr().add(self.offset), self.len) }
    }
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
