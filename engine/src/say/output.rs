//! The audio file that `say` writes.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use descant_audio::{Encoder, Format};

use super::pending_file::PendingFile;

/// An output that is known to be writable. It is opened before the model loads, when the sample
/// rate is not yet known.
pub struct Destination {
    format: Format,
    file: PendingFile,
}

/// An audio file that is being encoded.
pub struct Output {
    encoder: Encoder,
    file: PendingFile,
}

impl Destination {
    /// Opens `path`. With no `format`, the path's extension decides, and no extension means WAV.
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let format = match format {
            Some(format) => format,
            None => format_of(path)?,
        };
        ensure!(
            path != "-" || !io::stdout().is_terminal(),
            "standard output is a terminal; pipe it, or give -o a file"
        );
        Ok(Self {
            format,
            file: PendingFile::open(path)?,
        })
    }

    /// Whether the output is a regular file, and not standard output, a pipe or a device.
    pub fn is_regular_file(&self) -> bool {
        self.file.is_regular_file()
    }

    /// Starts to encode samples at `model_rate`, resampled to `output_rate` if there is one.
    pub fn start(self, model_rate: u32, output_rate: Option<u32>) -> Result<Output> {
        let encoder = Encoder::file(self.format, model_rate, output_rate)
            .map_err(|problem| anyhow!("--sample-rate {problem}"))?;
        Ok(Output {
            encoder,
            file: self.file,
        })
    }
}

fn format_of(path: &Path) -> Result<Format> {
    let extension = path.extension().unwrap_or("wav".as_ref()).to_string_lossy();
    Format::of_extension(&extension).with_context(|| {
        let known = Format::NAMES.join(", .");
        format!("cannot write .{extension} files, only .{known}")
    })
}

impl Output {
    /// Encodes the next samples.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let bytes = self.encoder.push(samples).map_err(Error::msg)?;
        self.file.append(&bytes)
    }

    /// Ends the stream, completes its header, and puts the file in its place.
    pub fn commit(mut self) -> Result<()> {
        let ending = self.encoder.finish().map_err(Error::msg)?;
        self.file.append(&ending.tail)?;
        self.file.overwrite_start(&ending.head)?;
        self.file.commit()
    }
}
