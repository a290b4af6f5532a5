//! Microsoft's builds of ONNX Runtime report their use, unless a variable is set before they are loaded.
//!
//! Setting a variable is sound only while there is one thread. So the loader does it, before `main`.
#![allow(unsafe_code)]

pub const VARIABLE: &str = "ORT_DISABLE_TELEMETRY";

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
    unsafe { std::env::set_var(VARIABLE, "1") }
}
