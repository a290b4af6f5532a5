//! Cases for attention, with each kind of mask, cache and position encoding.

use plugin_api::Graph;
use plugin_api::blueprint::Cache;
use plugin_api::op::{
    Attention, AttentionMask, CrossAttention, Op, RelativeAttention, RopeStyle, Value,
};

use super::builders::{case, weight};
use crate::selftest::case::Case;

/// Four query heads and two key heads of ten channels. RoPE leaves out the last query head.
fn attend(
    g: &mut Graph,
    x: Value,
    mask: AttentionMask,
    style: RopeStyle,
    call_local: Option<bool>,
) -> Value {
    let cache = call_local.map(|call_local| {
        g.model.cache(Cache {
            layers: 1,
            heads: 2,
            head_size: 10,
            call_local,
        })
    });
    let positions = g.op(Op::Positions { cache }, &[x]);
    let frequencies = g.model.literal(vec![1.0, 0.3, 0.1, 0.03, 0.01]);
    let angles = g.op(
        Op::Angles {
            frequencies,
            columns: vec![0; 5],
        },
        &[positions],
    );
    let [q, k, v] = [0..40, 40..60, 60..80].map(|channels| g.slice(x, channels));
    let q = g.op(Op::Rope { heads: 3, style }, &[q, angles]);
    let k = g.op(Op::Rope { heads: 2, style }, &[k, angles]);
    g.op(
        Op::Attention(Attention {
            head_size: 10,
            scale: 0.3,
            mask,
            cache: cache.map(|cache| (cache, 0)),
        }),
        &[q, k, v],
    )
}

/// Two layers of cross-attention, with more keys than queries.
fn cross_attend(g: &mut Graph, x: Value) -> Value {
    let cache = g.model.cache(Cache {
        layers: 2,
        heads: 2,
        head_size: 10,
        call_local: false,
    });
    let padded = g.pad_rows(x, 2, 17);
    let [keys, values] = [40..60, 60..80].map(|channels| g.slice(padded, channels));
    g.op(Op::WriteCache { cache, layer: 0 }, &[keys, values]);
    g.op(Op::WriteCache { cache, layer: 1 }, &[values, keys]);
    let mut queries = g.slice(x, 0..40);
    for layer in 0..2 {
        let attention = CrossAttention {
            head_size: 10,
            scale: 0.3,
            cache,
            layer,
        };
        queries = g.op(Op::CrossAttention(attention), &[queries]);
    }
    queries
}

pub(super) fn cases() -> Vec<Case> {
    let build = |mask, style, local| {
        case(("attention", mask, style, local), 80, move |g, x| {
            attend(g, x, mask, style, local)
        })
    };
    vec![
        case(
            "attention with wide heads, rope in pairs and no norms",
            8 * 136,
            |g, x| {
                let cache = g.model.cache(Cache {
                    layers: 1,
                    heads: 1,
                    head_size: 136,
                    call_local: false,
                });
                let positions = g.op(Op::Positions { cache: Some(cache) }, &[x]);
                let frequencies = weight(g, &[68]);
                let angles = g.op(
                    Op::Angles {
                        frequencies,
                        columns: vec![0; 68],
                    },
                    &[positions],
                );
                let [q, k, v] =
                    [0..6, 6..7, 7..8].map(|heads| g.slice(x, 136 * heads.start..136 * heads.end));
                let style = RopeStyle::Adjacent;
                let q = g.op(Op::Rope { heads: 6, style }, &[q, angles]);
                let k = g.op(Op::Rope { heads: 1, style }, &[k, angles]);
                let attention = Attention {
                    head_size: 136,
                    scale: 0.08,
                    mask: AttentionMask::window(70),
                    cache: Some((cache, 0)),
                };
                g.op(Op::Attention(attention), &[q, k, v])
            },
        ),
        case("attention with relative positions", 80, |g, x| {
            let [q, k, v] = [0..40, 40..60, 60..80].map(|channels| g.slice(x, channels));
            // The window is wider than the shortest sequence.
            let keys = weight(g, &[19, 10]);
            let values = weight(g, &[19, 10]);
            g.op(
                Op::RelativeAttention(RelativeAttention {
                    head_size: 10,
                    scale: 0.3,
                    keys,
                    values,
                }),
                &[q, k, v],
            )
        })
        .whole_only(),
        case("cross-attention", 80, cross_attend).whole_only(),
        build(AttentionMask::CAUSAL, RopeStyle::Halves, Some(false)),
        build(AttentionMask::window(21), RopeStyle::Adjacent, Some(false)),
        build(AttentionMask::window(1), RopeStyle::Halves, Some(false)),
        build(
            AttentionMask {
                block: 2,
                back: Some(9),
                ahead: Some(0),
            },
            RopeStyle::Halves,
            Some(false),
        )
        .in_multiples_of(2),
        build(AttentionMask::CAUSAL, RopeStyle::Halves, Some(true)).whole_only(),
        build(AttentionMask::FULL, RopeStyle::Adjacent, None).whole_only(),
        build(
            AttentionMask {
                block: 3,
                back: Some(0),
                ahead: Some(1),
            },
            RopeStyle::Halves,
            None,
        )
        .whole_only(),
    ]
}
