//! Against the publisher's code: the cases with their intermediates, and the vectors.

use descant_backend::sample::distribution;
use plugin_api::Sampling;

use super::*;

const UNCACHED: &str =
    "precision = 'f32'\nstages = { thinker.cache_memory = '0 MB', talker.cache_memory = '0 MB' }";

fn check(case: &Case, made: &Recording) {
    let (name, stored) = (&case.name, |name: &str| case.stored.get(name));
    let placeholders = [
        ("audio_embeds", 995.0),
        ("image_embeds", 1004.0),
        ("video_embeds", 1005.0),
    ];
    let prompt = &stored("prompt_ids").unwrap().values;
    let blanked = prompt.iter().map(|&id| {
        if placeholders.iter().any(|(_, own)| *own == id) {
            -1.0
        } else {
            id
        }
    });
    assert!(
        blanked.eq(made["prompt_ids"][..prompt.len()].concat()),
        "{name}: the prompt differs"
    );
    for label in ["text_ids", "talker_ids", "positions", "talker_positions"] {
        let Some(expected) = stored(label) else {
            continue;
        };
        let by_axis =
            (0..made[label][0].len()).flat_map(|axis| made[label].iter().map(move |row| row[axis]));
        assert!(
            by_axis.eq(expected.values.iter().copied()),
            "{name}: {label} differ"
        );
    }

    let close = |label: &str, actual: Vec<f32>, floor: f64| {
        let expected = &stored(label).unwrap().values;
        let snr = snr(expected, &actual[..expected.len()]);
        assert!(snr > floor, "{name}: {label} is at {snr:.1} dB");
    };
    for (label, id) in placeholders
        .into_iter()
        .filter(|(label, _)| stored(label).is_some())
    {
        let rows = made["thinker_inputs"]
            .iter()
            .zip(prompt)
            .filter(|(_, own)| **own == id);
        close(
            label,
            rows.step_by(if id == 1005.0 { 8 } else { 1 })
                .flat_map(|(row, _)| row.clone())
                .collect(),
            80.0,
        );
    }
    if stored("audio_features").is_some() {
        close(
            "audio_features",
            made["audio_features"]
                .iter()
                .step_by(4)
                .flatten()
                .copied()
                .collect(),
            90.0,
        );
    }
    // The engine has a frame's patches window by window, and an error of one level in any pixel shows in their sums.
    for label in ["image_patch_sums", "video_patch_sums"]
        .into_iter()
        .filter(|label| stored(label).is_some())
    {
        let sums = made["patches"]
            .iter()
            .map(|patch| patch.iter().copied().map(f64::from).sum::<f64>() as f32);
        let [mut expected, mut actual] = [stored(label).unwrap().values.clone(), sums.collect()];
        expected.sort_by(f32::total_cmp);
        actual.sort_by(f32::total_cmp);
        let worst = expected
            .iter()
            .zip(&actual)
            .map(|(a, b)| (a - b).abs())
            .fold(0.0, f32::max);
        assert!(
            expected.len() == actual.len() && worst < 0.005,
            "{name}: {worst}"
        );
    }
    ["thinker_hidden", "thinker_logits"]
        .into_iter()
        .for_each(|label| close(label, made[label].concat(), 80.0));
    if stored("audio").is_none() {
        return assert!(made["reply"][0].is_empty() && !made.contains_key("talker_ids"));
    }
    let frames = stored("mel").unwrap().shape[0];
    close(
        "talker_inputs",
        made["talker_inputs"][prompt.len() - 2..].concat(),
        80.0,
    );
    close("talker_logits", made["talker_logits"].concat(), 80.0);
    close(
        "speaker_embedding",
        made["speaker_embedding"].concat(),
        100.0,
    );
    close(
        "velocity",
        [0, frames]
            .map(|first| made["velocity"][first..first + 8].concat())
            .concat(),
        90.0,
    );
    close("mel", made["mel"].concat(), 90.0);
    assert_eq!(made["reply"][0].len(), frames / 2 * CODE);
    close("audio", made["reply"][0].clone(), case.min_snr_db);
}

