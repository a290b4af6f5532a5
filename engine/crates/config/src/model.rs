//! The tables `[models.NAME]` and `[models.NAME.stages.STAGE]`.

use std::num::NonZeroUsize;

use descant_backend::Precision;
use descant_checkpoint::WeightOverrides;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, de};

use crate::backends::Backends;
use crate::onnx::Providers;
use crate::suggest::unknown;
use crate::values::Bytes;

const MAX_BUCKET: i64 = 1 << 16;

/// One model to serve.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// A folder or a hub id.
    pub checkpoint: String,
    /// A plugin's name or a library's path. By default it is detected from the checkpoint.
    pub plugin: Option<String>,
    /// The precision of every stage that sets none of its own.
    #[serde(default, deserialize_with = "deserialize_precision")]
    pub precision: Option<Precision>,
    /// The backends of every stage that sets none of its own.
    pub backend: Option<Backends>,
    /// The plugin's own options.
    #[serde(default)]
    pub options: serde_json::Map<String, serde_json::Value>,
    /// Other names for the model's weight files and tensors.
    #[serde(default)]
    pub weights: WeightOverrides,
    /// Settings for single stages, by the plugin's names for the stages.
    #[serde(default)]
    pub stages: IndexMap<String, StageConfig>,
    /// Loads the weights at the model's first request, and not at the start.
    #[serde(default)]
    pub load_on_demand: bool,
    /// Frees the weights and caches after this long with no request.
    pub unload_after_seconds: Option<NonZeroUsize>,
    /// The capacity under real-time admission. By default it is measured.
    pub max_streams: Option<NonZeroUsize>,
    /// A longer text is split into segments.
    pub max_utterance_characters: Option<NonZeroUsize>,
    /// The request field `verify`, for a request that leaves it out.
    #[serde(default)]
    pub verify: bool,
}

impl ModelConfig {
    /// Sets the precision of the model and of each of its stages.
    pub(crate) fn override_precision(&mut self, precision: Precision) {
        self.precision = Some(precision);
        for stage in self.stages.values_mut() {
            stage.precision = Some(precision);
        }
    }

    /// Sets the backends of the model and of each of its stages.
    pub(crate) fn override_backend(&mut self, backend: &Backends) {
        self.backend = Some(backend.clone());
        for stage in self.stages.values_mut() {
            stage.backend = Some(backend.clone());
        }
    }
}

/// Where one stage of a model runs, and its limits. `None` means the default.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StageConfig {
    /// Overrides the model's precision.
    #[serde(deserialize_with = "deserialize_precision")]
    pub precision: Option<Precision>,
    /// Overrides the model's backends.
    pub backend: Option<Backends>,
    /// How many requests run at once.
    pub max_requests: Option<NonZeroUsize>,
    /// How many further requests may queue before one is refused.
    pub max_waiting: Option<usize>,
    /// The most steps in one batch. A longer call is sliced.
    pub max_batch_rows: Option<NonZeroUsize>,
    /// The size of a stream's first chunk, for a stage that makes audio from codes.
    pub initial_chunk_frames: Option<NonZeroUsize>,
    /// The size up to which a stream's chunks double.
    pub max_chunk_frames: Option<NonZeroUsize>,
    /// The memory for cached prompts, and for what is derived from clips.
    pub cache_memory: Option<Bytes>,
    /// The memory for the KV caches of running requests.
    pub lane_memory: Option<Bytes>,
    /// Overrides `onnx.providers` for the stage's ONNX files.
    pub onnx_providers: Option<Providers>,
    /// How custom ops run on a GPU.
    pub kernels: Kernels,
    /// The sizes to which a batch is rounded up on a GPU.
    pub buckets: Option<Buckets>,
    /// Whether each call is replayed as one CUDA graph.
    pub capture: Option<bool>,
    /// The streams for which a GPU's buffers and graphs are made before the server is ready.
    pub prepared_streams: Option<usize>,
    /// Loads at the start a stage that would otherwise wait until a request needs it.
    pub preload: bool,
}

/// Parses the name of a precision, as the deploy file and `--precision` write it.
pub fn parse_precision(name: &str) -> Result<Precision, String> {
    Precision::named(name).ok_or_else(|| unknown("precision", name, Precision::NAMES))
}

fn deserialize_precision<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Precision>, D::Error> {
    let name = String::deserialize(deserializer)?;
    let precision = parse_precision(&name).map_err(de::Error::custom)?;
    Ok(Some(precision))
}

/// Whose kernels run a plugin's custom ops on a GPU.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Kernels {
    /// A custom op runs as its own kernel, where it has one for the device.
    #[default]
    Plugin,
    /// A custom op runs as its body, which is a graph of the host's own ops.
    Host,
}

impl TryFrom<String> for Kernels {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "plugin" => Ok(Self::Plugin),
            "host" => Ok(Self::Host),
            _ => Err(unknown("source of kernels", &name, ["plugin", "host"])),
        }
    }
}

/// Batch sizes in ascending order. The list is never empty.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<i64>")]
pub struct Buckets(pub Vec<usize>);

impl TryFrom<Vec<i64>> for Buckets {
    type Error = String;

    fn try_from(mut sizes: Vec<i64>) -> Result<Self, String> {
        let all_in_range = sizes.iter().all(|size| (1..=MAX_BUCKET).contains(size));
        if sizes.is_empty() || !all_in_range {
            return Err(format!(
                "buckets are sizes from 1 to {MAX_BUCKET}, such as [1, 2, 4, 8]"
            ));
        }
        sizes.sort();
        Ok(Self(sizes.into_iter().map(|size| size as usize).collect()))
    }
}
