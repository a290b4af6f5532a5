//! The host. It loads plugins and checkpoints, places each stage on a device, and schedules every request's calls.
//! It names no model and no backend: the binary passes those in as [`Parts`].

pub mod checkpoint;
pub mod deploy;
mod engine;
mod lanes;
mod load;
mod model;
mod plugin;
mod runner;
mod schedule;

pub use engine::{BackendKind, Engine, Parts, Tap};
pub use load::check;
pub use model::{Model, Speech};
pub use runner::{Job, Runner};
pub use schedule::{Event, Reply, StageStats};
