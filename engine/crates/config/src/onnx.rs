//! The table `[onnx]`, which holds the settings of the `onnx` backend.

use std::path::PathBuf;

use descant_backend::onnx::{Provider, Runtime, Settings};
use serde::Deserialize;

use crate::suggest::unknown;
use crate::values::OneOrMany;

/// Which runtime runs ONNX files, and on which devices.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct OnnxConfig {
    runtime: RuntimeName,
    /// ONNX Runtime's library, or a folder that holds it. By default the library is searched for.
    pub library: Option<PathBuf>,
    providers: Providers,
}

impl OnnxConfig {
    /// The backend's settings. A stage's own providers win over this table's.
    pub(crate) fn settings(&self, stage_providers: Option<&Providers>, threads: usize) -> Settings {
        let providers = stage_providers.unwrap_or(&self.providers);
        Settings {
            runtime: self.runtime.0,
            library: self.library.clone(),
            providers: providers.0.clone(),
            threads,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
struct RuntimeName(Runtime);

impl TryFrom<String> for RuntimeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "auto" => Ok(Self(Runtime::Auto)),
            "ort" => Ok(Self(Runtime::Ort)),
            "rten" => Ok(Self(Runtime::Rten)),
            _ => Err(unknown("ONNX runtime", &name, ["auto", "ort", "rten"])),
        }
    }
}

/// ONNX Runtime's execution providers, in order of preference.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Providers(Vec<Provider>);

impl TryFrom<OneOrMany> for Providers {
    type Error = String;

    fn try_from(names: OneOrMany) -> Result<Self, String> {
        let mut providers = Vec::new();
        for name in names.into_list() {
            let Some(provider) = parse_provider(&name) else {
                let valid = ["cpu", "cuda", "tensorrt"];
                return Err(unknown("execution provider", &name, valid));
            };
            providers.push(provider);
        }
        Ok(Self(providers))
    }
}

/// Parses a name such as `cpu`, `cuda` or `tensorrt:1`.
fn parse_provider(name: &str) -> Option<Provider> {
    if name == "cpu" {
        return Some(Provider::Cpu);
    }
    let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
    let index = index.parse().ok()?;
    match kind {
        "cuda" => Some(Provider::Cuda(index)),
        "tensorrt" => Some(Provider::TensorRt(index)),
        _ => None,
    }
}
