//! The diffusion transformer of F5-TTS. Two fifths of its weights depend only on the time, and are
//! folded at load into a table of modulations with a row for each time.

use super::basic::{linear, stacked_linear};
use crate::op::{Attention, AttentionMask, Binary, Norm, Op, RopeStyle, Unary};
use crate::{Blueprint, CacheId, Graph, Scope, Value, WeightId};

const TIME_FREQUENCIES: usize = 128;
/// Added to a block's shift, scale and gate, for attention and then for the MLP. A scale plus 1 is
/// a factor.
const BLOCK_OFFSETS: [f32; 6] = [0.0, 1.0, 0.0, 0.0, 1.0, 0.0];
/// Added to the output's scale and shift.
const OUTPUT_OFFSETS: [f32; 2] = [1.0, 0.0];

/// The sizes and tensor names of a diffusion transformer.
#[derive(Clone, Debug)]
pub struct Dit {
    /// It holds `time_embed`, `transformer_blocks`, `norm_out` and `proj_out`.
    pub scope: Scope,
    /// The channels between blocks.
    pub width: usize,
    /// The number of blocks.
    pub depth: usize,
    /// Of queries, keys and values alike.
    pub heads: usize,
    /// The channels of one head.
    pub head_size: usize,
    /// The channels inside the MLP.
    pub mlp_width: usize,
    /// The names of the MLP's two layers, under a block.
    pub mlp_names: [&'static str; 2],
    /// The channels that `proj_out` gives.
    pub outputs: usize,
}

impl Dit {
    /// A row holds the shift, factor and gate of each block's two halves, and then the output's
    /// factor and shift.
    pub fn modulations(&self, model: &mut Blueprint, times: &[f32]) -> WeightId {
        let time_mlp = self.scope.at("time_embed.time_mlp");
        let embedding = time_embedding(model, &time_mlp, self.width, times);
        let mut tables = Vec::new();
        for layer in 0..self.depth {
            let scope = self.block_scope(layer).at("attn_norm.linear");
            tables.push(self.modulation_table(model, &scope, embedding, &BLOCK_OFFSETS));
        }
        let scope = self.scope.at("norm_out.linear");
        tables.push(self.modulation_table(model, &scope, embedding, &OUTPUT_OFFSETS));
        model.joined(&tables, 1)
    }

    /// A linear layer on each time's embedding, plus one of `offsets` for each part of its output.
    fn modulation_table(
        &self,
        model: &mut Blueprint,
        scope: &Scope,
        embedding: WeightId,
        offsets: &[f32],
    ) -> WeightId {
        let times = model.shape_of(embedding)[0];
        let outputs = offsets.len() * self.width;
        let offsets: Vec<_> = offsets
            .iter()
            .map(|&offset| model.literal(vec![offset; self.width]))
            .collect();
        let offsets = model.joined(&offsets, 0);
        model.computed(&[times, outputs], |g| {
            let embedding = g.constant(embedding);
            let offsets = g.constant(offsets);
            let parts = linear(g, scope, embedding, outputs, true);
            g.add(parts, offsets)
        })
    }

    fn block_scope(&self, layer: usize) -> Scope {
        self.scope.at("transformer_blocks").at(layer)
    }

    /// The blocks and the output. `modulations` is a row of the table. `view` says what each
    /// block's attention sees, and where it is cached.
    pub fn apply(
        &self,
        g: &mut Graph,
        [mut x, modulations, angles]: [Value; 3],
        view: impl Fn(usize) -> (AttentionMask, Option<(CacheId, usize)>),
    ) -> Value {
        let mut start = 0;
        let mut next_part = |g: &mut Graph| {
            start += self.width;
            g.slice(modulations, start - self.width..start)
        };
        for layer in 0..self.depth {
            let block = self.block_scope(layer);
            for is_attention in [true, false] {
                let shift = next_part(g);
                let factor = next_part(g);
                let gate = next_part(g);
                let normed = modulate(g, x, factor, shift);
                let branch = g.with_8_bit_inputs(|g| {
                    if is_attention {
                        self.attention(g, &block.at("attn"), normed, angles, view(layer))
                    } else {
                        self.feed_forward(g, &block, normed)
                    }
                });
                let gated = g.binary(Binary::Mul, branch, gate);
                x = g.add(x, gated);
            }
        }
        let factor = next_part(g);
        let shift = next_part(g);
        let normed = modulate(g, x, factor, shift);
        linear(g, &self.scope.at("proj_out"), normed, self.outputs, true)
    }

    fn attention(
        &self,
        g: &mut Graph,
        scope: &Scope,
        x: Value,
        angles: Value,
        (mask, cache): (AttentionMask, Option<(CacheId, usize)>),
    ) -> Value {
        let head_size = self.head_size;
        let inner = self.heads * head_size;
        let projected = stacked_linear(
            g,
            &["to_q", "to_k", "to_v"].map(|name| (scope.at(name), inner)),
            x,
            true,
        );
        let [q, k, v] = [0, 1, 2].map(|part| g.slice(projected, part * inner..(part + 1) * inner));
        // The publishers apply the rotary embedding before they split the heads, so only the first
        // head is rotated.
        let [q, k] = [q, k].map(|heads| {
            g.op(
                Op::Rope {
                    heads: 1,
                    style: RopeStyle::Adjacent,
                },
                &[heads, angles],
            )
        });
        let scale = (head_size as f32).sqrt().recip();
        let mixed = g.op(
            Op::Attention(Attention {
                head_size,
                scale,
                mask,
                cache,
            }),
            &[q, k, v],
        );
        linear(g, &scope.at("to_out.0"), mixed, self.width, true)
    }

    fn feed_forward(&self, g: &mut Graph, block: &Scope, x: Value) -> Value {
        let wide = linear(g, &block.at(self.mlp_names[0]), x, self.mlp_width, true);
        let wide = g.unary(Unary::GeluTanh, wide);
        linear(g, &block.at(self.mlp_names[1]), wide, self.width, true)
    }
}

fn time_embedding(model: &mut Blueprint, scope: &Scope, width: usize, times: &[f32]) -> WeightId {
    let frequency =
        |index: usize| 1000.0 * 10_000f64.powf(-(index as f64) / (TIME_FREQUENCIES - 1) as f64);
    let mut waves = Vec::new();
    for &time in times {
        let angles = (0..TIME_FREQUENCIES).map(|index| f64::from(time) * frequency(index));
        waves.extend(angles.clone().map(|angle| angle.sin() as f32));
        waves.extend(angles.map(|angle| angle.cos() as f32));
    }
    let waves = model.literal(waves);
    let waves = model.reshaped(waves, &[times.len(), 2 * TIME_FREQUENCIES]);
    model.computed(&[times.len(), width], |g| {
        let mut x = g.constant(waves);
        for layer in [0, 2] {
            x = linear(g, &scope.at(layer), x, width, true);
            x = g.unary(Unary::Silu, x);
        }
        x
    })
}

fn modulate(g: &mut Graph, x: Value, factor: Value, shift: Value) -> Value {
    let normed = g.op(
        Op::Norm(Norm {
            centred: true,
            width: g.channels(x),
            eps: 1e-6,
            weight: None,
            bias: None,
        }),
        &[x],
    );
    let scaled = g.binary(Binary::Mul, normed, factor);
    g.add(scaled, shift)
}
