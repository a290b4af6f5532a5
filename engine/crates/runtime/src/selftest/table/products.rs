//! Cases for matrix products and convolutions.

use super::builders::{case, conv, linear, weight};
use crate::selftest::case::Case;

pub(super) fn cases() -> Vec<Case> {
    let sizes = [(1, 1), (7, 5), (32, 16), (45, 131), (300, 270)];
    let mut cases = Vec::new();
    for (width, out) in sizes {
        cases.push(case(("linear", width, out), width, |g, x| {
            linear(g, x, out)
        }));
    }
    // At 8 bits, the scales of these weights are subnormal as f16.
    cases.push(case("linear with faint weights", 64, |g, x| {
        let usual = weight(g, &[24, 64]);
        let faint = g.model.computed(&[24, 64], |g| {
            let values = g.constant(usual);
            g.affine(values, 0.02, 0.0)
        });
        g.linear(x, faint, None)
    }));
    for shape in [
        [33, 7, 1, 1, 1],
        [1, 3, 1, 9, 1],
        [18, 4, 2, 1, 1],
        [21, 5, 1, 2, 3],
        [30, 7, 1, 1, 30],
        [60, 1, 1, 1, 30],
    ] {
        cases.push(
            case(("causal", shape), 30, move |g, x| conv(g, x, shape, true))
                .in_multiples_of(shape[2]),
        );
        cases.push(
            case(("unpadded", shape), 30, move |g, x| {
                conv(g, x, shape, false)
            })
            .whole_only(),
        );
    }
    cases
}
