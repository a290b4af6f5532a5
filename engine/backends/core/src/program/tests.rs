//! Which graphs are accepted, and what is said about those that are refused.

use plugin_api::blueprint::{Cache, Traits};
use plugin_api::op::{
    Attention, AttentionMask, Axis, Conv1d, CrossAttention, Extent, Op, Reduction, Regroup,
    RopeStyle,
};
use plugin_api::{Blueprint, CacheId, Graph, Kind, Result, Sampling, Scope, Value, WeightFormat};

use super::Program;

const CHANNELS: usize = 4;

/// `build` makes the graph's one output from its input of steps.
fn program(sliceable: bool, build: impl FnOnce(&mut Graph, Value) -> Value) -> Result<Program> {
    let mut model = Blueprint::default();
    let stage = model.stage("test", &[], &[]);
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable,
        batch_rows: 1,
    };
    model.program(stage, "test", traits, |g| {
        let x = g.input(Kind::Floats, CHANNELS, Extent::Steps);
        vec![build(g, x)]
    });
    Program::new(&model, &model.programs[0].graph, traits)
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, reason: &str) {
    let Err(error) = result else {
        panic!("accepted")
    };
    assert!(error.to_string().contains(reason), "{error}");
}

#[track_caller]
fn assert_refused(reason: &str, build: impl FnOnce(&mut Graph, Value) -> Value) {
    assert_fails(program(false, build), reason);
}

#[track_caller]
fn assert_sliceable(build: impl FnOnce(&mut Graph, Value) -> Value) {
    program(true, build).unwrap();
}

#[track_caller]
fn assert_not_sliceable(reason: &str, build: impl FnOnce(&mut Graph, Value) -> Value) {
    assert_fails(program(true, build), reason);
}

fn look_ahead(rows: usize, build: impl FnOnce(&mut Graph, Value) -> Value) -> Result<()> {
    program(false, build).unwrap().check_look_ahead(rows)
}

/// A convolution of three taps.
fn conv(g: &mut Graph, x: Value, dilation: usize, history_rows: Option<usize>) -> Value {
    let weight = g
        .model
        .stored(&Scope::file("file"), "weight", &[CHANNELS, CHANNELS, 3]);
    let history = history_rows.map(|rows| g.model.history(rows, CHANNELS));
    let conv = Conv1d {
        weight,
        bias: None,
        stride: 1,
        dilation,
        groups: 1,
        history,
    };
    g.op(Op::Conv1d(conv), &[x])
}

fn cache(g: &mut Graph, call_local: bool) -> CacheId {
    g.model.cache(Cache {
        layers: 1,
        heads: 1,
        head_size: CHANNELS,
        call_local,
    })
}

fn attend_with(g: &mut Graph, x: Value, mask: AttentionMask, cache: CacheId) -> Value {
    let attention = Attention {
        head_size: CHANNELS,
        scale: 1.0,
        mask,
        cache: Some((cache, 0)),
    };
    g.op(Op::Attention(attention), &[x, x, x])
}

fn attend(g: &mut Graph, x: Value, mask: AttentionMask, call_local: bool) -> Value {
    let cache = cache(g, call_local);
    attend_with(g, x, mask, cache)
}

fn attend_twice_with_one_layer(g: &mut Graph, x: Value) -> Value {
    let cache = cache(g, false);
    let y = attend_with(g, x, AttentionMask::CAUSAL, cache);
    attend_with(g, y, AttentionMask::CAUSAL, cache)
}

fn delay(g: &mut Graph, x: Value) -> Value {
    let history = g.model.history(2, CHANNELS);
    g.op(Op::Delay(history), &[x])
}

fn mean_of_rows(g: &mut Graph, x: Value) -> Value {
    g.op(
        Op::Reduce {
            how: Reduction::Mean,
            over: Axis::Rows,
        },
        &[x],
    )
}

