//! `engine say`: speaks a text or a book into a file, with no server.
//!
//! All the chapters of a book are one session. So a voice and its gain stay the same throughout,
//! and the model does not wait at the end of a chapter.

mod dry_run;
mod output;
mod passages;
pub mod pending_file;
mod picked;
mod progress;
mod recording;
mod segment_cache;
mod source;
mod tags;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use descant_audio::{FileFormat, Tags};
use descant_config::Deploy;
use descant_session::request::{Options, Split};
use descant_session::{Engine, Model, Prepared, Request, Session, text_settings};
use descant_text::{Cue, Lexicon, TextFormat};
use plugin_api::{FinishReason, Offer};
use serde_json::Map;

use self::output::{Destination, EncoderSettings, Output, Target};
use self::pending_file::PendingFile;
use self::recording::{Spoken, record};
use self::segment_cache::SegmentFolder;
use self::source::{Source, SourceFlags};
use self::tags::TagFlags;
use crate::flags::{Deployment, FieldFlags, RecogniserFlag};
use crate::registry::registry;

/// Audiobook shops ask for about this loudness, in LUFS, of a mono file.
const BOOK_LOUDNESS: f64 = -19.0;

#[derive(Args)]
pub struct Say {
    #[command(flatten)]
    source: SourceFlags,
    /// Print the chapters and the words that would be spoken, and make no audio
    #[arg(long)]
    dry_run: bool,
    /// A .wav, .mp3, .m4b, .m4a, .opus, .aac, .flac or .pcm file; FOLDER/ for a file for each
    /// chapter; or - for standard output [default: out.wav, or out.m4b for an EPUB]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// [default: that of the output's name, or wav; mp3 in a folder]
    #[arg(long, value_parser = parse_format)]
    format: Option<FileFormat>,
    /// [default: the model's]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// From 0.25 to 4. The pitch is kept
    #[arg(long)]
    speed: Option<f64>,
    /// From -40 to -10, or off for the model's own level [default: -19 for a book, or else off]
    #[arg(long, value_name = "LUFS", allow_negative_numbers = true, value_parser = parse_loudness)]
    loudness: Option<Level>,
    /// The highest true peak, from -12 to 0 [default: -1 with a loudness]
    #[arg(long, value_name = "DBTP", allow_negative_numbers = true)]
    true_peak: Option<f64>,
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
    tags: TagFlags,
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    recogniser: RecogniserFlag,
}

/// The value of `--loudness`.
#[derive(Clone, Copy)]
enum Level {
    Off,
    Lufs(f64),
}

fn parse_format(name: &str) -> Result<FileFormat, String> {
    FileFormat::of_extension(name)
        .ok_or_else(|| descant_config::unknown("format", name, FileFormat::names()))
}

fn parse_loudness(text: &str) -> Result<Level, &'static str> {
    match text.parse::<f64>() {
        Ok(lufs) if lufs.is_finite() => Ok(Level::Lufs(lufs)),
        _ if text == "off" => Ok(Level::Off),
        _ => Err("write a number such as -19, or off"),
    }
}

/// The file that `--subtitles` names, and the function that writes its format.
struct Subtitles {
    file: PendingFile,
    render: fn(&[Cue]) -> String,
}

/// A request that is ready to run.
struct Loaded {
    /// Holds the models and their threads.
    _engine: Engine,
    deploy: Deploy,
    prepared: Prepared,
}

impl Say {
    /// Speaks the text. What can be refused is refused before the model loads, and a file is
    /// written only once it is whole.
    pub fn run(self) -> Result<()> {
        let source = self.source.read(self.text_format()?)?;
        // A sound effect is described in a field, and has no text.
        ensure!(
            !source.is_blank() || !self.fields.set.is_empty(),
            "the text is blank"
        );
        let target = self.target(&source)?;
        let is_book = source.is_book || target.is_folder || target.format == FileFormat::M4b;
        let tags = self.tags.tags(&source, is_book)?;
        if self.dry_run {
            return self.print_words(&source, &tags);
        }
        let subtitles = self.subtitles.as_deref().map(Subtitles::open).transpose()?;
        let destination = target.open(&source, tags)?;
        let loaded = self.load(&source, is_book)?;
        let spoken = self.speak(loaded, &source, &target, destination, subtitles)?;
        print_summary(&spoken, &source, &target);
        Ok(())
    }

    /// How the user says that the text is written.
    fn text_format(&self) -> Result<TextFormat> {
        let given = self.fields.set.iter().cloned();
        let fields = Map::from_iter(given.filter(|(name, _)| name == "text_format"));
        let request = Request::speech(String::new(), fields)?;
        Ok(request.options.text_format.unwrap_or_default())
    }

    fn target(&self, source: &Source) -> Result<Target> {
        let path = match &self.output {
            Some(path) => path.clone(),
            None if source.is_epub => {
                Path::new("out").with_extension(self.format.unwrap_or(FileFormat::M4b).extension())
            }
            None => "out.wav".into(),
        };
        let target = Target::new(path, self.format)?;
        ensure!(
            target.format.has_tags() || !self.tags.is_any_given(),
            "--title, --author and --cover need an M4B, M4A or MP3 file"
        );
        ensure!(
            !target.is_folder || self.subtitles.is_none(),
            "--subtitles needs the audio in one file, and not in a folder"
        );
        Ok(target)
    }

