//! `engine voices`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use descant_config::Deploy;
use descant_session::voices::{NewVoice, Voices, check_name};
use descant_session::{Collected, Engine, Request};
use plugin_api::FinishReason;

use crate::flags::{Deployment, read_clip};
use crate::registry::{DESIGN_MODEL, registry};

/// About seven seconds, with most of the sounds of English.
const SAMPLE_TEXT: &str = "When the evening ferry was due, she would put down her book, open the shutters, and just watch the harbour.";

#[derive(Subcommand)]
pub enum VoicesCommand {
    /// Store a voice, from a clip or from a description. It replaces one of the same name
    Add(Box<Add>),
    /// List the stored voices
    List(Folder),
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
    /// A clip of the voice
    #[arg(group = "source")]
    clip: Option<PathBuf>,
    /// The same file, under the flag that `say` has
    #[arg(long, value_name = "FILE", group = "source")]
    ref_audio: Option<PathBuf>,
    #[arg(long, value_name = "TEXT", group = "source", help = format!(
        "Have a model design the voice from this description, and speak a sample [default model: {DESIGN_MODEL}]"
    ))]
    describe: Option<String>,
    /// The clip's transcript, or with --describe the sample to speak
    #[arg(long, value_name = "TEXT")]
    ref_text: Option<String>,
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
}

impl Folder {
    fn open(self) -> Result<Voices> {
        let mut deploy = self
            .config
            .map_or(Ok(Deploy::default()), |path| Deploy::read(&path))?;
        deploy.server.voices_dir = self.voices_dir.or(deploy.server.voices_dir);
        Ok(Voices::new(&deploy))
    }
}

impl VoicesCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add(add) => add.run()?,
            Self::List(folder) => {
                let store = folder.open()?.store;
                let all = store.list()?;
                for about in &all {
                    // Escaped, so that a voice is one line and cannot drive the terminal.
                    let transcript = about
                        .transcript
                        .as_ref()
                        .map_or("no transcript".into(), |text| format!("{text:?}"));
                    println!(
                        "{}\t{}\t{transcript}",
                        about.name,
                        about.media_type.as_deref().unwrap_or("embedding")
                    );
                }
                eprintln!("{} in {}", all.len(), store.folder().display());
            }
            Self::Remove { name, folder } => {
                let store = folder.open()?.store;
                ensure!(
                    store.remove(&name)?,
                    "there is no voice {name:?} in {}",
                    store.folder().display()
                );
            }
        }
        Ok(())
    }
}

impl Add {
    fn run(self) -> Result<()> {
        let Self {
            name,
            clip,
            ref_audio,
            describe: description,
            ref_text: mut transcript,
            consent,
            seed,
            language,
            deployment,
        } = self;
        check_name(&name)?;
        let mut deploy = deployment.read_or(DESIGN_MODEL)?;
        let clip = match clip.or(ref_audio) {
            Some(path) => read_clip(&path)?,
            None => {
                deploy.models.truncate(1);
                let fields = [
                    ("instructions", description.clone().into()),
                    ("seed", seed.into()),
                    ("language", language.into()),
                ];
                let fields = fields
                    .into_iter()
                    .map(|(name, value)| (name.into(), value))
                    .collect();
                let text = transcript.get_or_insert(SAMPLE_TEXT.into()).clone();
                let mut request = Request::speech(text, fields)?;
                request.split = descant_session::request::Split::Never;
                design(&deploy, request)?
            }
        };
        let voices = Voices::new(&deploy);
        let (about, _) = voices.add(
            NewVoice {
                name,
                clip: Some(clip),
                embedding: None,
                transcript,
                description,
                consent,
            },
            &[],
        )?;
        let remark = if about.transcript.is_none() {
            "; with --ref-text it would be cloned more closely"
        } else {
            ""
        };
        eprintln!(
            "stored {:?} in {}{remark}",
            about.name,
            voices.store.folder().display()
        );
        Ok(())
    }
}

/// The sample, as a WAV file.
fn design(deploy: &Deploy, request: Request) -> Result<Vec<u8>> {
    let engine = Engine::load(deploy, &registry())?;
    let model = &engine.models()[0];
    ensure!(
        model.offer().designs_voices,
        "{} cannot design a voice; try --model {DESIGN_MODEL}",
        model.name
    );
    let session = pollster::block_on(engine.start(model, request))?;
    let Collected {
        samples, summary, ..
    } = pollster::block_on(session.collect())?;
    if summary.finish.reason == FinishReason::Length {
        tracing::warn!(
            "the sample did not end by itself, so it may not match its transcript; listen, and try another --seed"
        );
    }
    Ok(descant_audio::wav_file(model.offer().sample_rate, &samples))
}
