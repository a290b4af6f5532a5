//! The blocks that the encoder and the decoder share.

use plugin_api::layers::{layer_norm, linear};
use plugin_api::op::{Attention, AttentionMask, Op, Unary};
use plugin_api::{CacheId, Graph, Scope, Value};

pub const WEIGHT_FILE: &str = "model";
const NORM_EPSILON: f32 = 1e-5;

pub fn encoder_scope() -> Scope {
    Scope::file(WEIGHT_FILE).at("model.encoder")
}

pub fn decoder_scope() -> Scope {
    Scope::file(WEIGHT_FILE).at("model.decoder")
}

pub fn norm(g: &mut Graph, scope: &Scope, x: Value) -> Value {
    layer_norm(g, scope, x, NORM_EPSILON)
}

pub fn attention_scale(head_size: usize) -> f32 {
    (head_size as f32).sqrt().recip()
}

/// One layer's self-attention, with its norm and its residual.
pub fn self_attention(
    g: &mut Graph,
    layer: &Scope,
    x: Value,
    heads: usize,
    mask: AttentionMask,
    cache: Option<(CacheId, usize)>,
) -> Value {
    let width = g.channels(x);
    let scope = layer.at("self_attn");
    let normed = norm(g, &layer.at("self_attn_layer_norm"), x);
    let queries = linear(g, &scope.at("q_proj"), normed, width, true);
    let keys = linear(g, &scope.at("k_proj"), normed, width, false);
    let values = linear(g, &scope.at("v_proj"), normed, width, true);
    let attention = Attention {
        head_size: width / heads,
        scale: attention_scale(width / heads),
        mask,
        cache,
    };
    let mixed = g.op(Op::Attention(attention), &[queries, keys, values]);
    let projected = linear(g, &scope.at("out_proj"), mixed, width, true);
    g.add(x, projected)
}

/// One layer's MLP, with its norm and its residual.
pub fn feed_forward(g: &mut Graph, layer: &Scope, x: Value, hidden_width: usize) -> Value {
    let width = g.channels(x);
    let normed = norm(g, &layer.at("final_layer_norm"), x);
    let hidden = linear(g, &layer.at("fc1"), normed, hidden_width, true);
    let hidden = g.unary(Unary::Gelu, hidden);
    let projected = linear(g, &layer.at("fc2"), hidden, width, true);
    g.add(x, projected)
}

/// Each of this layer's alignment heads, out of a value that has all its heads.
pub fn alignment_slices(
    g: &mut Graph,
    x: Value,
    layer: usize,
    alignment_heads: &[(usize, usize)],
    head_size: usize,
) -> Vec<Value> {
    let mut slices = Vec::new();
    for &(head_layer, head) in alignment_heads {
        if head_layer == layer {
            slices.push(g.slice(x, head * head_size..(head + 1) * head_size));
        }
    }
    slices
}
