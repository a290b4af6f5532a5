//! Tools for those who work on the engine or write plugins.

pub mod scaffold;
pub mod synth;
