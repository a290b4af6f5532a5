//! Cases for the kernels that take the long calls of encoders and diffusion transformers.

use plugin_api::blueprint::Cache;
use plugin_api::op::{Attention, AttentionMask, Binary, Norm, Op, Unary, Value};
use plugin_api::{CacheId, Graph};

use super::builders::{case, conv, linear, weight};
use crate::selftest::case::Case;

/// These lengths reach several tiles of queries and of keys, and end inside both.
const ATTENTION_LENGTHS: &[usize] = &[2, 10, 38, 150];

pub(super) fn cases() -> Vec<Case> {
    let window = AttentionMask {
        block: 12,
        back: Some(3),
        ahead: Some(0),
    };
    vec![
        case("many rows: a product of 1500 rows", 32, |g, x| {
            linear(g, x, 512)
        })
        .with_many_rows()
        .with_lengths(&[1500]),
        case("many rows: a convolution in groups", 80, |g, x| {
            conv(g, x, [140, 2, 1, 2, 2], true)
        })
        .with_many_rows()
        .with_lengths(&[8, 38, 480]),
        case(
            "many rows: a norm and a gate, with a split sum",
            296,
            |g, x| {
                let norm = Norm {
                    centred: false,
                    width: 296,
                    eps: 1e-2,
                    weight: Some(weight(g, &[296])),
                    bias: None,
                };
                let y = g.op(Op::Norm(norm), &[x]);
                let y = linear(g, y, 70);
                g.op(Op::Glu(Unary::Silu), &[y])
            },
        )
        .with_lengths(&[2, 14, 70]),
        case("many rows: attention over 750 rows", 3 * 16, |g, x| {
            attend(g, x, 1, 16, AttentionMask::FULL, None)
        })
        .with_many_rows()
        .with_lengths(&[750]),
        case(
            "many rows: attention in blocks, with a cache",
            4 * 20,
            move |g, x| {
                let cache = g.model.cache(Cache {
                    layers: 1,
                    heads: 1,
                    head_size: 20,
                    call_local: false,
                });
                // The first pass leaves the second some earlier positions, inside a tile of keys.
                let first = attend(g, x, 1, 20, window, Some(cache));
                let second = attend(g, x, 1, 20, window, Some(cache));
                g.concat(&[first, second])
            },
        )
        .with_many_rows()
        .with_lengths(ATTENTION_LENGTHS),
    ]
}

/// Attends with a row whose last channels are the keys and the values.
fn attend(
    g: &mut Graph,
    x: Value,
    key_heads: usize,
    head_size: usize,
    mask: AttentionMask,
    cache: Option<CacheId>,
) -> Value {
    let values_start = g.channels(x) - key_heads * head_size;
    let keys_start = values_start - key_heads * head_size;
    let parts = [
        0..keys_start,
        keys_start..values_start,
        values_start..g.channels(x),
    ];
    let inputs = parts.map(|channels| g.slice(x, channels));
    let attention = Attention {
        head_size,
        scale: (head_size as f32).sqrt().recip(),
        mask,
        cache: cache.map(|cache| (cache, 0)),
    };
    g.op(Op::Attention(attention), &inputs)
}

/// The attention half of a block, with its modulation and its gate. Each sequence's last row stands
/// in for the row that the time would choose.
pub(super) fn dit_block(name: &str, heads: usize, head_size: usize) -> Case {
    let width = heads * head_size;
    let block = case(name, width, |g, x| {
        let modulation = g.last_row(x);
        let norm = Norm {
            centred: true,
            width,
            eps: 1e-6,
            weight: None,
            bias: None,
        };
        let normed = g.op(Op::Norm(norm), &[x]);
        let scaled = g.binary(Binary::Mul, normed, modulation);
        let shifted = g.add(scaled, modulation);
        let shifted = g.affine(shifted, 0.5, 0.0);
        let projected = linear(g, shifted, 3 * width);
        let mixed = attend(g, projected, heads, head_size, AttentionMask::FULL, None);
        let branch = linear(g, mixed, width);
        let gated = g.binary(Binary::Mul, branch, modulation);
        // The residual is faint, or it would hide the errors of the branch.
        let faint = g.affine(x, 0.1, 0.0);
        g.add(faint, gated)
    });
    block.with_many_rows().with_lengths(ATTENTION_LENGTHS)
}
