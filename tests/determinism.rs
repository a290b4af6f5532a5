//! With a seed, sampled output is the same to the bit however the work is cut up.

use std::sync::{Arc, Mutex};

use descant_backend::Precision;
use serde_json::{Value, json};

use crate::support::*;

/// Eight requests of different lengths, so that prefills, frames and endings mix in the batches.
fn requests() -> Vec<Value> {
    let request = |index: usize| {
        json!({
            "input": "The ferry leaves the harbour. ".repeat(1 + 2 * index),
            "instructions": "Calm.",
            "non_streaming_mode": !index.is_multiple_of(3),
            "seed": index,
            "max_new_tokens": 9 + 3 * index,
            "initial_codec_chunk_frames": 1 + index % 3,
            "ignore_eos": true,
        })
    };
    (0..8).map(request).collect()
}

fn bits(samples: Vec<f32>) -> Vec<u32> {
    samples.into_iter().map(f32::to_bits).collect()
}

#[test]
fn alone_batched_streamed_sliced_and_on_any_threads_the_bits_are_the_same() {
    for recipe in ["tiny-instruct", "tiny-odd"] {
        for precision in Precision::NAMES {
            check_same_bits(recipe, precision);
        }
    }
}

/// Compares each request's solo run on one thread with its runs in batches of several shapes.
fn check_same_bits(recipe: &str, precision: &str) {
    let checkpoint = Folder::checkpoint(recipe);
    let engine = |more: &str, tap| {
        load(
            checkpoint.path(),
            &format!("precision = '{precision}'\n{more}"),
            tap,
        )
    };
    let alone = engine("[server]\nthreads = 1", None);
    let expected: Vec<_> = requests()
        .iter()
        .map(|request| bits(speak(&alone, request)))
        .collect();

    let sliced = "stages.talker.max_batch_rows = 7\n\
     stages.code2wav = { max_batch_rows = 3, max_chunk_frames = 5 }";
    for (settings, streamed) in [
        (
            "stages.code2wav.max_batch_rows = 40\n[server]\nthreads = 3",
            false,
        ),
        ("", true),
        (sliced, true),
    ] {
        // The driver is held at its first step until every request has arrived, so that they must
        // meet.
        let gate = Arc::new(Mutex::new(()));
        let passed = gate.clone();
        let engine = engine(
            settings,
            Some(Arc::new(move |_: &str, _| drop(passed.lock()))),
        );
        let closed = gate.lock();
        let replies: Vec<_> = requests()
            .iter()
            .map(|request| start(&engine, request, streamed))
            .collect();
        drop(closed);
        let together = concurrently(replies, |reply| bits(reply.collect().unwrap().0));
        assert!(
            together == expected,
            "{recipe} at {precision}, {settings:?}, streamed: {streamed}"
        );
        for (_, stats) in engine.models()[0].stats() {
            assert!(stats.counters.widest_batch > 1, "nothing was batched");
        }
    }
}

#[test]
fn the_seed_and_each_sampler_setting_reach_their_sampler() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let engine = Probed::load(checkpoint.path(), "");
    let base = json!({"input": "Tea there?", "max_new_tokens": 30, "ignore_eos": true});
    let codes = |fields: Value| engine.record(&with(&base, fields)).remove("codes").unwrap();
    let greedy = codes(json!({"temperature": 0, "seed": 1}));

    assert_ne!(codes(json!({"seed": 1})), codes(json!({"seed": 2})));
    assert_ne!(
        codes(json!({})),
        codes(json!({})),
        "no seed means a new one"
    );
    for fields in [
        json!({"temperature": 0, "subtalker_temperature": 2, "seed": 2}),
        json!({"do_sample": false, "subtalker_dosample": false}),
        json!({"top_k": 1, "subtalker_top_k": 1}),
        json!({"top_p": 0, "subtalker_top_p": 0}),
        json!({"temperature": 1e-9, "subtalker_temperature": 0}),
    ] {
        assert_eq!(codes(fields.clone()), greedy, "{fields}");
    }
    let only_talker_greedy =
        codes(json!({"do_sample": false, "subtalker_temperature": 50, "seed": 1}));
    assert!(only_talker_greedy[0][0] == greedy[0][0]);
    assert!(only_talker_greedy[0] != greedy[0]);
    assert_ne!(
        codes(json!({"subtalker_dosample": false, "seed": 1})),
        greedy
    );
    assert_ne!(
        codes(json!({"temperature": 0, "repetition_penalty": 3})),
        greedy
    );

    let deployed = Probed::load(
        checkpoint.path(),
        "options = { do_sample = false, subtalker_top_k = 1 }",
    );
    assert_eq!(deployed.record(&base)["codes"], greedy);
    let overridden = json!({"do_sample": true, "subtalker_top_k": 50, "seed": 1});
    assert_eq!(
        deployed.record(&with(&base, overridden))["codes"],
        codes(json!({"seed": 1}))
    );
}
