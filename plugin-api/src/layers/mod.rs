//! Layers that many models share, over tensors named as PyTorch names them.

mod basic;
mod conv;
mod dit;
mod ecapa;
mod rope;
mod transformer;

pub use basic::{angles, layer_norm, linear, rms_norm, snake_beta, stacked_linear, weight_normed};
pub use conv::{CausalConv, by_phase, upsample};
pub use dit::Dit;
pub use ecapa::{Ecapa, TdnnLayer};
pub use rope::RopeConfig;
pub use transformer::Transformer;
