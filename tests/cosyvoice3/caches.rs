//! Batching, what is computed once, and the bounds on memory.

use super::*;

/// The bytes of one frame in a stream's 20 caches at f32, and of one that has reserved for the clip and ten chunks.
const FRAME_BYTES: usize = 20 * 2 * 2 * 64 * 4;
const STREAM_BYTES: usize = (64 + 100) * FRAME_BYTES;

fn with_clip(seed: i64) -> Value {
    with(
        &request(seed),
        json!({"ref_audio": data_url(&wav(16_000, &sound(seed, 8_000 + 1_700 * seed as usize)))}),
    )
}

#[test]
fn a_reply_has_the_same_bits_alone_or_batched_and_cached_or_not() {
    let (folder, requests) = (checkpoint(), [1, 2, 3, 4].map(with_clip));
    for precision in ["f32", "bf16", "auto"] {
        let latch = Latch::default();
        let [alone, together] = [None, latch.tap()]
            .map(|tap| load(folder.path(), &format!("precision = '{precision}'"), tap));
        let start_all = |engine, range: std::ops::Range<usize>| {
            Vec::from_iter(range.flat_map(|at| {
                [false, true].map(|is_streamed| start(engine, &requests[at], is_streamed))
            }))
        };
        let (first, others) = latch.hold(
            "velocity",
            || start_all(&together, 0..1),
            || start_all(&together, 1..4),
        );
        let batched = concurrently(first.into_iter().chain(others), |reply| {
            reply.collect().unwrap().0
        });
        assert!(stats(&together, "flow").counters.widest_batch >= 4);
        for (request, batched) in requests.iter().zip(batched.chunks(2)) {
            assert!(batched[0] != batched[1] && batched[0].len() == batched[1].len());
            for _ in ["missed", "cached"] {
                assert!(
                    batched == [speak(&alone, request), stream(&alone, request)],
                    "{precision}"
                );
            }
        }
    }
}

#[test]
fn the_speech_tokenizer_batches_the_clips_of_different_requests() {
    let latch = Latch::default();
    let (folder, mut seeds) = (checkpoint(), 1..);
    let engine = load(folder.path(), "", latch.tap());
    // A clip's mel is made on a worker, so whether two meet depends on when they come back.
    eventually("two clips share a batch", || {
        let mut next = || start(&engine, &with_clip(seeds.next().unwrap()), false);
        let (first, others) = latch.hold(
            "logits",
            || start(&engine, &request(0), false),
            || [(); 4].map(|()| next()),
        );
        concurrently(others.into_iter().chain([first]), |reply| {
            reply.collect().unwrap()
        });
        stats(&engine, "tokenizer").counters.widest_batch > 1
    });
}

#[test]
fn a_stream_solves_each_frame_once_and_a_voices_clip_once_for_all_who_share_it() {
    let folder = checkpoint();
    let engine = Probed::load(folder.path(), "options.flow_steps = 3");
    let frames_solved = |seed: Value| {
        let made = engine.record(&with(&request(0), json!({"stream": true, "seed": seed})));
        assert_eq!(made["velocity"].len() % (2 * 3), 0);
        made["velocity"].len() / (2 * 3) - made["mel"].len()
    };
    // The clip has 32 codes. Five chunks of five end before the three that look into the speech.
    let (whole_clip, its_end) = (2 * 32, 2 * 7);
    assert_eq!(
        [json!(7), json!(7), json!(8)].map(frames_solved),
        [whole_clip, its_end, whole_clip]
    );
    assert_eq!(
        [json!(null), json!(null)].map(frames_solved),
        [whole_clip, its_end]
    );

    let operations = |streams: usize| {
        let engine = load(folder.path(), "", None);
        let work = || ["tokenizer", "flow"].map(|stage| stats(&engine, stage).counters.operations);
        let before = work();
        concurrently(
            Vec::from_iter((0..streams).map(|_| start(&engine, &request(1), true))),
            |reply| reply.collect().unwrap(),
        );
        let after = work();
        stream(&engine, &request(1));
        [0, 1].map(|stage| {
            (after[stage] - before[stage]) - streams as f64 * (work()[stage] - after[stage])
        })
    };
    let for_the_clip = operations(1);
    assert!(for_the_clip.iter().all(|&operations| operations > 0.0));
    assert_eq!(operations(4), for_the_clip);
}

