//! The flags that choose a deployment, which every command that loads a model shares.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use descant_backend::Precision;
use descant_config::{Admission, Backends, Deploy, Overrides, Threads, parse_precision};
use descant_session::Model;
use descant_session::voices::Store;
use serde_json::{Map, Value, json};

use crate::registry::{CLONING_MODEL, DEFAULT_MODEL};

#[derive(Args, Clone)]
pub struct Deployment {
    /// A deploy file. The other flags override it
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[arg(short, long, value_name = "DIR_OR_ID", help = format!(
        "A checkpoint's folder or hub id, or the name of a model or a pipeline in the deploy file [default: {DEFAULT_MODEL}]"
    ))]
    model: Option<String>,
    /// auto, f32, bf16, q8 or q4
    #[arg(long, value_parser = parse_precision)]
    precision: Option<Precision>,
    /// auto, cuda, wgpu, cpu or reference; a GPU also by number, as cuda:1. Of several, with commas between, the
    /// first that works
    #[arg(long, value_parser = parse_backends)]
    backend: Option<Backends>,
    /// For the CPU's kernels [default: all that this process may use]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    threads: Option<Threads>,
    /// The folder of stored voices [default: ~/.local/share/descant/voices]
    #[arg(long, value_name = "DIR")]
    voices_dir: Option<PathBuf>,
}

pub fn parse_backends(list: &str) -> Result<Backends, String> {
    Backends::new(list.split(',').map(|name| name.trim().into()).collect())
}

fn parse_threads(count: &str) -> Result<Threads, String> {
    count
        .parse::<i64>()
        .map_err(|error| error.to_string())?
        .try_into()
}

impl Deployment {
    pub fn read(self) -> Result<Deploy> {
        self.read_or(DEFAULT_MODEL)
    }

    pub fn read_or(self, default_model: &str) -> Result<Deploy> {
        let Self {
            config,
            model,
            precision,
            backend,
            threads,
            voices_dir,
        } = self;
        let model = model.or(config.is_none().then(|| default_model.into()));
        let file = config.map_or(Ok(Deploy::default()), |path| Deploy::read(&path))?;
        file.with(Overrides {
            model,
            precision,
            backend,
            threads,
            voices_dir,
        })
    }

    /// For commands that use one model: the others are not loaded. If none is named, a voice to clone gets one that can.
    pub fn read_first(self, fields: &FieldFlags) -> Result<Deploy> {
        let store = Store::new(
            self.voices_dir
                .clone()
                .unwrap_or(Deploy::default().voices_dir()),
        );
        let is_stored = fields
            .voice
            .as_ref()
            .is_some_and(|name| !matches!(store.get(name), Ok(None)));
        let named = self.model.clone();
        let mut deploy = self.read_or(if is_stored || !fields.ref_audio.is_empty() {
            CLONING_MODEL
        } else {
            DEFAULT_MODEL
        })?;
        if named.is_none_or(|name| !deploy.pipelines.contains_key(&name)) {
            deploy.models.truncate(1);
            deploy.pipelines.clear();
        }
        deploy.server.admission = Admission::Queue;
        Ok(deploy)
    }

    /// All of the deploy file's models, if it has others than `loaded`. Their weights wait until they are needed.
    pub fn read_around(self, loaded: &str) -> Result<Option<Deploy>> {
        let Some(_) = self.config else {
            return Ok(None);
        };
        let mut deploy = Self {
            model: None,
            ..self
        }
        .read()?;
        deploy.server.admission = Admission::Queue;
        deploy
            .models
            .iter_mut()
            .for_each(|(name, model)| model.load_on_demand |= name != loaded);
        Ok((deploy.models.len() > 1).then_some(deploy))
    }
}

/// Request fields on the command line.
#[derive(Args)]
pub struct FieldFlags {
    /// One of the model's voices, or a stored one
    #[arg(long)]
    voice: Option<String>,
    /// A clip of the voice to clone. For a dialogue, repeat it for each speaker
    #[arg(long, value_name = "FILE_OR_URL", value_parser = PathBufValueParser::new().try_map(parse_clip))]
    ref_audio: Vec<String>,
    /// The clip's transcript
    #[arg(long, value_name = "TEXT")]
    ref_text: Option<String>,
    /// The text's language, such as English
    #[arg(long)]
    language: Option<String>,
    /// How to speak; for a VoiceDesign checkpoint, the voice itself
    #[arg(long)]
    instructions: Option<String>,
    /// The same seed gives the same audio
    #[arg(long, allow_negative_numbers = true)]
    seed: Option<i64>,
    /// Any other request field, such as temperature=0.7. May be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, Value)>,
}

fn parse_assignment(assignment: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = assignment.split_once('=').ok_or("write FIELD=VALUE")?;
    Ok((
        name.into(),
        serde_json::from_str(value).unwrap_or(value.into()),
    ))
}

/// Read with the flags: once, as a pipe requires, and before any model loads.
fn parse_clip(clip: PathBuf) -> Result<String, String> {
    inline_clip(&clip).map_err(|error| format!("{error:#}"))
}

/// A URL as it is. A file is the user's own, so it is read here, wherever it is.
pub fn inline_clip(clip: &Path) -> Result<String> {
    match clip.to_str().filter(|text| {
        ["http://", "https://", "data:", "file:"]
            .iter()
            .any(|scheme| text.starts_with(scheme))
    }) {
        Some(url) => Ok(url.into()),
        None => Ok(format!(
            "data:;base64,{}",
            BASE64_STANDARD.encode(read_clip(clip)?)
        )),
    }
}

pub fn read_clip(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl FieldFlags {
    /// The flags as a request's fields. A name in `--set` that `model` does not know is an error.
    pub fn to_fields(&self, model: &Model) -> Result<Map<String, Value>> {
        let known = model.field_names();
        if let Some((name, _)) = self
            .set
            .iter()
            .find(|(name, _)| !known.contains(&name.as_str()))
        {
            bail!("--set: {}", descant_config::unknown("field", name, known));
        }
        let mut fields = Map::new();
        fields.insert("ref_text".into(), json!(self.ref_text));
        fields.insert("voice".into(), json!(self.voice));
        fields.insert("language".into(), json!(self.language));
        fields.insert("instructions".into(), json!(self.instructions));
        fields.insert("seed".into(), json!(self.seed));
        if let [clip] = self.ref_audio.as_slice() {
            fields.insert("ref_audio".into(), json!(clip));
        } else if !self.ref_audio.is_empty() {
            let clips = self
                .ref_audio
                .iter()
                .map(|clip| json!({"audio_path": clip}));
            fields.insert("references".into(), clips.collect());
        }
        fields.extend(self.set.clone());
        fields.retain(|_, value| !value.is_null());
        Ok(fields)
    }
}
