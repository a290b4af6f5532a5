//! `engine say`.

use std::fs::{self, File};
use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use descant_media::text;
use descant_media::wav::{Format, pcm16};
use descant_runtime::{Engine, Event, Speech};
use plugin_api::FinishReason;

use crate::flags::{Deployment, FieldFlags};

#[derive(Args)]
pub struct Say {
    /// The text. Left out, or -, it is read from standard input
    text: Option<String>,
    /// Read the text from this file
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// A .wav or .pcm file, or - for WAV on standard output
    #[arg(short, long, default_value = "out.wav")]
    output: PathBuf,
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    deployment: Deployment,
}

impl Say {
    /// What can be refused is refused before the model loads, and the output is written only on success.
    pub fn run(self) -> Result<()> {
        let text = self.read_text()?;
        let output = Output::check(&self.output)?;
        let engine = Engine::load(&self.deployment.read_first(&self.fields)?, &crate::parts::parts())?;
        let model = &engine.models()[0];
        let mut speech = Speech { text, ..Speech::default() };
        self.fields.apply(model, &mut speech)?;

        let (mut reply, mut pcm, rate) = (model.speak(speech)?, Vec::new(), model.offer().sample_rate);
        let seconds = |pcm: &[u8]| pcm.len() as f32 / 2.0 / rate as f32;
        let finish = loop {
            match reply.wait()? {
                Event::Audio(samples) => pcm.extend(pcm16(&samples)),
                Event::Text(_) => {}
                Event::Done(finish) => break finish,
            }
            if std::io::stderr().is_terminal() {
                eprint!("{:.1} s\r", seconds(&pcm));
            }
        };
        output.write(rate, &pcm)?;
        let cut = if finish.reason == FinishReason::Length { ", stopped by the length limit" } else { "" };
        eprintln!("wrote {}: {:.1} s of audio{cut}", self.output.display(), seconds(&pcm));
        Ok(())
    }

    fn read_text(&self) -> Result<String> {
        let text = match (self.text.as_deref(), &self.file) {
            (_, Some(path)) if path != "-" => {
                text::read(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            (Some(text), _) if text != "-" => text.into(),
            (asked, file) => {
                let is_meant = asked.is_some() || file.is_some() || !std::io::stdin().is_terminal();
                ensure!(is_meant, "give the text as an argument, with --file, or on standard input");
                let mut bytes = Vec::new();
                std::io::stdin()
                    .read_to_end(&mut bytes)
                    .and_then(|_| text::decode(&bytes))
                    .context("cannot read standard input")?
            }
        };
        // A sound effect is described in a field, and has no text.
        ensure!(!text.trim().is_empty() || !self.fields.set.is_empty(), "the text is blank");
        Ok(text::without_stray_spaces(&text))
    }
}

enum Output<'a> {
    Stdout,
    File(&'a Path, Format),
}

impl<'a> Output<'a> {
    fn check(path: &'a Path) -> Result<Self> {
        if path == "-" {
            ensure!(!std::io::stdout().is_terminal(), "standard output is a terminal; pipe it, or give -o a file");
            return Ok(Self::Stdout);
        }
        let extension = path.extension().map_or("wav".into(), |extension| extension.to_string_lossy());
        let format = Format::named(&extension)
            .with_context(|| format!("cannot write .{extension} files, only .wav and .pcm"))?;
        let probe = match fs::symlink_metadata(path) {
            Ok(found) if found.is_file() || found.is_dir() => File::options().append(true).open(path).map(drop),
            // Opening and closing a pipe would end its reader.
            Ok(_) => Ok(()),
            Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
        };
        probe.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self::File(path, format))
    }

    fn write(&self, rate: u32, pcm: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => {
                let mut out = std::io::stdout();
                Ok(out.write_all(&Format::Wav.file(rate, pcm)).and_then(|()| out.flush())?)
            }
            Self::File(path, format) => {
                fs::write(path, format.file(rate, pcm)).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
