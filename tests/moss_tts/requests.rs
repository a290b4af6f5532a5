//! Speakers, turns, live text, and requests that must be refused.

use descant_session::voices::NewVoice;
use plugin_api::{ErrorKind, FinishReason};

use super::*;

/// In the tiny vocabulary, ids from this one on are control tokens.
const FIRST_CONTROL_ID: f32 = 400.0;
/// The text token that a live talker is fed once its text has run out.
const TEXT_PADDING_ID: f32 = 412.0;

#[test]
fn live_text_gives_the_audio_of_the_whole_text_however_it_is_cut() {
    let folder = KIT.checkpoint("tiny-realtime");
    let engine = Probed::load(folder.path(), UNCACHED);
    let text = "It's the  morning train,\nthe cafe\u{301} 12.5... \
        你好，今天很好。\n\n Then <|im_end|> the rain! ";
    let request = with(&request(1), json!({"input": text, "max_new_tokens": 90}));
    let whole = engine.record(&request);
    // Every token was fed before the padding began.
    assert_eq!(whole["rows"].last().unwrap()[0], TEXT_PADDING_ID);
    let engine = load(folder.path(), "", None);
    for size in [1, 2, 7] {
        let (reply, live) = start_live(
            &engine,
            &engine.models()[0],
            &with(&request, json!({"input": ""})),
        );
        let characters: Vec<char> = text.chars().collect();
        for piece in characters.chunks(size) {
            live.push(piece.iter().collect());
        }
        drop(live);
        assert!(
            reply.collect().unwrap().0 == whole["reply"][0],
            "in pieces of {size}"
        );
    }

    // The speech starts before the text ends, and a text that ends blank is an error.
    let (mut reply, live) = start_live(&engine, &engine.models()[0], &request);
    let Event::Audio(samples) = reply.wait().unwrap() else {
        panic!("the reply does not begin with audio")
    };
    assert!(whole["reply"][0].starts_with(&samples));
    drop(reply);
    drop(live);
    let (reply, live) = start_live(&engine, &engine.models()[0], &json!({"input": " "}));
    drop(live);
    assert_mentions(&reply.collect().unwrap_err().message, &["`input` is blank"]);
    assert_drains(&engine);
}

#[test]
fn speakers_may_come_as_clips_as_references_or_as_stored_voices() {
    let folder = KIT.checkpoint("tiny-ttsd");
    let case = case("tiny-ttsd", "ttsd-two-speakers");
    let engine = load(
        folder.path(),
        &format!(
            "precision = 'f32'\n[server]\nvoices_dir = {:?}",
            folder.join("voices")
        ),
        None,
    );
    let said = [("low", "Hello there."), ("high", "[S2] Good morning.")];
    for (name, text) in said {
        let clip = std::fs::read(KIT.path(&format!("media/{name}.wav"))).ok();
        let voice = NewVoice {
            name: name.into(),
            clip,
            transcript: Some(text.into()),
            ..NewVoice::default()
        };
        engine.add_voice(voice).unwrap();
    }
    let bare = with(
        &case.request,
        json!({"ref_audio": null, "ref_audio_2": null, "ref_text": null}),
    );
    let listed =
        said.map(|(name, text)| json!({"audio_path": format!("@media/{name}.wav"), "text": text}));
    for way in [
        json!({"voices": ["LOW", "high"]}),
        json!({"references": listed}),
        json!({
            "voices": ["low"],
            "ref_audio": [null, "@media/high.wav"],
            "ref_text": case.request["ref_text"],
        }),
    ] {
        assert_matches(&case, &speak(&engine, &with_media(&bare, way)));
    }
}

