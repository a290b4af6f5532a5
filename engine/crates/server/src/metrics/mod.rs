//! `GET /metrics`. Labels hold only the deployment's names and fixed words, never what a client has sent.

mod gauges;
mod request;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
pub use request::RequestMetrics;

use crate::app::App;

type Labels = Vec<(&'static str, String)>;

const SECONDS: [f64; 18] = [
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 150.0,
    600.0, 3600.0,
];
const RATIOS: [f64; 13] = [
    0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 4.0, 10.0,
];

pub struct Metrics {
    registry: Registry,
    first_audio: Mirrored,
    latency: Mirrored,
    audio: Mirrored,
    real_time_factor: Mirrored,
    underrun: Mirrored,
    underruns: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    responses: Family<Labels, Counter>,
}

/// A histogram under our name, and under the name and label that vLLM-Omni's dashboards read.
struct Mirrored([Family<Labels, Histogram>; 2]);

impl Mirrored {
    fn observe(&self, model: &str, value: f64) {
        for (family, label) in self.0.iter().zip(["model", "model_name"]) {
            family
                .get_or_create(&vec![(label, model.into())])
                .observe(value);
        }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let mut counter = |name: &str, help: &str| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        };
        let underruns = counter(
            "descant_underruns",
            "Times that a stream's listener ran out of audio",
        );
        let requests = counter(
            "descant_requests",
            "Requests and utterances, by how they ended",
        );
        let responses = counter("descant_http_responses", "HTTP responses");
        let mut mirrored = |ours: &str, theirs: &str, help: &str, new: fn() -> Histogram| {
            Mirrored(
                [format!("descant_{ours}"), format!("vllm_omni:{theirs}")].map(|name| {
                    let family = Family::new_with_constructor(new);
                    registry.register(name, help, family.clone());
                    family
                }),
            )
        };
        let (seconds, ratios) = (|| Histogram::new(SECONDS), || Histogram::new(RATIOS));
        Self {
            first_audio: mirrored(
                "first_audio_seconds",
                "audio_ttfp_s",
                "A stream's wait for its first audio",
                seconds,
            ),
            latency: mirrored(
                "request_seconds",
                "e2e_request_latency_s",
                "From a request to its end",
                seconds,
            ),
            audio: mirrored(
                "audio_seconds",
                "audio_duration_s",
                "The length of a reply's audio",
                seconds,
            ),
            real_time_factor: mirrored(
                "real_time_factor",
                "audio_rtf",
                "A reply's time over its audio's length",
                ratios,
            ),
            underrun: mirrored(
                "underrun_seconds",
                "audio_underrun_s",
                "The silence of all a stream's underruns",
                seconds,
            ),
            registry,
            underruns,
            requests,
            responses,
        }
    }
}

impl Metrics {
    pub fn count_response(&self, route: String, status: StatusCode) {
        self.responses
            .get_or_create(&vec![("route", route), ("status", status.as_str().into())])
            .inc();
    }
}

pub async fn scrape(State(app): State<Arc<App>>) -> impl IntoResponse {
    let (mut text, mut present) = (String::new(), Registry::default());
    present.register_collector(Box::new(gauges::Gauges::read(&app)));
    let written = encode_registry(&mut text, &app.metrics.registry)
        .and_then(|()| encode(&mut text, &present));
    let status = if written.is_ok() {
        StatusCode::OK
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    (
        status,
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
}
