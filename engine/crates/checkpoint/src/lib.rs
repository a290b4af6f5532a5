//! Finds and reads the files of a model.
//!
//! - [`Checkpoint`] finds a file by name, in a folder or on the Hugging Face hub.
//! - [`formats`] indexes safetensors, PyTorch and ONNX files, and reads their tensors.
//! - [`WeightFiles`] and [`WeightTable`] match the weights that a plugin asks for with those
//!   tensors.
//! - [`Tokenizer`] is the checkpoint's byte-level BPE.
#![warn(missing_docs)]

mod checkpoint;
pub mod formats;
mod hub;
mod tokenizer;
mod weights;

pub use checkpoint::Checkpoint;
pub use hub::{Downloaded, HubAccess, is_hub_id};
pub use tokenizer::Tokenizer;
pub use weights::{WeightFiles, WeightOverrides, WeightTable};
