//! The engine computes the same function as the model's publisher.

use serde_json::json;

use crate::support::*;

/// Every case goes three times, all at once, so that they batch: twice whole and once streamed.
fn check_audio(backend: &str) {
    for recipe in RECIPES.into_iter().chain(["tiny-base"]) {
        let checkpoint = Folder::checkpoint(recipe);
        let cases = cases(recipe);
        let server = Server::start(&[
            "--model",
            checkpoint.path(),
            "--precision",
            "f32",
            "--backend",
            backend,
        ]);
        let whole_pcm = json!({"response_format": "pcm", "stream": false});
        let ways = [
            json!({}),
            whole_pcm,
            json!({"stream": true, "stream_format": "audio"}),
        ];
        let mut runs = Vec::new();
        for case in &cases {
            for way in &ways {
                runs.push((case, way));
            }
        }
        concurrently(runs, |(case, way)| {
            let reply = server.speak(&with(&case.request, way.clone()));
            let snr = snr(&case.stored["audio"].values, &reply.samples());
            assert!(snr >= case.min_snr_db, "{} {way}: {snr:.1} dB", case.name);
            if way["stream"] != true {
                assert_eq!(
                    reply.header("x-finish-reason"),
                    case.finish_reason,
                    "{}",
                    case.name
                );
            }
        });
    }
}

#[test]
fn every_case_sounds_right_on_the_cpu() {
    check_audio("cpu");
}

#[test]
fn every_case_sounds_right_on_the_reference_backend() {
    check_audio("reference");
}

/// The least SNR of an intermediate value. f32 rounding alone gives over 110 dB.
const INTERMEDIATE_DB: f64 = 100.0;

/// A stored tensor holds the first rows and the first channels of a value.
fn assert_close(place: &str, stored: &Tensor, made: &[Vec<f32>]) {
    let channels = *stored.shape.last().unwrap();
    let made: Vec<_> = made
        .iter()
        .flat_map(|row| &row[..channels])
        .copied()
        .take(stored.values.len())
        .collect();
    let snr = snr(&stored.values, &made);
    assert!(snr >= INTERMEDIATE_DB, "{place}: {snr:.1} dB");
}

/// Compares each of a case's stored tensors with what the engine computes.
fn check_intermediates(engine: &Probed, case: &Case, backend: &str) {
    let made = engine.record(&case.request);
    let prompt_rows = case.stored["prompt"].shape[0];
    for (name, stored) in &case.stored {
        let place = format!("{} on {backend}: {name}", case.name);
        match name.as_str() {
            // `check_audio` checks the audio, and the `vectors` module checks the ids.
            "audio" | "text_ids" | "instruct_ids" | "ref_ids" => {}
            "speaker_embedding" if case.request.get("speaker_embedding").is_some() => {}
            // These tensors are of a reference's first frames, which are never made into sound.
            "dec_upsampled" | "dec_block" if made.contains_key("ref_codes") => {}
            "codes" => {
                let reference_frames = made.get("ref_codes").map_or(0, Vec::len);
                let generated = made["codes"][reference_frames..].concat();
                assert_eq!(stored.values, generated, "{place}");
            }
            "ref_codes" => assert_eq!(stored.values, made[name].concat(), "{place}"),
            "prompt" => assert_close(&place, stored, &made["talker_input"]),
            // One trailing row is fed with each frame, so a short reply uses only the first rows.
            "trailing" => {
                let fed = &made["text_side"][prompt_rows..];
                let mut used = stored.clone();
                used.values.truncate(fed.len() * stored.shape[1]);
                assert_close(&place, &used, fed);
            }
            _ => assert_close(&place, stored, &made[name]),
        }
    }
}

#[test]
fn every_stored_intermediate_matches() {
    for recipe in RECIPES.into_iter().chain(["tiny-base"]) {
        for backend in ["cpu", "reference"] {
            let checkpoint = Folder::checkpoint(recipe);
            let settings = format!("precision = 'f32'\nbackend = '{backend}'\n{UNCACHED}");
            let engine = Probed::load(checkpoint.path(), &settings);
            for case in cases(recipe) {
                check_intermediates(&engine, &case, backend);
            }
        }
    }
}
