//! Modes, text, sampling and options, and requests that must be refused.

use plugin_api::FinishReason;

use super::*;

/// Each piece's text, as the talker gets it.
fn text_ids(engine: &Probed, request: Value) -> Vec<f32> {
    let one_code = with(&super::request(0), json!({"max_new_tokens": 1}));
    let made = engine.record(&with(&one_code, request));
    recorded_ids(&made, "talker_input")
}

#[test]
fn digits_are_spelt_only_in_english_and_cross_lingual_text_is_left_alone() {
    let folder = checkpoint();
    let engine = Probed::load(folder.path(), "stages.talker.cache_memory = '0 MB'");
    let ids = |input: &str, more: Value| text_ids(&engine, with(&json!({"input": input}), more));
    let spelt = ids("Room twenty one[AH0].", json!({}));
    for language in [json!(null), json!("Auto"), json!("english"), json!("en-GB")] {
        assert_eq!(ids("Room 21[AH0]", json!({"language": language})), spelt);
    }
    let german = ids("Room 21[AH0]", json!({"language": "German"}));
    assert!(german != spelt);
    assert!(german == ids("Room 21[AH0].", json!({"language": "de"})));
    let untouched = ids("Room 21", json!({"ref_text": null}));
    assert_eq!(
        untouched,
        ids(
            "You are a helpful assistant.<|endofprompt|>Room 21",
            json!({"ref_text": null})
        )
    );
    assert_eq!(untouched.last(), german.iter().rev().nth(2));
}

#[test]
fn a_long_text_is_its_pieces_one_after_the_other() {
    let folder = checkpoint();
    let engine = load(folder.path(), "", None);
    let pieces = ["海", "山"].map(|word| format!("{}。", word.repeat(69)));
    let request = |input: &str| {
        with(
            &request(3),
            json!({"input": input, "temperature": 0, "max_new_tokens": 12}),
        )
    };
    for is_streamed in [false, true] {
        let audio = |request: Value| start(&engine, &request, is_streamed).collect().unwrap().0;
        let apart = [audio(request(&pieces[0])), audio(request(&pieces[1]))];
        let whole = with(&request(&pieces.concat()), json!({"max_new_tokens": 24}));
        assert!(audio(whole) == apart.concat());
    }
    // The limit is for the whole reply, and a text may be longer than the talker's context.
    let endless = with(
        &request(&"word ".repeat(9_000)),
        json!({"max_new_tokens": 5, "ignore_eos": false}),
    );
    let (audio, finish) = start(&engine, &endless, false).collect().unwrap();
    assert_eq!(audio.len(), 5 * CODE);
    assert_eq!(finish.reason, FinishReason::Length);
}

#[test]
fn one_code_is_enough_to_speak() {
    let folder = checkpoint();
    let engine = load(folder.path(), "", None);
    let request = with(&request(0), json!({"max_new_tokens": 1}));
    assert_eq!(speak(&engine, &request).len(), CODE);
    assert_eq!(stream(&engine, &request).len(), CODE);
    assert_eq!(
        speak(&engine, &with(&request, json!({"speed": 4}))).len(),
        CODE / 2
    );
}

#[test]
fn options_choose_the_talker_the_steps_and_the_sampler() {
    let folder = checkpoint();
    let greedy = with(&request(0), json!({"temperature": 0, "max_new_tokens": 40}));
    let record = |options: &str, more: Value| {
        Probed::load(folder.path(), &format!("precision = 'f32'\n{options}"))
            .record(&with(&greedy, more))
    };
    let usual = record("", json!({}));
    let rl = record("options.talker = 'rl'", json!({}));
    assert!(rl["logits"][0] != usual["logits"][0]);
    assert!(rl["reply"] == record("weights.files.talker = 'llm.rl.pt'", json!({}))["reply"]);
    assert_eq!(
        5 * record("options.flow_steps = 2", json!({}))["velocity"].len(),
        usual["velocity"].len()
    );

    // Each pick is the best code after the penalties, which count the generated codes and not the
    // clip's.
    for (repetition, presence, frequency) in [(1.0, 0.0, 0.0), (1.7, 0.0, 0.0), (1.2, 0.4, -0.3)] {
        let penalties = json!({
            "repetition_penalty": repetition,
            "presence_penalty": presence,
            "frequency_penalty": frequency,
        });
        let made = record("options.sampler = 'standard'", penalties);
        let picks = made["talker_ids"].concat();
        assert!(picks != usual["talker_ids"].concat());
        for (step, logits) in made["logits"].iter().enumerate() {
            let score = |code: usize| {
                let count = picks[..step]
                    .iter()
                    .filter(|&&pick| pick == code as f32)
                    .count();
                let logit = logits[code];
                if count == 0 {
                    return logit;
                }
                let scale = if logit > 0.0 {
                    1.0 / repetition
                } else {
                    repetition
                };
                logit * scale - presence - frequency * count as f32
            };
            let best = (0..CODEBOOK_SIZE).max_by(|&a, &b| score(a).total_cmp(&score(b)));
            assert_eq!(picks[step], best.unwrap() as f32);
        }
    }
}

