//! Turns the driver's status codes into errors.

use std::ffi::CStr;

use cudarc::driver::sys::{self, CUresult};
use descant_gpu_core::out_of_memory;
use plugin_api::{Error, Result};

/// Calls a function of the driver and checks its status. It must be used inside `unsafe`.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::driver::status::check(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*),
        )
    };
}
pub(super) use call;

pub(super) fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let message = format!("{function} failed with {}", status_name(status));
    if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        return Err(out_of_memory(message));
    }
    Err(Error::failed(message))
}

/// Asks the driver for the name, since a newer driver has codes that the bindings lack.
fn status_name(status: CUresult) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the call writes a pointer to a static string, or leaves the null.
    let _ = unsafe { sys::cuGetErrorName(status, &mut name) };
    if name.is_null() {
        return "an unknown error".into();
    }
    // SAFETY: the pointer is not null, so it is one of the driver's static strings.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
}
