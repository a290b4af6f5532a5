//! The encoder's or the decoder's list of modules: transformers, with changes of rate between them.

use plugin_api::blueprint::Cache;
use plugin_api::layers::{angles, layer_norm, linear};
use plugin_api::op::{Attention, AttentionMask, Axis, Op, Regroup, RopeStyle, Unary};
use plugin_api::{CacheId, Graph, Io, Scope, Value};

use super::config::{Config, Module, Stack};
use crate::CODEC_FILE;

const EPS: f32 = 1e-5;

/// Which half of the codec is being built.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Encoder,
    Decoder,
}

/// The most KV cache memory that one sequence holds, over all of a side's transformers.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// The first transformer's cache, and its values for each position. The memory of all the
    /// caches is reserved in positions of this one.
    unit: Option<(CacheId, usize)>,
    values: usize,
}

impl Footprint {
    fn add(&mut self, cache: CacheId, values_per_position: usize, positions: usize) {
        if self.unit.is_none() {
            self.unit = Some((cache, values_per_position));
        }
        self.values += positions.saturating_mul(values_per_position);
    }

    /// Waits until the stage has room for one sequence.
    pub async fn reserve(self, io: &Io) {
        if let Some((cache, values_per_position)) = self.unit {
            let positions = self.values.div_ceil(values_per_position.max(1));
            io.reserve(cache, positions).await;
        }
    }
}

/// Applies one side's modules to `x`, and adds their KV caches to `footprint`.
pub fn apply(
    g: &mut Graph,
    config: &Config,
    side: Side,
    mut x: Value,
    footprint: &mut Footprint,
) -> Value {
    let (name, modules) = match side {
        Side::Encoder => ("encoder", &config.encoder_kwargs),
        Side::Decoder => ("decoder", &config.decoder_kwargs),
    };
    let mut rows_per_second = f64::from(config.sampling_rate);
    if side == Side::Decoder {
        rows_per_second /= config.downsample_rate as f64;
    }
    for (index, module) in modules.iter().enumerate() {
        match module {
            Module::PatchedPretransform { patch_size } => {
                x = change_rate(g, side, x, *patch_size);
                match side {
                    Side::Encoder => rows_per_second /= *patch_size as f64,
                    Side::Decoder => rows_per_second *= *patch_size as f64,
                }
            }
            Module::Transformer(stack) => {
                let window =
                    (rows_per_second * config.causal_transformer_context_duration) as usize;
                let cache = g.model.cache(Cache {
                    layers: stack.num_layers,
                    heads: stack.num_heads,
                    head_size: stack.d_model / stack.num_heads,
                    call_local: false,
                });
                let scope = Scope::file(CODEC_FILE).at(name).at(index);
                x = transformer(g, &scope, stack, x, cache, AttentionMask::window(window));
                g.label(x, &format!("{name}.{index}"));
                footprint.add(cache, stack.num_layers * stack.d_model, window);
            }
        }
    }
    x
}

/// The encoder joins `factor` rows into one, and the decoder splits each row into `factor`.
fn change_rate(g: &mut Graph, side: Side, x: Value, factor: usize) -> Value {
    let (to, narrow_channels) = match side {
        Side::Encoder => (Axis::Channels, g.channels(x)),
        Side::Decoder => (Axis::Rows, g.channels(x) / factor),
    };
    // With one narrow channel the two orders are the same, and the row-major one moves nothing.
    let regroup = Regroup {
        factor,
        to,
        channel_major: narrow_channels > 1,
    };
    g.op(Op::Regroup(regroup), &[x])
}

fn transformer(
    g: &mut Graph,
    scope: &Scope,
    stack: &Stack,
    x: Value,
    cache: CacheId,
    mask: AttentionMask,
) -> Value {
    let width = stack.d_model;
    let heads = stack.num_heads;
    let head_size = width / heads;
    let mut x = project(g, &scope.at("input_proj"), x, width);
    let angles = angles(g, x, Some(cache), head_size, stack.max_period);
    for layer in 0..stack.num_layers {
        let scope = scope.at("transformer.layers").at(layer);
        let normed = layer_norm(g, &scope.at("norm1"), x, EPS);
        let projected = linear(
            g,
            &scope.at("self_attn.in_projs.0"),
            normed,
            3 * width,
            false,
        );
        let rope = Op::Rope {
            heads,
            style: RopeStyle::Adjacent,
        };
        let q = g.slice(projected, 0..width);
        let q = g.op(rope.clone(), &[q, angles]);
        let k = g.slice(projected, width..2 * width);
        let k = g.op(rope, &[k, angles]);
        let v = g.slice(projected, 2 * width..3 * width);
        let attention = Attention {
            head_size,
            scale: (head_size as f32).sqrt().recip(),
            mask,
            cache: Some((cache, layer)),
        };
        let mixed = g.op(Op::Attention(attention), &[q, k, v]);
        let branch = linear(g, &scope.at("self_attn.out_projs.0"), mixed, width, false);
        x = add_scaled(g, &scope.at("layer_scale_1"), x, branch);

        let normed = layer_norm(g, &scope.at("norm2"), x, EPS);
        let wide = linear(
            g,
            &scope.at("linear1"),
            normed,
            stack.dim_feedforward,
            false,
        );
        let wide = g.unary(Unary::Gelu, wide);
        let branch = linear(g, &scope.at("linear2"), wide, width, false);
        x = add_scaled(g, &scope.at("layer_scale_2"), x, branch);
    }
    project(g, &scope.at("output_proj"), x, stack.output_dimension)
}

/// The checkpoint has a projection only where the widths differ.
fn project(g: &mut Graph, scope: &Scope, x: Value, width: usize) -> Value {
    if g.channels(x) == width {
        return x;
    }
    linear(g, scope, x, width, false)
}

/// Adds a residual branch to `x`, after its layer scale.
fn add_scaled(g: &mut Graph, scope: &Scope, x: Value, branch: Value) -> Value {
    let width = g.channels(x);
    let scale = g.model.stored(scope, "scale", &[width]);
    let branch = g.scale(branch, scale);
    g.add(x, branch)
}