    /// The default model is not downloaded for a dry run. It has no markup of its own, and reads
    /// numbers by itself.
    fn print_words(&self, source: &Source, tags: &Tags) -> Result<()> {
        let options = Options {
            language: self.fields.language.clone(),
            text_format: Some(source.format),
            ..Options::default()
        };
        let settings = if self.deployment.names_a_model() {
            let loaded = self.load(source, false)?;
            let lexicon = loaded.deploy.lexicon.0.clone();
            text_settings(loaded.prepared.model().offer(), &options, lexicon)
        } else {
            text_settings(&Offer::default(), &options, Lexicon::default())
        };
        dry_run::print(source, tags, &settings)
    }

    fn load(&self, source: &Source, is_book: bool) -> Result<Loaded> {
        let deploy = self.deployment.read_single_model(&self.fields)?;
        let mut engine = Engine::load(&deploy, &registry())?;
        let model = &engine.models()[0].clone();
        // Another model in the deploy file may be able to keep a designed voice the same from one
        // segment to the next.
        if model.offer().designs_voices
            && self.may_have_several_segments(source, model)
            && let Some(all_models) = self.deployment.read_all_models(&model.name)?
        {
            engine = engine.reload(&all_models, &registry())?;
        }
        let request = self.request(source, model, is_book)?;
        let prepared = self
            .recogniser
            .prepare(&mut engine, &self.deployment, model, request)?;
        // Tools often state a wrong language, so a document's is never forced on the model.
        if let Some(language) = &source.metadata.language
            && prepared.model().lacks_language(language)
        {
            eprintln!(
                "warning: the document says that its language is {language}, which this voice \
                 does not speak"
            );
        }
        Ok(Loaded {
            _engine: engine,
            deploy,
            prepared,
        })
    }

    /// A text is split if it is long or has subtitles, and may be split at a tag or a line's end.
    fn may_have_several_segments(&self, source: &Source, model: &Model) -> bool {
        let text = &source.chapters[0].text;
        source.is_book
            || text.len() > model.longest_utterance()
            || self.subtitles.is_some()
            || text.contains(['[', '<', '\n'])
    }

    fn request(&self, source: &Source, model: &Model, is_book: bool) -> Result<Request> {
        let mut fields = self.fields.to_fields(model)?;
        if let Some(speed) = self.speed {
            fields.insert("speed".into(), speed.into());
        }
        match self.loudness {
            Some(Level::Lufs(lufs)) => {
                fields.insert("loudness".into(), lufs.into());
            }
            None if is_book => {
                fields.entry("loudness").or_insert(BOOK_LOUDNESS.into());
            }
            Some(Level::Off) | None => {}
        }
        if let Some(true_peak) = self.true_peak {
            fields.insert("true_peak".into(), true_peak.into());
        }
        if self.verify {
            fields.insert("verify".into(), true.into());
        }
        if self.word_timestamps {
            fields.insert("word_timestamps".into(), true.into());
        }
        let (text, chapter_starts) = source.joined();
        let mut request = Request::speech(text, fields)?;
        request.chapter_starts = chapter_starts;
        request.options.text_format = Some(source.format);
        if self.subtitles.is_some() {
            request.split = Split::Sentence;
        }
        Ok(request)
    }

    fn speak(
        &self,
        loaded: Loaded,
        source: &Source,
        target: &Target,
        destination: Destination,
        subtitles: Option<Subtitles>,
    ) -> Result<Spoken> {
        let mut session = Session::new(loaded.prepared)?;
        session.set_later_encoding(target.format.codec(), self.sample_rate);
        let mut cache = None;
        if destination.is_regular_file() && session.segments_left() > 1 {
            let folder = Arc::new(SegmentFolder::new(target.partial_folder(), &loaded.deploy));
            session.set_segment_cache(folder.clone());
            cache = Some(folder);
        }
        let mut output = destination.start(EncoderSettings {
            model_rate: session.sample_rate(),
            asked_rate: self.sample_rate,
            peak_limit: session.peak_limit(),
        })?;
        let recorded = record(
            &mut session,
            &mut output,
            &source.chapters,
            cache.as_deref(),
        );
        let spoken = match recorded {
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
        Ok(spoken)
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

/// Writes both files before either takes its place, so that a full disk changes neither.
fn commit(output: Output, subtitles: Option<Subtitles>, cues: &[Cue]) -> Result<()> {
    let Some(Subtitles { mut file, render }) = subtitles else {
        return output.commit();
    };
    file.append(render(cues).as_bytes())?;
    output.commit()?;
    file.commit()
}

fn print_summary(spoken: &Spoken, source: &Source, target: &Target) {
    for warning in spoken.summary.warnings.messages() {
        eprintln!("warning: {}", warning.replace(char::is_control, " "));
    }
    let mut contents = format!("{:.1} s of audio", spoken.length.as_secs_f64());
    if source.chapters.len() > 1 {
        let length = progress::rounded(spoken.length);
        contents = format!("{length} of audio in {} chapters", source.chapters.len());
    }
    if spoken.summary.finish.reason == FinishReason::Length {
        contents += ", stopped by the length limit";
    }
    eprintln!("wrote {}: {contents}", target.path.display());
    passages::print_verification(spoken, source, target.is_folder);
}
