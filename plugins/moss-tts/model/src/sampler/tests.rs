//! Holds the op on the CPU to the distributions of the publisher's samplers.

use std::collections::BTreeMap;

use super::*;

#[derive(serde::Deserialize)]
struct Vector {
    temperature: f32,
    top_p: f32,
    top_k: usize,
    repetition_penalty: f32,
    /// Only for Realtime.
    repetition_window: Option<usize>,
    logits: Vec<Vec<f32>>,
    history: Vec<Vec<i32>>,
    probabilities: Vec<BTreeMap<i32, f32>>,
}

#[test]
fn each_head_draws_from_the_publishers_distribution() {
    let file = include_str!("../../../../../tests/fixtures/moss-tts/vectors/sampler.json");
    let vectors = serde_json::from_str::<serde_json::Value>(file).unwrap()["vectors"].take();
    let vectors: Vec<Vector> = serde_json::from_value(vectors).unwrap();
    assert_eq!(vectors.len(), 5);
    for Vector {
        temperature,
        top_p,
        top_k,
        repetition_penalty,
        repetition_window,
        logits,
        history,
        probabilities,
    } in vectors
    {
        let heads = logits.len();
        let ids = logits[0].len();
        let logits = Rows::floats(heads * ids, logits.concat());
        let mut penalty_sets = PenaltySets::new(crate::delay::PENALTY_SETS, ids);
        if let Some(window) = repetition_window {
            penalty_sets = PenaltySets::in_window(&history.concat(), heads, ids, window);
        } else {
            for row in &history {
                penalty_sets.add(row);
            }
        }
        let sampling = Sampling {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
        };

        // Evenly spread draws pick each id in proportion to its probability.
        const DRAWS: usize = 4000;
        let mut shares = vec![BTreeMap::<i32, f32>::new(); heads];
        for draw in (0..DRAWS).map(|at| (at as f32 + 0.5) / DRAWS as f32) {
            let controls = Controls::new(sampling, ids, vec![draw; heads], &penalty_sets);
            let [settings, draws, sets] =
                [controls.settings, controls.draws, controls.penalty_sets]
                    .map(|row| Rows::floats(row.len(), row));
            let picks = function(&logits, &settings, &draws, &sets).unwrap();
            for (shares, id) in shares.iter_mut().zip(picks.as_ids().unwrap()) {
                *shares.entry(*id).or_default() += 1.0 / DRAWS as f32;
            }
        }
        for (shares, expected) in shares.iter().zip(probabilities) {
            assert!(
                shares.keys().eq(expected.keys()),
                "{shares:?} against {expected:?}"
            );
            assert!(
                expected
                    .iter()
                    .all(|(id, share)| (shares[id] - share).abs() < 1.2 / DRAWS as f32),
                "{shares:?}"
            );
        }
    }
}
