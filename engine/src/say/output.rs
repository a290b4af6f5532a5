//! Where `say` writes. Nothing reaches it until all the audio is made, so a failure leaves an old file as it was.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek, Write};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use descant_sound::{Encoder, Format};

pub struct Output<'a> {
    path: &'a Path,
    format: Format,
    /// The file has no name, so nothing is left of it if the process is killed.
    draft: Option<(Encoder, File)>,
}

pub fn check_writable(path: &Path) -> Result<()> {
    let probe = match fs::symlink_metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => File::options().append(true).open(path).map(drop),
        // Opening and closing a pipe would end its reader.
        Ok(_) => Ok(()),
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
    };
    probe.with_context(|| format!("cannot write {}", path.display()))
}

impl<'a> Output<'a> {
    pub fn check(path: &'a Path, format: Option<Format>) -> Result<Self> {
        let extension = path.extension().map_or("wav".into(), |extension| extension.to_string_lossy());
        let format = format.or(Format::of_extension(&extension));
        let format =
            format.with_context(|| format!("cannot write .{extension} files, only .{}", Format::NAMES.join(", .")))?;
        if path == "-" {
            ensure!(!io::stdout().is_terminal(), "standard output is a terminal; pipe it, or give -o a file");
        } else {
            check_writable(path)?;
        }
        Ok(Self { path, format, draft: None })
    }

    /// Unless it is a pipe or a device.
    pub fn file(&self) -> Option<&'a Path> {
        let is_plain = fs::symlink_metadata(self.path).map_or(true, |found| found.is_file());
        Some(self.path).filter(|path| *path != "-" && is_plain)
    }

    fn folder(&self) -> Option<&Path> {
        self.file()?.parent().map(|folder| if folder == "" { Path::new(".") } else { folder })
    }

    pub fn start(&mut self, rate: u32, asked_rate: Option<u32>) -> Result<()> {
        let encoder =
            Encoder::file(self.format, rate, asked_rate).map_err(|problem| anyhow!("--sample-rate {problem}"))?;
        let beside = self.folder().and_then(|folder| tempfile::tempfile_in(folder).ok());
        self.draft =
            Some((encoder, beside.map_or_else(tempfile::tempfile, Ok).context("cannot make a temporary file")?));
        Ok(())
    }

    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let (encoder, draft) = self.draft.as_mut().context("the output has not started")?;
        draft
            .write_all(&encoder.push(samples).map_err(Error::msg)?)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(mut self) -> Result<()> {
        let (encoder, mut draft) = self.draft.take().context("the output has not started")?;
        let ending = encoder.finish().map_err(Error::msg)?;
        let mut deliver = || -> io::Result<()> {
            draft.write_all(&ending.tail)?;
            draft.rewind().and_then(|()| draft.write_all(&ending.head)).and_then(|()| draft.rewind())?;
            if self.path == "-" {
                return io::copy(&mut draft, &mut io::stdout()).and_then(|_| io::stdout().flush());
            }
            let new = |folder| tempfile::Builder::new().make_in(folder, |path| File::create_new(path)).ok();
            match self.folder().and_then(new) {
                Some(mut file) => {
                    io::copy(&mut draft, file.as_file_mut()).and_then(|_| Ok(file.persist(self.path).map(drop)?))
                }
                None => io::copy(&mut draft, &mut File::create(self.path)?).map(drop),
            }
        };
        deliver().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
