//! The `cpu` backend: packed and quantised weights, SIMD chosen at run time, and one pool of
//! threads.
//!
//! Every output element is computed by one thread, in an order that depends only on its own row and
//! position. So on one machine results are bit-identical alone or batched, however a call is
//! sliced, and on any number of threads.

#![warn(missing_docs)]

mod arena;
mod attention;
mod backend;
mod buffer;
mod cache;
mod call;
mod check;
mod compile;
mod detect;
mod disjoint;
mod executor;
mod histories;
mod isa;
pub mod limits;
mod math;
mod matmul;
mod ops;
mod pool;
mod read_ahead;
mod read_pattern;
mod weights;
mod workers;

pub use backend::Cpu;
pub use isa::Isa;
