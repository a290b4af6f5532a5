//! The plugin host. It loads plugins and checkpoints, places each stage on a device, and batches
//! the calls of all requests.
//!
//! The runtime links no model and no backend: the binary passes those in as a [`Registry`]. It
//! knows nothing of protocols, voices or long texts either. A request reaches it already checked,
//! through [`StageGroup::open`].

#![warn(missing_docs)]

mod admission;
mod devices;
mod idle;
mod lanes;
mod load;
pub mod lru;
pub mod memory;
mod model;
mod packing;
mod placement;
pub mod plugin;
mod registry;
mod route;
mod runner;
mod scheduler;
mod schedulers;
pub mod selftest;
mod separate_voices;
mod submit;
mod tensor_layout;
mod warnings;
mod weight_loader;

pub use admission::{AUDIBLE_GAP, AdmissionPermit, Capacity};
pub use devices::{Device, Devices};
pub use load::{CheckedModel, Fingerprint, Loader, OfflineCheck, plugin_cases};
pub use model::StageGroup;
pub use placement::Placer;
pub use registry::{GpuKind, OpenHost, Registry, Tap};
pub use route::Route;
pub use runner::{BatchItem, Runner};
pub use scheduler::{BATCH_WIDTHS, StageCounters, StageGauges, StageStats};
pub use schedulers::Schedulers;
pub use separate_voices::{first_usable_voice, log_unusable_voice};
pub use submit::{Link, OpenedRequest, RunningRequest, SubmitOptions};
pub use warnings::Warnings;