#[test]
fn cached_voices_stay_within_their_budget() {
    let (folder, budget) = (checkpoint(), 10_000_000);
    let engine = load(
        folder.path(),
        &format!(
            "precision = 'f32'\nstages.flow.cache_memory = '{} MB'",
            budget / 1_000_000
        ),
        None,
    );
    let held = [1, 2, 3, 4, 5, 6, 7, 8].map(|seed| {
        stream(&engine, &request(seed));
        stats(&engine, "flow").gauges.cached_bytes
    });
    assert!(
        held[0] < held[1] && held[6] == held[7] && held[7] <= budget,
        "{held:?}"
    );
}

#[test]
fn streams_wait_their_turn_for_lane_memory_and_a_long_text_needs_no_more_than_a_piece() {
    let (folder, latch) = (checkpoint(), Latch::default());
    let settings = format!(
        "precision = 'f32'\nstages.flow.lane_memory = '{} kB'",
        3 * STREAM_BYTES / 1000
    );
    let engine = load(folder.path(), &settings, latch.tap());
    let long = with(
        &request(1),
        json!({"input": "The gulls follow the ferry out to the light. ".repeat(40), "max_new_tokens": 400}),
    );
    let expected = stream(&engine, &long);
    let (first, others) = latch.hold(
        "velocity",
        || start(&engine, &long, true),
        || [(); 4].map(|()| start(&engine, &long, true)),
    );
    let peaks = concurrently([first].into_iter().chain(others), |mut reply| {
        let (mut audio, mut peak) = (Vec::new(), (0, 0));
        while let Event::Audio(samples) = reply.wait().unwrap() {
            let flow = stats(&engine, "flow");
            peak = (
                flow.gauges.reserved_bytes.max(peak.0),
                flow.gauges.lanes.max(peak.1),
            );
            audio.extend(samples);
        }
        assert!(audio == expected);
        peak
    });
    // Two fit in three quarters of the budget, and each has a lane for each step and branch, and one more.
    assert_eq!(peaks.into_iter().max(), Some((2 * STREAM_BYTES, 2 * 21)));
    assert_drains(&engine);
}

#[test]
fn a_finished_a_failed_and_a_cancelled_request_leave_no_lane() {
    let (folder, latch) = (checkpoint(), Latch::default());
    let failing = case("stream");
    // The flow fails on a code that only that case says, in the middle of its stream.
    let (clip, said) = (
        &failing.stored["ref_codes"].values,
        &failing.stored["codes"].values,
    );
    let code = *said
        .iter()
        .rfind(|code| !clip.contains(code) && !said[..20].contains(code))
        .unwrap() as usize;
    let damage = edited(&folder, "flow", "flow.pt", |tensors| {
        tensors.get_mut("input_embedding.weight").unwrap().values[80 * code] = f32::NAN
    });
    let uncached = "stages = { talker.cache_memory = '0 MB', flow.cache_memory = '1 MB' }";
    let engine = load(
        folder.path(),
        &format!("precision = 'f32'\n{damage}{uncached}"),
        latch.tap(),
    );
    let finishing = with(&failing.request, json!({"max_new_tokens": 20}));
    let assert_empty = || {
        assert_drains(&engine);
        assert!(
            engine.models()[0]
                .stats()
                .all(|(_, stats)| stats.gauges.pages == 0)
        );
    };

    for is_streamed in [true, false] {
        let expected = start(&engine, &finishing, is_streamed).collect().unwrap().0;
        assert_empty();
        assert_mentions(
            &start(&engine, &failing.request, is_streamed)
                .collect()
                .unwrap_err()
                .message,
            &["flow", "not finite"],
        );
        assert_empty();
        for label in ["logits", "velocity", "f0"] {
            // The second waits for the clip that the first has claimed, or is already past it.
            let first = std::cell::Cell::new(None);
            let start = || start(&engine, &finishing, is_streamed);
            let (second, ()) = latch.hold(
                label,
                || (first.set(Some(start())), start()).1,
                || drop(first.take()),
            );
            assert!(second.collect().unwrap().0 == expected);
            assert_empty();
        }
    }
}
