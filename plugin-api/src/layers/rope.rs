//! The base of the rotary embedding, as either version of transformers saves it.

use serde::Deserialize;

use crate::{Error, Result, require};

/// Flatten it into the struct for a stack's config. transformers 4 saves `rope_theta`, and 5
/// `rope_parameters`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct RopeConfig {
    rope_theta: Option<f64>,
    rope_parameters: Option<Parameters>,
    rope_scaling: Option<Parameters>,
}

#[derive(Clone, Debug, Deserialize)]
struct Parameters {
    rope_theta: Option<f64>,
    factor: Option<f64>,
}

impl RopeConfig {
    /// The value for [`Transformer::rope_base`](super::Transformer::rope_base). It fails if the
    /// config has none, or if it scales the positions.
    pub fn base(&self) -> Result<f64> {
        let tables = || self.rope_parameters.iter().chain(&self.rope_scaling);
        let is_unscaled = tables().all(|table| table.factor.is_none_or(|factor| factor == 1.0));
        require!(
            is_unscaled,
            "it scales the rotary embedding, which is not supported"
        );
        let base = tables()
            .find_map(|table| table.rope_theta)
            .or(self.rope_theta);
        base.ok_or_else(|| {
            Error::failed("it has no `rope_theta`, at its top or in `rope_parameters`")
        })
    }
}
