//! `engine say`: speaks a text into a file, with no server.

mod output;
mod passages;
pub mod pending_file;
mod progress;
mod segment_cache;

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use descant_audio::Format;
use descant_session::request::Split;
use descant_session::{Engine, Event, Model, Request, Session, Summary};
use descant_text::Cue;
use plugin_api::FinishReason;
use pollster::block_on;

use self::output::{Destination, Output};
use self::pending_file::PendingFile;
use self::progress::Progress;
use self::segment_cache::SegmentFolder;
use crate::flags::{Deployment, FieldFlags, RecogniserFlag};
use crate::registry::registry;

#[derive(Args)]
pub struct Say {
    /// The text. Left out, or -, it is read from standard input
    text: Option<String>,
    /// Read the text from this file
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// A .wav, .mp3, .opus, .aac, .flac or .pcm file, or - for standard output
    #[arg(short, long, default_value = "out.wav")]
    output: PathBuf,
    /// [default: that of the output's name, or wav]
    #[arg(long, value_parser = parse_format)]
    format: Option<Format>,
    /// [default: the model's]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// From 0.25 to 4. The pitch is kept
    #[arg(long)]
    speed: Option<f64>,
    /// Write each sentence's times to this .srt or .vtt file
    #[arg(long, value_name = "FILE")]
    subtitles: Option<PathBuf>,
    /// Time each word with a recogniser, and cut long subtitles between words
    #[arg(long, requires = "subtitles")]
    word_timestamps: bool,
    /// Have a recogniser check each segment, make it again if it skips, repeats or invents words,
    /// and list the passages that are still wrong
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    recogniser: RecogniserFlag,
}

fn parse_format(name: &str) -> Result<Format, String> {
    Format::named(name).ok_or_else(|| descant_config::unknown("format", name, Format::NAMES))
}

/// The file that `--subtitles` names, and the function that writes its format.
struct Subtitles {
    file: PendingFile,
    render: fn(&[Cue]) -> String,
}

/// A session that has run to its end.
struct Spoken {
    summary: Summary,
    audio_seconds: f64,
}

impl Say {
    /// Speaks the text. What can be refused is refused before the model loads, and the output is
    /// written only on success.
    pub fn run(self) -> Result<()> {
        let text = self.read_text()?;
        let destination = Destination::open(&self.output, self.format)?;
        let subtitles = self.subtitles.as_deref().map(Subtitles::open).transpose()?;

        let deploy = self.deployment.read_single_model(&self.fields)?;
        let mut engine = Engine::load(&deploy, &registry())?;
        let model = &engine.models()[0].clone();
        // Another model in the deploy file may be able to keep a designed voice the same from one
        // segment to the next.
        if model.offer().designs_voices
            && self.may_have_several_segments(&text, model)
            && let Some(all_models) = self.deployment.read_all_models(&model.name)?
        {
            engine = engine.reload(&all_models, &registry())?;
        }
        let request = self.request(text, model)?;
        let prepared = self
            .recogniser
            .prepare(&mut engine, &self.deployment, model, request)?;
        let mut session = Session::new(prepared)?;

        let mut cache = None;
        if destination.is_regular_file() && session.segments_left() > 1 {
            let folder = Arc::new(SegmentFolder::beside(&self.output, &deploy));
            session.set_segment_cache(folder.clone());
            cache = Some(folder);
        }
        let mut output = destination.start(session.sample_rate(), self.sample_rate)?;
        let spoken = match speak(&mut session, &mut output) {
            Ok(spoken) => spoken,
            Err(error) if cache.as_ref().is_some_and(|cache| cache.count() > 0) => {
                bail!("{error:#}\nWhat is done is kept: run it again to go on.")
            }
            Err(error) => return Err(error),
        };

        commit(output, subtitles, &spoken.summary.cues)?;
        if let Some(cache) = cache {
            cache.remove();
        }
        self.print_summary(&spoken);
        Ok(())
    }

    fn read_text(&self) -> Result<String> {
        let text = if let Some(path) = &self.file
            && path != "-"
        {
            let text = descant_text::file::read(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            descant_text::unwrap_lines(&text)
        } else if let Some(text) = &self.text
            && text != "-"
        {
            text.clone()
        } else {
            let asks_for_stdin = self.text.is_some() || self.file.is_some();
            ensure!(
                asks_for_stdin || !io::stdin().is_terminal(),
                "give the text as an argument, with --file, or on standard input"
            );
            let text = read_stdin().context("cannot read standard input")?;
            descant_text::unwrap_lines(&text)
        };
        // A sound effect is described in a field, and has no text.
        ensure!(
            !text.trim().is_empty() || !self.fields.set.is_empty(),
            "the text is blank"
        );
        Ok(descant_text::file::without_stray_spaces(&text))
    }

    /// A text is split if it is long or has subtitles, and may be split at a tag in brackets.
    fn may_have_several_segments(&self, text: &str, model: &Model) -> bool {
        text.len() > model.longest_utterance() || self.subtitles.is_some() || text.contains('[')
    }

    fn request(&self, text: String, model: &Model) -> Result<Request> {
        let mut fields = self.fields.to_fields(model)?;
        if let Some(speed) = self.speed {
            fields.insert("speed".into(), speed.into());
        }
        if self.verify {
            fields.insert("verify".into(), true.into());
        }
        if self.word_timestamps {
            fields.insert("word_timestamps".into(), true.into());
        }
        let mut request = Request::speech(text, fields)?;
        if self.subtitles.is_some() {
            request.split = Split::Sentence;
        }
        Ok(request)
    }

    fn print_summary(&self, spoken: &Spoken) {
        for warning in spoken.summary.warnings.messages() {
            eprintln!("warning: {}", warning.replace(char::is_control, " "));
        }
        let remark = if spoken.summary.finish.reason == FinishReason::Length {
            ", stopped by the length limit"
        } else {
            ""
        };
        eprintln!(
            "wrote {}: {:.1} s of audio{remark}",
            self.output.display(),
            spoken.audio_seconds
        );
        passages::print_verification(&spoken.summary);
    }
}

impl Subtitles {
    fn open(path: &Path) -> Result<Self> {
        let render = path
            .extension()
            .and_then(|extension| extension.to_str())
            .and_then(descant_text::subtitle_writer)
            .context("--subtitles must name a .srt or .vtt file")?;
        let file = PendingFile::open(path)?;
        Ok(Self { file, render })
    }
}

fn read_stdin() -> io::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    descant_text::file::decode(&bytes)
}

/// Runs the session to its end, and writes its audio to `output`.
fn speak(session: &mut Session, output: &mut Output) -> Result<Spoken> {
    let mut progress = Progress::new(session.segments_left());
    let mut audio_seconds = 0.0;
    loop {
        let event = block_on(session.next())?;
        let is_segment_end = matches!(event, Event::SegmentEnd);
        match event {
            Event::Samples(samples) => {
                output.write(&samples)?;
                audio_seconds += samples.len() as f64 / f64::from(session.sample_rate());
            }
            Event::Done(summary) => {
                return Ok(Spoken {
                    summary,
                    audio_seconds,
                });
            }
            _ => {}
        }
        progress.update(session.segments_left(), audio_seconds, is_segment_end);
    }
}

/// Writes both files before either takes its place, so that a full disk changes neither.
fn commit(output: Output, subtitles: Option<Subtitles>, cues: &[Cue]) -> Result<()> {
    let Some(Subtitles { mut file, render }) = subtitles else {
        return output.commit();
    };
    file.append(render(cues).as_bytes())?;
    output.commit()?;
    file.commit()
}
