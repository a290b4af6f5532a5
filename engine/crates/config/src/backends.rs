//! The names of backends and GPUs, and the table `[devices.NAME]`.

use serde::Deserialize;

use crate::suggest::unknown;
use crate::values::{Bytes, OneOrMany};

/// The backends that a file may name, whether or not this build has them.
const BACKENDS: [&str; 6] = ["auto", "cpu", "reference", "cuda", "wgpu", "onnx"];
/// The backends whose names may end in `:N` to choose one GPU.
pub(crate) const GPU_BACKENDS: [&str; 2] = ["cuda", "wgpu"];

/// The settings of one GPU, or of all the GPUs of a backend.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceConfig {
    /// The most memory to use on the GPU. By default the backend decides.
    pub memory: Option<Bytes>,
}

/// The names of backends, in order of preference. The list is never empty.
#[derive(Clone, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Backends(pub Vec<String>);

impl Backends {
    /// Leaves the choice of backend to the engine.
    pub fn auto() -> Self {
        Self(vec!["auto".into()])
    }

    /// Checks that there is at least one name, and that each names a backend or a GPU.
    pub fn new(names: Vec<String>) -> Result<Self, String> {
        if names.is_empty() {
            return Err("the list of backends is empty; try \"auto\"".into());
        }
        for name in &names {
            if !BACKENDS.contains(&name.as_str()) && !is_gpu(name) {
                return Err(unknown("backend", name, BACKENDS));
            }
        }
        Ok(Self(names))
    }
}

impl TryFrom<OneOrMany> for Backends {
    type Error = String;

    fn try_from(names: OneOrMany) -> Result<Self, String> {
        Self::new(names.into_list())
    }
}

/// Whether `name` is like `cuda` or `cuda:1`. Each GPU has one spelling, so `cuda:01` is refused.
pub(crate) fn is_gpu(name: &str) -> bool {
    let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
    let Ok(number) = index.parse::<u32>() else {
        return false;
    };
    GPU_BACKENDS.contains(&backend) && number.to_string() == index
}
