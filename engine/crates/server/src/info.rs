//! The routes that describe the server.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::app::{Absence, App, Phase};
use crate::error::ApiError;

impl App {
    /// Why no new request should be sent here.
    pub fn unreadiness(&self) -> Option<&'static str> {
        self.hopelessness().or(match self.engine_or_absence() {
            _ if self.phase() > Phase::Serving => Some("draining"),
            Err(Absence::Starting) => Some("starting"),
            Err(Absence::Recovering) => Some("recovering"),
            Ok(_) => None,
        })
    }

    /// Why it needs a restart.
    fn hopelessness(&self) -> Option<&'static str> {
        let engine = self.engine().ok()?;
        if engine.schedulers().has_failed() {
            // The panic may have failed no request, and then nothing else has started the recovery.
            (self.on_fault)();
            return Some("failed");
        }
        (engine.schedulers().longest_step() > self.settings.reply_timeout).then_some("stuck")
    }
}

fn down(status: &str) -> Response {
    (
        StatusCode::SERVICE_UNAVAILABLE,
        [(header::RETRY_AFTER, "1")],
        Json(json!({"status": status})),
    )
        .into_response()
}

pub async fn readiness(State(app): State<Arc<App>>) -> Response {
    let left_out = Vec::from_iter(
        app.engine()
            .iter()
            .flat_map(|engine| engine.unavailable.keys().cloned()),
    );
    match app.unreadiness() {
        Some(status) => down(status),
        None if left_out.is_empty() => Json(json!({"status": "healthy"})).into_response(),
        None => Json(json!({"status": "degraded", "unavailable": left_out})).into_response(),
    }
}

pub async fn liveness(State(app): State<Arc<App>>) -> Response {
    app.hopelessness()
        .map_or_else(|| Json(json!({"status": "alive"})).into_response(), down)
}

pub async fn models(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    // OpenAI's clients require the field, and checkpoints have no date.
    static CREATED: LazyLock<u64> = LazyLock::new(|| {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs())
    });
    let engine = app.engine()?;
    let models = engine.models().iter();
    let data =
        models.map(|model| json!({"id": model.name, "object": "model", "created": *CREATED, "owned_by": "descant"}));
    Ok(Json(
        json!({"object": "list", "data": data.collect::<Vec<_>>()}),
    ))
}

/// Open WebUI's list.
pub async fn speakers(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    let engine = app.engine()?;
    let models = engine.models().iter().filter(|model| model.reads_text());
    Ok(Json(
        json!({"models": Vec::from_iter(models.map(|model| json!({"id": model.name, "name": model.name})))}),
    ))
}
