//! Safe wrappers for the few calls that are made of NVIDIA's driver.
//!
//! Every call is in drivers from CUDA 11.4 on.

#![allow(unsafe_code)]

mod context;
mod discovery;
mod status;
mod stream;

pub(crate) use context::{Buffer, Context, Function, Graph};
pub(crate) use discovery::{PhysicalDevice, physical_devices};
pub(crate) use stream::{KernelLaunch, Stream};
