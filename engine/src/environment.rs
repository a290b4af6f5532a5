//! Changes to the environment of the process, which must be made before any thread starts.
#![allow(unsafe_code)]

use std::env;

/// Turns off Mesa's Vulkan layer that looks for the screen's GPU, unless there is a desktop or the
/// user has set the layer up. With no desktop, the layer prints errors that mean nothing.
///
/// Call this only at the start of `main`: another thread could be reading the environment.
pub fn disable_mesa_device_selection() {
    let has_desktop = env::var_os("XDG_RUNTIME_DIR").is_some();
    let has_chosen_device = env::var_os("MESA_VK_DEVICE_SELECT").is_some();
    if !has_desktop && !has_chosen_device {
        // SAFETY: `main` calls this first, so there is no other thread yet.
        unsafe { env::set_var("NODEVICE_SELECT", "1") };
    }
}
