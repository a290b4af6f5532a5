//! `engine voices`: adds, lists and removes stored voices.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use descant_audio::clip::WantedPart;
use descant_config::Deploy;
use descant_runtime::Loader;
use descant_session::request::Split;
use descant_session::voices::{IfTaken, NewVoice, StoredVoice, Voices, check_name};
use descant_session::{Engine, Request};
use plugin_api::FinishReason;
use plugin_api::published::PublishedVoice;
use serde_json::{Map, json};

use crate::catalogue::Catalogue;
use crate::flags::{Deployment, RecogniserFlag, read_clip, read_deploy_file};
use crate::registry::{DESIGN_MODEL, SMALLEST_MODEL, registry};
use crate::table::print_table;

/// The text that a designed voice speaks by default. It lasts about seven seconds, and has most of
/// the sounds of English.
const SAMPLE_TEXT: &str = "When the evening ferry was due, she would put down her book, \
                           open the shutters, and just watch the harbour.";

#[derive(Subcommand)]
pub enum VoicesCommand {
    /// Store a voice, from a clip or from a description. It replaces one of the same name
    Add(Box<Add>),
    /// List the stored voices, or with --model that model's own
    List {
        /// A name from `engine models list`, a checkpoint's folder or hub id, or a model in the
        /// deploy file
        #[arg(short, long, value_name = "NAME")]
        model: Option<String>,
        #[command(flatten)]
        folder: Folder,
    },
    /// Delete a stored voice
    Remove {
        name: String,
        #[command(flatten)]
        folder: Folder,
    },
}

#[derive(Args)]
pub struct Folder {
    /// A deploy file, for its `voices_dir`
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// [default: ~/.local/share/descant/voices]
    #[arg(long, value_name = "DIR")]
    voices_dir: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Add {
    name: String,
    /// A recording of the voice. The best part of a long one is taken
    #[arg(group = "source")]
    clip: Option<PathBuf>,
    /// The same file, under the flag that `say` has
    #[arg(long, value_name = "FILE", group = "source")]
    ref_audio: Option<PathBuf>,
    #[arg(long, value_name = "TEXT", group = "source", help = format!(
        "Have a model design the voice from this description, and speak a sample \
         [default model: {DESIGN_MODEL}]"
    ))]
    describe: Option<String>,
    /// The clip's transcript [default: what a recogniser hears], or with --describe the sample to
    /// speak
    #[arg(long, value_name = "TEXT")]
    ref_text: Option<String>,
    /// Clone from this second of the recording on [default: where its best speech starts]
    #[arg(long, value_name = "SECONDS", visible_alias = "start", value_parser = parse_seconds)]
    ref_start: Option<f64>,
    /// Clone up to this second of the recording
    #[arg(long, value_name = "SECONDS", visible_alias = "end", value_parser = parse_seconds)]
    ref_end: Option<f64>,
    /// A record of the speaker's consent
    #[arg(long, value_name = "TEXT")]
    consent: Option<String>,
    /// With --describe: the same seed gives the same voice
    #[arg(long, allow_negative_numbers = true)]
    seed: Option<i64>,
    /// With --describe: the sample's language
    #[arg(long)]
    language: Option<String>,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    recogniser: RecogniserFlag,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds: &f64| seconds >= 0.0);
    seconds.ok_or("write a number of seconds, such as 12.5")
}

impl Folder {
    fn open(self) -> Result<Voices> {
        let mut deploy = read_deploy_file(self.config.as_deref())?;
        if self.voices_dir.is_some() {
            deploy.server.voices_dir = self.voices_dir;
        }
        Ok(Voices::new(&deploy))
    }
}

impl VoicesCommand {
    /// Runs the subcommand. Only `add` may load a model.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add(add) => add.run(),
            Self::List {
                model: Some(model),
                folder,
            } => list_of_model(&model, folder),
            Self::List {
                model: None,
                folder,
            } => list(folder),
            Self::Remove { name, folder } => remove(&name, folder),
        }
    }
}

fn list(folder: Folder) -> Result<()> {
    let store = folder.open()?.store;
    let voices = store.list()?;
    for voice in &voices {
        let media_type = voice.media_type.as_deref().unwrap_or("embedding");
        // The text is escaped, so that a voice takes one line and cannot drive the terminal.
        let transcript = match (&voice.transcript, &voice.heard_transcript) {
            (Some(text), _) => format!("{text:?}"),
            (None, Some(heard)) => format!("heard as {heard:?}"),
            (None, None) => "no transcript".into(),
        };
        println!("{}\t{media_type}\t{transcript}", voice.name);
    }
    eprintln!("{} in {}", voices.len(), store.folder().display());
    eprintln!("to see a model's own voices, run: engine voices list --model {SMALLEST_MODEL}");
    Ok(())
}

