//! `engine say`.

mod draft;
mod memo;
mod output;

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use descant_audio::Format;
use descant_runtime::{Engine, Speech};
use descant_session::{Event, Narration, Order, Split, Summary};
use descant_text::file as text;
use draft::Draft;
use memo::FieldType;
use output::{Destination, Output};
use plugin_api::FinishReason;

use crate::flags::{Deployment, FieldFlags};
use crate::parts::parts;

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
                .and_then(|name| descant_session::subtitler(name.to_str()?));
            let subtitler = subtitler.context("--subtitles must name a .srt or .vtt file")?;
            Draft::open(path).map(|draft| (draft, subtitler))
        });
        let mut subtitles = subtitles.transpose()?;
        let deploy = self.deployment.clone().read_first(&self.fields)?;
        let mut engine = Engine::load(&deploy, &parts())?;
        let (model, mut speech) = (&engine.models()[0].clone(), Speech::default());
        // Another of the file's models may be able to keep a designed voice from one segment to the next.
        if model.offer().designs_voices
            && (text.len() > model.longest_utterance || subtitles.is_some() || text.contains('['))
            && let Some(all) = self.deployment.clone().read_around(&model.name)?
        {
            engine = engine.reload(&all, &parts())?;
        }
        self.fields.apply(model, &mut speech)?;
        speech
            .fields
            .extend(self.speed.map(|speed| ("speed".into(), speed.into())));
        let split = if subtitles.is_some() {
            Split::Sentence
        } else {
            Split::Auto
        };
        let mut narration = Narration::new(
            &engine,
            model,
            Order {
                fields: speech.fields,
                is_streamed: false,
                split,
            },
            Some(&text),
        )?;

        let can_resume = destination.is_file() && narration.segments_left() > 1;
        let takes = can_resume.then(|| Arc::new(FieldType::beside(&self.output, &deploy)));
        takes
            .iter()
            .for_each(|takes| narration.remember_in(takes.clone()));
        let mut output = destination.start(narration.rate, self.sample_rate)?;
        let (summary, seconds) =
            speak(&mut narration, &mut output).map_err(|error| match &takes {
                Some(takes) if takes.count() > 0 => {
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
        takes.iter().for_each(|takes| takes.remove());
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
fn speak(narration: &mut Narration, output: &mut Output) -> Result<(Summary, f64)> {
    let (total, mut seconds, mut shown) = (narration.segments_left(), 0.0, None::<Instant>);
    let is_terminal = std::io::stderr().is_terminal();
    // A log gets fewer lines, and none for a short text.
    let (pause, end) = if is_terminal {
        (Duration::from_millis(200), '\r')
    } else {
        (Duration::from_secs(10), '\n')
    };
    loop {
        let event = pollster::block_on(narration.next())?;
        let shows = is_terminal || total > 1 && matches!(event, Event::End);
        match event {
            Event::Audio(samples) => output
                .write(&samples)
                .map(|()| seconds += samples.len() as f64 / f64::from(narration.rate))?,
            Event::Done(summary) => return Ok((summary, seconds)),
            Event::Begin(_) | Event::End | Event::Progress => {}
        }
        if shows && shown.is_none_or(|at| at.elapsed() >= pause) {
            let done = total - narration.segments_left();
            eprint!(
                "{}%: {done} of {total} segments, {seconds:.0} s{end}",
                100 * done / total
            );
            shown = Some(Instant::now());
        }
    }
}
