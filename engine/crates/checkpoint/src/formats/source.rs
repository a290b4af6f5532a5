//! An open file that tensors are read from. They are copied, since a mapping would show whatever is later written over
//! the file, and would end the process if the file were cut short.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use memmap2::{Mmap, MmapOptions};

use crate::formats::FileStamp;
use crate::formats::stamp::is_rewritten;

#[derive(Clone)]
pub struct Source {
    file: Arc<Mutex<File>>,
    when_opened: Arc<Metadata>,
    pub stamp: Arc<FileStamp>,
    pub len: u64,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would block.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let file = File::open(path)?;
        let about = file.metadata()?;
        Ok(Self {
            file: Arc::new(file.into()),
            stamp: FileStamp::new(path, &about).into(),
            len: about.len(),
            when_opened: about.into(),
        })
    }

    /// For indexing, which touches a few scattered pages. The mapping must be dropped as soon as that is done.
    pub fn map_for_index(&self) -> Result<Mmap> {
        let file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let len = usize::try_from(self.len)?;
        #[allow(unsafe_code)]
        // SAFETY: the mapping lasts only while the index is made, just after the file is opened.
        Ok(unsafe { MmapOptions::new().len(len).map(&*file) }?)
    }

    /// Fails if the file is no longer as it was indexed.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} of {} bytes",
            self.len
        );
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = vec![0; usize::try_from(range.end - range.start)?];
        file.seek(SeekFrom::Start(range.start))?;
        let outcome = file.read_exact(&mut bytes);
        ensure!(
            !is_rewritten(&self.when_opened, &file.metadata()?),
            "its file has changed since the model was checked; reload the server with SIGHUP"
        );
        outcome?;
        Ok(bytes)
    }
}