/// A model with a short name is not downloaded for this.
fn list_of_model(name: &str, folder: Folder) -> Result<()> {
    let deploy = Deployment::of_file_and_models(folder.config, vec![name.into()]).read()?;
    let (name, config) = deploy.models.last().context("there is no model")?;
    let voices = match Catalogue::of(&deploy).find(&config.checkpoint) {
        Some(entry) => entry.voices()?,
        None => voices_of_checkpoint(&deploy, name)?,
    };
    if voices.is_empty() {
        eprintln!("{name} has no voices of its own");
    }
    let rows = voices.into_iter().map(|voice| [voice.name, voice.summary]);
    print_table(&Vec::from_iter(rows))
}

fn voices_of_checkpoint(deploy: &Deploy, name: &str) -> Result<Vec<PublishedVoice>> {
    let registry = registry();
    let checked = Loader::new(deploy, &registry)?.check(name)?;
    let mut voices = Vec::new();
    for voice in &checked.separate_voices {
        voices.push(PublishedVoice::new(
            &voice.name,
            &voice.languages.join(", "),
        ));
    }
    for voice in &checked.blueprint.offer.voices {
        voices.push(PublishedVoice::new(voice, ""));
    }
    Ok(voices)
}

fn remove(name: &str, folder: Folder) -> Result<()> {
    let store = folder.open()?.store;
    let was_stored = store.remove(name)?;
    ensure!(
        was_stored,
        "there is no voice {name:?} in {}",
        store.folder().display()
    );
    Ok(())
}

impl Add {
    fn run(self) -> Result<()> {
        check_name(&self.name)?;
        let mut deploy = self.deployment.read_with_default(DESIGN_MODEL)?;
        let mut transcript = self.ref_text.clone();
        let clip = match self.clip.as_ref().or(self.ref_audio.as_ref()) {
            Some(path) => read_clip(path)?,
            None => {
                let text = transcript.get_or_insert_with(|| SAMPLE_TEXT.into());
                deploy.models.truncate(1);
                design_voice(&deploy, self.design_request(text)?)?
            }
        };

        let new_voice = NewVoice {
            name: self.name.clone(),
            clip: Some(clip),
            embedding: None,
            wanted: WantedPart {
                start: self.ref_start,
                end: self.ref_end,
            },
            if_taken: IfTaken::Replace,
            transcript,
            description: self.describe.clone(),
            consent: self.consent.clone(),
        };
        let voices = Voices::new(&deploy);
        let (mut stored, warning) = voices.add(new_voice, &[])?;
        if let Some(warning) = warning {
            eprintln!("{warning}");
        }
        let folder = voices.store.folder();
        eprintln!("stored {:?} in {}", stored.name, folder.display());
        if stored.transcript.is_some() {
            return Ok(());
        }

        // The voice can be cloned with no transcript, so it stays even if no recogniser loads.
        if let Err(error) = self.transcribe(&mut stored, deploy) {
            eprintln!("warning: the clip is not transcribed: {error:#}");
        }
        match stored
            .transcript
            .as_ref()
            .or(stored.heard_transcript.as_ref())
        {
            Some(heard) => {
                eprintln!("heard {heard:?}; if that is wrong, add it again with --ref-text")
            }
            None => eprintln!("with --ref-text it would be cloned more closely"),
        }
        Ok(())
    }

    fn transcribe(&self, voice: &mut StoredVoice, deploy: Deploy) -> Result<()> {
        let engine = self.recogniser.load_alone(deploy, &self.deployment)?;
        Ok(pollster::block_on(engine.transcribe_voice(voice))?)
    }

    /// The request that speaks `text`, as one segment, in the voice that `--describe` describes.
    fn design_request(&self, text: &str) -> Result<Request> {
        let mut fields = Map::new();
        fields.insert("instructions".into(), json!(self.describe));
        fields.insert("seed".into(), json!(self.seed));
        fields.insert("language".into(), json!(self.language));
        let mut request = Request::speech(text.to_owned(), fields)?;
        request.split = Split::Never;
        // Only the model that designs the voice is loaded.
        request.options.verify = Some(false);
        Ok(request)
    }
}

/// Loads a model that designs voices, and gives its reply to `request` as a WAV file.
fn design_voice(deploy: &Deploy, request: Request) -> Result<Vec<u8>> {
    let engine = Engine::load(deploy, &registry())?;
    let model = &engine.models()[0];
    ensure!(
        model.offer().designs_voices,
        "{} cannot design a voice; try --model {DESIGN_MODEL}",
        model.name
    );
    let session = pollster::block_on(engine.start(model, request))?;
    let reply = pollster::block_on(session.collect())?;
    if reply.summary.finish.reason == FinishReason::Length {
        tracing::warn!(
            "the sample did not end by itself, so it may not match its transcript; \
             listen, and try another --seed"
        );
    }
    let sample_rate = model.offer().sample_rate;
    Ok(descant_audio::wav_file(sample_rate, &reply.samples))
}
