//! `engine say`.

mod draft;
mod output;
mod segment_cache;

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use descant_audio::Format;
use descant_session::request::Split;
use descant_session::{Engine, Event, Request, Session, Summary};
use descant_text::file as text;
use draft::Draft;
use output::{Destination, Output};
use plugin_api::FinishReason;
use segment_cache::SegmentFolder;

use crate::flags::{Deployment, FieldFlags};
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
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    deployment: Deployment,
}

impl Say {
    /// What can be refused is refused before the model loads, and the output is written only on success.
    pub fn run(self) -> Result<()> {
        let text = self.read_text()?;
        let destination = Destination::open(&self.output, self.format)?;
        let subtitles = self.subtitles.as_ref().map(|path| {
            let subtitler = path
                .extension()
                .and_then(|name| descant_text::subtitler(name.to_str()?));
            let subtitler = subtitler.context("--subtitles must name a .srt or .vtt file")?;
            Draft::open(path).map(|draft| (draft, subtitler))
        });
        let mut subtitles = subtitles.transpose()?;
        let deploy = self.deployment.clone().read_first(&self.fields)?;
        let mut engine = Engine::load(&deploy, &registry())?;
        let model = &engine.models()[0].clone();
        // Another of the file's models may be able to keep a designed voice from one segment to the next.
        if model.offer().designs_voices
            && (text.len() > model.longest_utterance() || subtitles.is_some() || text.contains('['))
            && let Some(all) = self.deployment.clone().read_around(&model.name)?
        {
            engine = engine.reload(&all, &registry())?;
        }
        let mut fields = self.fields.to_fields(model)?;
        if let Some(speed) = self.speed {
            fields.insert("speed".into(), speed.into());
        }
        let mut request = Request::speech(text, fields)?;
        if subtitles.is_some() {
            request.split = Split::Sentence;
        }
        let mut session = Session::new(pollster::block_on(engine.prepare(model, request))?)?;

        let can_resume = destination.is_file() && session.segments_left() > 1;
        let cache = can_resume.then(|| Arc::new(SegmentFolder::beside(&self.output, &deploy)));
        cache
            .iter()
            .for_each(|cache| session.set_segment_cache(cache.clone()));
        let mut output = destination.start(session.sample_rate(), self.sample_rate)?;
        let (summary, seconds) =
            speak(&mut session, &mut output).map_err(|error| match &cache {
                Some(cache) if cache.count() > 0 => {
                    anyhow!("{error:#}\nWhat is done is kept: run it again to go on.")
                }
                _ => error,
            })?;
        // Both are written before either takes its place, so a full disk changes neither.
        if let Some((draft, subtitler)) = &mut subtitles {
            draft.append(subtitler(&summary.cues).as_bytes())?;
        }
        output.commit()?;
        if let Some((draft, _)) = subtitles {
            draft.commit()?;
        }
        for warning in summary.warnings.messages() {
            eprintln!("warning: {}", warning.replace(char::is_control, " "));
        }
        cache.iter().for_each(|cache| cache.remove());
        let cut = if summary.finish.reason == FinishReason::Length {
            ", stopped by the length limit"
        } else {
            ""
        };
        eprintln!(
            "wrote {}: {seconds:.1} s of audio{cut}",
            self.output.display()
        );
        Ok(())
    }

    fn read_text(&self) -> Result<String> {
        let text = match (self.text.as_deref(), &self.file) {
            (_, Some(path)) if path != "-" => descant_text::unwrap_lines(
                &text::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            ),
            (Some(text), _) if text != "-" => text.into(),
            (asked, file) => {
                let is_meant = asked.is_some() || file.is_some() || !std::io::stdin().is_terminal();
                ensure!(
                    is_meant,
                    "give the text as an argument, with --file, or on standard input"
                );
                let mut bytes = Vec::new();
                let text = std::io::stdin()
                    .read_to_end(&mut bytes)
                    .and_then(|_| text::decode(&bytes));
                descant_text::unwrap_lines(&text.context("cannot read standard input")?)
            }
        };
        // A sound effect is described in a field, and has no text.
        ensure!(
            !text.trim().is_empty() || !self.fields.set.is_empty(),
            "the text is blank"
        );
        Ok(text::without_stray_spaces(&text))
    }
}

fn parse_format(name: &str) -> Result<Format, String> {
    Format::named(name).ok_or_else(|| descant_config::unknown("format", name, Format::NAMES))
}

/// Gives the audio's length too.
fn speak(session: &mut Session, output: &mut Output) -> Result<(Summary, f64)> {
    let (total, mut seconds, mut shown) = (session.segments_left(), 0.0, None::<Instant>);
    let is_terminal = std::io::stderr().is_terminal();
    // A log gets fewer lines, and none for a short text.
    let (pause, end) = if is_terminal {
        (Duration::from_millis(200), '\r')
    } else {
        (Duration::from_secs(10), '\n')
    };
    loop {
        let event = pollster::block_on(session.next())?;
        let shows = is_terminal || total > 1 && matches!(event, Event::SegmentEnd);
        match event {
            Event::Samples(samples) => output
                .write(&samples)
                .map(|()| seconds += samples.len() as f64 / f64::from(session.sample_rate()))?,
            Event::Done(summary) => return Ok((summary, seconds)),
            _ => {}
        }
        if shows && shown.is_none_or(|at| at.elapsed() >= pause) {
            let done = total - session.segments_left();
            eprint!(
                "{}%: {done} of {total} segments, {seconds:.0} s{end}",
                100 * done / total.max(1)
            );
            shown = Some(Instant::now());
        }
    }
}
