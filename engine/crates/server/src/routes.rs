//! The table of HTTP routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};

use crate::app::App;
use crate::error::ApiError;
use crate::{
    capabilities, chat, convert, health, middleware, models, page, protocols, scrape, speech,
    transcription, voices,
};

/// Every route, behind the middleware that checks and counts requests.
pub fn router(app: &Arc<App>) -> Router {
    Router::new()
        .route("/", get(page::index))
        .route("/page/{name}", get(page::file))
        .route("/openapi.json", get(page::openapi))
        .route("/health", get(health::readiness))
        .route("/readyz", get(health::readiness))
        .route("/livez", get(health::liveness))
        .route("/metrics", get(scrape::scrape))
        .route("/v1/", get(health::readiness))
        .route("/v1/models", get(models::list))
        .route("/v1/capabilities", get(capabilities::capabilities))
        .route("/v1/audio/models", get(models::list_speech_models))
        .route("/v1/audio/voices", get(voices::list).post(voices::add))
        .route(
            "/v1/audio/voices/{name}",
            delete(voices::remove).patch(voices::correct),
        )
        .route("/v1/audio/voices/{name}/audio", get(voices::recording))
        .route("/v1/audio/clips", post(voices::preview_clip))
        .route("/v1/audio/convert", post(convert::convert))
        .route("/v1/audio/speech", post(speech::speech))
        .route("/v1/audio/speech/batch", post(speech::batch))
        .route(
            "/v1/audio/speech/stream",
            get(protocols::speech_stream::upgrade),
        )
        .route("/v1/audio/transcriptions", post(transcription::transcribe))
        .route("/v1/audio/translations", post(transcription::translate))
        .route("/v1/realtime", get(protocols::realtime::upgrade))
        .route("/v1/chat/completions", post(chat::completions))
        .fallback(not_found)
        .method_not_allowed_fallback(method_not_allowed)
        // The `body` module applies the limits on a body's size.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(app.clone(), middleware::handle))
        .with_state(app.clone())
}

async fn not_found(uri: Uri) -> ApiError {
    let message = format!("there is no route {:.200}", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, message)
}

async fn method_not_allowed(method: Method, uri: Uri) -> ApiError {
    let message = format!("{:.200} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
