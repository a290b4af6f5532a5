//! A file that reaches its path only when it is whole, so a failure leaves an old file as it was.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

/// The longest chain of symbolic links that is followed, which is Linux's own limit.
const MAX_SYMLINKS: usize = 40;

/// Output that is kept in a temporary file until [`PendingFile::commit`].
pub struct PendingFile {
    /// The path as the user gave it.
    path: PathBuf,
    storage: Storage,
}

enum Storage {
    /// Takes the place and the permissions of the file that the path leads to.
    Replacement(AtomicWriteFile),
    /// Is copied to standard output, a pipe or a device.
    Spool(File),
}

impl Storage {
    fn open(path: &Path) -> io::Result<Self> {
        let Some(target) = regular_file(path) else {
            return Ok(Self::Spool(tempfile::tempfile()?));
        };
        // Renaming over the target would ignore that it is read-only, or that it is a folder.
        if target.exists() {
            File::options().append(true).open(&target)?;
        }
        Ok(Self::Replacement(AtomicWriteFile::open(target)?))
    }

    fn commit(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Replacement(file) => file.commit(),
            Self::Spool(mut file) if path == "-" => copy(&mut file, io::stdout()),
            Self::Spool(mut file) => copy(&mut file, File::create(path)?),
        }
    }
}

impl PendingFile {
    /// Starts an empty file for `path`, where `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            storage: Storage::open(path).with_context(|| cannot_write(path))?,
            path: path.into(),
        })
    }

    /// Whether the path is a regular file, and not standard output, a pipe or a device.
    pub fn is_regular_file(&self) -> bool {
        matches!(self.storage, Storage::Replacement(_))
    }

    /// Writes `bytes` after what has been written so far.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file()
            .write_all(bytes)
            .with_context(|| cannot_write(&self.path))
    }

    /// Writes `bytes` over the start of the file. Nothing may be appended afterwards.
    pub fn overwrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file()
            .rewind()
            .with_context(|| cannot_write(&self.path))?;
        self.append(bytes)
    }

    /// Moves or copies the finished contents to the path.
    pub fn commit(self) -> Result<()> {
        self.storage
            .commit(&self.path)
            .with_context(|| cannot_write(&self.path))
    }

    fn file(&mut self) -> &mut File {
        match &mut self.storage {
            Storage::Replacement(file) => file.as_file_mut(),
            Storage::Spool(file) => file,
        }
    }
}

fn copy(file: &mut File, mut destination: impl Write) -> io::Result<()> {
    file.rewind()?;
    io::copy(file, &mut destination)?;
    destination.flush()
}

/// The file that `path` leads to, which need not exist yet. `None` for standard output, a pipe or a
/// device.
fn regular_file(path: &Path) -> Option<PathBuf> {
    let is_special = path
        .metadata()
        .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    if path == "-" || is_special {
        return None;
    }
    let mut target = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        let Ok(next) = fs::read_link(&target) else {
            return Some(target);
        };
        // A link in these folders stands for a file that the caller holds open, like `/dev/stdout`.
        if target.starts_with("/proc") || target.starts_with("/dev/fd") {
            return None;
        }
        target = target.with_file_name(next);
    }
    None
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
