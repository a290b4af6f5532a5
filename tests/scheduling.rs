//! Batching, slicing, chunking, deadlines, admission and cancellation.

use std::sync::{Arc, Condvar, Mutex};

use descant_session::Engine;
use plugin_api::{ErrorKind, FinishReason, Rows};
use serde_json::{Value, json};

use crate::support::*;

fn frames(count: usize) -> Value {
    json!({"input": "Tea?", "seed": 1, "max_new_tokens": count, "ignore_eos": true})
}

/// An engine whose driver can be held after a talker step, so that a test decides what is waiting
/// at the next.
struct Gated {
    engine: Engine,
    gate: Arc<Mutex<Gate>>,
    /// Wakes the driver when the gate opens.
    opened: Arc<Condvar>,
    _checkpoint: Folder,
}

#[derive(Default)]
struct Gate {
    /// The driver must stop after its next talker step.
    closed: bool,
    /// The driver is waiting at the gate.
    holding: bool,
    /// The rows of each sequence of each talker step.
    rows: Vec<usize>,
    /// For each chunk of audio, how long `rows` was when it was decoded.
    decoded_after: Vec<usize>,
}

impl Gated {
    fn new(settings: &str) -> Self {
        let checkpoint = Folder::checkpoint("tiny-custom");
        let gate = Arc::<Mutex<Gate>>::default();
        let opened = Arc::new(Condvar::new());
        let tap_gate = gate.clone();
        let tap_opened = opened.clone();
        let tap = move |label: &str, rows: Rows| {
            let mut gate = tap_gate.lock().unwrap();
            if label == "codes" {
                let steps = gate.rows.len();
                gate.decoded_after.push(steps);
            } else if label == "talker_input" {
                gate.rows.push(rows.len());
                gate.holding = true;
                gate = tap_opened.wait_while(gate, |gate| gate.closed).unwrap();
                gate.holding = false;
            }
        };
        let engine = load(checkpoint.path(), settings, Some(Arc::new(tap)));
        *gate.lock().unwrap() = Gate::default();
        Self {
            engine,
            gate,
            opened,
            _checkpoint: checkpoint,
        }
    }

    /// Starts `first`, and runs `meanwhile` while the driver is held after its first step.
    fn hold<T>(&self, first: &Value, meanwhile: impl FnOnce() -> T) -> (Reply, T) {
        self.gate.lock().unwrap().closed = true;
        let reply = start(&self.engine, first, true);
        eventually("the driver reaches the gate", || {
            self.gate.lock().unwrap().holding
        });
        let result = meanwhile();
        self.gate.lock().unwrap().closed = false;
        self.opened.notify_all();
        (reply, result)
    }
}

#[test]
fn eight_requests_share_one_talker_step() {
    let gated = Gated::new("stages.talker.max_batch_rows = 1024");
    let before = stats(&gated.engine, "talker").counters.batches;
    let (first, mut replies) = gated.hold(&frames(20), || {
        Vec::from_iter((0..7).map(|_| start(&gated.engine, &frames(20), true)))
    });
    replies.push(first);
    assert_eq!(
        concurrently(replies, |reply| reply.collect().unwrap().0.len()),
        [20 * FRAME; 8]
    );
    let talker = stats(&gated.engine, "talker");
    assert_eq!(talker.counters.widest_batch, 8);
    assert_eq!(
        talker.counters.batches - before,
        21,
        "160 frames: one step alone, and then all together"
    );
    assert_drains(&gated.engine);
}

#[test]
fn a_long_prefill_is_sliced_and_a_playing_stream_goes_on_beside_it() {
    let gated = Gated::new("stages.talker.max_batch_rows = 32");
    let long = with(
        &frames(1),
        json!({"input": "The gulls follow it out to the light. ".repeat(30)}),
    );
    let (stream, other) = gated.hold(&frames(8), || {
        let other = start(&gated.engine, &long, true);
        // The long request's first audio becomes overdue, which must not let that request keep the
        // device.
        std::thread::sleep(std::time::Duration::from_millis(300));
        other
    });
    concurrently([stream, other], |reply| reply.collect().unwrap());
    assert!(stats(&gated.engine, "talker").counters.longest_batch <= 32);
    let Gate {
        rows,
        decoded_after,
        ..
    } = std::mem::take(&mut *gated.gate.lock().unwrap());
    let last_slice = rows.iter().rposition(|&rows| rows > 1).unwrap();
    assert!(rows.iter().sum::<usize>() > 300, "{rows:?}");
    assert_eq!(
        rows[..last_slice].iter().filter(|&&rows| rows == 1).count(),
        7,
        "{rows:?}"
    );
    assert!(
        decoded_after[1] < last_slice,
        "the stream's second chunk waited for the whole prefill: {rows:?} {decoded_after:?}"
    );
}

