//! Cases for the op that samples a token.

use plugin_api::op::{Op, Unary};
use plugin_api::{Graph, Sampling};

use super::builders::{arg_max, case};
use crate::selftest::case::{Calls, Case, LENGTHS};

/// A case with this many ids is slow, so it gets only two short sequences.
const LARGE_VOCABULARY: usize = 10_000;

/// A case that penalises the likeliest id and forbids a random range. Logits above `ceiling` tie.
pub(super) fn sampler(
    name: &str,
    vocabulary: usize,
    settings: Sampling,
    ceiling: Option<f32>,
) -> Case {
    let build = |g: &mut Graph, x| {
        let x = g.last_row(x);
        let logits = match ceiling {
            Some(max) => g.unary(Unary::Clamp { min: -9.0, max }, x),
            None => x,
        };
        let Sampling {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
        } = settings;
        let settings = g
            .model
            .literal(vec![temperature, top_k as f32, top_p, repetition_penalty]);
        let settings = g.constant(settings);
        let first = g.slice(x, 0..1);
        let draw = g.unary(Unary::Sigmoid, first);
        let [start, end, likeliest] =
            [1..vocabulary / 4, vocabulary / 4..vocabulary, 0..vocabulary]
                .map(|part| arg_max(g, x, part));
        let forbidden = g.concat(&[start, end]);
        let mut inputs = vec![logits, settings, draw];
        if repetition_penalty != 1.0 {
            inputs.extend([likeliest, forbidden]);
        }
        let mut ids = vec![g.op(Op::Sample, &inputs)];
        if ceiling.is_some() {
            // A NaN that a driver's clamp has hidden still fails the sequence here.
            ids.push(g.op(Op::Sample, &[x, settings, draw]));
        }
        g.concat(&ids)
    };
    Case {
        calls: Calls::Steps,
        lengths: if vocabulary >= LARGE_VOCABULARY {
            &[1, 2]
        } else {
            &LENGTHS[..5]
        },
        ..case(name, vocabulary, build)
    }
}

pub(super) fn cases() -> Vec<Case> {
    let plain = Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        repetition_penalty: 1.0,
    };
    let penalising = Sampling {
        repetition_penalty: 2.0,
        ..plain
    };
    vec![
        sampler("sample from all ids", 70, plain, None),
        sampler(
            "sample greedily",
            700,
            Sampling {
                temperature: 0.0,
                ..penalising
            },
            None,
        ),
        sampler(
            "sample greedily among ties",
            700,
            Sampling {
                temperature: 0.0,
                ..plain
            },
            Some(1.0),
        ),
        sampler(
            "sample with ties at top-k",
            700,
            Sampling {
                top_k: 5,
                ..penalising
            },
            Some(2.0),
        ),
        sampler(
            "sample with ties at top-p",
            300,
            Sampling {
                temperature: 0.5,
                top_p: 0.3,
                ..plain
            },
            Some(1.0),
        ),
        sampler(
            "sample with a top-k beyond the ids allowed",
            40,
            Sampling {
                top_k: 39,
                ..penalising
            },
            None,
        ),
        sampler(
            "sample from a text vocabulary",
            151_936,
            Sampling {
                top_k: 40,
                top_p: 0.8,
                ..penalising
            },
            None,
        ),
    ]
}
