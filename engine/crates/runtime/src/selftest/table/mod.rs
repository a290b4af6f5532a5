//! The cases. Each builds a graph from one input of normal noise. Most widths are odd on purpose.

mod arithmetic;
mod attention;
mod builders;
mod fusions;
mod layout;
mod many_rows;
mod products;
mod published;
mod sampling;

use plugin_api::layers::Transformer;
use plugin_api::op::{AttentionMask, Unary, Value};
use plugin_api::{CacheId, Graph, Sampling, Scope};

use super::case::Case;
use builders::{case, conv, snake};
use sampling::sampler;

/// Every case for the engine's own ops.
pub fn cases() -> Vec<Case> {
    [
        essentials(),
        products::cases(),
        fusions::cases(),
        arithmetic::cases(),
        attention::cases(),
        sampling::cases(),
        layout::cases(),
        many_rows::cases(),
        published::cases(),
    ]
    .concat()
}

/// The cases for the ops in which a talker, a flow and a vocoder spend their time.
pub(super) fn essentials() -> Vec<Case> {
    let settings = Sampling {
        temperature: 0.9,
        top_k: 50,
        top_p: 0.95,
        repetition_penalty: 1.3,
    };
    vec![
        case("a transformer, twice over one cache", 64, |g, x| {
            let cache = g.model.cache(STACK.cache(true));
            let states = transformer(g, x, cache);
            let last = g.last_row(states);
            transformer(g, last, cache)
        })
        .whole_only(),
        case("a transformer, streamed", 64, |g, x| {
            let cache = g.model.cache(STACK.cache(false));
            transformer(g, x, cache)
        }),
        case("snake and upsampling", 40, |g, x| {
            let y = snake(g, x);
            let y = conv(g, y, [48, 2, 1, 1, 1], true);
            g.split_rows(y, 4)
        }),
        many_rows::dit_block("a diffusion transformer's block", 2, 32),
        sampler("sample with every setting", 300, settings, None),
    ]
}

const STACK: Transformer = Transformer {
    layers: 1,
    heads: 4,
    key_heads: 2,
    head_size: 32,
    mlp_width: 96,
    rope_base: 1e4,
    eps: 1e-6,
    mask: AttentionMask::CAUSAL,
    attention_bias: false,
    output_bias: false,
    head_norms: true,
    layer_scales: false,
    classic: false,
};

/// The input is scaled down, or the residual would hide the errors of the branches.
fn transformer(g: &mut Graph, x: Value, cache: CacheId) -> Value {
    let faint = g.unary(
        Unary::Affine {
            scale: 0.1,
            shift: 0.0,
        },
        x,
    );
    STACK.apply(g, &Scope::file("noise"), faint, cache)
}
