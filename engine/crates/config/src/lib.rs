//! The deploy file. The plugin fixes the stages; this file places them. `docs/configuration.md` lists the keys.

mod onnx;
mod pipeline;
mod server;
mod source;
mod values;
mod words;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use descant_backend::Precision;
use descant_checkpoint::WeightOverrides;
use indexmap::IndexMap;
pub use onnx::{OnnxConfig, Providers};
pub use pipeline::{PipelineConfig, StepConfig};
use serde::{Deserialize, Deserializer, de};
pub use server::{Admission, ChatShape, Peers, Server, VoiceList, parse_host};
pub use source::{Source, unknown};
pub use values::{Backends, Buckets, Bytes, Kernels, Listen, Threads};
pub use words::{Aliases, LexiconConfig};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Deploy {
    pub server: Server,
    pub models: IndexMap<String, ModelConfig>,
    pub pipelines: IndexMap<String, PipelineConfig>,
    /// By a GPU's name, or by its backend's for all of that kind.
    pub devices: IndexMap<String, DeviceConfig>,
    pub onnx: OnnxConfig,
    pub aliases: Aliases,
    pub lexicon: LexiconConfig,
    #[serde(skip)]
    pub source: Source,
    /// The one that holds the file.
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceConfig {
    pub memory: Option<Bytes>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// A folder or a hub id.
    pub checkpoint: String,
    /// A name or a library's path. Left out, it is detected.
    pub plugin: Option<String>,
    #[serde(default, deserialize_with = "precision")]
    pub precision: Option<Precision>,
    pub backend: Option<Backends>,
    #[serde(default)]
    pub options: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    pub weights: WeightOverrides,
    #[serde(default)]
    pub stages: IndexMap<String, StageConfig>,
    /// Its weights wait for its first request.
    #[serde(default)]
    pub load_on_demand: bool,
    pub unload_after_seconds: Option<NonZeroUsize>,
    /// With real-time admission. Left out, it is measured.
    pub max_streams: Option<NonZeroUsize>,
    pub max_utterance_characters: Option<NonZeroUsize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StageConfig {
    #[serde(deserialize_with = "precision")]
    pub precision: Option<Precision>,
    pub backend: Option<Backends>,
    pub max_requests: Option<NonZeroUsize>,
    pub max_waiting: Option<usize>,
    pub max_batch_rows: Option<NonZeroUsize>,
    pub initial_chunk_frames: Option<NonZeroUsize>,
    pub max_chunk_frames: Option<NonZeroUsize>,
    pub cache_memory: Option<Bytes>,
    pub lane_memory: Option<Bytes>,
    pub onnx_providers: Option<Providers>,
    pub kernels: Kernels,
    pub buckets: Option<Buckets>,
    pub capture: Option<bool>,
    pub preload: bool,
}

/// The command line's flags, which win over the file.
#[derive(Default)]
pub struct Overrides {
    /// The name of one of the file's models or pipelines, or else a checkpoint.
    pub model: Option<String>,
    pub precision: Option<Precision>,
    pub backend: Option<Backends>,
    pub threads: Option<Threads>,
    pub voices_dir: Option<PathBuf>,
}

impl Deploy {
    pub fn read(path: &Path) -> Result<Self> {
        let text = descant_text::file::read(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(path, text)
    }

    /// `path` names the file in errors, and its paths are relative to it.
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let source = Source::new(path, text);
        let mut deploy: Self = source.parse()?;
        if let Some(name) = deploy.devices.keys().find(|name| !values::is_gpu(name)) {
            return Err(source.at(
                &["devices", name],
                unknown("GPU", name, values::GPUS) + ", each also as in \"cuda:0\"",
            ));
        }
        pipeline::check_names(&deploy, &source)?;
        words::check_aliases(&deploy, &source)?;
        deploy.server.check(&source)?;
        // Absolute, so that no folder can be mistaken for a hub id.
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let server = &mut deploy.server;
        let lists = server
            .plugin_dirs
            .iter_mut()
            .chain(&mut server.allowed_media_dirs);
        lists
            .chain(&mut server.voices_dir)
            .chain(&mut server.custom_voice_dir)
            .chain(&mut deploy.onnx.library)
            .for_each(|path| *path = resolve(folder, path));
        for model in deploy.models.values_mut() {
            for plugin in model
                .plugin
                .iter_mut()
                .filter(|plugin| is_plugin_path(plugin))
            {
                *plugin = resolve(folder, Path::new(plugin)).to_string_lossy().into();
            }
            model.checkpoint = resolve_checkpoint(folder, &model.checkpoint);
        }
        Ok(Self {
            source,
            folder: folder.into(),
            ..deploy
        })
    }

    /// A checkpoint that the file names in an option.
    pub fn checkpoint(&self, name: &str) -> String {
        resolve_checkpoint(&self.folder, name)
    }

    pub fn with(mut self, flags: Overrides) -> Result<Self> {
        if let Some(name) = flags.model {
            if let Some(pipeline) = self.pipelines.get(&name) {
                self.models
                    .retain(|key, _| pipeline.steps.iter().any(|step| step.model == *key));
                self.pipelines.retain(|key, _| *key == name);
            } else if self.models.contains_key(&name) {
                self.models.retain(|key, _| *key == name);
                self.pipelines.clear();
            } else if self.models.len() > 1 {
                bail!(
                    "--model: {}",
                    unknown(
                        "model",
                        &name,
                        self.pipelines.keys().chain(self.models.keys())
                    )
                );
            } else if let Some((_, only)) = self.models.first_mut() {
                only.checkpoint = name;
            } else {
                self.models.insert(
                    name.clone(),
                    ModelConfig {
                        checkpoint: name,
                        ..ModelConfig::default()
                    },
                );
            }
        }
        self.server.threads = flags.threads.or(self.server.threads);
        self.server.voices_dir = flags.voices_dir.or(self.server.voices_dir);
        for model in self.models.values_mut() {
            let stages = model
                .stages
                .values_mut()
                .map(|stage| (&mut stage.precision, &mut stage.backend));
            for (precision, backend) in stages.chain([(&mut model.precision, &mut model.backend)]) {
                *precision = flags.precision.or(*precision);
                *backend = flags.backend.clone().or(backend.take());
            }
        }
        Ok(self)
    }

    pub fn max_media_bytes(&self) -> usize {
        self.server.max_media_size.map_or(64 << 20, |bytes| bytes.0)
    }

    pub fn voices_dir(&self) -> PathBuf {
        let data = std::env::var_os("XDG_DATA_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let data = data.unwrap_or(
            std::env::home_dir()
                .unwrap_or_default()
                .join(".local/share"),
        );
        self.server
            .voices_dir
            .clone()
            .unwrap_or(data.join("descant/voices"))
    }

    /// By default, as many as this process may use.
    pub fn threads(&self) -> usize {
        self.server.threads.map_or_else(
            || std::thread::available_parallelism().map_or(1, usize::from),
            |threads| threads.0,
        )
    }
}

fn resolve_checkpoint(folder: &Path, name: &str) -> String {
    let is_hub_id = descant_checkpoint::is_hub_id(name) && !folder.join(name).exists();
    if is_hub_id {
        name.into()
    } else {
        resolve(folder, Path::new(name)).to_string_lossy().into()
    }
}

fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

pub fn parse_precision(name: &str) -> Result<Precision, String> {
    Precision::named(name).ok_or_else(|| unknown("precision", name, Precision::NAMES))
}

fn precision<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Precision>, D::Error> {
    parse_precision(&String::deserialize(deserializer)?)
        .map(Some)
        .map_err(de::Error::custom)
}

/// Whether a model's `plugin` key is a library's path, and not a plugin's name.
pub fn is_plugin_path(plugin: &str) -> bool {
    plugin.contains(std::path::is_separator) || plugin.ends_with(std::env::consts::DLL_SUFFIX)
}
