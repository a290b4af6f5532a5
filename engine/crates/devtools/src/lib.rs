//! Tools for those who work on the engine or write plugins.
//!
//! - [`synth`] makes checkpoints with seeded weights.
//! - [`scaffold`] writes a new plugin project.
//! - [`conformance`] runs stored cases and compares their audio.
//! - [`plugin_check`] tests a plugin's library.
//! - [`bench`](mod@bench) times a loaded model.
//!
//! This crate links no backend and no model: the caller passes those in as a
//! [`Registry`](descant_runtime::Registry). Results go back to the caller, which prints them.
#![warn(missing_docs)]

pub mod bench;
pub mod conformance;
pub mod plugin_check;
pub mod scaffold;
pub mod synth;
mod tally;

pub use tally::{Tally, Verdict};
