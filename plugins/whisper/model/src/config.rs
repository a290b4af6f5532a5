//! The checkpoint's JSON files, and the constants of the architecture.

use std::collections::BTreeMap;

use plugin_api::{Result, require};
use serde::Deserialize;

pub const SAMPLE_RATE: usize = 16_000;
/// The samples from one frame of the spectrogram to the next, which is 10 ms.
pub const FRAME_SAMPLES: usize = 160;
/// The samples in one position of the encoder, and in one step of a timestamp, which is 20 ms.
pub const POSITION_SAMPLES: usize = 2 * FRAME_SAMPLES;

/// The time that so many samples take.
pub fn seconds(samples: usize) -> f64 {
    samples as f64 / SAMPLE_RATE as f64
}

/// `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub d_model: usize,
    pub num_mel_bins: usize,
    pub vocab_size: usize,
    pub encoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    pub decoder_layers: usize,
    pub decoder_attention_heads: usize,
    pub decoder_ffn_dim: usize,
    /// The encoder's positions in one window.
    pub max_source_positions: usize,
    /// The most tokens that the decoder can read.
    pub max_target_positions: usize,
    activation_function: String,
    #[serde(default)]
    scale_embedding: bool,
}

impl Config {
    /// Refuses a variant of the architecture that would load, and give wrong text.
    pub fn check(&self) -> Result<()> {
        /// Room for the control tokens, a prompt and some text.
        const MIN_CONTEXT: usize = 32;
        require!(
            self.activation_function == "gelu" && !self.scale_embedding,
            "only `gelu` and unscaled embeddings are supported"
        );
        for heads in [self.encoder_attention_heads, self.decoder_attention_heads] {
            require!(
                heads > 0 && self.d_model.is_multiple_of(heads),
                "{heads} heads do not divide `d_model`"
            );
        }
        require!(
            self.encoder_layers > 0 && self.decoder_layers > 0,
            "the encoder and the decoder each need a layer"
        );
        require!(
            self.max_source_positions >= MIN_CONTEXT && self.max_target_positions >= MIN_CONTEXT,
            "the encoder and the decoder each need {MIN_CONTEXT} positions"
        );
        Ok(())
    }

    /// The most samples that the encoder hears at once.
    pub fn window_samples(&self) -> usize {
        self.max_source_positions * POSITION_SAMPLES
    }

    pub fn decoder_head_size(&self) -> usize {
        self.d_model / self.decoder_attention_heads
    }
}

/// `generation_config.json`.
#[derive(Deserialize)]
pub struct GenerationConfig {
    pub decoder_start_token_id: i32,
    pub eos_token_id: i32,
    pub no_timestamps_token_id: i32,
    #[serde(default)]
    pub is_multilingual: bool,
    /// The keys are tokens, such as `<|en|>`.
    #[serde(default)]
    pub lang_to_id: BTreeMap<String, i32>,
    #[serde(default)]
    pub suppress_tokens: Option<Vec<i32>>,
    #[serde(default)]
    pub begin_suppress_tokens: Option<Vec<i32>>,
    #[serde(default)]
    pub max_initial_timestamp_index: Option<usize>,
    /// The layer and the head of each cross-attention head that follows the speech in time.
    #[serde(default)]
    pub alignment_heads: Vec<(usize, usize)>,
}