#[test]
fn a_stream_goes_before_a_whole_reply_that_came_first() {
    // Each prompt fills a batch, and its length tells it from the other.
    let gated = Gated::new("stages.talker.max_batch_rows = 20");
    let prompt = |digits: usize| with(&frames(1), json!({"input": "7".repeat(digits)}));
    let (first, (whole, stream)) = gated.hold(&frames(1), || {
        (
            start(&gated.engine, &prompt(18), false),
            start(&gated.engine, &prompt(13), true),
        )
    });
    concurrently([first, whole, stream], |reply| reply.collect().unwrap());
    assert_eq!(
        gated.gate.lock().unwrap().rows[1..],
        [15, 5, 15],
        "the stream's prompt, then the other in two slices"
    );
}

/// The number of frames in each chunk of a stream.
fn chunk_frames(mut reply: Reply) -> Vec<usize> {
    let mut sizes = Vec::new();
    while let Event::Audio(samples) = reply.wait().unwrap() {
        sizes.push(samples.len() / FRAME);
    }
    sizes
}

#[test]
fn chunks_start_as_asked_and_grow_to_the_limit() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let engine = load(
        checkpoint.path(),
        "stages.code2wav.max_chunk_frames = 6",
        None,
    );
    let chunks = |count, first: usize| {
        let request = with(&frames(count), json!({"initial_codec_chunk_frames": first}));
        chunk_frames(start(&engine, &request, true))
    };
    // A busy machine may shrink a later chunk, so only what must hold is checked. The pacer's own
    // tests check the exact sizes.
    let grown = chunks(100, 0);
    assert_eq!(grown[0], 1, "{grown:?}");
    assert!(grown.iter().max() == Some(&6), "{grown:?}");
    assert!(
        grown.windows(2).all(|pair| pair[1] <= 2 * pair[0]),
        "{grown:?}"
    );
    assert_eq!(chunks(12, 5)[0], 5);
    assert_eq!(chunks(90, 80)[0], 80, "more than a port holds");
    assert_eq!(chunks(4, 1000), [4]);
}

#[test]
fn a_client_that_stops_reading_delays_nobody_and_leaving_frees_its_lanes() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let engine = load(checkpoint.path(), "", None);
    let stalled = start(&engine, &frames(30_000), true);
    // The stalled request would take its turn beside this one, if its full ports did not hold it
    // up.
    assert_eq!(speak(&engine, &frames(400)).len(), 400 * FRAME);
    eventually("only the stalled request is left", || {
        stats(&engine, "talker").gauges.lanes == 1
    });
    assert!(
        (1..=12).contains(&stats(&engine, "talker").gauges.pages),
        "it ran on: {:?}",
        stats(&engine, "talker")
    );
    drop(stalled);
    assert_drains(&engine);
}

#[test]
fn requests_beyond_the_limit_wait_in_order_and_beyond_the_queue_are_refused() {
    let gated = Gated::new(
        "stages.talker = { max_requests = 1, max_waiting = 3 }\nstages.code2wav.max_requests = 1",
    );
    let (first, (mut waiting, refused)) = gated.hold(&frames(70), || {
        let waiting: Vec<_> = (0..3)
            .map(|_| start(&gated.engine, &frames(70), false))
            .collect();
        let refused = try_start(&gated.engine, &frames(1), false).err();
        (waiting, refused)
    });
    assert_eq!(refused.map(|error| error.kind), Some(ErrorKind::Busy));
    drop(waiting.remove(1));
    for reply in [first].into_iter().chain(waiting) {
        assert_eq!(reply.collect().unwrap().0.len(), 70 * FRAME);
    }
    assert_eq!(stats(&gated.engine, "talker").counters.widest_batch, 1);
    assert_drains(&gated.engine);
}

