//! The estimator, a diffusion transformer. Two fifths of its weights depend only on the time, and are folded at load
//! into a table of modulations with a row for each step.

use plugin_api::blueprint::Traits;
use plugin_api::layers::{CausalConv, linear, stacked_linear};
use plugin_api::op::{Attention, Binary, Conv1d, Extent, Norm, Op, Pairing, Sight, Unary};
use plugin_api::{Blueprint, CacheId, Graph, Kind, ProgramId, Scope, StageId, Value, WeightFormat, WeightId};

use crate::config::DitConfig;
use crate::files;

const TIME_FREQUENCIES: usize = 128;
const POSITION_TAPS: usize = 31;
const POSITION_GROUPS: usize = 16;

pub struct Dit<'a> {
    config: &'a DitConfig,
    bands: usize,
    scope: Scope,
    position_convs: [Conv1d; 2],
    /// A row holds the shift, factor and gate of each block's two halves, and then the output's factor and shift.
    modulations: WeightId,
}

impl<'a> Dit<'a> {
    pub fn declare(model: &mut Blueprint, config: &'a DitConfig, bands: usize, times: &[f32]) -> Self {
        let (scope, width) = (Scope::file(files::FLOW).at("decoder.estimator"), config.dim);
        let conv = CausalConv { groups: POSITION_GROUPS, ..CausalConv::new(width, POSITION_TAPS) };
        let position_convs = [1, 2]
            .map(|index| conv.declare(model, &scope.at(format!("input_embed.conv_pos_embed.conv{index}.0")), width));

        let embedding = time_embedding(model, &scope.at("time_embed.time_mlp"), width, times);
        // `ones` says which parts are scales, which become factors.
        let mut table = |scope: Scope, ones: &[f32]| {
            model.computed(&[times.len(), ones.len() * width], |g| {
                let embedding = g.constant(embedding);
                let parts = linear(g, &scope, embedding, ones.len() * width, true);
                let ones = g.model.literal(ones.iter().flat_map(|&one| vec![one; width]).collect());
                let ones = g.constant(ones);
                g.add(parts, ones)
            })
        };
        let block = |index| scope.at("transformer_blocks").at(index).at("attn_norm.linear");
        let mut tables: Vec<_> =
            (0..config.depth).map(|index| table(block(index), &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0])).collect();
        tables.push(table(scope.at("norm_out.linear"), &[1.0, 0.0]));
        Self { config, bands, position_convs, modulations: model.joined(&tables, 1), scope }
    }

    /// It takes `x`, the condition and the step, and gives the velocity.
    pub fn program(
        &self,
        model: &mut Blueprint,
        stage: StageId,
        name: &str,
        sight: Sight,
        cache: Option<CacheId>,
    ) -> ProgramId {
        let traits = Traits { lowest_format: WeightFormat::Q8, sliceable: false, batch_rows: 400 };
        model.program(stage, name, traits, |g| {
            let (scope, width) = (&self.scope, self.config.dim);
            let inputs = [1, 3].map(|parts| g.input(Kind::Floats, parts * self.bands, Extent::Steps));
            g.label(inputs[1], "condition");
            let step = g.input(Kind::Ids, 1, Extent::One);
            let modulations = g.gather(&[self.modulations], step);
            let mut parts = 0..;
            let mut next = |g: &mut Graph| {
                let start = parts.next().unwrap_or(0) * width;
                g.slice(modulations, start..start + width)
            };

            let joined = g.concat(&inputs);
            let x = linear(g, &scope.at("input_embed.proj"), joined, width, true);
            let position = self.position_convs.into_iter().fold(x, |x, conv| {
                let mixed = g.op(Op::Conv1d(conv), &[x]);
                g.unary(Unary::Mish, mixed)
            });
            let mut x = g.add(x, position);
            let pairs = self.config.dim_head / 2;
            let frequencies = g.model.stored(scope, "rotary_embed.inv_freq", &[pairs]);
            let positions = g.op(Op::Positions { cache }, &[x]);
            let angles = g.op(Op::Angles { frequencies, columns: vec![0; pairs] }, &[positions]);

            for layer in 0..self.config.depth {
                let block = scope.at("transformer_blocks").at(layer);
                for is_attention in [true, false] {
                    let [shift, factor, gate] = [(); 3].map(|()| next(g));
                    let normed = modulate(g, x, factor, shift);
                    let branch = match is_attention {
                        true => {
                            self.attention(g, &block.at("attn"), normed, angles, sight, cache.map(|id| (id, layer)))
                        }
                        false => self.feed_forward(g, &block.at("ff.ff"), normed),
                    };
                    let gated = g.binary(Binary::Mul, branch, gate);
                    x = g.add(x, gated);
                }
            }
            let [factor, shift] = [(); 2].map(|()| next(g));
            let normed = modulate(g, x, factor, shift);
            let velocity = linear(g, &scope.at("proj_out"), normed, self.bands, true);
            vec![g.label(velocity, "velocity")]
        })
    }

    fn attention(
        &self,
        g: &mut Graph,
        scope: &Scope,
        x: Value,
        angles: Value,
        sight: Sight,
        cache: Option<(CacheId, usize)>,
    ) -> Value {
        let (head_size, inner) = (self.config.dim_head, self.config.heads * self.config.dim_head);
        let projected = stacked_linear(g, &["to_q", "to_k", "to_v"].map(|name| (scope.at(name), inner)), x, true);
        let [q, k, v] = [0, 1, 2].map(|part| g.slice(projected, part * inner..(part + 1) * inner));
        // The publisher turns the heads before it splits them, and so only the first.
        let [q, k] = [q, k].map(|heads| g.op(Op::Rope { heads: 1, pairing: Pairing::Adjacent }, &[heads, angles]));
        let scale = (head_size as f32).sqrt().recip();
        let mixed = g.op(Op::Attention(Attention { head_size, scale, sight, cache }), &[q, k, v]);
        linear(g, &scope.at("to_out.0"), mixed, self.config.dim, true)
    }

    fn feed_forward(&self, g: &mut Graph, scope: &Scope, x: Value) -> Value {
        let wide = linear(g, &scope.at("0.0"), x, (self.config.dim as f64 * self.config.ff_mult) as usize, true);
        let wide = g.unary(Unary::GeluTanh, wide);
        linear(g, &scope.at("2"), wide, self.config.dim, true)
    }
}

fn time_embedding(model: &mut Blueprint, scope: &Scope, width: usize, times: &[f32]) -> WeightId {
    let frequency = |index: usize| 1000.0 * 10_000f64.powf(-(index as f64) / (TIME_FREQUENCIES - 1) as f64);
    let waves = |&time: &f32| {
        let angles = (0..TIME_FREQUENCIES).map(move |index| f64::from(time) * frequency(index));
        angles.clone().map(f64::sin).chain(angles.map(f64::cos)).map(|wave| wave as f32)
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
    let normed =
        g.op(Op::Norm(Norm { centred: true, width: g.channels(x), eps: 1e-6, weight: None, bias: None }), &[x]);
    let scaled = g.binary(Binary::Mul, normed, factor);
    g.add(scaled, shift)
}
