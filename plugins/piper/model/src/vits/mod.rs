//! Piper's VITS as the engine's own graphs, with the weights of the voice's ONNX file.
//!
//! One program reads a whole sentence, and gives each id's duration and prior distribution. Three
//! more turn frames that are drawn from the prior into samples: the flow, and the decoder's front
//! and back. [`Synthesis`] runs these three in windows.

mod conv;
mod decoder;
mod durations;
mod encoder;
mod file;
mod flow;
mod prior;
mod programs;
pub mod spline;
mod synthesis;

pub use file::VoiceFile;
pub use programs::{Sizes, Vits};
pub use synthesis::{Sentence, Synthesis};
