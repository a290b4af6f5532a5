//! The model's graphs: an encoder of audio, and a decoder of text that attends to it.

mod decoder;
mod encoder;
mod layers;

pub use decoder::Decoder;
pub use encoder::{Encoder, Window};
pub use layers::WEIGHT_FILE;
use plugin_api::blueprint::Cache;
use plugin_api::{Blueprint, CacheId, Io, Result, StageId, Tokenizer, require};

use crate::config::{Config, GenerationConfig};
use crate::vocabulary::Vocabulary;

/// A checkpoint's programs, and what it takes to call them.
pub struct Network {
    pub config: Config,
    pub vocabulary: Vocabulary,
    pub encoder: Encoder,
    pub decoder: Decoder,
    /// The layer and the head of each cross-attention head that follows the speech, in order.
    pub alignment_heads: Vec<(usize, usize)>,
    audio_cache: CacheId,
}

impl Network {
    pub fn declare(
        config: Config,
        generation: GenerationConfig,
        tokenizer: Tokenizer,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Result<Self> {
        let vocabulary = Vocabulary::new(&generation, config.vocab_size, tokenizer)?;
        let heads = alignment_heads(&config, generation.alignment_heads)?;
        let shape = Cache {
            layers: config.decoder_layers,
            heads: config.decoder_attention_heads,
            head_size: config.decoder_head_size(),
            call_local: false,
        };
        let audio_cache = blueprint.cache(shape);
        let text_cache = blueprint.cache(shape);
        Ok(Self {
            encoder: Encoder::declare(&config, &heads, audio_cache, blueprint, stage),
            decoder: Decoder::declare(&config, &heads, audio_cache, text_cache, blueprint, stage),
            config,
            vocabulary,
            alignment_heads: heads,
            audio_cache,
        })
    }

    /// Waits until there is memory for the KV caches of so many windows.
    pub async fn reserve(&self, io: &Io, windows: usize) {
        // A position takes the same room in both caches.
        let positions = self.config.max_source_positions + self.config.max_target_positions;
        io.reserve(self.audio_cache, windows * positions).await;
    }
}

/// A checkpoint that names no alignment heads uses all those in the later half of its decoder.
fn alignment_heads(config: &Config, mut heads: Vec<(usize, usize)>) -> Result<Vec<(usize, usize)>> {
    // A distilled checkpoint may still list the heads of layers that it no longer has.
    heads.retain(|&(layer, _)| layer < config.decoder_layers);
    if heads.is_empty() {
        for layer in config.decoder_layers / 2..config.decoder_layers {
            heads.extend((0..config.decoder_attention_heads).map(|head| (layer, head)));
        }
    }
    for (layer, head) in &heads {
        require!(
            *head < config.decoder_attention_heads,
            "`alignment_heads` names head {head} of layer {layer}, which does not exist"
        );
    }
    heads.sort_unstable();
    Ok(heads)
}
