//! The encoder's or the decoder's list of modules: transformers, with changes of rate between them.

use plugin_api::blueprint::Cache;
use plugin_api::layers::{angles, layer_norm, linear};
use plugin_api::op::{Attention, AttentionMask, Axis, Op, Regroup, RopeStyle, Unary};
use plugin_api::{CacheId, Graph, Scope, Value};

use super::config::{Config, Module, Stack};
use crate::CODEC_FILE;

const EPS: f32 = 1e-5;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Encoder,
    Decoder,
}

/// What one sequence holds at the most, as so many positions of one of its caches.
#[derive(Clone, Copy, Default)]
pub struct Footprint(Option<(CacheId, usize)>);

impl Footprint {
    pub async fn reserve(self, io: &plugin_api::Io) {
        if let Some((cache, positions)) = self.0 {
            io.reserve(cache, positions).await;
        }
    }
}

pub fn apply(g: &mut Graph, config: &Config, side: Side, mut x: Value) -> (Value, Footprint) {
    let (name, modules, to) = match side {
        Side::Encoder => ("encoder", &config.encoder_kwargs, Axis::Channels),
        Side::Decoder => ("decoder", &config.decoder_kwargs, Axis::Rows),
    };
    let mut rate = f64::from(config.sampling_rate)
        / if side == Side::Encoder {
            1.0
        } else {
            config.downsample_rate as f64
        };
    let (mut first, mut values) = (None, 0);
    for (index, module) in modules.iter().enumerate() {
        match *module {
            Module::PatchedPretransform { patch_size: factor } => {
                // With one narrow channel the two orders are the same, and the plain one moves nothing.
                let narrow = if side == Side::Encoder {
                    g.channels(x)
                } else {
                    g.channels(x) / factor
                };
                x = g.op(
                    Op::Regroup(Regroup {
                        factor,
                        to,
                        channel_major: narrow > 1,
                    }),
                    &[x],
                );
                rate = if side == Side::Encoder {
                    rate / factor as f64
                } else {
                    rate * factor as f64
                };
            }
            Module::Transformer(ref stack) => {
                let window = (rate * config.causal_transformer_context_duration) as usize;
                let (layers, heads) = (stack.num_layers, stack.num_heads);
                let cache = g.model.cache(Cache {
                    layers,
                    heads,
                    head_size: stack.d_model / heads,
                    call_local: false,
                });
                x = transformer(
                    g,
                    &Scope::file(CODEC_FILE).at(name).at(index),
                    stack,
                    x,
                    cache,
                    AttentionMask::window(window),
                );
                g.label(x, &format!("{name}.{index}"));
                first.get_or_insert((cache, layers * stack.d_model));
                values += window.saturating_mul(layers * stack.d_model);
            }
        }
    }
    (
        x,
        Footprint(first.map(|(cache, each)| (cache, values.div_ceil(each.max(1))))),
    )
}

fn transformer(
    g: &mut Graph,
    scope: &Scope,
    stack: &Stack,
    x: Value,
    cache: CacheId,
    sight: AttentionMask,
) -> Value {
    // A projection exists only where the widths differ.
    let project = |g: &mut Graph, name, x, width| {
        if g.channels(x) == width {
            x
        } else {
            linear(g, &scope.at(name), x, width, false)
        }
    };
    let (width, heads) = (stack.d_model, stack.num_heads);
    let (head_size, mut x) = (width / heads, project(g, "input_proj", x, width));
    let angles = angles(g, x, Some(cache), head_size, stack.max_period);
    for layer in 0..stack.num_layers {
        let scope = scope.at("transformer.layers").at(layer);
        let add_branch = |g: &mut Graph, scale: &str, x, branch| {
            let scale = g.model.stored(&scope.at(scale), "scale", &[width]);
            let branch = g.scale(branch, scale);
            g.add(x, branch)
        };
        let normed = layer_norm(g, &scope.at("norm1"), x, EPS);
        let projected = linear(
            g,
            &scope.at("self_attn.in_projs.0"),
            normed,
            3 * width,
            false,
        );
        let [q, k] = [0, width].map(|start| {
            let part = g.slice(projected, start..start + width);
            g.op(
                Op::Rope {
                    heads,
                    pairing: RopeStyle::Adjacent,
                },
                &[part, angles],
            )
        });
        let v = g.slice(projected, 2 * width..3 * width);
        let attention = Attention {
            head_size,
            scale: (head_size as f32).sqrt().recip(),
            sight,
            cache: Some((cache, layer)),
        };
        let mixed = g.op(Op::Attention(attention), &[q, k, v]);
        let branch = linear(g, &scope.at("self_attn.out_projs.0"), mixed, width, false);
        x = add_branch(g, "layer_scale_1", x, branch);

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
        x = add_branch(g, "layer_scale_2", x, branch);
    }
    project(g, "output_proj", x, stack.output_dimension)
}
