//! The counters and histograms that requests update. Labels hold only the deployment's names and
//! fixed words, never what a client has sent.

use std::sync::atomic::AtomicU64;

use axum::http::StatusCode;
use descant_session::Summary;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

const SECONDS: [f64; 18] = [
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 150.0,
    600.0, 3600.0,
];
const RATIOS: [f64; 13] = [
    0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 4.0, 10.0,
];

/// Every metric that accumulates over the life of the server.
pub struct Metrics {
    /// All of the metrics below, for a scrape to encode.
    pub registry: Registry,
    /// A stream's wait for its first audio, in seconds.
    pub first_audio: ModelHistogram,
    /// The seconds from a request to its end.
    pub latency: ModelHistogram,
    /// The length of a reply's audio, in seconds.
    pub audio: ModelHistogram,
    /// A reply's time over its audio's length.
    pub real_time_factor: ModelHistogram,
    /// The seconds of silence in all of a stream's underruns.
    pub underrun: ModelHistogram,
    transcribed_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    verified_segments: Family<Labels, Counter>,
    verify_retries: Family<Labels, Counter>,
    failed_segments: Family<Labels, Counter>,
    underruns: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    responses: Family<Labels, Counter>,
}

/// A histogram for each model, under Descant's name and under the name and label that vLLM-Omni's
/// dashboards read.
pub struct ModelHistogram {
    descant: Family<Labels, Histogram>,
    vllm_omni: Family<Labels, Histogram>,
}

impl ModelHistogram {
    fn register(
        registry: &mut Registry,
        name: &str,
        vllm_omni_name: &str,
        help: &str,
        new_histogram: fn() -> Histogram,
    ) -> Self {
        let descant = Family::new_with_constructor(new_histogram);
        let vllm_omni = Family::new_with_constructor(new_histogram);
        registry.register(format!("descant_{name}"), help, descant.clone());
        registry.register(
            format!("vllm_omni:{vllm_omni_name}"),
            help,
            vllm_omni.clone(),
        );
        Self { descant, vllm_omni }
    }

    /// Records `value` under both names.
    pub fn observe(&self, model: &str, value: f64) {
        self.descant
            .get_or_create(&vec![("model", model.into())])
            .observe(value);
        self.vllm_omni
            .get_or_create(&vec![("model_name", model.into())])
            .observe(value);
    }
}

fn register_counter(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, Counter> {
    let family = Family::default();
    registry.register(name, help, family.clone());
    family
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let seconds = || Histogram::new(SECONDS);
        let ratios = || Histogram::new(RATIOS);
        let transcribed_seconds = Family::default();
        registry.register(
            "descant_transcribed_seconds",
            "The length of the recordings that have been transcribed",
            transcribed_seconds.clone(),
        );
        Self {
            transcribed_seconds,
            verified_segments: register_counter(
                &mut registry,
                "descant_verified_segments",
                "Segments that a recogniser has checked",
            ),
            verify_retries: register_counter(
                &mut registry,
                "descant_verify_retries",
                "Times that a segment was made again because of a fault",
            ),
            failed_segments: register_counter(
                &mut registry,
                "descant_failed_segments",
                "Segments that were sent although every try had a fault",
            ),
            underruns: register_counter(
                &mut registry,
                "descant_underruns",
                "Times that a stream's listener ran out of audio",
            ),
            requests: register_counter(
                &mut registry,
                "descant_requests",
                "Requests and utterances, by how they ended",
            ),
            responses: register_counter(&mut registry, "descant_http_responses", "HTTP responses"),
            first_audio: ModelHistogram::register(
                &mut registry,
                "first_audio_seconds",
                "audio_ttfp_s",
                "A stream's wait for its first audio",
                seconds,
            ),
            latency: ModelHistogram::register(
                &mut registry,
                "request_seconds",
                "e2e_request_latency_s",
                "From a request to its end",
                seconds,
            ),
            audio: ModelHistogram::register(
                &mut registry,
                "audio_seconds",
                "audio_duration_s",
                "The length of a reply's audio",
                seconds,
            ),
            real_time_factor: ModelHistogram::register(
                &mut registry,
                "real_time_factor",
                "audio_rtf",
                "A reply's time over its audio's length",
                ratios,
            ),
            underrun: ModelHistogram::register(
                &mut registry,
                "underrun_seconds",
                "audio_underrun_s",
                "The silence of all a stream's underruns",
                seconds,
            ),
            registry,
        }
    }
}

impl Metrics {
    /// Counts an HTTP response. `route` is a route's pattern, and not the path that was sent.
    pub fn count_response(&self, route: String, status: StatusCode) {
        let labels = vec![("route", route), ("status", status.as_str().into())];
        self.responses.get_or_create(&labels).inc();
    }

    /// Counts a request or an utterance that has ended.
    pub fn count_request(&self, model: &str, finish_reason: &str) {
        let labels = vec![
            ("model", model.into()),
            ("finish_reason", finish_reason.into()),
        ];
        self.requests.get_or_create(&labels).inc();
    }

    /// Adds a recording that a model has transcribed.
    pub fn count_transcribed(&self, model: &str, seconds: f64) {
        let labels = vec![("model", model.into())];
        self.transcribed_seconds
            .get_or_create(&labels)
            .inc_by(seconds);
    }

    /// Adds the segments of a reply, if it was verified.
    pub fn count_verified(&self, model: &str, summary: &Summary) {
        if summary.verified_segments == 0 {
            return;
        }
        let labels = vec![("model", model.into())];
        for (counter, count) in [
            (&self.verified_segments, summary.verified_segments),
            (&self.verify_retries, summary.retries),
            (&self.failed_segments, summary.failed_segments.len()),
        ] {
            counter.get_or_create(&labels).inc_by(count as u64);
        }
    }

    /// Adds to a model's underruns. Adding zero makes the series appear in a scrape.
    pub fn count_underruns(&self, model: &str, count: u64) {
        let labels = vec![("model", model.into())];
        self.underruns.get_or_create(&labels).inc_by(count);
    }
}