#[test]
fn stages_on_different_devices_give_the_same_speech() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let case = cases("tiny-custom").remove(3);
    for stage in ["talker", "code2wav"] {
        let engine = load(
            checkpoint.path(),
            &format!("precision = 'f32'\nstages.{stage}.backend = 'reference'"),
            None,
        );
        let audio = start(&engine, &case.request, true).collect().unwrap().0;
        assert!(snr(&case.stored["audio"].values, &audio) > 100.0);
        assert_drains(&engine);
    }
}

#[test]
fn a_runaway_ends_at_a_bound_scaled_to_the_text_and_never_passes_the_context() {
    let checkpoint = Folder::checkpoint("tiny-odd");
    checkpoint.edit_json("config.json", |config| {
        config["talker_config"]["max_position_embeddings"] = 600.into()
    });
    let engine = load(checkpoint.path(), "", None);
    let finish = |text: &str| {
        start(&engine, &json!({"input": text, "ignore_eos": true}), false)
            .collect()
            .map(|reply| reply.1)
    };
    let short = finish("Hi").unwrap();
    let long = finish(&"7".repeat(30)).unwrap();
    let longest = finish(&"7".repeat(100)).unwrap();
    assert_eq!(short.reason, FinishReason::Length);
    assert_eq!(short.output_tokens, 192);
    assert_eq!(long.input_tokens, 30);
    assert_eq!(long.output_tokens, 360);
    assert_eq!(
        longest.output_tokens,
        600 - 110,
        "the prompt has ten rows beside the text"
    );
    assert_mentions(
        &finish(&"7".repeat(2000)).unwrap_err().message,
        &["`input` is too long", "600"],
    );
}

#[test]
fn the_end_can_be_put_off() {
    let checkpoint = Folder::checkpoint("tiny-design");
    let case = cases("tiny-design")
        .into_iter()
        .find(|case| case.name.ends_with("at-two"))
        .unwrap();
    let engine = load(checkpoint.path(), "precision = 'f32'", None);
    let made = |fields| speak(&engine, &with(&case.request, fields)).len() / FRAME;
    assert_eq!(made(json!({})), 2);
    assert!(made(json!({"min_tokens": 5})) >= 5);
    assert_eq!(made(json!({"ignore_eos": true})), 40);
}

/// What one client of the random schedule does.
struct Client {
    /// Which of the requests the client sends.
    kind: usize,
    is_stream: bool,
    /// The number of events after which the client leaves.
    patience: usize,
}

#[test]
fn under_any_limits_and_cancels_each_reply_equals_its_solo_run_and_nothing_is_left() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let request = |kind: usize| {
        with(
            &frames(1 + 3 * kind),
            json!({"input": "Tea and ".repeat(1 + 5 * (kind % 3)), "seed": kind}),
        )
    };
    let alone = load(checkpoint.path(), "", None);
    let solo: Vec<_> = (0..6).map(|kind| speak(&alone, &request(kind))).collect();
    for seed in 0..8 {
        let mut draws =
            (0..).map(|index| plugin_api::random::Stream::seeded(seed, "schedule").uniform(index));
        let mut below = |bound: usize| (draws.next().unwrap() * bound as f32) as usize;
        let mut limits = |stage: &str| {
            let requests = 1 + below(5);
            let rows = 1 + below(40);
            let chunk = 1 + below(9);
            let memory = below(3) * 100;
            format!(
                "stages.{stage} = {{ max_requests = {requests}, max_batch_rows = {rows}, \
                 max_chunk_frames = {chunk}, lane_memory = '{memory} kB', \
                 cache_memory = '{memory} kB' }}\n"
            )
        };
        let settings = limits("talker") + &limits("code2wav");
        let engine = load(checkpoint.path(), &settings, None);
        let mut clients = Vec::new();
        for _ in 0..12 {
            clients.push(Client {
                kind: below(6),
                is_stream: below(2) == 0,
                patience: if below(3) == 0 { below(3) } else { usize::MAX },
            });
        }
        concurrently(clients, |client| {
            let Client {
                kind,
                is_stream,
                patience,
            } = client;
            let mut reply = start(&engine, &request(kind), is_stream);
            let mut audio = Vec::new();
            for _ in 0..patience {
                match reply.wait().unwrap() {
                    Event::Audio(samples) => audio.extend(samples),
                    _ => {
                        assert!(audio == solo[kind], "{settings}");
                        return;
                    }
                }
            }
            assert!(solo[kind].starts_with(&audio), "{settings}");
        });
        assert_drains(&engine);
    }
}
