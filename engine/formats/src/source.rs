//! An open file that tensors are mapped from.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use memmap2::{Mmap, MmapOptions};

use crate::Stamp;

#[derive(Clone)]
pub struct Source {
    file: Arc<File>,
    pub stamp: Arc<Stamp>,
    pub len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would block.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let file = File::open(path)?;
        let about = file.metadata()?;
        Ok(Self { file: Arc::new(file), stamp: Stamp::new(path, &about).into(), len: about.len() })
    }

    pub fn map(&self, range: Range<u64>) -> Result<Mmap> {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} of {} bytes", self.len);
        let len = usize::try_from(range.end - range.start)?;
        #[allow(unsafe_code)]
        // SAFETY: the range is inside the file. The docs forbid rewriting a checkpoint in place while it is served.
        Ok(unsafe { MmapOptions::new().offset(range.start).len(len).map(&*self.file) }?)
    }
}
