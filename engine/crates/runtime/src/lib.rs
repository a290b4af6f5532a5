//! The host. It loads plugins and checkpoints, places each stage on a device, and schedules every request's calls.
//! It links no model and no backend: the binary passes those in as [`Parts`].

mod admission;
mod chat;
mod devices;
mod engine;
mod idle;
mod lanes;
mod languages;
mod live;
mod load;
pub mod lru;
pub mod memory;
mod model;
mod names;
mod packing;
mod pipeline;
mod placement;
pub mod plugin;
mod route;
mod runner;
mod schedule;
pub mod selftest;
mod unused_fields;
pub mod voices;
mod warnings;
mod weight_loader;

pub use admission::{AUDIBLE_GAP, Seat};
pub use devices::{Device, Devices, GpuKind};
pub use engine::{Engine, Parts, Tap};
pub use live::{LiveText, WORDLESS_SILENCE, is_blank};
pub use load::check;
pub use model::{Model, Speech};
pub use names::is_openai_model;
pub use runner::{Job, Runner};
pub use schedule::{BATCH_WIDTHS, Event, Reply, StageStats};
pub use warnings::Warnings;