#[test]
fn sizes_that_would_overflow_are_refused() {
    const TOO_LARGE: &str = "is too large";
    let regroup = |factor| {
        Op::Regroup(Regroup {
            factor,
            to: Axis::Channels,
            channel_major: false,
        })
    };
    let slice = Op::Slice {
        start: 2,
        len: usize::MAX,
    };
    let rope = Op::Rope {
        heads: 1 << 62,
        style: RopeStyle::Halves,
    };
    assert_refused(TOO_LARGE, |g, x| g.op(slice, &[x]));
    assert_refused(TOO_LARGE, |g, x| g.op(rope, &[x, x]));
    assert_refused(TOO_LARGE, |g, x| g.op(regroup(usize::MAX), &[x]));
    assert_refused(TOO_LARGE, |g, x| g.pad_rows(x, usize::MAX, 0));
    assert_refused(TOO_LARGE, |g, x| g.trim_rows(x, 1, usize::MAX));
    assert_refused(TOO_LARGE, |g, x| conv(g, x, 1 << 63, Some(0)));
    assert_refused(TOO_LARGE, |g, x| conv(g, x, 1, Some(usize::MAX)));
    assert_refused(TOO_LARGE, |g, _| {
        let weight = g
            .model
            .stored(&Scope::file("file"), "weight", &[1 << 30; 4]);
        g.constant(weight)
    });
    assert_refused("channels, which is too many", |g, x| {
        g.op(regroup(1 << 30), &[x])
    });
    assert_refused("rows for one row of input", |g, x| {
        let padded = g.pad_rows(x, 1 << 30, 0);
        g.split_rows(padded, 4)
    });
    assert_refused("layers, which is too many", |g, x| {
        g.model.cache(Cache {
            layers: usize::MAX,
            heads: 1,
            head_size: 4,
            call_local: false,
        });
        x
    });
}

#[test]
fn causal_ops_with_state_are_sliceable() {
    assert_sliceable(|g, x| conv(g, x, 1, Some(2)));
    assert_sliceable(delay);
    assert_sliceable(|g, x| attend(g, x, AttentionMask::window(3), false));
    assert_sliceable(|g, x| g.split_rows(x, 2));
    assert_sliceable(|g, x| {
        let cache = Some(cache(g, false));
        g.op(Op::Positions { cache }, &[x])
    });
}

#[test]
fn any_op_may_follow_the_last_row() {
    assert_sliceable(|g, x| {
        let last = g.last_row(x);
        let padded = g.pad_rows(last, 2, 2);
        let attended = attend(g, padded, AttentionMask::FULL, true);
        let logits = mean_of_rows(g, attended);
        let settings = g.input(Kind::Floats, Sampling::CHANNELS, Extent::One);
        let draw = g.input(Kind::Floats, 1, Extent::One);
        g.op(Op::Sample, &[logits, settings, draw])
    });
}

#[test]
fn padding_is_sliceable_only_if_it_is_trimmed_again() {
    assert_sliceable(|g, x| {
        let padded = g.pad_rows(x, 0, 1);
        let earlier = delay(g, x);
        let y = g.function("overlap", &[padded, earlier], Kind::Floats, 1);
        g.trim_rows(y, 0, 1)
    });
    assert_not_sliceable("value 1 (PadRows) is an output", |g, x| g.pad_rows(x, 0, 1));
    assert_not_sliceable("(TakeRows) would trim", |g, x| g.trim_rows(x, 1, 0));
    assert_not_sliceable("(Conv1d) would read rows of padding", |g, x| {
        let padded = g.pad_rows(x, 2, 0);
        conv(g, padded, 1, None)
    });
}

