//! The deploy file's settings for the `onnx` backend.

use std::path::PathBuf;

use descant_backend::onnx::{Provider, Runtime, Settings};
use serde::Deserialize;

use super::values::OneOrMany;
use super::{Deploy, StageConfig, unknown};

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct OnnxConfig {
    runtime: RuntimeName,
    pub library: Option<PathBuf>,
    providers: Providers,
}

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
struct RuntimeName(Runtime);

impl TryFrom<String> for RuntimeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match &*name {
            "auto" => Ok(Self(Runtime::Auto)),
            "ort" => Ok(Self(Runtime::Ort)),
            "rten" => Ok(Self(Runtime::Rten)),
            _ => Err(unknown("ONNX runtime", &name, ["auto", "ort", "rten"])),
        }
    }
}

/// In order of preference.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "OneOrMany")]
pub struct Providers(Vec<Provider>);

impl TryFrom<OneOrMany> for Providers {
    type Error = String;

    fn try_from(names: OneOrMany) -> Result<Self, String> {
        let provider = |name: String| {
            let (kind, index) = name.split_once(':').unwrap_or((&name, "0"));
            match (kind, index.parse()) {
                _ if name == "cpu" => Ok(Provider::Cpu),
                ("cuda", Ok(index)) => Ok(Provider::Cuda(index)),
                ("tensorrt", Ok(index)) => Ok(Provider::TensorRt(index)),
                _ => Err(unknown(
                    "execution provider",
                    &name,
                    ["cpu", "cuda", "tensorrt"],
                )),
            }
        };
        names
            .into_list()
            .into_iter()
            .map(provider)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl Deploy {
    pub fn onnx_settings(&self, stage: &StageConfig) -> Settings {
        let OnnxConfig {
            runtime,
            library,
            providers,
        } = &self.onnx;
        let providers = stage.onnx_providers.as_ref().unwrap_or(providers).0.clone();
        Settings {
            runtime: runtime.0,
            library: library.clone(),
            providers,
            threads: self.threads(),
        }
    }
}
