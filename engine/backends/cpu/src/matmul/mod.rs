//! Matrix multiplication, for linear layers and convolutions.
//!
//! Weights are packed in panels of 16 outputs. A kernel computes a tile: a few rows by one or more
//! panels. Each output sums its terms in the same order in every tile shape, so a row's result does
//! not depend on its neighbours.
//!
//! At load, `pack` turns a weight into a [`Matrix`]. In a call, `quantise` prepares the [`Input`],
//! `tiling` shares the tiles among the threads, `dispatch` picks a kernel from `simd` or
//! `portable`, and `store` writes the sums to the [`Output`].

mod dispatch;
mod input;
mod kernel;
mod layout;
mod matrix;
mod output;
mod pack;
mod portable;
mod quantise;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod simd;
mod store;
#[cfg(test)]
mod tests;
mod tiling;

pub(crate) use input::Input;
pub use kernel::Arithmetic;
pub(crate) use layout::{LAYOUT_VERSION, Layout};
pub(crate) use matrix::Matrix;
pub(crate) use output::{Epilogue, Output};
pub(crate) use quantise::Quantised;
pub(crate) use tiling::{multiply, runs_of};
