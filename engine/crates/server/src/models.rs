//! Finds the model that a request names, and lists the models.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use descant_session::{Engine, Model, ModelKind, Request};
use plugin_api::Error;
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;

/// The model that a request names, or else the default one of this kind.
pub fn find_model<'a>(
    engine: &'a Engine,
    name: Option<&str>,
    kind: ModelKind,
) -> Result<&'a Model, ApiError> {
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Ok(engine.default_model(kind));
    };
    if let Some(fault) = engine.unavailable.get(name) {
        return Err(ApiError::unavailable(format!(
            "{name} did not load: {fault}"
        )));
    }
    if let Some(model) = engine.model_called(name, kind) {
        return Ok(model);
    }
    let names = engine.models().iter().map(|model| &model.name);
    let mut error = ApiError::from(Error::not_one_of("model", name, names));
    error.status = StatusCode::NOT_FOUND;
    Err(error.with_code("model_not_found"))
}

/// The model that a speech request names, or else the one that its voice or its language chooses.
pub fn find_speech_model<'a>(engine: &'a Engine, request: &Request) -> Result<&'a Model, ApiError> {
    let name = request.model.as_deref();
    if engine.may_choose_model(name) {
        return Ok(engine.speech_model_for(request)?);
    }
    find_model(engine, name, ModelKind::Speech)
}

/// `GET /v1/models`, in OpenAI's shape.
pub async fn list(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    // OpenAI's clients require a date, and checkpoints have none.
    static CREATED: LazyLock<u64> = LazyLock::new(|| {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs())
    });
    let mut models = Vec::new();
    for model in app.engine()?.models() {
        models.push(json!({
            "id": model.name,
            "object": "model",
            "created": *CREATED,
            "owned_by": "descant",
        }));
    }
    Ok(Json(json!({"object": "list", "data": models})))
}

/// `GET /v1/audio/models`: the models that read a text out, in the shape that Open WebUI expects.
pub async fn list_speech_models(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    let mut models = Vec::new();
    for model in app.engine()?.models() {
        if model.reads_text() {
            models.push(json!({"id": model.name, "name": model.name}));
        }
    }
    Ok(Json(json!({"models": models})))
}
