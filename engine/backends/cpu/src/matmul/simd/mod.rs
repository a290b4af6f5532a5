//! The SIMD kernels. `kernels` writes them once, over the `Vectors` trait, and each instruction set
//! implements that trait.

#![allow(unsafe_code)]
// The indices of these fixed loops name registers.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
mod kernels;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
mod peak;
mod vectors;
#[cfg(target_arch = "x86_64")]
mod vnni;
#[cfg(target_arch = "x86_64")]
pub(crate) mod winograd;
