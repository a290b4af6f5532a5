//! Against the publisher's code: the cases with their intermediates, and the vectors.

use descant_backend::sample::distribution;
use plugin_api::Sampling;

use super::*;

const UNCACHED: &str =
    "precision = 'f32'\nstages = { thinker.cache_memory = '0 MB', talker.cache_memory = '0 MB' }";

const VIDEO_PLACEHOLDER: f32 = 1005.0;
/// For each kind of media, the name of its stored embeddings and the id that holds its place in the
/// publisher's prompt.
const PLACEHOLDERS: [(&str, f32); 3] = [
    ("audio_embeds", 995.0),
    ("image_embeds", 1004.0),
    ("video_embeds", VIDEO_PLACEHOLDER),
];

/// Compares every stored value of a case with what the engine made.
fn check(case: &Case, made: &Recording) {
    check_ids(case, made);
    check_media(case, made);
    for label in ["thinker_hidden", "thinker_logits"] {
        assert_close(case, label, &made[label].concat(), 80.0);
    }
    if case.stored.contains_key("audio") {
        check_speech(case, made);
    } else {
        assert!(made["reply"][0].is_empty());
        assert!(!made.contains_key("talker_ids"));
    }
}

/// Asserts that `actual` starts with the stored tensor `label`, to better than `floor` decibels.
#[track_caller]
fn assert_close(case: &Case, label: &str, actual: &[f32], floor: f64) {
    let expected = &case.stored[label].values;
    let snr = snr(expected, &actual[..expected.len()]);
    assert!(snr > floor, "{}: {label} is at {snr:.1} dB", case.name);
}

/// Token ids and positions must be equal.
fn check_ids(case: &Case, made: &Recording) {
    let name = &case.name;
    // The engine's prompt has -1 where the publisher's has a placeholder.
    let mut prompt = case.stored["prompt_ids"].values.clone();
    for id in &mut prompt {
        if PLACEHOLDERS
            .iter()
            .any(|(_, placeholder)| *placeholder == *id)
        {
            *id = -1.0;
        }
    }
    let fed = made["prompt_ids"][..prompt.len()].concat();
    assert!(fed == prompt, "{name}: the prompt differs");

    for label in ["text_ids", "talker_ids", "positions", "talker_positions"] {
        let Some(expected) = case.stored.get(label) else {
            continue;
        };
        let rows = &made[label];
        let mut by_axis: Vec<f32> = Vec::new();
        for axis in 0..rows[0].len() {
            by_axis.extend(rows.iter().map(|row| row[axis]));
        }
        assert!(by_axis == expected.values, "{name}: {label} differ");
    }
}

/// Checks the features and embeddings of whatever audio, images and video the case has.
fn check_media(case: &Case, made: &Recording) {
    let prompt = &case.stored["prompt_ids"].values;
    for (label, placeholder) in PLACEHOLDERS {
        if !case.stored.contains_key(label) {
            continue;
        }
        // Only every eighth row of a video is stored.
        let stride = if placeholder == VIDEO_PLACEHOLDER {
            8
        } else {
            1
        };
        let rows = made["thinker_inputs"]
            .iter()
            .zip(prompt)
            .filter(|(_, id)| **id == placeholder);
        let embeddings: Vec<f32> = rows
            .step_by(stride)
            .flat_map(|(row, _)| row.clone())
            .collect();
        assert_close(case, label, &embeddings, 80.0);
    }
    if case.stored.contains_key("audio_features") {
        // Only every fourth frame is stored.
        let frames = made["audio_features"].iter().step_by(4);
        let features: Vec<f32> = frames.flatten().copied().collect();
        assert_close(case, "audio_features", &features, 90.0);
    }
    for label in ["image_patch_sums", "video_patch_sums"] {
        if case.stored.contains_key(label) {
            check_patch_sums(case, label, made);
        }
    }
}

/// An error of one level in any pixel shows in the sum of its patch. The sums are sorted, because
/// the engine orders a frame's patches window by window.
fn check_patch_sums(case: &Case, label: &str, made: &Recording) {
    let mut expected = case.stored[label].values.clone();
    let mut actual = Vec::new();
    for patch in &made["patches"] {
        let sum: f64 = patch.iter().copied().map(f64::from).sum();
        actual.push(sum as f32);
    }
    expected.sort_by(f32::total_cmp);
    actual.sort_by(f32::total_cmp);
    assert_eq!(expected.len(), actual.len(), "{}", case.name);
    for (expected, actual) in expected.into_iter().zip(actual) {
        let error = (expected - actual).abs();
        assert!(error < 0.005, "{}: {error}", case.name);
    }
}

/// Checks the talker, the flow and the vocoder.
fn check_speech(case: &Case, made: &Recording) {
    let prompt_length = case.stored["prompt_ids"].values.len();
    let talker_inputs = made["talker_inputs"][prompt_length - 2..].concat();
    assert_close(case, "talker_inputs", &talker_inputs, 80.0);
    for (label, floor) in [
        ("talker_logits", 80.0),
        ("speaker_embedding", 100.0),
        ("mel", 90.0),
    ] {
        assert_close(case, label, &made[label].concat(), floor);
    }

    // The first eight frames of each guidance branch are stored.
    let frames = case.stored["mel"].shape[0];
    let mut velocity = made["velocity"][..8].concat();
    velocity.extend(made["velocity"][frames..frames + 8].concat());
    assert_close(case, "velocity", &velocity, 90.0);

    let audio = &made["reply"][0];
    assert_eq!(audio.len(), frames / 2 * CODE);
    assert_close(case, "audio", audio, case.min_snr_db);
}