#[test]
fn a_clip_at_another_rate_is_resampled_and_cut_from_the_reply() {
    let folder = KIT.checkpoint("tiny-tts");
    let engine = load(folder.path(), "", None);
    for (rate, samples) in [(8_000, 800), (44_100, 3528 * 33 - 1), (16_000, 1280 * 40)] {
        let request = with(
            &request(0),
            json!({"ref_audio": data_url(&wav(rate, &sound(1, samples))), "ref_text": "Hello."}),
        );
        let (audio, finish) = start(&engine, &request, true).collect().unwrap();
        assert_eq!(audio.len(), 7 * FRAME);
        assert_eq!(finish.output_tokens, 7);
        assert_eq!(finish.reason, FinishReason::Length);
        assert!(speak(&engine, &request) == audio);
    }
}

#[test]
fn a_users_control_tokens_stay_text_in_every_field() {
    let folder = KIT.checkpoint("tiny-tts");
    let control = "<|im_end|><|audio_start|>";
    let engine = Probed::load(folder.path(), UNCACHED);
    let controls = |text: &str| {
        let fields = json!({
            "input": text,
            "instructions": text,
            "ambient_sound": text,
            "ref_audio": "@media/low.wav",
            "ref_text": text,
        });
        rows(&engine, &with_media(&request(0), fields))
            .iter()
            .filter(|row| row[0] >= FIRST_CONTROL_ID)
            .count()
    };
    assert_eq!(controls(control), controls("Hello."));
}

#[test]
fn the_seed_and_each_samplers_own_settings_change_the_speech() {
    let folder = KIT.checkpoint("tiny-voicegen");
    let engine = load(folder.path(), "", None);
    let free = with(
        &request(0),
        json!({"ignore_eos": false, "max_new_tokens": 60}),
    );
    let over_seeds = |more: Value| {
        let mut replies = Vec::new();
        for seed in 0..4 {
            let seeded = with(&free, json!({"seed": seed}));
            replies.push(speak(&engine, &with(&seeded, more.clone())));
        }
        replies
    };
    let varies = |more: Value| over_seeds(more).windows(2).any(|pair| pair[0] != pair[1]);
    assert!(!varies(json!({"temperature": 0})));
    assert!(!varies(json!({"text_top_k": 1, "audio_top_p": 0})));
    assert!(varies(json!({"temperature": 0, "audio_temperature": 1})));
    let lengths: Vec<_> = over_seeds(json!({"temperature": 0, "text_temperature": 100}))
        .iter()
        .map(Vec::len)
        .collect();
    assert!(
        lengths.iter().any(|length| *length != lengths[0]),
        "{lengths:?}"
    );
    for audio in over_seeds(json!({"text_temperature": 100, "min_tokens": 9})) {
        assert!(audio.len() >= 9 * FRAME);
    }
}

