//! The flags that choose a deployment, which every command that loads a model shares.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use descant_backend::Precision;
use descant_config::{Admission, Backends, Deploy, Overrides, Threads, parse_precision};
use descant_session::voices::Store;

use super::fields::FieldFlags;
use crate::registry::{CLONING_MODEL, DEFAULT_MODEL};

#[derive(Args)]
pub struct Deployment {
    /// A deploy file. The other flags override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_name = "DIR_OR_ID", help = format!(
        "A checkpoint's folder or hub id, or the name of a model or a pipeline in the \
         deploy file [default: {DEFAULT_MODEL}]"
    ))]
    model: Option<String>,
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

fn parse_threads(text: &str) -> Result<Threads, String> {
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
    /// Reads the deploy file, and applies the other flags to it.
    pub fn read(&self) -> Result<Deploy> {
        self.read_with_default(DEFAULT_MODEL)
    }

    /// Whether the user has chosen a model or a deploy file.
    pub fn names_a_model(&self) -> bool {
        self.model.is_some() || self.config.is_some()
    }

    /// Like [`Self::read`], with the model to load if there is neither `--config` nor `--model`.
    pub fn read_with_default(&self, default_model: &str) -> Result<Deploy> {
        let mut model = self.model.clone();
        if model.is_none() && self.config.is_none() {
            model = Some(default_model.into());
        }
        self.read_with_model(model)
    }

    /// Reads the deployment for a command that uses one model or pipeline, so that other models
    /// are not loaded. If no model is named and `fields` asks for a cloned voice, the default is a
    /// model that can clone.
    pub fn read_single_model(&self, fields: &FieldFlags) -> Result<Deploy> {
        let default_model = if self.needs_cloning(fields) {
            CLONING_MODEL
        } else {
            DEFAULT_MODEL
        };
        let mut deploy = self.read_with_default(default_model)?;
        let names_pipeline = self
            .model
            .as_ref()
            .is_some_and(|name| deploy.pipelines.contains_key(name));
        if !names_pipeline {
            deploy.models.truncate(1);
            deploy.pipelines.clear();
        }
        deploy.server.admission = Admission::Queue;
        Ok(deploy)
    }

    /// Reads all of the deploy file's models. Models other than `loaded` load their weights only
    /// when they are needed. `None` if there is no deploy file, or if it has no other model.
    pub fn read_all_models(&self, loaded: &str) -> Result<Option<Deploy>> {
        if self.config.is_none() {
            return Ok(None);
        }
        let mut deploy = self.read_with_model(None)?;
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

    fn read_with_model(&self, model: Option<String>) -> Result<Deploy> {
        self.read_file()?.with(Overrides {
            model,
            precision: self.precision,
            backend: self.backend.clone(),
            threads: self.threads,
            voices_dir: self.voices_dir.clone(),
        })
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