#[test]
fn ops_that_need_other_slices_are_not_sliceable() {
    assert_not_sliceable("(Conv1d) has no history", |g, x| conv(g, x, 1, None));
    assert_not_sliceable("(Reduce) needs all", mean_of_rows);
    assert_not_sliceable("(Positions) would count from 0", |g, x| {
        g.op(Op::Positions { cache: None }, &[x])
    });
    assert_not_sliceable("(Attention) attends to keys of later", |g, x| {
        attend(g, x, AttentionMask::FULL, false)
    });
    assert_not_sliceable("(Attention) has no KV cache", |g, x| {
        attend(g, x, AttentionMask::CAUSAL, true)
    });
    assert_not_sliceable(
        "value 2 (Attention) shares its state",
        attend_twice_with_one_layer,
    );
    assert_not_sliceable(
        "(Binary) has inputs that are not sliced together",
        |g, x| {
            let last = g.last_row(x);
            g.add(x, last)
        },
    );
}

#[test]
fn work_that_every_slice_would_repeat_is_not_sliceable() {
    assert_not_sliceable(
        "(Input) is an output that every slice would repeat",
        |g, _| g.input(Kind::Floats, CHANNELS, Extent::One),
    );
    assert_not_sliceable("(Delay) would add the same rows", |g, x| {
        let row = g.input(Kind::Floats, CHANNELS, Extent::One);
        let earlier = delay(g, row);
        g.add(x, earlier)
    });
}

#[test]
fn an_op_inside_a_custom_op_is_checked_and_named_by_its_label() {
    assert_not_sliceable("(Reduce, labelled `pooled`)", |g, x| {
        let pooled = g.custom("pool", &[x], |g, inputs| mean_of_rows(g, inputs[0]));
        g.label(pooled, "pooled")
    });
}

#[test]
fn attention_with_one_position_for_each_step_may_look_ahead() {
    let blocks = AttentionMask {
        block: 4,
        back: Some(1),
        ahead: Some(1),
    };
    look_ahead(4, |g, x| attend(g, x, blocks, false)).unwrap();
    look_ahead(4, |g, x| {
        let padded = g.pad_rows(x, 1, 1);
        let y = conv(g, padded, 1, None);
        attend(g, y, blocks, false)
    })
    .unwrap();
}

#[test]
fn state_that_cannot_be_rewound_may_not_look_ahead() {
    look_ahead(0, delay).unwrap();
    assert_fails(look_ahead(1, delay), "value 1 (Delay) has a history");
    assert_fails(
        look_ahead(1, |g, x| conv(g, x, 1, Some(2))),
        "(Conv1d) has a history",
    );
    assert_fails(
        look_ahead(1, attend_twice_with_one_layer),
        "value 2 (Attention) adds to a layer",
    );
    let two_positions_a_step = look_ahead(1, |g, x| {
        let wide = g.concat(&[x, x]);
        let rows = g.split_rows(wide, 2);
        attend(g, rows, AttentionMask::FULL, false)
    });
    assert_fails(
        two_positions_a_step,
        "(Attention) does not add one position",
    );
}

#[test]
fn a_sliceable_program_may_not_look_ahead() {
    let sliceable = program(true, |_, x| x).unwrap();
    sliceable.check_look_ahead(0).unwrap();
    assert_fails(
        sliceable.check_look_ahead(1),
        "a sliceable program cannot look ahead",
    );
}

fn write_cache(g: &mut Graph, x: Value, cache: CacheId) -> Value {
    g.op(Op::WriteCache { cache, layer: 0 }, &[x, x])
}

fn cross_attend(g: &mut Graph, x: Value, cache: CacheId) -> Value {
    let attention = CrossAttention {
        head_size: CHANNELS,
        scale: 1.0,
        cache,
        layer: 0,
    };
    g.op(Op::CrossAttention(attention), &[x])
}

#[test]
fn cross_attention_is_sliceable_unless_the_same_program_writes_its_keys() {
    assert_sliceable(|g, x| {
        let cache = cache(g, false);
        write_cache(g, x, cache)
    });
    assert_sliceable(|g, x| {
        let cache = cache(g, false);
        cross_attend(g, x, cache)
    });
    assert_not_sliceable("attends to keys that each slice adds to", |g, x| {
        let cache = cache(g, false);
        let keys = write_cache(g, x, cache);
        cross_attend(g, keys, cache)
    });
}
