//! The pre-norm decoder stack of Llama and Qwen: RMSNorm, rotary grouped-query attention, SwiGLU.

use super::basic::{angles, layer_norm, linear, rms_norm, stacked_linear};
use crate::blueprint::Cache;
use crate::op::{Attention, AttentionMask, Op, RopeStyle, Unary};
use crate::{CacheId, Graph, Scope, Value};

/// A stack's sizes and variant. Its tensors are named as in Hugging Face's Llama, and its width is
/// its input's.
#[derive(Clone, Copy, Debug)]
pub struct Transformer {
    /// `num_hidden_layers`.
    pub layers: usize,
    /// Of queries: `num_attention_heads`.
    pub heads: usize,
    /// `num_key_value_heads`. It must divide `heads`.
    pub key_heads: usize,
    /// `head_dim`.
    pub head_size: usize,
    /// `intermediate_size`.
    pub mlp_width: usize,
    /// `rope_theta`.
    pub rope_base: f64,
    /// Of every norm: `rms_norm_eps`.
    pub eps: f32,
    /// [`AttentionMask::CAUSAL`] for a decoder.
    pub mask: AttentionMask,
    /// The query, key and value projections have a bias.
    pub attention_bias: bool,
    /// The output projection, `o_proj`, has a bias.
    pub output_bias: bool,
    /// Each query and key head is normed, by `q_norm` and `k_norm`.
    pub head_norms: bool,
    /// Each branch is scaled before it is added, by `self_attn_layer_scale` and `mlp_layer_scale`.
    pub layer_scales: bool,
    /// The older block: LayerNorm, and `fc2(gelu(fc1(x)))` with no gate.
    pub classic: bool,
}

impl Transformer {
    /// A cache that fits it, for [`Blueprint::cache`](crate::Blueprint::cache). See
    /// [`Cache::call_local`].
    pub fn cache(&self, call_local: bool) -> Cache {
        Cache {
            layers: self.layers,
            heads: self.key_heads,
            head_size: self.head_size,
            call_local,
        }
    }

    /// The layers and the final `norm`.
    pub fn apply(&self, g: &mut Graph, scope: &Scope, x: Value, cache: CacheId) -> Value {
        let x = self.apply_layers(g, scope, x, cache);
        self.norm(g, &scope.at("norm"), x)
    }

    /// The layers without the final norm. Positions go on from what `cache` holds.
    pub fn apply_layers(&self, g: &mut Graph, scope: &Scope, x: Value, cache: CacheId) -> Value {
        let angles = angles(g, x, Some(cache), self.head_size, self.rope_base);
        self.apply_layers_at(g, scope, x, cache, angles)
    }

    /// As [`Self::apply_layers`], with the rotary angles of each row given.
    pub fn apply_layers_at(
        &self,
        g: &mut Graph,
        scope: &Scope,
        mut x: Value,
        cache: CacheId,
        angles: Value,
    ) -> Value {
        // Trained key biases reach the hundreds, and bf16 would round away the part of a key that
        // depends on its token.
        if self.attention_bias && !self.head_norms {
            g.model.hold_in_f32(cache);
        }
        for layer in 0..self.layers {
            let scope = scope.at("layers").at(layer);
            let normed = self.norm(g, &scope.at("input_layernorm"), x);
            let branch = self.attention(g, &scope.at("self_attn"), normed, angles, (cache, layer));
            x = self.add_branch(g, &scope.at("self_attn_layer_scale"), x, branch);
            let normed = self.norm(g, &scope.at("post_attention_layernorm"), x);
            let branch = self.mlp(g, &scope.at("mlp"), normed);
            x = self.add_branch(g, &scope.at("mlp_layer_scale"), x, branch);
        }
        x
    }

    fn norm(&self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        if self.classic {
            layer_norm(g, scope, x, self.eps)
        } else {
            rms_norm(g, scope, x, g.channels(x), self.eps)
        }
    }

    fn attention(
        &self,
        g: &mut Graph,
        scope: &Scope,
        x: Value,
        angles: Value,
        cache: (CacheId, usize),
    ) -> Value {
        let queries = self.heads * self.head_size;
        let keys = self.key_heads * self.head_size;
        let parts = [
            (scope.at("q_proj"), queries),
            (scope.at("k_proj"), keys),
            (scope.at("v_proj"), keys),
        ];
        let projected = stacked_linear(g, &parts, x, self.attention_bias);
        let mut rotated = |norm: &str, start: usize, heads: usize| {
            let mut part = g.slice(projected, start..start + heads * self.head_size);
            if self.head_norms {
                part = rms_norm(g, &scope.at(norm), part, self.head_size, self.eps);
            }
            g.op(
                Op::Rope {
                    heads,
                    style: RopeStyle::Halves,
                },
                &[part, angles],
            )
        };
        let q = rotated("q_norm", 0, self.heads);
        let k = rotated("k_norm", queries, self.key_heads);
        let v = g.slice(projected, queries + keys..queries + 2 * keys);
        let scale = (self.head_size as f32).sqrt().recip();
        let attention = Attention {
            head_size: self.head_size,
            scale,
            mask: self.mask,
            cache: Some(cache),
        };
        let mixed = g.op(Op::Attention(attention), &[q, k, v]);
        linear(
            g,
            &scope.at("o_proj"),
            mixed,
            g.channels(x),
            self.output_bias,
        )
    }

    fn mlp(&self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        if self.classic {
            let wide = linear(g, &scope.at("fc1"), x, self.mlp_width, false);
            let wide = g.unary(Unary::Gelu, wide);
            return linear(g, &scope.at("fc2"), wide, g.channels(x), false);
        }
        let parts = [
            (scope.at("gate_proj"), self.mlp_width),
            (scope.at("up_proj"), self.mlp_width),
        ];
        let both = stacked_linear(g, &parts, x, false);
        let gated = g.op(Op::Glu(Unary::Silu), &[both]);
        linear(g, &scope.at("down_proj"), gated, g.channels(x), false)
    }

    fn add_branch(&self, g: &mut Graph, scale: &Scope, x: Value, mut branch: Value) -> Value {
        if self.layer_scales {
            let scale = g.model.stored(scale, "scale", &[g.channels(x)]);
            branch = g.scale(branch, scale);
        }
        g.add(x, branch)
    }
}
