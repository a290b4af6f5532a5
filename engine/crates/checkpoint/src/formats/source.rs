//! An open file that tensors are read from.
//!
//! Tensors are copied, not mapped. A mapping would show whatever is later written over the file,
//! and would end the process if the file were cut short.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;

use super::stamp::{FileStamp, is_rewritten};

/// Clones share one file handle.
#[derive(Clone)]
pub(super) struct Source {
    file: Arc<Mutex<File>>,
    metadata_at_open: Arc<Metadata>,
    pub stamp: Arc<FileStamp>,
    /// The file's size in bytes when it was opened.
    pub len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would block.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self {
            file: Arc::new(Mutex::new(file)),
            stamp: Arc::new(FileStamp::new(path, &metadata)),
            len: metadata.len(),
            metadata_at_open: Arc::new(metadata),
        })
    }

    /// Maps the file for indexing, which touches only a few scattered pages. Drop the mapping as
    /// soon as the index is made.
    #[allow(unsafe_code)]
    pub fn map_for_index(&self) -> Result<Mmap> {
        let file = self.file.lock();
        let len = usize::try_from(self.len)?;
        // SAFETY: the file must not change while it is mapped. The mapping lasts only while the
        // index is made, just after the file is opened.
        let mapping = unsafe { MmapOptions::new().len(len).map(&*file) }?;
        Ok(mapping)
    }

    /// Copies bytes out of the file. Fails if the file has been written to since it was opened.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} of {} bytes",
            self.len
        );
        let mut file = self.file.lock();
        let mut bytes = vec![0; usize::try_from(range.end - range.start)?];
        file.seek(SeekFrom::Start(range.start))?;
        let outcome = file.read_exact(&mut bytes);
        // A change explains a failed read better than the read's own error, so it is checked first.
        ensure!(
            !is_rewritten(&self.metadata_at_open, &file.metadata()?),
            "its file has changed since the model was checked; reload the server with SIGHUP"
        );
        outcome?;
        Ok(bytes)
    }
}
