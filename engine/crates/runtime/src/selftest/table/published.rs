//! Cases with the widths of published models, which get the very kernels that those models run.

use plugin_api::Scope;
use plugin_api::layers::Transformer;

use super::STACK;
use super::builders::{case, conv, snake};
use super::many_rows::dit_block;
use crate::selftest::case::Case;

const TALKER_LAYER: Transformer = Transformer {
    heads: 16,
    key_heads: 8,
    head_size: 128,
    mlp_width: 6144,
    ..STACK
};

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("published: a layer of Qwen3-TTS 1.7B", 2048, |g, x| {
            let cache = g.model.cache(TALKER_LAYER.cache(false));
            let faint = g.affine(x, 0.1, 0.0);
            TALKER_LAYER.apply(g, &Scope::file("noise"), faint, cache)
        })
        .whole_only()
        .with_lengths(&[2, 14, 22]),
        case("published: a unit of Qwen3-TTS's codec", 192, |g, x| {
            let y = snake(g, x);
            conv(g, y, [192, 7, 1, 3, 1], true)
        })
        .whole_only()
        .with_lengths(&[8, 160]),
        dit_block("published: a block of CosyVoice3's DiT", 16, 64).with_lengths(&[50, 500]),
    ];
    for case in &mut cases {
        case.is_published = true;
    }
    cases
}
