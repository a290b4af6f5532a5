//! `engine transcribe`: writes down what is said in a recording, with no server.

mod progress;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use descant_audio::decode::{FileBytes, RecordingReader};
use descant_config::{Admission, Deploy};
use descant_session::request::Recording;
use descant_session::{
    Engine, Event, Model, Request, Session, Summary, TranscriptFormat, first_model_that,
};
use plugin_api::transcription::TranscriptionTask;
use pollster::block_on;
use serde_json::{Map, Value, json};

use self::progress::Progress;
use crate::flags::{Deployment, check_field_names, parse_assignment};
use crate::registry::{RECOGNISER_MODEL, registry};
use crate::say::pending_file::PendingFile;

/// The file is the user's own, so the server's limit on a recording's length does not apply.
const MAX_SECONDS: f32 = f32::INFINITY;
/// The rate at which a recording is opened to check it. Any rate would do, since nothing is read.
const CHECK_RATE: u32 = 16_000;

#[derive(Args)]
#[command(mut_arg("model", |flag| flag.help(format!(
    "A recogniser's short name, folder or hub id, or its name in the deploy file \
     [default: the deploy file's first recogniser, or {RECOGNISER_MODEL}]"
))))]
pub struct Transcribe {
    /// An audio file or a video, or - for standard input
    file: PathBuf,
    /// A .txt, .srt, .vtt or .json file, or - for standard output
    #[arg(short, long, default_value = "-")]
    output: PathBuf,
    /// text, srt, vtt, json or verbose_json [default: that of the output's name, or text]
    #[arg(long, value_parser = parse_format)]
    format: Option<TranscriptFormat>,
    /// The language that is spoken, by name or code [default: detected]
    #[arg(long)]
    language: Option<String>,
    /// Text that comes before the recording, or names and terms that show their spelling
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Write the text in English, whichever language is spoken
    #[arg(long)]
    translate: bool,
    /// List each word with its times, in the format verbose_json
    #[arg(long)]
    word_timestamps: bool,
    /// Any other request field, such as temperature=0.2. May be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, Value)>,
    #[command(flatten)]
    deployment: Deployment,
}

fn parse_format(name: &str) -> Result<TranscriptFormat, String> {
    let names = TranscriptFormat::NAMES.map(|(name, _)| name);
    TranscriptFormat::named(name).ok_or_else(|| descant_config::unknown("format", name, names))
}

impl Transcribe {
    /// Transcribes the file. What can be refused is refused before the model is downloaded, and the
    /// output is written only on success.
    pub fn run(self) -> Result<()> {
        let format = self.format()?;
        ensure!(
            !is_same_file(&self.file, &self.output),
            "--output is the recording itself"
        );
        let mut output = PendingFile::open(&self.output)?;
        let recording = self.read_recording()?;

        let engine = Engine::load(&self.read_deploy()?, &registry())?;
        let model = &engine.models()[0];
        let request = self.request(recording, model)?;
        let summary = transcribe(block_on(engine.start(model, request))?)?;

        let transcript = summary.transcript.unwrap_or_default();
        let mut text = format.write(&transcript, self.word_timestamps);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        output.append(text.as_bytes())?;
        output.commit()?;

        for warning in summary.warnings.messages() {
            eprintln!("warning: {warning}");
        }
        if transcript.text.is_empty() {
            eprintln!("warning: no speech was heard");
        }
        if self.output != Path::new("-") {
            let output = self.output.display();
            eprintln!("wrote {output}: the text of {:.1} s", transcript.seconds);
        }
        Ok(())
    }

    fn format(&self) -> Result<TranscriptFormat> {
        let extension = self.output.extension().unwrap_or_default();
        let extension = extension.to_string_lossy().to_lowercase();
        let format = match (self.format, extension.as_str()) {
            (Some(format), _) => format,
            (None, "") if self.word_timestamps => TranscriptFormat::VerboseJson,
            (None, "" | "txt") => TranscriptFormat::Text,
            (None, "json") => TranscriptFormat::VerboseJson,
            (None, other) => TranscriptFormat::named(other).with_context(|| {
                format!("cannot write .{other} files, only .txt, .srt, .vtt and .json")
            })?,
        };
        ensure!(
            !self.word_timestamps || format == TranscriptFormat::VerboseJson,
            "--word-timestamps needs a .json file, or --format verbose_json"
        );
        Ok(format)
    }

    /// Reads the file, and checks that it is whole and holds audio.
    fn read_recording(&self) -> Result<Recording> {
        let (name, bytes) = if self.file == Path::new("-") {
            ("standard input".into(), read_stdin())
        } else {
            (self.file.display().to_string(), std::fs::read(&self.file))
        };
        let bytes = FileBytes::new(bytes.with_context(|| format!("cannot read {name}"))?);
        RecordingReader::of_file(bytes.clone(), CHECK_RATE, MAX_SECONDS)
            .map_err(|problem| anyhow!("{name} {problem}"))?;
        Ok(Recording::file(bytes, MAX_SECONDS))
    }

    /// The deployment with its first recogniser as its only model.
    fn read_deploy(&self) -> Result<Deploy> {
        let mut deploy = self.deployment.read_with_default(RECOGNISER_MODEL)?;
        let found = first_model_that(&deploy, &registry(), |offer| offer.recogniser.is_some())?;
        let name = found.with_context(|| {
            format!("none of the models turns speech into text; try --model {RECOGNISER_MODEL}")
        })?;
        deploy.models.retain(|other, _| *other == name);
        deploy.pipelines.clear();
        deploy.server.admission = Admission::Queue;
        // The recording is the only request, so a warm-up would only delay it.
        deploy.models[&name].load_on_demand = true;
        Ok(deploy)
    }

    fn request(&self, recording: Recording, model: &Model) -> Result<Request> {
        let mut known = model.field_names();
        known.extend(["prompt", "temperature"]);
        check_field_names(&self.set, &known)?;

        let mut fields = Map::new();
        fields.insert("language".into(), json!(self.language));
        fields.insert("prompt".into(), json!(self.prompt));
        fields.extend(self.set.clone());
        fields.retain(|_, value| !value.is_null());
        let task = if self.translate {
            TranscriptionTask::Translate
        } else {
            TranscriptionTask::Transcribe
        };
        let request = Request::transcription(recording, task, self.word_timestamps, fields)?;
        Ok(request)
    }
}

fn read_stdin() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    match (first.canonicalize(), second.canonicalize()) {
        (Ok(first), Ok(second)) => first == second,
        _ => false,
    }
}

/// Runs the session to its end.
fn transcribe(mut session: Session) -> Result<Summary> {
    let mut progress = Progress::start();
    loop {
        if let Some(now) = session.transcription_progress() {
            progress.update(now);
        }
        if let Event::Done(summary) = block_on(session.next())? {
            return Ok(summary);
        }
    }
}
