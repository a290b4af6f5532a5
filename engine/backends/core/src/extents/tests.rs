//! The cache of extents must give what measuring gives, whichever calls came before.

use plugin_api::blueprint::{Cache, Traits};
use plugin_api::op::{Attention, AttentionMask, CrossAttention, Extent, Op};
use plugin_api::{Blueprint, CacheId, Graph, Kind, Rows, Sampling, Value, WeightFormat};

use super::{CACHED_SHAPES, Extents, ExtentsCache};
use crate::Program;

const CHANNELS: usize = 4;

/// `build` makes the graph's one output from its input of steps and the model's one KV cache.
fn program(build: impl FnOnce(&mut Graph, Value, CacheId) -> Value) -> (Blueprint, Program) {
    let mut model = Blueprint::default();
    let stage = model.stage("test", &[], &[]);
    let cache = model.cache(Cache {
        layers: 1,
        heads: 1,
        head_size: CHANNELS,
        call_local: false,
    });
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, "test", traits, |g| {
        let x = g.input(Kind::Floats, CHANNELS, Extent::Steps);
        vec![build(g, x, cache)]
    });
    let program = Program::new(&model, &model.programs[0].graph, traits).unwrap();
    (model, program)
}

fn talker(g: &mut Graph, x: Value, cache: CacheId) -> Value {
    let sampling = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
    let draw = g.input(Kind::Floats, 1, Extent::One);
    let penalised = g.input(Kind::Ids, 1, Extent::List);
    let forbidden = g.input(Kind::Ids, 2, Extent::List);
    let attention = Attention {
        head_size: CHANNELS,
        scale: 1.0,
        mask: AttentionMask::CAUSAL,
        cache: Some((cache, 0)),
    };
    let states = g.op(Op::Attention(attention), &[x, x, x]);
    let logits = g.last_row(states);
    g.op(Op::Sample, &[logits, sampling, draw, penalised, forbidden])
}

fn zeros(rows: usize, channels: usize) -> Rows {
    Rows::floats(channels, vec![0.0; rows * channels])
}

#[test]
fn a_cached_call_has_its_own_rows_and_positions() {
    let (model, program) = program(talker);
    let mut cache = ExtentsCache::new(&program);
    // Every call follows others with as many steps, and there are more shapes than the cache holds.
    for call in 0..8 * CACHED_SHAPES {
        let steps = 1 + call / 4;
        let is_final = call % 2 == 0;
        let lengths = [call];
        let inputs = [
            zeros(steps, CHANNELS),
            zeros(1, Sampling::CHANNELS),
            zeros(1, 1),
            Rows::ids(1, vec![0; call % 3]),
            Rows::ids(2, vec![0, 1]),
        ];
        let cached = cache.measure(&model, &program, &inputs, &lengths, is_final);
        let cached = cached.unwrap();
        let measured = Extents::measure(&model, &program, &inputs, &lengths, is_final).unwrap();
        assert_eq!(cached.lengths, [call + steps]);
        for node in 0..program.nodes.len() {
            assert_eq!(cached.rows(node), measured.rows(node), "call {call}");
            assert_eq!(cached.start(node), measured.start(node), "call {call}");
        }
    }
    assert_eq!(cache.measured.len(), CACHED_SHAPES);
}

#[test]
fn an_empty_kv_cache_is_refused_after_a_call_of_the_same_shape() {
    let (model, program) = program(|g, x, cache| {
        let attention = CrossAttention {
            head_size: CHANNELS,
            scale: 1.0,
            cache,
            layer: 0,
        };
        g.op(Op::CrossAttention(attention), &[x])
    });
    let mut cache = ExtentsCache::new(&program);
    let inputs = [zeros(1, CHANNELS)];
    assert!(cache.measure(&model, &program, &inputs, &[5], true).is_ok());
    let refusal = cache.measure(&model, &program, &inputs, &[0], true).err();
    assert!(refusal.unwrap().to_string().contains("is empty"));
}
