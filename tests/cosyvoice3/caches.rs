//! Batching, what is computed once, and the bounds on memory.

use super::*;

/// The bytes of one frame in a stream's 20 caches at f32.
const FRAME_BYTES: usize = 20 * 2 * 2 * 64 * 4;
/// The bytes that a stream reserves for the clip and ten chunks.
const STREAM_BYTES: usize = (64 + 100) * FRAME_BYTES;

/// A request with a clip of its own, whose sound and length depend on the seed.
fn with_clip(seed: i64) -> Value {
    let clip = wav(16_000, &sound(seed, 8_000 + 1_700 * seed as usize));
    with(&request(seed), json!({"ref_audio": data_url(&clip)}))
}

/// Starts each request twice: first as a whole reply, and then as a stream.
fn start_whole_and_streamed(engine: &Engine, requests: &[Value]) -> Vec<Reply> {
    let mut replies = Vec::new();
    for request in requests {
        replies.push(start(engine, request, false));
        replies.push(start(engine, request, true));
    }
    replies
}

/// The work that `streams` concurrent streams of one voice do beyond what they would do with the
/// voice cached, in the speech tokenizer and in the flow.
fn operations_for_the_clip(folder: &Folder, streams: usize) -> [f64; 2] {
    let engine = load(folder.path(), "", None);
    let operations =
        || ["tokenizer", "flow"].map(|stage| stats(&engine, stage).counters.operations);
    let at_start = operations();
    let replies: Vec<_> = (0..streams)
        .map(|_| start(&engine, &request(1), true))
        .collect();
    concurrently(replies, |reply| reply.collect().unwrap());
    let after_streams = operations();
    stream(&engine, &request(1));
    let after_cached_stream = operations();
    [0, 1].map(|stage| {
        let total = after_streams[stage] - at_start[stage];
        let per_cached_stream = after_cached_stream[stage] - after_streams[stage];
        total - streams as f64 * per_cached_stream
    })
}

#[test]
fn a_reply_has_the_same_bits_alone_or_batched_and_cached_or_not() {
    let folder = checkpoint();
    let requests = [1, 2, 3, 4].map(with_clip);
    for precision in ["f32", "bf16", "auto"] {
        let latch = Latch::default();
        let settings = format!("precision = '{precision}'");
        let alone = load(folder.path(), &settings, None);
        let together = load(folder.path(), &settings, latch.tap());
        let (first, others) = latch.hold(
            "velocity",
            || start_whole_and_streamed(&together, &requests[..1]),
            || start_whole_and_streamed(&together, &requests[1..]),
        );
        let batched = concurrently(first.into_iter().chain(others), |reply| {
            reply.collect().unwrap().0
        });
        assert!(stats(&together, "flow").counters.widest_batch >= 4);
        for (request, batched) in requests.iter().zip(batched.chunks(2)) {
            assert!(batched[0] != batched[1]);
            assert_eq!(batched[0].len(), batched[1].len());
            for cache in ["missed", "cached"] {
                assert!(batched[0] == speak(&alone, request), "{precision}, {cache}");
                assert!(
                    batched[1] == stream(&alone, request),
                    "{precision}, {cache}"
                );
            }
        }
    }
}

