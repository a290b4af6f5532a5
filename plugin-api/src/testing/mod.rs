//! Runs a model inside a plugin's own `cargo test`, with no server and no engine.
//!
//! ```ignore
//! let mut runner = Runner::<MyModel>::load("model", &Fields::default())?;
//! let reply = runner.speak("Hello")?;
//! assert!(!reply.audio.is_empty());
//! ```
//!
//! Enable the feature `testing` in `[dev-dependencies]`, or `testing-tokenizer` if the model asks
//! the host for a tokenizer. Every op runs in plain f32 on one thread, so use a small checkpoint.
//! Weights must be safetensors, and ONNX networks do not run. The runner neither batches nor slices
//! calls: `engine plugin check` tests what depends on those.

mod attention;
mod checkpoint;
mod interpreter;
mod ops;
mod recipes;
mod runner;
mod sample;
mod stage;
#[cfg(feature = "testing-tokenizer")]
mod tokenizer;

pub use interpreter::{CustomOp, Interpreter, LaneState};
pub use runner::{Reply, Runner};
