//! VITS as the engine's own graphs. The oracle is the same file on the `onnx` backend.

use descant_session::Engine;

use super::*;

/// A text whose first sentence is longer than each of the windows in which the network runs.
const TEXT: &str = "When the last ferry had left the harbour, the keeper climbed the stairs and \
    lit the lamp for the night, and then he sat by the window and watched the sea until the \
    morning came. Nobody slept.";

/// The audio of a streamed request, in the chunks in which it arrived.
fn chunks(engine: &Engine, request: &Value) -> Vec<Vec<f32>> {
    let mut reply = start(engine, request, true);
    let mut chunks = Vec::new();
    while let Event::Audio(samples) = reply.wait().unwrap() {
        chunks.push(samples);
    }
    chunks
}

#[test]
fn both_kinds_of_voice_match_the_onnx_backend() {
    for (voice, speakers) in [(LOW, &["default"][..]), (SPEAKERS, &["ann", "cyd"])] {
        let folder = folder_with(&[voice]);
        let oracle = load(folder.path(), "backend = 'onnx'", None);
        let variants = [
            ("precision = 'f32'", 90.0),
            ("precision = 'f32'\nbackend = 'reference'", 90.0),
            ("", 55.0),
        ];
        for (settings, least_snr) in variants {
            let engine = load(folder.path(), settings, None);
            for speaker in speakers {
                for text in ["A", TEXT] {
                    let request = with(
                        &noiseless(text),
                        json!({"voice": speaker, "length_scale": 1.3}),
                    );
                    let snr = snr(&speak(&oracle, &request), &speak(&engine, &request));
                    assert!(
                        snr > least_snr,
                        "{voice}, {speaker}, {settings}: {snr:.1} dB"
                    );
                }
            }
        }
    }
}

fn matches_the_onnx_backend_on(gpu: Gpu) {
    let folder = folder_with(&[LOW, SPEAKERS]);
    let serve = |backend| {
        Server::ready(gpu.engine(&["serve", "--model", folder.path(), "--backend", backend]))
    };
    let oracle = serve("onnx");
    let device = serve(gpu.name());
    assert_mentions(&device.log(), &[&format!("vits is on {}", gpu.name())]);
    concurrently([LOW, "tiny-speakers:bob"], |voice| {
        let request = with(&noiseless("Hi there."), json!({"voice": voice}));
        let snr = snr(
            &oracle.speak(&request).samples(),
            &device.speak(&request).samples(),
        );
        assert!(snr > 50.0, "{voice}: {snr:.1} dB");
    });

    // Only noise reaches the outer bins of the splines, and the `onnx` backend draws its own.
    let noisy = json!({"input": "Hi there.", "voice": SPEAKERS, "seed": 3, "noise_w": 2});
    let snr = snr(
        &serve("cpu").speak(&noisy).samples(),
        &device.speak(&noisy).samples(),
    );
    assert!(snr > 50.0, "with noise: {snr:.1} dB");
}

#[test]
fn emulated_cuda_matches_the_onnx_backend() {
    let Some(gpu) = Gpu::emulated() else { return };
    matches_the_onnx_backend_on(gpu);
}

#[test]
fn wgpu_matches_the_onnx_backend() {
    let Some(gpu) = Gpu::wgpu() else { return };
    matches_the_onnx_backend_on(gpu);
}

#[test]
fn a_seed_fixes_the_audio_alone_batched_and_streamed() {
    let folder = folder_with(&[SPEAKERS]);
    let latch = Latch::default();
    let engine = load(folder.path(), "", latch.tap());
    let requests = [
        (1, "ann", TEXT),
        (2, "ann", TEXT),
        (1, "bob", TEXT),
        (1, "ann", "Go."),
    ]
    .map(|(seed, voice, text)| json!({"input": text, "voice": voice, "seed": seed}));
    let alone = requests.each_ref().map(|request| speak(&engine, request));
    assert!(alone[0] != alone[1]);
    assert!(alone[0] != alone[2]);

    // The scheduler is held until every request has arrived, so that they must share batches.
    let start_all = || -> Vec<Reply> {
        requests
            .iter()
            .map(|request| start(&engine, request, true))
            .collect()
    };
    let (first, replies) = latch.hold(
        "log_durations",
        || start(&engine, &requests[0], false),
        start_all,
    );
    assert!(concurrently(replies, |reply| reply.collect().unwrap().0) == alone);
    assert!(first.collect().unwrap().0 == alone[0]);
    assert!(stats(&engine, "vits").counters.widest_batch > 1);
    assert_drains(&engine);
}

#[test]
fn a_stream_starts_inside_its_first_sentence() {
    let folder = folder_with(&[LOW]);
    let engine = load(folder.path(), "", None);
    let request = json!({"input": TEXT.split_inclusive('.').next(), "seed": 1});
    let chunks = chunks(&engine, &request);
    let whole = speak(&engine, &request);
    assert!(
        chunks[0].len() < whole.len() / 10,
        "{} of {} samples",
        chunks[0].len(),
        whole.len()
    );
    assert!(chunks.concat() == whole);
}

#[test]
fn live_text_is_spoken_from_its_first_clause() {
    let folder = folder_with(&[LOW]);
    let engine = load(folder.path(), "", None);
    let first_clause = "When the last ferry had left, ";
    let (mut reply, live) = start_live(&engine, &engine.models()[0], &noiseless(first_clause));
    let Event::Audio(mut heard) = reply.wait().unwrap() else {
        panic!("the clause was not spoken")
    };
    live.push("we slept.".into());
    drop(live);
    heard.extend(reply.collect().unwrap().0);
    let first = speak(&engine, &noiseless(first_clause));
    let second = speak(&engine, &noiseless("we slept."));
    assert!(heard == [first, second].concat());
}

#[test]
fn a_network_that_is_not_recognised_speaks_through_the_onnx_backend() {
    let folder = folder_with(&[LOW]);
    let expected = Server::start(&["--model", folder.path(), "--backend", "onnx"])
        .speak(&noiseless("Hi."))
        .samples();

    // Changing the name of one layer hides the architecture, and leaves the graph valid.
    let mut file = folder.read("tiny-low.onnx");
    let name = b"dec.conv_pre.";
    while let Some(at) = file.windows(name.len()).position(|bytes| bytes == name) {
        file[at] = b'D';
    }
    folder.write("tiny-low.onnx", file);
    let server = Server::start(&["--model", folder.path()]);
    assert_mentions(
        &server.log(),
        &[
            "tiny-low.onnx",
            "not recognised",
            "dec.conv_pre",
            "vits runs tiny-low.onnx on",
        ],
    );
    assert!(server.speak(&noiseless("Hi.")).samples() == expected);
}
