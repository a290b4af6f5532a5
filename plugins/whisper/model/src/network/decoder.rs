//! From tokens to the logits of the next token, or to the queries that show where each is spoken.

use plugin_api::blueprint::Traits;
use plugin_api::layers::linear;
use plugin_api::op::{AttentionMask, CrossAttention, Extent, Op};
use plugin_api::{
    Blueprint, CacheId, Graph, Kind, Program, Rows, StageId, Value, WeightFormat, WeightId,
};

use super::layers::{
    alignment_slices, attention_scale, decoder_scope, feed_forward, norm, self_attention,
};
use crate::config::Config;

/// Both programs need a lane that the encoder has filled.
pub struct Decoder {
    /// Adds tokens to the lane's text, and gives the logits of the token after them.
    pub step: Program<Vec<i32>, Vec<f32>>,
    /// Reads a whole text, and gives each alignment head's queries. It leaves the lane as it was.
    pub align: Program<Vec<i32>, Vec<Rows>>,
}

impl Decoder {
    pub fn declare(
        config: &Config,
        alignment_heads: &[(usize, usize)],
        audio_cache: CacheId,
        text_cache: CacheId,
        blueprint: &mut Blueprint,
        stage: StageId,
    ) -> Self {
        let shape = [config.vocab_size, config.d_model];
        let embeddings = blueprint.stored(&decoder_scope(), "embed_tokens.weight", &shape);
        let stack = Stack {
            config,
            embeddings,
            audio_cache,
        };
        let traits = Traits {
            lowest_format: WeightFormat::Q4,
            sliceable: true,
            batch_rows: 256,
        };
        let step = Program::declare(blueprint, stage, "decode", traits, |g| {
            let tokens = g.input(Kind::Ids, 1, Extent::Steps);
            let mut x = stack.embed(g, tokens, Some(text_cache));
            for layer in 0..config.decoder_layers {
                x = stack.layer(g, layer, x, Some(text_cache)).states;
            }
            let last = g.last_row(x);
            let last = norm(g, &decoder_scope().at("layer_norm"), last);
            // The head's rounding goes straight into the logits, so it keeps 8 bits under `q4`.
            let logits = g.at_least(WeightFormat::Q8, |g| g.linear(last, embeddings, None));
            (tokens, logits)
        });

        let traits = Traits {
            sliceable: false,
            ..traits
        };
        let align = Program::declare(blueprint, stage, "align", traits, |g| {
            let tokens = g.input(Kind::Ids, 1, Extent::Steps);
            let mut x = stack.embed(g, tokens, None);
            let head_size = config.decoder_head_size();
            let last_layer = alignment_heads.last().map_or(0, |&(layer, _)| layer);
            let mut queries = Vec::new();
            for layer in 0..=last_layer {
                let output = stack.layer(g, layer, x, None);
                x = output.states;
                let all_heads = output.audio_queries;
                queries.extend(alignment_slices(
                    g,
                    all_heads,
                    layer,
                    alignment_heads,
                    head_size,
                ));
            }
            (tokens, queries)
        });
        Self { step, align }
    }
}

/// Builds the decoder's layers, with or without a KV cache of the text.
struct Stack<'a> {
    config: &'a Config,
    embeddings: WeightId,
    audio_cache: CacheId,
}

struct LayerOutput {
    states: Value,
    /// The queries with which the layer attended to the audio.
    audio_queries: Value,
}

impl Stack<'_> {
    fn embed(&self, g: &mut Graph, tokens: Value, text_cache: Option<CacheId>) -> Value {
        let shape = [self.config.max_target_positions, self.config.d_model];
        let table = g
            .model
            .stored(&decoder_scope(), "embed_positions.weight", &shape);
        let positions = g.op(Op::Positions { cache: text_cache }, &[tokens]);
        let ids = g.concat(&[tokens, positions]);
        g.gather(&[self.embeddings, table], ids)
    }

    fn layer(
        &self,
        g: &mut Graph,
        layer: usize,
        x: Value,
        text_cache: Option<CacheId>,
    ) -> LayerOutput {
        let config = self.config;
        let scope = decoder_scope().at("layers").at(layer);
        let heads = config.decoder_attention_heads;
        let cache = text_cache.map(|cache| (cache, layer));
        let x = self_attention(g, &scope, x, heads, AttentionMask::CAUSAL, cache);

        let normed = norm(g, &scope.at("encoder_attn_layer_norm"), x);
        let audio_queries = linear(
            g,
            &scope.at("encoder_attn.q_proj"),
            normed,
            config.d_model,
            true,
        );
        let attention = CrossAttention {
            head_size: config.decoder_head_size(),
            scale: attention_scale(config.decoder_head_size()),
            cache: self.audio_cache,
            layer,
        };
        let mixed = g.op(Op::CrossAttention(attention), &[audio_queries]);
        let projected = linear(
            g,
            &scope.at("encoder_attn.out_proj"),
            mixed,
            config.d_model,
            true,
        );
        let x = g.add(x, projected);
        LayerOutput {
            states: feed_forward(g, &scope, x, config.decoder_ffn_dim),
            audio_queries,
        }
    }
}
