//! The deploy file: which models to serve, where their stages run, and the server's settings.
//!
//! A model's plugin fixes its stages, and the deploy file places them. Start at [`Deploy`].
//! `docs/configuration.md` lists the keys and their defaults.
#![warn(missing_docs)]

mod aliases;
mod backends;
mod chat_server;
mod deploy;
mod lexicon;
mod model;
mod onnx;
mod overrides;
mod paths;
mod pipeline;
mod server;
mod source;
mod suggest;
mod values;

pub use aliases::{Aliases, VoiceCandidates};
pub use backends::{Backends, DeviceConfig};
pub use chat_server::ChatServerConfig;
pub use deploy::Deploy;
pub use lexicon::LexiconConfig;
pub use model::{Buckets, Kernels, ModelConfig, StageConfig, parse_precision};
pub use onnx::{OnnxConfig, Providers};
pub use overrides::{ModelChoice, Overrides};
pub use paths::is_plugin_path;
pub use pipeline::{PipelineConfig, StepConfig};
pub use server::{Admission, ChatShape, Peers, Server, VoiceList, parse_host};
pub use source::Source;
pub use suggest::{nearest, unknown};
pub use values::{Bytes, Listen, Threads};
