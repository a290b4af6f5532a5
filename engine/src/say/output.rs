//! The audio file that `say` writes.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};
use descant_audio::{Encoder, Format};

use super::draft::Draft;

/// A place that can be written, before the model's sample rate is known.
pub struct Destination {
    format: Format,
    draft: Draft,
}

pub struct Output {
    encoder: Encoder,
    draft: Draft,
}

impl Destination {
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        let extension = path
            .extension()
            .map_or("wav".into(), |extension| extension.to_string_lossy());
        let format = format.or(Format::of_extension(&extension));
        let format = format.with_context(|| {
            format!(
                "cannot write .{extension} files, only .{}",
                Format::NAMES.join(", .")
            )
        })?;
        ensure!(
            path != "-" || !io::stdout().is_terminal(),
            "standard output is a terminal; pipe it, or give -o a file"
        );
        Ok(Self {
            format,
            draft: Draft::open(path)?,
        })
    }

    /// It is not a pipe or a device.
    pub fn is_file(&self) -> bool {
        self.draft.replaces_a_file()
    }

    pub fn start(self, rate: u32, asked_rate: Option<u32>) -> Result<Output> {
        let encoder = Encoder::file(self.format, rate, asked_rate)
            .map_err(|problem| anyhow!("--sample-rate {problem}"))?;
        Ok(Output {
            encoder,
            draft: self.draft,
        })
    }
}

impl Output {
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.draft
            .append(&self.encoder.push(samples).map_err(Error::msg)?)
    }

    pub fn commit(mut self) -> Result<()> {
        let ending = self.encoder.finish().map_err(Error::msg)?;
        self.draft.append(&ending.tail)?;
        self.draft.overwrite_start(&ending.head)?;
        self.draft.commit()
    }
}
