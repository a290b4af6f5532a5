//! Tests of the whole engine. They are one binary, because each binary costs a link.

#[cfg(target_os = "linux")]
mod announcing;
mod books;
mod chat_llm;
mod checkpoints;
mod cloning;
mod command_line;
mod conformance;
mod conversation;
mod cosyvoice3;
mod deploy_files;
mod determinism;
mod downloads;
mod fields;
mod gpu;
mod http;
mod live_text;
mod long_text;
mod loudness;
mod model_names;
mod moss_tts;
#[cfg(unix)]
mod operations;
mod ops;
#[cfg(target_os = "linux")]
mod overwriting;
mod pipelines;
mod piper;
mod plugins;
mod precision;
mod qwen_omni;
mod recordings;
#[cfg(unix)]
mod reloading;
mod routing;
#[cfg(unix)]
mod say_files;
mod scheduling;
mod speech_route;
mod support;
mod text_preparation;
mod trained;
mod transcription;
mod vectors;
mod verify;
mod voice_names;
mod voices;
mod weight_cache;
mod whisper;
mod wordless_text;