#[test]
fn every_case_and_its_intermediates_match_on_the_cpu_and_on_the_reference() {
    let (folder, mut cases) = (checkpoint(), KIT.cases("tiny-omni"));
    cases.retain(|case| !matches!(&*case.name, "video-muted" | "video-sound") || has_ffmpeg());
    let engine = Probed::load(folder.path(), UNCACHED);
    cases
        .iter()
        .for_each(|case| check(case, &engine.record(&case.request)));
    let (engine, case) = (
        Probed::load(folder.path(), &format!("backend = 'reference'\n{UNCACHED}")),
        case("image-audio-text"),
    );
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
        distribution(logits, settings, &history, &[252, 253])
            .unwrap()
            .into_iter()
            .for_each(|(id, share)| actual[id as usize] = share as f32);
        assert!(snr(expected, &actual) > 100.0);
    }
}

#[test]
fn a_stream_carries_keys_and_values_as_the_stored_scheme_does() {
    let (folder, case) = (checkpoint(), case("speech-long"));
    let (expected, streamed) = (
        read_tensors(&KIT.path("vectors/streaming.safetensors")),
        with(&case.request, json!({"stream": true})),
    );
    let made = Probed::load(
        folder.path(),
        "precision = 'f32'\noptions.max_chunk_blocks = 1",
    )
    .record(&streamed);
    // The vocoder's windows overlap.
    let mut seen = std::collections::HashSet::new();
    let mel = made["mel"]
        .iter()
        .filter(|frame| seen.insert(Vec::from_iter(frame.iter().map(|band| band.to_bits()))));
    let snr_of_mel = snr(
        &expected["carried_1_1"].values,
        &Vec::from_iter(mel.flatten().copied()),
    );
    assert!(snr_of_mel > 100.0, "{snr_of_mel:.1} dB");

    let made = Probed::load(folder.path(), "precision = 'f32'").record(&streamed);
    let snr = snr(&case.stored["audio"].values, &made["reply"][0]);
    assert!((55.0..100.0).contains(&snr), "{snr:.1} dB");
}

/// With one evaluation, a block depends only on the next, so a stream's mel is the whole reply's. Then so are its samples,
/// although the flow and the vocoder cut the two in different places.
#[test]
fn windows_and_chunks_change_nothing_that_they_cover() {
    let folder = checkpoint();
    let engine = load(folder.path(), &format!("precision = 'f32'\n{QUICK}"), None);
    for codes in [1, 36, 37, 530] {
        let request = with(
            &asking(json!("Hi")),
            json!({"modalities": ["audio"], "ignore_eos": true, "max_audio_tokens": codes}),
        );
        let (whole, streamed) = (
            speak(&engine, &request),
            start(&engine, &request, true).collect().unwrap().0,
        );
        assert_eq!(whole.len(), codes * CODE);
        assert!(
            snr(&whole, &streamed) > 90.0,
            "{codes} codes: {:.1} dB",
            snr(&whole, &streamed)
        );
    }
    assert_drains(&engine);
}

#[test]
fn the_default_precision_keeps_token2wav_above_40_db() {
    let (tiny, request) = (checkpoint(), case("speech-long").request);
    for folder in [tiny.path().to_owned()]
        .into_iter()
        .chain(std::env::var("DESCANT_QWEN_OMNI"))
    {
        let [exact, usual] = ["f32", "auto"].map(|precision| {
            let engine = load(
                &folder,
                &format!("stages.token2wav.precision = '{precision}'"),
                None,
            );
            speak(
                &engine,
                &with(
                    &request,
                    json!({"ignore_eos": true, "extra_params": {"max_audio_tokens": 20}}),
                ),
            )
        });
        let snr = snr(&exact, &usual);
        println!("{folder}: token2wav is at {snr:.1} dB");
        assert!(snr > 40.0 && snr.is_finite(), "{snr:.1} dB");
    }
}
