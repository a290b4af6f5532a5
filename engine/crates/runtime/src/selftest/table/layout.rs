//! Cases for the ops that move values without computing on them.

use plugin_api::Kind;
use plugin_api::op::{Axis, Body, Edge, Op, Regroup, RowSelection};

use super::builders::{arg_max, case, single, weight};
use crate::selftest::case::Case;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        single(Op::Slice { start: 3, len: 5 }, 9),
        single(Op::TakeRows(RowSelection::Last), 9),
        single(Op::TakeRows(RowSelection::Trim { start: 5, end: 4 }), 9).whole_only(),
        case("delay", 9, |g, x| {
            let history = g.model.history(5, 9);
            g.op(Op::Delay(history), &[x])
        }),
        case("concat with a constant row", 9, |g, x| {
            let row = weight(g, &[4]);
            let row = g.constant(row);
            g.concat(&[x, row, x])
        }),
        case("gather, and angles from several columns", 9, |g, x| {
            let columns = [0..9, 2..7].map(|channels| arg_max(g, x, channels));
            let ids = g.concat(&columns);
            let tables = [weight(g, &[9, 6]), weight(g, &[5, 6])];
            let frequencies = weight(g, &[3]);
            let rows = g.gather(&tables, ids);
            let columns = vec![1, 0, 1];
            let angles = g.op(
                Op::Angles {
                    frequencies,
                    columns,
                },
                &[ids],
            );
            g.add(rows, angles)
        }),
        case("gather from six tables", 9, |g, x| {
            let columns =
                [0..9, 1..9, 2..9, 3..9, 4..9, 5..9].map(|channels| arg_max(g, x, channels));
            let ids = g.concat(&columns);
            let tables = columns.map(|_| weight(g, &[9, 5]));
            g.gather(&tables, ids)
        }),
        case("regroup a slice", 9, |g, x| {
            let part = g.slice(x, 2..8);
            let narrow = g.split_rows(part, 2);
            let part = g.slice(narrow, 1..3);
            g.op(
                Op::Regroup(Regroup {
                    factor: 2,
                    to: Axis::Channels,
                    channel_major: false,
                }),
                &[part],
            )
        }),
        case(
            "a plugin's function, which gives its second input",
            9,
            |g, x| {
                let second = g.slice(x, 1..4);
                g.op(
                    Op::Custom {
                        name: "second".into(),
                        body: Body::Function {
                            kind: Kind::Floats,
                            channels: 3,
                        },
                    },
                    &[x, second],
                )
            },
        ),
    ];
    for edge in [Edge::Zeros, Edge::Reflect, Edge::Replicate] {
        cases.push(
            single(
                Op::PadRows {
                    before: 7,
                    after: 2,
                    edge,
                },
                9,
            )
            .whole_only(),
        );
    }
    for channel_major in [false, true] {
        cases.push(single(
            Op::Regroup(Regroup {
                factor: 3,
                to: Axis::Rows,
                channel_major,
            }),
            12,
        ));
        cases.push(
            single(
                Op::Regroup(Regroup {
                    factor: 2,
                    to: Axis::Channels,
                    channel_major,
                }),
                9,
            )
            .in_multiples_of(2),
        );
    }
    cases
}
