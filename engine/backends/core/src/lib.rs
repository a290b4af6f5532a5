//! What a backend implements, and the passes that all backends share.
//!
//! A [`Backend`] is a device. It makes one [`Executor`] for each stage, which compiles
//! [`Program`]s and runs them on batches of [`Sequence`]s.

#![warn(missing_docs)]

mod backend;
mod executor;
mod extents;
pub mod fuse;
pub mod onnx;
mod precision;
mod program;
pub mod protobuf;
pub mod quantise;
mod rows;
pub mod sample;
mod sharing;
mod slots;
mod tensor;
mod weights;
pub mod work;

pub use backend::{
    Backend, DeviceInfo, Functions, GpuSettings, NoDevice, Resources, Setup, SharedWork,
};
pub use executor::{
    Executor, ExpectedLoad, PAGE_POSITIONS, PageCopy, PageTable, Sequence, id_outside_table,
};
pub use extents::{Extents, ExtentsCache};
pub use precision::Precision;
pub use program::{Custom, Program};
pub use sharing::SharedWeights;
pub use slots::Slots;
pub use tensor::{Dtype, Tensor};
pub use weights::{WeightCache, Weights, cache_folder};