#[test]
fn the_speech_tokenizer_batches_the_clips_of_different_requests() {
    let latch = Latch::default();
    let folder = checkpoint();
    let mut seeds = 1..;
    let engine = load(folder.path(), "", latch.tap());
    // A clip's mel is made on a worker, so whether two clips share a batch depends on timing.
    eventually("two clips share a batch", || {
        let mut start_with_new_clip = || start(&engine, &with_clip(seeds.next().unwrap()), false);
        let (first, others) = latch.hold(
            "logits",
            || start(&engine, &request(0), false),
            || [(); 4].map(|()| start_with_new_clip()),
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
        // Each frame has a velocity for two guidance branches in each of three steps.
        let velocities_per_frame = 2 * 3;
        assert_eq!(made["velocity"].len() % velocities_per_frame, 0);
        made["velocity"].len() / velocities_per_frame - made["mel"].len()
    };
    // The clip has 32 codes. Five chunks of five end before the three that look into the speech.
    let whole_clip = 2 * 32;
    let end_of_clip = 2 * 7;
    assert_eq!(frames_solved(json!(7)), whole_clip);
    assert_eq!(frames_solved(json!(7)), end_of_clip);
    assert_eq!(frames_solved(json!(8)), whole_clip);
    assert_eq!(frames_solved(json!(null)), whole_clip);
    assert_eq!(frames_solved(json!(null)), end_of_clip);

    let for_the_clip = operations_for_the_clip(&folder, 1);
    assert!(for_the_clip.iter().all(|&operations| operations > 0.0));
    assert_eq!(operations_for_the_clip(&folder, 4), for_the_clip);
}

#[test]
fn cached_voices_stay_within_their_budget() {
    let folder = checkpoint();
    let budget = 10_000_000;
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
    assert!(held[0] < held[1], "{held:?}");
    assert_eq!(held[6], held[7], "{held:?}");
    assert!(held[7] <= budget, "{held:?}");
}

#[test]
fn streams_wait_their_turn_for_lane_memory_and_a_long_text_needs_no_more_than_a_piece() {
    let folder = checkpoint();
    let latch = Latch::default();
    let settings = format!(
        "precision = 'f32'\nstages.flow.lane_memory = '{} kB'",
        3 * STREAM_BYTES / 1000
    );
    let engine = load(folder.path(), &settings, latch.tap());
    let long = with(
        &request(1),
        json!({
            "input": "The gulls follow the ferry out to the light. ".repeat(40),
            "max_new_tokens": 400,
        }),
    );
    let expected = stream(&engine, &long);
    let (first, others) = latch.hold(
        "velocity",
        || start(&engine, &long, true),
        || [(); 4].map(|()| start(&engine, &long, true)),
    );
    let peaks = concurrently([first].into_iter().chain(others), |mut reply| {
        let mut audio = Vec::new();
        let mut most_bytes = 0;
        let mut most_lanes = 0;
        while let Event::Audio(samples) = reply.wait().unwrap() {
            let flow = stats(&engine, "flow");
            most_bytes = flow.gauges.reserved_bytes.max(most_bytes);
            most_lanes = flow.gauges.lanes.max(most_lanes);
            audio.extend(samples);
        }
        assert!(audio == expected);
        (most_bytes, most_lanes)
    });
    // Two streams fit in three quarters of the budget, and each has a lane for each step and
    // branch, and one more.
    assert_eq!(peaks.into_iter().max(), Some((2 * STREAM_BYTES, 2 * 21)));
    assert_drains(&engine);
}

#[test]
fn a_finished_a_failed_and_a_cancelled_request_leave_no_lane() {
    let folder = checkpoint();
    let latch = Latch::default();
    let failing = case("stream");
    // The flow fails on a code that only that case says, in the middle of its stream.
    let clip = &failing.stored["ref_codes"].values;
    let said = &failing.stored["codes"].values;
    let code = *said
        .iter()
        .rfind(|code| !clip.contains(code) && !said[..20].contains(code))
        .unwrap() as usize;
    let damage = edited(&folder, "flow", "flow.pt", |tensors| {
        tensors.get_mut("input_embedding.weight").unwrap().values[MEL_BANDS * code] = f32::NAN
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
        for (_, stats) in engine.models()[0].stats() {
            assert_eq!(stats.gauges.pages, 0);
        }
    };

    for is_streamed in [true, false] {
        let expected = start(&engine, &finishing, is_streamed).collect().unwrap().0;
        assert_empty();
        let error = start(&engine, &failing.request, is_streamed)
            .collect()
            .unwrap_err();
        assert_mentions(&error.message, &["flow", "not finite"]);
        assert_empty();
        for label in ["logits", "velocity", "f0"] {
            // The first request is cancelled while the second either waits for the clip that the
            // first has claimed, or is already past that point.
            let first = std::cell::Cell::new(None);
            let start_both = || {
                first.set(Some(start(&engine, &finishing, is_streamed)));
                start(&engine, &finishing, is_streamed)
            };
            let cancel_first = || drop(first.take());
            let (second, ()) = latch.hold(label, start_both, cancel_first);
            assert!(second.collect().unwrap().0 == expected);
            assert_empty();
        }
    }
}