#[test]
fn a_stored_voice_speaks_in_every_mode_and_bad_requests_are_refused_by_name() {
    let folder = checkpoint();
    let voices = Folder::empty();
    let server = Server::start(&["--model", folder.path(), "--voices-dir", voices.path()]);
    let good = request(2);
    let clip = std::fs::read(KIT.path("media/low-24k.wav")).unwrap();
    let speak = |more: Value| server.speak(&with(&good, more));
    let with_transcript = server.upload(&[
        ("name", b"told"),
        ("audio_sample", &clip),
        ("ref_text", b"Hello there."),
    ]);
    assert_eq!(with_transcript.status, 200);
    let without_transcript = server.upload(&[("name", b"untold"), ("audio_sample", &clip)]);
    assert_eq!(without_transcript.status, 200);

    let stored = |voice: &str, more: Value| {
        speak(with(
            &json!({"voice": voice, "ref_audio": null, "ref_text": null}),
            more,
        ))
    };
    let zero_shot = stored("told", json!({}));
    assert!(zero_shot.samples() == speak(json!({})).samples());

    let cross_lingual = stored("untold", json!({}));
    assert!(cross_lingual.samples() == speak(json!({"ref_text": null})).samples());
    assert!(cross_lingual.body != zero_shot.body);

    let instructed = stored("told", json!({"instructions": "Slowly."}));
    let with_own_clip = speak(json!({"ref_text": null, "instructions": "Slowly."}));
    assert!(instructed.samples() == with_own_clip.samples());
    assert!(instructed.body != zero_shot.body);

    stored(
        "told",
        json!({"instructions": "Slowly.", "ref_text": "Hi."}),
    )
    .error(400, Some("instructions"));

    let samples_per_frame = CODE / 2;
    let frames = zero_shot.samples().len() / samples_per_frame;
    for (speed, wanted) in [(2.0, frames / 2), (0.5, 2 * frames)] {
        assert_eq!(
            speak(json!({"speed": speed})).samples().len(),
            samples_per_frame * wanted
        );
    }

    let clip = |rate: u32, samples: &[f32]| json!({"ref_audio": data_url(&wav(rate, samples))});
    for (more, param, cause) in [
        (json!({"ref_audio": null}), "ref_audio", "is missing"),
        (
            json!({"ref_audio": data_url(b"not a clip")}),
            "ref_audio",
            "",
        ),
        (
            clip(8_000, &sound(1, 8_000)),
            "ref_audio",
            "16000 Hz or more",
        ),
        (clip(16_000, &sound(1, 800)), "ref_audio", "too short"),
        (
            clip(16_000, &sound(1, 31 * 16_000)),
            "ref_text",
            "has to be cut",
        ),
        (clip(16_000, &[0.0; 16_000]), "ref_audio", "silent"),
        (
            json!({"ref_audio": null, "speaker_embedding": [0.5]}),
            "speaker_embedding",
            "only from a clip",
        ),
        (
            json!({"instructions": "Slowly."}),
            "instructions",
            "`ref_text`",
        ),
    ] {
        assert_mentions(&speak(more).error(400, Some(param)), &[cause]);
    }
    assert_eq!(speak(json!({})).body, zero_shot.body);
}

#[test]
fn a_talker_that_stops_at_once_is_a_clear_error() {
    let folder = checkpoint();
    let eager = edited(&folder, "talker", "llm.pt", |tensors| {
        tensors.get_mut("llm_decoder.weight").unwrap().values[..CODEBOOK_SIZE * 64].fill(0.0)
    });
    let engine = load(folder.path(), &eager, None);
    let request = with(
        &request(0),
        json!({"ignore_eos": false, "temperature": 0, "min_tokens": 0}),
    );
    for is_streamed in [false, true] {
        let error = start(&engine, &request, is_streamed).collect().unwrap_err();
        assert_mentions(
            &error.message,
            &["talker", "stopped before it made any speech"],
        );
        assert_drains(&engine);
    }
}
