//! The MOSS audio tokenizer. Both halves are causal transformers with windows, so any chunking
//! gives the same result.

mod config;
mod decoder;
mod encoder;
mod modules;

pub use config::Config;
pub use decoder::Decoder;
pub use encoder::Encoder;
use plugin_api::blueprint::Traits;
use plugin_api::layers::weight_normed;
use plugin_api::{Blueprint, Scope, WeightFormat, WeightId};

use crate::CODEC_FILE;

/// The codec's folder in a checkpoint, which is also where a separate codec is mounted.
pub const FOLDER: &str = "audio_tokenizer";

/// The codec stays at F16 or better: its error is over ten times as large with bf16 weights.
const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::F16,
    sliceable: true,
    batch_rows: 16,
};

/// One of the quantiser's matrices, and its bias.
fn projection(
    model: &mut Blueprint,
    name: &str,
    inputs: usize,
    outputs: usize,
) -> (WeightId, WeightId) {
    let (weight, bias) = weight_normed(
        model,
        &Scope::file(CODEC_FILE).at("quantizer").at(name),
        [outputs, inputs, 1],
    );
    (model.reshaped(weight, &[outputs, inputs]), bias)
}

fn codebook(model: &mut Blueprint, config: &Config, book: usize) -> WeightId {
    let shape = [
        config.quantizer_kwargs.codebook_size,
        config.quantizer_kwargs.codebook_dim,
    ];
    model.stored(
        &Scope::file(CODEC_FILE).at("quantizer.quantizers").at(book),
        "codebook.weight",
        &shape,
    )
}
