//! Finds the weights that a plugin asks for among the tensors of a checkpoint.

mod files;
mod table;

pub use files::{WeightFiles, WeightOverrides};
pub use table::WeightTable;
