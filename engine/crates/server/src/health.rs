//! The readiness and liveness probes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::app::{App, NotLoaded, Phase};

/// `GET /readyz` and its aliases: whether a load balancer should send requests here.
pub async fn readiness(State(app): State<Arc<App>>) -> Response {
    let unavailable: Vec<String> = match app.engine() {
        Ok(engine) => engine.unavailable.keys().cloned().collect(),
        Err(_) => Vec::new(),
    };
    if let Some(status) = readiness_failure(&app) {
        return failed_probe(status);
    }
    let body = if unavailable.is_empty() {
        json!({"status": "healthy"})
    } else {
        json!({"status": "degraded", "unavailable": unavailable})
    };
    Json(body).into_response()
}

/// `GET /livez`, which fails only if the process needs a restart.
pub async fn liveness(State(app): State<Arc<App>>) -> Response {
    match liveness_failure(&app) {
        Some(status) => failed_probe(status),
        None => Json(json!({"status": "alive"})).into_response(),
    }
}

/// The status that says why no new request should be sent here, or `None` if the server is ready.
pub fn readiness_failure(app: &App) -> Option<&'static str> {
    if let Some(status) = liveness_failure(app) {
        return Some(status);
    }
    if app.phase() > Phase::Serving {
        return Some("draining");
    }
    match app.engine_state() {
        Err(NotLoaded::Starting) => Some("starting"),
        Err(NotLoaded::Recovering) => Some("recovering"),
        Ok(_) => None,
    }
}

/// The status that says why the process needs a restart.
fn liveness_failure(app: &App) -> Option<&'static str> {
    let engine = app.engine().ok()?;
    if engine.schedulers().has_failed() {
        // A scheduler's panic may have failed no request, and then no recovery has started yet.
        (app.on_fault)();
        return Some("failed");
    }
    let is_stuck = engine.schedulers().longest_step() > app.settings.reply_timeout;
    is_stuck.then_some("stuck")
}

fn failed_probe(status: &str) -> Response {
    let headers = [(header::RETRY_AFTER, "1")];
    let body = Json(json!({"status": status}));
    (StatusCode::SERVICE_UNAVAILABLE, headers, body).into_response()
}
