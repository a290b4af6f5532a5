//! Against the publisher's code, and against itself in any batch.

use descant_backend::Precision;

use super::*;

/// Compares the audio and the stored intermediate values of a case with what the engine made. `pad`
/// is the code that the publisher stores where a row has no audio.
fn check(case: &Case, made: &Recording, pad: f32) {
    assert_matches(case, &made["reply"][0]);
    let stored = |name: &str| &case.stored[name];
    let prompt_rows = stored("prompt").shape[0];
    let fed = made["rows"][..prompt_rows]
        .concat()
        .into_iter()
        .map(|id| if id < 0.0 { pad } else { id });
    assert!(
        fed.eq(stored("prompt").values.iter().copied()),
        "{}: the prompt differs",
        case.name
    );
    let codes: Vec<f32> = made["codes"].concat().iter().map(|row| row % pad).collect();
    assert!(
        codes == stored("codes").values,
        "{}: the codes differ",
        case.name
    );

    let tail = &made["embedding"][prompt_rows - stored("prompt_embedding").shape[0]..];
    let mut floats = vec![
        ("prompt_embedding", tail),
        ("decoder_input", &made["decoder_input"]),
        ("decoder_stage0", &made["decoder.0"]),
    ];
    // In the other cases the engine's prompt also holds the row that opens the audio.
    if case.name.starts_with("realtime") || case.request["ref_text"].is_string() {
        floats.push(("prompt_state", &made["state"]));
    }
    floats.push(("first_logits", &made["logits"]));
    if let Some(rows) = made.get("reference_latent") {
        floats.push(("reference_latent", &rows[..]));
    }
    for (name, rows) in floats {
        let mut expected = &stored(name).values[..];
        let actual = rows.concat();
        if name == "reference_latent" {
            // Rows after the first two may come from padding.
            expected = &expected[..2 * rows[0].len()];
        }
        let snr = snr(expected, &actual[..expected.len()]);
        assert!(snr > 100.0, "{}: {name} is at {snr:.1} dB", case.name);
    }
}

#[test]
fn every_case_and_its_intermediates_match_on_the_cpu_and_on_the_reference() {
    for recipe in RECIPES {
        let folder = KIT.checkpoint(recipe);
        let cases = KIT.cases(recipe);
        let codec: Value =
            serde_json::from_slice(&folder.read("audio_tokenizer/config.json")).unwrap();
        let pad = codec["quantizer_kwargs"]["codebook_size"].as_f64().unwrap() as f32;
        for (backend, cases) in [
            ("cpu", &cases[..]),
            ("reference", &cases[cases.len() - 1..]),
        ] {
            let engine = Probed::load(
                folder.path(),
                &format!("precision = 'f32'\nbackend = '{backend}'\n{UNCACHED}"),
            );
            for case in cases {
                check(case, &engine.record(&case.request), pad);
            }
        }
    }
}

#[test]
fn the_first_turn_of_the_stored_conversation_gives_its_frames() {
    let session = KIT.json("vectors/session.json");
    let folder = KIT.checkpoint("tiny-realtime");
    let turn = &session["turns"][0];
    let request = json!({
        "input": turn["input"],
        "ref_audio": session["ref_audio"],
        "temperature": 0,
        "context": [{"role": "user", "text": turn["user_text"], "audio": turn["user_audio"]}],
    });
    let made = Probed::load(folder.path(), "precision = 'f32'").record(&KIT.with_media(request));
    let frames: Vec<Vec<f32>> = serde_json::from_value(turn["frames"].clone()).unwrap();
    let prompt_rows = turn["prompt"].as_array().unwrap().len();
    let fed = made["rows"][prompt_rows..].iter().map(|row| &row[1..]);
    // The frame that ends the audio is not fed back.
    let end_code = 130.0;
    let expected = frames
        .iter()
        .filter(|frame| frame[0] != end_code)
        .map(|frame| &frame[..]);
    assert!(fed.eq(expected));
}

#[test]
fn requests_share_steps_and_never_hear_each_other_cached_or_not_at_every_precision() {
    let turn = json!([{"role": "user", "text": "Hello", "audio": "@media/high.wav"}]);
    let kinds = [
        (
            "tiny-ttsd",
            json!({
                "ref_audio": ["@media/low.wav", "@media/high.wav", "@media/low.wav"],
                "ref_text": "Hi.",
            }),
        ),
        (
            "tiny-realtime",
            json!({"ref_audio": "@media/quiet.wav", "context": turn}),
        ),
    ];
    for (recipe, clips) in &kinds {
        for precision in Precision::NAMES {
            check_batches(recipe, clips, precision);
        }
    }
}

/// Runs six requests alone and then in shared batches. Every second request has `clips`.
fn check_batches(recipe: &str, clips: &Value, precision: &str) {
    let folder = KIT.checkpoint(recipe);
    let latch = Latch::default();
    let mut requests = Vec::new();
    for seed in 0..6_usize {
        let lengths =
            json!({"input": "Ahoy there. ".repeat(1 + seed), "max_new_tokens": 5 + 3 * seed});
        let mut body = with(&request(seed as i64), lengths);
        if seed % 2 == 1 {
            body = with_media(&body, clips.clone());
        }
        requests.push(body);
    }
    let settings = format!("precision = '{precision}'");
    let uncached = load(
        folder.path(),
        &format!("{settings}\n{UNCACHED}"),
        latch.tap(),
    );
    let alone: Vec<_> = requests
        .iter()
        .map(|request| speak(&uncached, request))
        .collect();
    assert!(alone[0][..400] != alone[2][..400]);

    let engine = load(folder.path(), &settings, latch.tap());
    for round in 0..2 {
        let start = |at: usize| start(&engine, &requests[at], at % 2 == round);
        let (first, others) = latch.hold("logits", || start(1), || [0, 2, 3, 4, 5].map(start));
        let heard = concurrently([first].into_iter().chain(others), |reply| {
            reply.collect().unwrap().0
        });
        for (at, audio) in [1, 0, 2, 3, 4, 5].into_iter().zip(&heard) {
            assert!(*audio == alone[at], "{recipe} at {precision}: request {at}");
        }
    }
    assert!(stats(&engine, "talker").counters.widest_batch >= 4);
    assert!(stats(&engine, "talker").gauges.cached_bytes > 0);
    assert_drains(&engine);
}

#[test]
fn four_bits_are_for_the_backbone_alone() {
    for recipe in ["tiny-voicegen", "tiny-realtime"] {
        let folder = KIT.checkpoint(recipe);
        let q8 = load(folder.path(), "precision = 'q8'", None);
        let q4 = load(folder.path(), "precision = 'q4'", None);
        let mut saved_bytes = 0;
        for (name, tensor) in read_tensors(folder.join(TALKER).as_ref()) {
            if name.starts_with("language_model.layers") && name.contains("_proj") {
                saved_bytes += tensor.values.len() / 2;
            }
        }
        assert_eq!(weight_bytes(&q8) - weight_bytes(&q4), saved_bytes);
    }
}
