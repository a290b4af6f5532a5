//! The flags that choose a deployment, which every command that loads a model shares.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use descant_backend::Precision;
use descant_config::{
    Admission, Backends, Deploy, ModelChoice, Overrides, PipelineConfig, Threads, parse_precision,
};
use descant_session::is_voice_of_every_model;
use descant_session::voices::Store;
use plugin_api::published::Purpose;

use super::fields::FieldFlags;
use crate::catalogue::Catalogue;
use crate::registry::{CLONING_MODEL, DEFAULT_MODEL};

/// The pipeline that is served when `--model` names a recogniser, a text model and a speech model.
const VOICE_AGENT: &str = "voice-agent";

#[derive(Args, Default)]
pub struct Deployment {
    /// A deploy file. The other flags override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_name = "NAME", help = format!(
        "A name from `engine models list`, a checkpoint's folder or hub id, or a model or a \
         pipeline in the deploy file. A server may have several [default: {DEFAULT_MODEL}]"
    ))]
    model: Vec<String>,
    /// auto, f32, bf16, q8 or q4
    #[arg(long, value_parser = parse_precision)]
    precision: Option<Precision>,
    /// auto, cuda, wgpu, cpu or reference; a GPU also by number, as cuda:1. Of several, with commas
    /// between, the first that works
    #[arg(long, value_parser = parse_backends)]
    backend: Option<Backends>,
    /// For the CPU's kernels [default: all that this process may use]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    threads: Option<Threads>,
    /// The folder of stored voices [default: ~/.local/share/descant/voices]
    #[arg(long, value_name = "DIR")]
    voices_dir: Option<PathBuf>,
}

/// Parses a list of backends with commas between, such as `cuda:1,cpu`.
pub fn parse_backends(list: &str) -> Result<Backends, String> {
    let names = list.split(',').map(|name| name.trim().into()).collect();
    Backends::new(names)
}

/// Parses a number of compute threads.
pub fn parse_threads(text: &str) -> Result<Threads, String> {
    let count = text.parse::<i64>().map_err(|error| error.to_string())?;
    Threads::try_from(count)
}

/// Reads the deploy file that `--config` names. Without one, every setting has its default.
pub fn read_deploy_file(path: Option<&Path>) -> Result<Deploy> {
    match path {
        Some(path) => Deploy::read(path),
        None => Ok(Deploy::default()),
    }
}

impl Deployment {
    /// The flags of a command that has only `--config` and `--model`.
    pub fn of_file_and_models(config: Option<PathBuf>, model: Vec<String>) -> Self {
        Self {
            config,
            model,
            ..Self::default()
        }
    }

    /// Reads the deploy file, and applies the other flags to it.
    pub fn read(&self) -> Result<Deploy> {
        self.read_with_voices(&[])
    }

    /// Whether the user has chosen a model or a deploy file.
    pub fn names_a_model(&self) -> bool {
        !self.model.is_empty() || self.config.is_some()
    }

    /// Like [`Self::read`], with the model to load if there is neither `--config` nor `--model`.
    pub fn read_with_default(&self, default_model: &str) -> Result<Deploy> {
        if self.names_a_model() {
            self.read_with_models(&self.model)
        } else {
            self.read_with_models(&[default_model.into()])
        }
    }

    /// Like [`Self::read`], and the deployment also serves these `voices` from a catalogue. With no
    /// deploy file, their model is added if it is missing.
    pub fn read_with_voices(&self, voices: &[String]) -> Result<Deploy> {
        if voices.is_empty() {
            return self.read_with_default(DEFAULT_MODEL);
        }
        let catalogue = Catalogue::of(&self.read_file()?);
        let mut models = self.model.clone();
        let mut owners = Vec::new();
        for voice in voices {
            let owner = catalogue.owner_of_voice(voice);
            let owner = owner.filter(|owner| !owner.lacks_voice(voice));
            let owner = owner.with_context(|| catalogue.unknown_voice(voice))?;
            if self.config.is_none() && !models.contains(&owner.model.checkpoint) {
                models.push(owner.model.name.clone());
            }
            owners.push(owner);
        }
        let mut deploy = self.read_with_models(&models)?;
        for (voice, owner) in voices.iter().zip(owners) {
            ensure!(
                owner.add_voice(&mut deploy, voice),
                "{voice} is a voice of {}, which is not deployed; leave out --config",
                owner.model.checkpoint
            );
        }
        Ok(deploy)
    }

