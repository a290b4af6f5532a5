//! Cases for matrix products and convolutions.

use super::builders::{case, conv, linear};
use crate::selftest::case::Case;

pub(super) fn cases() -> Vec<Case> {
    let sizes = [(1, 1), (7, 5), (32, 16), (45, 131), (300, 270)];
    let mut cases = Vec::new();
    for (width, out) in sizes {
        cases.push(case(("linear", width, out), width, |g, x| {
            linear(g, x, out)
        }));
    }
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
