//! A GPU backend over any [`Device`]. The `cuda` and `wgpu` crates supply only the driver.
//!
//! At load, a program is lowered to a fixed list of launches. What differs from call to call (rows,
//! positions, pages, inputs) is in a table that the kernels read. So one recording serves every
//! batch of its bucket, and a call is one upload, one replay and one readback.

#![warn(missing_docs)]

mod backend;
mod bucket;
mod context;
mod device;
mod executor;
mod fault;
mod formula;
mod history;
mod kernel;
mod lower;
mod memory;
mod null;
mod pack;
mod plan;
mod queue;
mod state;
mod table;

pub use backend::Gpu;
pub use device::{BufferOffset, Device, DeviceProperties, Language, Launch, Source, WORD_BYTES};
pub use memory::out_of_memory;
pub use null::NullDevice;
