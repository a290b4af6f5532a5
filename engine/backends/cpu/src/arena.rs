//! Memory for packed weights, in huge pages where the system has them: a frame streams through all of it, and with
//! small pages the TLB misses cost a quarter of the bandwidth.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use memmap2::{Mmap, MmapMut, MmapRaw};
use plugin_api::{Error, Result};

/// Only the part that is handed out is ever resident.
const CHUNK_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

#[derive(Default)]
pub struct Arena {
    /// The current chunk, and how much of it is used.
    current: Option<(Arc<Chunk>, usize)>,
}

struct Chunk {
    memory: MmapRaw,
    /// The cache's file that the bytes came from. Its lock marks it as in use.
    _source: Option<File>,
}

/// Bytes that no longer change.
#[derive(Clone)]
pub struct Block {
    chunk: Arc<Chunk>,
    offset: usize,
    len: usize,
}

impl Arena {
    /// `fill` gets zeros, aligned to a cache line.
    pub fn allocate(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Block> {
        let (chunk, offset) = match self.current.take() {
            Some((chunk, used)) if used + len <= chunk.memory.len() => (chunk, used),
            _ => {
                let memory = huge_pages(len.max(CHUNK_BYTES)).map_err(|error| {
                    Error::failed(format!("no memory for the weights: {error}"))
                })?;
                (
                    Arc::new(Chunk {
                        memory: memory.into(),
                        _source: None,
                    }),
                    0,
                )
            }
        };
        self.current = Some((chunk.clone(), (offset + len).next_multiple_of(ALIGNMENT)));
        // SAFETY: the range is inside the chunk, and no block has it yet.
        fill(unsafe { std::slice::from_raw_parts_mut(chunk.memory.as_mut_ptr().add(offset), len) });
        Ok(Block { chunk, offset, len })
    }
}

pub fn huge_pages(len: usize) -> std::io::Result<MmapMut> {
    let memory = MmapMut::map_anon(len)?;
    // Only advice: the memory works without it.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

impl Block {
    pub fn of_file(memory: Mmap, source: File) -> Self {
        Self {
            len: memory.len(),
            offset: 0,
            chunk: Arc::new(Chunk {
                memory: memory.into(),
                _source: Some(source),
            }),
        }
    }

    pub fn part(&self, range: Range<usize>) -> Self {
        Self {
            len: self.bytes()[range.clone()].len(),
            offset: self.offset + range.start,
            chunk: self.chunk.clone(),
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is inside the chunk, which the block keeps mapped, and nothing writes to it.
        unsafe { std::slice::from_raw_parts(self.chunk.memory.as_ptr().add(self.offset), self.len) }
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
