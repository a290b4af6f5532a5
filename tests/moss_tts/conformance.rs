//! Against the publisher's code, and against itself in any batch.

use descant_backend::Precision;

use super::*;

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
    assert!(
        made["codes"]
            .concat()
            .iter()
            .map(|row| row % pad)
            .eq(stored("codes").values.iter().copied()),
        "{}",
        case.name
    );

    let tail = &made["embedding"][prompt_rows - stored("prompt_embedding").shape[0]..];
    let mut floats = vec![
        ("prompt_embedding", tail),
        ("decoder_input", &made["decoder_input"]),
        ("decoder_stage0", &made["decoder.0"]),
    ];
    // Otherwise the engine has fed the row that opens the audio too.
    if case.name.starts_with("realtime") || case.request["ref_text"].is_string() {
        floats.push(("prompt_state", &made["state"]));
    }
    floats.push(("first_logits", &made["logits"]));
    floats.extend(
        made.get("reference_latent")
            .map(|rows| ("reference_latent", &rows[..])),
    );
    for (name, rows) in floats {
        let (mut expected, actual) = (&stored(name).values[..], rows.concat());
        if name == "reference_latent" {
            // The rest may be of padding.
            expected = &expected[..2 * rows[0].len()];
        }
        let snr = snr(expected, &actual[..expected.len()]);
        assert!(snr > 100.0, "{}: {name} is at {snr:.1} dB", case.name);
    }
}

#[test]
fn every_case_and_its_intermediates_match_on_the_cpu_and_on_the_reference() {
    for recipe in RECIPES {
        let (folder, cases) = (KIT.checkpoint(recipe), KIT.cases(recipe));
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
            cases
                .iter()
                .for_each(|case| check(case, &engine.record(&case.request), pad));
        }
    }
}

#[test]
fn the_first_turn_of_the_stored_conversation_gives_its_frames() {
    let session: Value =
        serde_json::from_slice(&std::fs::read(KIT.path("vectors/session.json")).unwrap()).unwrap();
    let (folder, turn) = (KIT.checkpoint("tiny-realtime"), &session["turns"][0]);
    let request = json!({"input": turn["input"], "ref_audio": session["ref_audio"], "temperature": 0,
        "context": [{"role": "user", "text": turn["user_text"], "audio": turn["user_audio"]}]});
    let made = Probed::load(folder.path(), "precision = 'f32'").record(&KIT.with_media(request));
    let frames: Vec<Vec<f32>> = serde_json::from_value(turn["frames"].clone()).unwrap();
    let fed = made["rows"][turn["prompt"].as_array().unwrap().len()..]
        .iter()
        .map(|row| &row[1..]);
    assert!(
        fed.eq(frames
            .iter()
            .filter(|frame| frame[0] != 130.0)
            .map(|frame| &frame[..]))
    );
}

#[test]
fn requests_share_steps_and_never_hear_each_other_cached_or_not_at_every_precision() {
    let turn = json!([{"role": "user", "text": "Hello", "audio": "@media/high.wav"}]);
    let kinds = [
        (
            "tiny-ttsd",
            json!({"ref_audio": ["@media/low.wav", "@media/high.wav", "@media/low.wav"], "ref_text": "Hi."}),
        ),
        (
            "tiny-realtime",
            json!({"ref_audio": "@media/quiet.wav", "context": turn}),
        ),
    ];
    for ((recipe, clips), precision) in kinds
        .iter()
        .flat_map(|kind| Precision::NAMES.map(|name| (kind, name)))
    {
        let (folder, latch) = (KIT.checkpoint(recipe), Latch::default());
        let requests = Vec::from_iter((0..6).map(|seed| {
            let own =
                json!({"input": "Ahoy there. ".repeat(1 + seed), "max_new_tokens": 5 + 3 * seed});
            with_media(
                &with(&request(seed as i64), own),
                if seed % 2 == 1 {
                    clips.clone()
                } else {
                    json!({})
                },
            )
        }));
        let alone = load(
            folder.path(),
            &format!("precision = '{precision}'\n{UNCACHED}"),
            latch.tap(),
        );
        let alone: Vec<_> = requests
            .iter()
            .map(|request| speak(&alone, request))
            .collect();
        assert!(alone[0][..400] != alone[2][..400]);

        let engine = load(
            folder.path(),
            &format!("precision = '{precision}'"),
            latch.tap(),
        );
        for round in 0..2 {
            let start = |at: usize| start(&engine, &requests[at], at % 2 == round);
            let (first, others) = latch.hold("logits", || start(1), || [0, 2, 3, 4, 5].map(start));
            let heard = concurrently([first].into_iter().chain(others), |reply| {
                reply.collect().unwrap().0
            });
            assert!(
                [1, 0, 2, 3, 4, 5]
                    .iter()
                    .zip(&heard)
                    .all(|(&at, audio)| *audio == alone[at]),
                "{recipe} at {precision}"
            );
        }
        assert!(stats(&engine, "talker").counters.widest_batch >= 4);
        assert!(stats(&engine, "talker").gauges.cached_bytes > 0);
        assert_drains(&engine);
    }
}

#[test]
fn four_bits_are_for_the_backbone_alone() {
    for recipe in ["tiny-voicegen", "tiny-realtime"] {
        let folder = KIT.checkpoint(recipe);
        let [q8, q4] = ["q8", "q4"]
            .map(|precision| load(folder.path(), &format!("precision = '{precision}'"), None));
        let bytes = |engine: &Engine| {
            engine
                .schedulers()
                .devices()
                .into_iter()
                .next()
                .unwrap()
                .backend
                .weight_bytes()
        };
        let tensors = read_tensors(folder.join(TALKER).as_ref());
        let in_backbone = tensors.iter().filter(|(name, _)| {
            name.starts_with("language_model.layers") && name.contains("_proj")
        });
        assert_eq!(
            bytes(&q8) - bytes(&q4),
            in_backbone
                .map(|(_, tensor)| tensor.values.len() / 2)
                .sum::<usize>()
        );
    }
}