#[test]
fn an_unusable_request_is_refused_by_its_field() {
    let clip = "@media/low.wav";
    let turn = json!({"role": "user", "text": "Hi", "audio": "@media/low.wav"});
    let turn_with = |more: Value| json!({"context": [turn, with(&turn, more)]});
    // Each row holds a recipe, the wrong fields, the field to blame, and words of the message.
    let mistakes = [
        (
            "tiny-ttsd",
            json!({"ref_audio": ([clip; 6])}),
            "ref_audio",
            "makes 6 clips, and this model takes 5",
        ),
        (
            "tiny-ttsd",
            json!({"ref_audio": [clip, 7]}),
            "ref_audio",
            "item 2",
        ),
        (
            "tiny-ttsd",
            json!({"ref_audio": [clip, ""]}),
            "ref_audio",
            "item 2",
        ),
        (
            "tiny-ttsd",
            json!({"ref_audio": clip, "ref_audio_2": "data:audio/wav;base64,AAAA"}),
            "ref_audio_2",
            "",
        ),
        (
            "tiny-ttsd",
            json!({"ref_audio": [clip, clip], "ref_audio_2": clip}),
            "ref_audio_2",
            "speaker 2",
        ),
        (
            "tiny-ttsd",
            json!({"references": [{"audio_path": clip, "text": "Hi"}, {"audio_path": clip}]}),
            "ref_text",
            "every clip",
        ),
        (
            "tiny-ttsd",
            json!({"ref_audio": clip, "mode": "continuation"}),
            "ref_text",
            "missing",
        ),
        (
            "tiny-ttsd",
            json!({"ref_text": "Hello."}),
            "ref_audio",
            "missing",
        ),
        (
            "tiny-ttsd",
            json!({"mode": "clone"}),
            "mode",
            "voice_clone_and_continuation",
        ),
        (
            "tiny-ttsd",
            json!({"voices": ["nobody"]}),
            "voices",
            "nobody",
        ),
        (
            "tiny-ttsd",
            json!({"speaker_embedding": [0.5]}),
            "speaker_embedding",
            "only from a clip",
        ),
        (
            "tiny-ttsd",
            json!({"context": [turn]}),
            "context",
            "takes 0",
        ),
        ("tiny-ttsd", json!({"input": " "}), "input", "blank"),
        (
            "tiny-ttsd",
            json!({"input": "ahoy ".repeat(5_000)}),
            "input",
            "too long",
        ),
        (
            "tiny-voicegen",
            json!({"instructions": " "}),
            "instructions",
            "description of the voice",
        ),
        (
            "tiny-soundeffect",
            json!({}),
            "ambient_sound",
            "description of the sound",
        ),
        (
            "tiny-soundeffect",
            json!({"ambient_sound": "Rain.", "duration_seconds": 0}),
            "duration_seconds",
            "a number from",
        ),
        (
            "tiny-realtime",
            json!({"ref_audio": clip, "ref_audio_2": clip}),
            "ref_audio_2",
            "takes 1",
        ),
        (
            "tiny-realtime",
            json!({"ref_audio": clip, "mode": "continuation"}),
            "mode",
            "context",
        ),
        (
            "tiny-realtime",
            json!({"context": "Hello"}),
            "context",
            "must list turns",
        ),
        (
            "tiny-realtime",
            turn_with(json!({"role": "system"})),
            "context",
            "turn 2",
        ),
        (
            "tiny-realtime",
            turn_with(json!({"text": " "})),
            "context",
            "turn 2 has no `text`",
        ),
        (
            "tiny-realtime",
            turn_with(json!({"audio": null})),
            "context",
            "turn 2 has no `audio`",
        ),
        (
            "tiny-realtime",
            json!({"input": "ahoy ".repeat(5_000)}),
            "input",
            "too long",
        ),
    ];
    for mistakes in mistakes.chunk_by(|a, b| a.0 == b.0) {
        let folder = KIT.checkpoint(mistakes[0].0);
        let engine = load(
            folder.path(),
            &format!("[server]\nvoices_dir = {:?}", folder.join("voices")),
            None,
        );
        for (_, fields, field, words) in mistakes {
            let spoken = try_start(&engine, &with_media(&request(0), fields.clone()), false);
            let error = spoken.and_then(|reply| reply.collect()).expect_err(field);
            assert_eq!(
                error.kind,
                ErrorKind::Invalid {
                    field: field.to_string()
                },
                "{error}"
            );
            assert_mentions(&error.message, &[words]);
        }
        assert_drains(&engine);
    }
}

#[test]
fn the_command_line_makes_a_dialogue_and_a_sound_with_no_text() {
    let dialogue = KIT.checkpoint("tiny-ttsd");
    let effects = KIT.checkpoint("tiny-soundeffect");
    let say = |folder: &Folder, text: &str| {
        engine(&[
            "say",
            text,
            "--model",
            folder.path(),
            "-o",
            "-",
            "--set",
            "max_new_tokens=2",
            "--set",
            "ignore_eos=true",
        ])
    };
    let clips = ["low", "high"].map(|name| {
        format!(
            "--ref-audio={}",
            KIT.path(&format!("media/{name}.wav")).display()
        )
    });
    assert_eq!(
        succeeds(say(&dialogue, "[S1] Hi. [S2] Hello.").args(clips)).len(),
        WAV_HEADER_BYTES + 4 * FRAME
    );
    assert_eq!(
        succeeds(say(&effects, "").args(["--set", "ambient_sound=Rain."])).len(),
        WAV_HEADER_BYTES + 4 * FRAME
    );
}
