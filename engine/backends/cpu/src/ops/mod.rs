//! The ops, apart from attention. Each fills an output whose size the host has worked out.

mod elementwise;
mod layout;
mod matmul;
mod prologue;
mod sample;
mod view;

pub(crate) use elementwise::{Affine, angles, binary, glu, norm, reduce, rope, snake, unary};
pub(crate) use layout::{
    concat, copy_rows, delay, gather, pad_rows, positions, regroup, slice, take_rows,
};
pub(crate) use matmul::{Matmul, Scratch, SequenceRows};
pub(crate) use sample::sample;
pub(crate) use view::View;