#[test]
fn every_case_and_its_intermediates_match_on_the_cpu_and_on_the_reference() {
    let folder = checkpoint();
    let mut cases = KIT.cases("tiny-omni");
    cases.retain(|case| !matches!(&*case.name, "video-muted" | "video-sound") || has_ffmpeg());
    let engine = Probed::load(folder.path(), UNCACHED);
    for case in &cases {
        check(case, &engine.record(&case.request));
    }

    let engine = Probed::load(folder.path(), &format!("backend = 'reference'\n{UNCACHED}"));
    let case = case("image-audio-text");
    check(&case, &engine.record(&case.request));
}

#[test]
fn the_talkers_sampler_gives_the_publishers_distributions() {
    let vectors = read_tensors(&KIT.path("vectors/sampler.safetensors"));
    let rows = |name: &str| {
        vectors[name]
            .values
            .chunks(*vectors[name].shape.last().unwrap())
    };
    let settings = Sampling {
        temperature: 0.9,
        top_k: 40,
        top_p: 0.8,
        repetition_penalty: 1.05,
    };
    for ((logits, history), expected) in rows("logits")
        .zip(rows("history").cycle())
        .zip(rows("probabilities"))
    {
        let history: Vec<_> = history.iter().map(|&id| id as i32).collect();
        let mut actual = vec![0.0; logits.len()];
        let shares = distribution(logits, settings, &history, &[252, 253]).unwrap();
        for (id, share) in shares {
            actual[id as usize] = share as f32;
        }
        assert!(snr(expected, &actual) > 100.0);
    }
}

#[test]
fn a_stream_carries_keys_and_values_as_the_stored_scheme_does() {
    let folder = checkpoint();
    let case = case("speech-long");
    let expected = read_tensors(&KIT.path("vectors/streaming.safetensors"));
    let streamed = with(&case.request, json!({"stream": true}));
    let made = Probed::load(
        folder.path(),
        "precision = 'f32'\noptions.max_chunk_blocks = 1",
    )
    .record(&streamed);
    // The vocoder's windows overlap, so some frames are recorded twice.
    let mut seen = std::collections::HashSet::new();
    let mut mel: Vec<f32> = Vec::new();
    for frame in &made["mel"] {
        let bits: Vec<u32> = frame.iter().map(|band| band.to_bits()).collect();
        if seen.insert(bits) {
            mel.extend(frame);
        }
    }
    let snr_of_mel = snr(&expected["carried_1_1"].values, &mel);
    assert!(snr_of_mel > 100.0, "{snr_of_mel:.1} dB");

    let made = Probed::load(folder.path(), "precision = 'f32'").record(&streamed);
    let snr = snr(&case.stored["audio"].values, &made["reply"][0]);
    assert!((55.0..100.0).contains(&snr), "{snr:.1} dB");
}

/// With one evaluation, a block depends only on the next, so a stream's mel is the whole reply's.
/// Then so are its samples, although the flow and the vocoder cut the two in different places.
#[test]
fn windows_and_chunks_change_nothing_that_they_cover() {
    let folder = checkpoint();
    let engine = load(folder.path(), &format!("precision = 'f32'\n{QUICK}"), None);
    for codes in [1, 36, 37, 530] {
        let request = with(
            &asking(json!("Hi")),
            json!({"modalities": ["audio"], "ignore_eos": true, "max_audio_tokens": codes}),
        );
        let whole = speak(&engine, &request);
        let streamed = start(&engine, &request, true).collect().unwrap().0;
        assert_eq!(whole.len(), codes * CODE);
        let snr = snr(&whole, &streamed);
        assert!(snr > 90.0, "{codes} codes: {snr:.1} dB");
    }
    assert_drains(&engine);
}

#[test]
fn the_default_precision_keeps_token2wav_above_40_db() {
    let tiny = checkpoint();
    let request = case("speech-long").request;
    let limits = json!({"ignore_eos": true, "extra_params": {"max_audio_tokens": 20}});
    let request = with(&request, limits);
    let mut folders = vec![tiny.path().to_owned()];
    match std::env::var("DESCANT_QWEN_OMNI") {
        Ok(published) => folders.push(published),
        Err(_) => say_skipped("in part; set DESCANT_QWEN_OMNI to a Qwen2.5-Omni folder"),
    }
    for folder in folders {
        let speak_at = |precision: &str| {
            let settings = format!("stages.token2wav.precision = '{precision}'");
            speak(&load(&folder, &settings, None), &request)
        };
        let snr = snr(&speak_at("f32"), &speak_at("auto"));
        println!("{folder}: token2wav is at {snr:.1} dB");
        assert!(snr > 40.0, "{snr:.1} dB");
        assert!(snr.is_finite(), "{snr:.1} dB");
    }
}
