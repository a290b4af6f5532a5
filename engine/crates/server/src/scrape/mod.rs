//! `GET /metrics`, in the OpenMetrics text format.

mod gauges;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::registry::Registry;

use crate::app::App;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Writes the accumulated metrics, and then the engine's state at this moment.
pub async fn scrape(State(app): State<Arc<App>>) -> impl IntoResponse {
    let mut snapshot = Registry::default();
    snapshot.register_collector(Box::new(gauges::Snapshot::read(&app)));
    let mut text = String::new();
    let written = encode_registry(&mut text, &app.metrics.registry)
        .and_then(|()| encode(&mut text, &snapshot));
    let status = match written {
        Ok(()) => StatusCode::OK,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], text)
}
