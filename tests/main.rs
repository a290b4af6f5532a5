//! Tests of the whole engine. They are one binary, because each binary costs a link.

mod chat_llm;
mod checkpoints;
mod cloning;
mod command_line;
mod conformance;
mod cosyvoice3;
mod deploy_files;
mod determinism;
mod downloads;
mod gpu;
mod http;
mod live_text;
mod long_text;
mod moss_tts;
#[cfg(unix)]
mod operations;
mod ops;
mod pipelines;
mod piper;
mod plugins;
mod precision;
mod qwen_omni;
#[cfg(unix)]
mod reloading;
mod scheduling;
mod speech_route;
mod support;
mod trained;
mod vectors;
mod voices;
mod weight_cache;
