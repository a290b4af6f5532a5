//! The diffusion transformer of F5-TTS. Two fifths of its weights depend only on the time, and are folded at load into a
//! table of modulations with a row for each time.

use super::basic::{linear, stacked_linear};
use crate::op::{Attention, AttentionMask, Binary, Norm, Op, RopeStyle, Unary};
use crate::{Blueprint, CacheId, Graph, Scope, Value, WeightId};

const TIME_FREQUENCIES: usize = 128;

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
    /// A row holds the shift, factor and gate of each block's two halves, and then the output's factor and shift.
    pub fn modulations(&self, model: &mut Blueprint, times: &[f32]) -> WeightId {
        let (scope, width) = (&self.scope, self.width);
        let embedding = time_embedding(model, &scope.at("time_embed.time_mlp"), width, times);
        // `ones` says which parts are scales, which become factors.
        let mut table = |scope: Scope, ones: &[f32]| {
            let ones = ones
                .iter()
                .map(|&one| model.literal(vec![one; width]))
                .collect::<Vec<_>>();
            let (outputs, ones) = (ones.len() * width, model.joined(&ones, 0));
            model.computed(&[times.len(), outputs], |g| {
                let (embedding, ones) = (g.constant(embedding), g.constant(ones));
                let parts = linear(g, &scope, embedding, outputs, true);
                g.add(parts, ones)
            })
        };
        let block = |index| {
            scope
                .at("transformer_blocks")
                .at(index)
                .at("attn_norm.linear")
        };
        let mut tables: Vec<_> = (0..self.depth)
            .map(|index| table(block(index), &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0]))
            .collect();
        tables.push(table(scope.at("norm_out.linear"), &[1.0, 0.0]));
        model.joined(&tables, 1)
    }

    /// The blocks and the output. `modulations` is a row of the table. `view` says what each block's attention sees, and
    /// where it is cached.
    pub fn apply(
        &self,
        g: &mut Graph,
        [mut x, modulations, angles]: [Value; 3],
        view: impl Fn(usize) -> (AttentionMask, Option<(CacheId, usize)>),
    ) -> Value {
        let (width, mut parts) = (self.width, 0..);
        let mut next = |g: &mut Graph| {
            let start = parts.next().unwrap_or(0) * width;
            g.slice(modulations, start..start + width)
        };
        for layer in 0..self.depth {
            let block = self.scope.at("transformer_blocks").at(layer);
            for is_attention in [true, false] {
                let [shift, factor, gate] = [(); 3].map(|()| next(g));
                let normed = modulate(g, x, factor, shift);
                let branch = match is_attention {
                    true => self.attention(g, &block.at("attn"), normed, angles, view(layer)),
                    false => self.feed_forward(g, &block, normed),
                };
                let gated = g.binary(Binary::Mul, branch, gate);
                x = g.add(x, gated);
            }
        }
        let [factor, shift] = [(); 2].map(|()| next(g));
        let normed = modulate(g, x, factor, shift);
        linear(g, &self.scope.at("proj_out"), normed, self.outputs, true)
    }

    fn attention(
        &self,
        g: &mut Graph,
        scope: &Scope,
        x: Value,
        angles: Value,
        (sight, cache): (AttentionMask, Option<(CacheId, usize)>),
    ) -> Value {
        let (head_size, inner) = (self.head_size, self.heads * self.head_size);
        let projected = stacked_linear(
            g,
            &["to_q", "to_k", "to_v"].map(|name| (scope.at(name), inner)),
            x,
            true,
        );
        let [q, k, v] = [0, 1, 2].map(|part| g.slice(projected, part * inner..(part + 1) * inner));
        // The publishers turn the heads before they split them, and so only the first.
        let [q, k] = [q, k].map(|heads| {
            g.op(
                Op::Rope {
                    heads: 1,
                    pairing: RopeStyle::Adjacent,
                },
                &[heads, angles],
            )
        });
        let scale = (head_size as f32).sqrt().recip();
        let mixed = g.op(
            Op::Attention(Attention {
                head_size,
                scale,
                sight,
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
    let waves = |&time: &f32| {
        let angles = (0..TIME_FREQUENCIES).map(move |index| f64::from(time) * frequency(index));
        angles
            .clone()
            .map(f64::sin)
            .chain(angles.map(f64::cos))
            .map(|wave| wave as f32)
    };
    let waves = model.literal(times.iter().flat_map(waves).collect());
    let waves = model.reshaped(waves, &[times.len(), 2 * TIME_FREQUENCIES]);
    model.computed(&[times.len(), width], |g| {
        let waves = g.constant(waves);
        [0, 2].into_iter().fold(waves, |x, layer| {
            let x = linear(g, &scope.at(layer), x, width, true);
            g.unary(Unary::Silu, x)
        })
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
