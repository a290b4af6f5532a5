//! The metrics that the server exports for requests and caches.

use serde_json::json;

use super::gated_request;
use crate::http::hello;
use crate::plugins::serve_toy;
use crate::support::*;

#[test]
fn requests_are_counted_by_their_ends_under_our_names_and_vllms() {
    let (server, folder) = serve_toy("", "stages.spell.max_requests = 1");
    for text in ["Fine.", "Fine.", "~~a", "#a", " "] {
        server.speak(&json!({"input": text, "text_format": "plain"}));
    }
    let playing = server.begin(SPEECH, &gated_request(&folder));
    let waiting = server.send_only(SPEECH, r#"{"input": "a"}"#);
    for prefix in [
        "descant_requests_{}{model=",
        "vllm_omni:num_requests_{}{model_name=",
        "vllm:num_requests_{}{model_name=",
    ] {
        eventually(prefix, || {
            server.metric(&(prefix.replace("{}", "waiting") + "\"toy\"}")) == 1.0
        });
        assert!(server.metric(&prefix.replace("{}", "running")) >= 1.0);
    }
    drop(waiting);
    let ended = |reason: &str| {
        server.metric(&format!(
            "descant_requests_total{{model=\"toy\",finish_reason=\"{reason}\""
        ))
    };
    eventually("the waiting request is cancelled", || {
        ended("cancelled") == 1.0
    });
    // The held stream underruns: this wait is far longer than the few samples that it has been
    // sent.
    std::thread::sleep(std::time::Duration::from_millis(60));
    folder.write("gate", "");
    playing().samples();
    server.assert_drains();
    assert_eq!(ended("stop"), 3.0);
    assert_eq!(ended("length"), 1.0);
    assert_eq!(ended("error"), 1.0);
    assert_eq!(ended("refused"), 1.0);
    assert!(server.metric("descant_underruns_total") >= 1.0);
    assert!(server.metric("vllm_omni:audio_underrun_s_sum") > 0.05);
    assert_eq!(server.metric("descant_first_audio_seconds_count"), 1.0);
    assert_eq!(server.metric("vllm_omni:e2e_request_latency_s_count"), 4.0);
    assert!((server.metric("descant_audio_seconds_sum") - 19.0 * 4.0 / 8000.0).abs() < 1e-6);
    assert_eq!(
        server.metric("descant_http_responses_total{route=\"/v1/audio/speech\",status=\"500\""),
        1.0
    );
    assert_eq!(
        server.metric("descant_batch_sequences_bucket{le=\"+Inf\""),
        server.metric("descant_batch_sequences_count")
    );
    assert!(server.metric("descant_stage_busy_seconds_total") > 0.0);
}

#[test]
fn a_prompts_head_is_computed_once_for_each_voice_and_language() {
    let checkpoint = Folder::checkpoint("tiny-custom");
    let server = Server::start(&["--model", checkpoint.path()]);
    let hits = || server.metric("descant_cache_hits_total");
    let misses = || server.metric("descant_cache_misses_total");
    let hits_before = hits();
    let misses_before = misses();

    let german = with(&hello(), json!({"voice": "lan", "language": "German"}));
    let first = server.speak(&german).samples();
    server.speak(&with(&german, json!({"input": "Other words."})));
    assert!(server.speak(&german).samples() == first);
    let english = with(&german, json!({"language": "English"}));
    assert!(server.speak(&english).samples() != first);

    assert_eq!(hits(), hits_before + 2.0);
    assert_eq!(misses(), misses_before + 2.0);
}