    /// Reads the deployment for a command that uses one model or pipeline, so that other models
    /// are not loaded. If no model is named, the voice in `fields` chooses it.
    pub fn read_single_model(&self, fields: &FieldFlags) -> Result<Deploy> {
        ensure!(self.model.len() <= 1, "this command takes only one --model");
        let mut deploy = match &fields.voice {
            _ if self.needs_cloning(fields) => self.read_with_default(CLONING_MODEL)?,
            Some(voice) => self.read_for_voice(voice)?,
            None => self.read()?,
        };
        let names_pipeline = self
            .model
            .iter()
            .any(|name| deploy.pipelines.contains_key(name));
        if !names_pipeline {
            deploy.models.truncate(1);
            deploy.pipelines.clear();
        }
        deploy.server.admission = Admission::Queue;
        Ok(deploy)
    }

    /// A mistyped voice is refused here if that is possible, since its model may be a long download.
    fn read_for_voice(&self, voice: &str) -> Result<Deploy> {
        let mut deploy = self.read()?;
        let catalogue = Catalogue::of(&deploy);
        if let Some(owner) = catalogue.owner_of_voice(voice) {
            if !self.names_a_model() {
                return self.read_with_voices(&[voice.into()]);
            }
            if owner.add_voice(&mut deploy, voice) && owner.lacks_voice(voice) {
                bail!("{}", catalogue.unknown_voice(voice));
            }
        } else if self.config.is_none()
            && !is_voice_of_every_model(voice)
            && let Some(entry) = catalogue.find(&deploy.models[0].checkpoint)
            && entry.lacks_voice(voice)
        {
            bail!("{}: {}", entry.model.name, catalogue.unknown_voice(voice));
        }
        Ok(deploy)
    }

    /// Reads all of the deploy file's models. Models other than `loaded` load their weights only
    /// when they are needed. `None` if there is no deploy file, or if it has no other model.
    pub fn read_all_models(&self, loaded: &str) -> Result<Option<Deploy>> {
        if self.config.is_none() {
            return Ok(None);
        }
        let mut deploy = self.read_with_models(&[])?;
        if deploy.models.len() <= 1 {
            return Ok(None);
        }
        deploy.server.admission = Admission::Queue;
        for (name, model) in &mut deploy.models {
            if name != loaded {
                model.load_on_demand = true;
            }
        }
        Ok(Some(deploy))
    }

    /// Reads the deploy file alone, with none of the other flags applied to it.
    pub(super) fn read_file(&self) -> Result<Deploy> {
        read_deploy_file(self.config.as_deref())
    }

    fn read_with_models(&self, names: &[String]) -> Result<Deploy> {
        let file = self.read_file()?;
        let catalogue = LazyCell::new(|| Catalogue::of(&file));
        let mut models = Vec::new();
        for name in names {
            let is_of_file = file.serves(name);
            // The file's own error lists its models, one of which the user probably meant.
            let is_mistyped = file.models.len() > 1 && names.len() == 1;
            if is_of_file || is_mistyped || Path::new(name).exists() {
                models.push(ModelChoice::named(name));
            } else {
                models.push(catalogue.choice(name)?);
            }
        }
        let mut deploy = file.clone().with(Overrides {
            models,
            precision: self.precision,
            backend: self.backend.clone(),
            threads: self.threads,
            voices_dir: self.voices_dir.clone(),
        })?;
        if self.config.is_none() && names.len() > 1 {
            add_voice_agent(&mut deploy, &catalogue);
        }
        Ok(deploy)
    }

    /// Whether the request has a reference clip, or names a stored voice.
    fn needs_cloning(&self, fields: &FieldFlags) -> bool {
        if !fields.ref_audio.is_empty() {
            return true;
        }
        let Some(voice) = &fields.voice else {
            return false;
        };
        let folder = match &self.voices_dir {
            Some(folder) => folder.clone(),
            None => Deploy::default().voices_dir(),
        };
        // A voice that cannot be read counts as stored.
        let is_absent = matches!(Store::new(folder).get(voice), Ok(None));
        !is_absent
    }
}

/// Joins a recogniser, a text model and a speech model in a pipeline, if all three are deployed.
fn add_voice_agent(deploy: &mut Deploy, catalogue: &Catalogue) {
    let first_for = |purpose: Purpose| {
        let mut models = deploy.models.iter();
        let found = models.find(|(_, config)| {
            let entry = catalogue.find(&config.checkpoint);
            entry.is_some_and(|entry| entry.model.purpose == purpose)
        });
        found.map(|(name, _)| name.clone())
    };
    let purposes = [Purpose::Transcription, Purpose::TextChat, Purpose::Speech];
    let steps: Option<Vec<String>> = purposes.into_iter().map(first_for).collect();
    if let Some(steps) = steps {
        deploy
            .pipelines
            .insert(VOICE_AGENT.into(), PipelineConfig::of_models(steps));
    }
}
