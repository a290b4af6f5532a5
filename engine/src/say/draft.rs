//! A file that reaches its place only when it is whole, so a failure leaves an old one as it was.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

/// Linux's own limit.
const MOST_LINKS: usize = 40;

pub struct Draft {
    /// As the user gave it.
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    /// It takes the place and the permissions of the file that the path leads to.
    Replacement(AtomicWriteFile),
    /// It is copied to standard output, a pipe or a device.
    Spool(File),
}

impl Draft {
    /// `-` is standard output.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || match plain_file(path) {
            Some(target) => {
                // Renaming over a file would ignore that it is read-only, or that it is a folder.
                if target.exists() {
                    File::options().append(true).open(&target)?;
                }
                AtomicWriteFile::open(target).map(Contents::Replacement)
            }
            None => tempfile::tempfile().map(Contents::Spool),
        };
        Ok(Self {
            contents: open().with_context(|| cannot_write(path))?,
            path: path.into(),
        })
    }

    pub fn replaces_a_file(&self) -> bool {
        matches!(self.contents, Contents::Replacement(_))
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file()
            .write_all(bytes)
            .with_context(|| cannot_write(&self.path))
    }

    /// Nothing may be appended afterwards.
    pub fn overwrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.file()
            .rewind()
            .with_context(|| cannot_write(&self.path))?;
        self.append(bytes)
    }

    pub fn commit(self) -> Result<()> {
        let commit = || match self.contents {
            Contents::Replacement(file) => file.commit(),
            Contents::Spool(mut file) if self.path == Path::new("-") => {
                copy(&mut file, io::stdout())
            }
            Contents::Spool(mut file) => copy(&mut file, File::create(&self.path)?),
        };
        commit().with_context(|| cannot_write(&self.path))
    }

    fn file(&mut self) -> &mut File {
        match &mut self.contents {
            Contents::Replacement(file) => file.as_file_mut(),
            Contents::Spool(file) => file,
        }
    }
}

fn copy(file: &mut File, mut destination: impl Write) -> io::Result<()> {
    file.rewind()?;
    io::copy(file, &mut destination)?;
    destination.flush()
}

/// The file that `path` leads to, which need not exist yet. `None` for standard output, a pipe or a device.
fn plain_file(path: &Path) -> Option<PathBuf> {
    if path == "-"
        || path
            .metadata()
            .is_ok_and(|about| !about.is_file() && !about.is_dir())
    {
        return None;
    }
    let mut target = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&target) else {
            return Some(target);
        };
        // Such a link stands for a file that the caller holds open, as `/dev/stdout` does.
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
