//! The routes that describe the server.

use std::sync::LazyLock;
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::EngineSlot;
use crate::error::ApiError;

pub async fn health(State(engine): State<EngineSlot>) -> (StatusCode, Json<Value>) {
    match engine.get() {
        Ok(engine) if engine.unavailable.is_empty() => (StatusCode::OK, Json(json!({"status": "healthy"}))),
        Ok(engine) => (
            StatusCode::OK,
            Json(json!({"status": "degraded", "unavailable": Vec::from_iter(engine.unavailable.keys())})),
        ),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "starting"}))),
    }
}

pub async fn models(State(engine): State<EngineSlot>) -> Result<Json<Value>, ApiError> {
    // OpenAI's clients require the field, and checkpoints have no date.
    static CREATED: LazyLock<u64> = LazyLock::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()));
    let engine = engine.get()?;
    let models = engine.models().iter();
    let data =
        models.map(|model| json!({"id": model.name, "object": "model", "created": *CREATED, "owned_by": "descant"}));
    Ok(Json(json!({"object": "list", "data": data.collect::<Vec<_>>()})))
}
