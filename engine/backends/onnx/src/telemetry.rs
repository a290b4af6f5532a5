//! Turns ONNX Runtime's telemetry off. Microsoft's builds report their use unless an environment
//! variable is set before they are loaded.
//!
//! Setting a variable is sound only while the process has one thread, so a constructor that the
//! system's loader runs before `main` sets it.
#![allow(unsafe_code)]

pub(crate) const DISABLE_VARIABLE: &str = "ORT_DISABLE_TELEMETRY";

#[used]
#[cfg_attr(
    all(unix, not(target_vendor = "apple")),
    unsafe(link_section = ".init_array")
)]
#[cfg_attr(
    target_vendor = "apple",
    unsafe(link_section = "__DATA,__mod_init_func")
)]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static BEFORE_MAIN: extern "C" fn() = disable;

extern "C" fn disable() {
    // SAFETY: this crate is linked only into programs, which start no thread before `main`.
    unsafe { std::env::set_var(DISABLE_VARIABLE, "1") }
}
