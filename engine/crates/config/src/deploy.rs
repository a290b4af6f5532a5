//! The whole deploy file: reading it, checking its tables against each other, and its defaults.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::aliases::Aliases;
use crate::backends::{DeviceConfig, GPU_BACKENDS, is_gpu};
use crate::chat_server::ChatServerConfig;
use crate::lexicon::LexiconConfig;
use crate::model::{ModelConfig, StageConfig};
use crate::onnx::OnnxConfig;
use crate::paths;
use crate::pipeline::PipelineConfig;
use crate::server::Server;
use crate::source::Source;
use crate::suggest::unknown;

const DEFAULT_MAX_MEDIA_BYTES: usize = 64 << 20;
const DEFAULT_MAX_RECORDING_SECONDS: u32 = 6 * 3600;

/// A deployment. The default has no models, and stands for an empty file.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Deploy {
    /// The settings that belong to no one model.
    pub server: Server,
    /// The models by the names that requests use, in the file's order.
    pub models: IndexMap<String, ModelConfig>,
    /// The pipelines by the names that requests use, in the file's order.
    pub pipelines: IndexMap<String, PipelineConfig>,
    /// Other programs that a pipeline may use as its chat model, by the names that its steps use.
    pub chat_servers: IndexMap<String, ChatServerConfig>,
    /// Settings for one GPU, such as `cuda:0`, or for all the GPUs of a backend, such as `cuda`.
    pub devices: IndexMap<String, DeviceConfig>,
    /// How ONNX files are run.
    pub onnx: OnnxConfig,
    /// Other names that requests may use for models and voices.
    pub aliases: Aliases,
    /// Words to respell before any model speaks them.
    pub lexicon: LexiconConfig,
    /// The file's text, so that a later error can point at a line.
    #[serde(skip)]
    pub source: Source,
    /// `--model` has left out or replaced some of the file's models.
    #[serde(skip)]
    pub is_partial: bool,
    /// The folder that holds the file.
    #[serde(skip)]
    folder: PathBuf,
}

impl Deploy {
    /// Reads and [parses](Self::parse) a deploy file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = descant_text::file::read(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(path, text)
    }

    /// Parses and checks a deploy file. Errors name `path`, and relative paths in the text are
    /// resolved against its folder.
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let source = Source::new(path, text);
        let mut deploy: Self = source.parse()?;
        deploy.source = source;

        deploy.check_devices()?;
        deploy.check_chat_servers()?;
        deploy.check_pipelines()?;
        deploy.check_aliases()?;
        deploy.server.check(&deploy.source)?;

        // The folder is absolute, so that no path inside it can be mistaken for a hub id.
        let path = std::path::absolute(path)?;
        deploy.folder = path.parent().unwrap_or(&path).into();
        deploy.resolve_paths();
        Ok(deploy)
    }

    fn check_devices(&self) -> Result<()> {
        for name in self.devices.keys() {
            if !is_gpu(name) {
                let problem = unknown("GPU", name, GPU_BACKENDS) + ", each also as in \"cuda:0\"";
                return Err(self.source.at(&["devices", name], problem));
            }
        }
        Ok(())
    }

    fn check_chat_servers(&self) -> Result<()> {
        for name in self.chat_servers.keys() {
            let problem = if self.models.contains_key(name) {
                format!("`{name}` is the name of a model too")
            } else if !self.pipelines.values().any(|pipeline| pipeline.uses(name)) {
                format!("no pipeline has `{name}` among its steps")
            } else {
                continue;
            };
            return Err(self.source.at(&["chat_servers", name], problem));
        }
        Ok(())
    }

    fn check_pipelines(&self) -> Result<()> {
        for (name, pipeline) in &self.pipelines {
            if let Err(problem) = pipeline.check(name, &self.models, &self.chat_servers) {
                return Err(self.source.at(&["pipelines", name, "steps"], problem));
            }
        }
        Ok(())
    }

    fn check_aliases(&self) -> Result<()> {
        for (alias, target) in &self.aliases.models {
            if !self.served_names().any(|name| name == target) {
                let problem = unknown("model", target, self.served_names());
                return Err(self.source.at(&["aliases", "models", alias], problem));
            }
        }
        for (alias, targets) in &self.aliases.voices {
            for (model, _) in targets
                .0
                .iter()
                .filter_map(|target| target.rsplit_once('/'))
            {
                if !self.serves(model) {
                    let problem = unknown("model", model, self.served_names());
                    return Err(self.source.at(&["aliases", "voices", alias], problem));
                }
            }
        }
        Ok(())
    }

    /// The names of the pipelines, and then the names of the models.
    pub(crate) fn served_names(&self) -> impl Iterator<Item = &String> {
        self.pipelines.keys().chain(self.models.keys())
    }

    /// Makes every path in the file absolute.
    fn resolve_paths(&mut self) {
        let folder = &self.folder;
        for path in self.server.paths_mut().chain(&mut self.onnx.library) {
            *path = paths::resolve(folder, path);
        }
        for model in self.models.values_mut() {
            if let Some(plugin) = &mut model.plugin {
                *plugin = paths::resolve_plugin(folder, plugin);
            }
            model.checkpoint = paths::resolve_checkpoint(folder, &model.checkpoint);
        }
    }

    /// Resolves a checkpoint that one of a model's options names, as `checkpoint` is resolved.
    pub fn checkpoint(&self, name: &str) -> String {
        paths::resolve_checkpoint(&self.folder, name)
    }

    /// The size limit for one clip, image or video in a request.
    pub fn max_media_bytes(&self) -> usize {
        let configured = self.server.max_media_size;
        configured.map_or(DEFAULT_MAX_MEDIA_BYTES, |bytes| bytes.0)
    }

    /// The length of the longest recording that is transcribed.
    pub fn max_recording_seconds(&self) -> f32 {
        let configured = self.server.max_recording_seconds;
        configured.map_or(DEFAULT_MAX_RECORDING_SECONDS, u32::from) as f32
    }

    /// The folder of stored voices. By default it is in the user's data folder.
    pub fn voices_dir(&self) -> PathBuf {
        match &self.server.voices_dir {
            Some(folder) => folder.clone(),
            None => paths::user_data_folder().join("descant/voices"),
        }
    }

    /// The number of compute threads. By default it is as many as this process may run at once.
    pub fn threads(&self) -> usize {
        match self.server.threads {
            Some(threads) => threads.0,
            None => std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// How to run a stage's ONNX files.
    pub fn onnx_settings(&self, stage: &StageConfig) -> descant_backend::onnx::Settings {
        let providers = stage.onnx_providers.as_ref();
        self.onnx.settings(providers, self.threads())
    }
}
