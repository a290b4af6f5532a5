//! The page and the OpenAPI document, which are built in.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::error::ApiError;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

/// The name and the contents of each of the page's files.
const FILES: &[(&str, &str)] = files![
    "api.js",
    "chat.js",
    "clip.js",
    "curl.js",
    "deployment.js",
    "dom.js",
    "fields.js",
    "icon.svg",
    "index.html",
    "microphone-worklet.js",
    "microphone.js",
    "page.css",
    "page.js",
    "player.js",
    "problems.js",
    "recorder.js",
    "result.js",
    "speech-form.js",
    "speech.js",
    "stored.js",
    "take.js",
    "talk.js",
    "transcribe.js",
    "turns.js",
    "wav.js",
    "waveform.js",
    "words.js"
];

/// Keeps a user's text from becoming a script, and the page from loading anything from elsewhere.
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; media-src 'self' blob: data:; \
    img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'";

/// `GET /`: the page itself.
pub async fn index() -> Result<Response, ApiError> {
    file(Path("index.html".into())).await
}

/// `GET /page/{name}`: one of the page's scripts, styles or images.
pub async fn file(Path(name): Path<String>) -> Result<Response, ApiError> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) =
        found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "the page has no such file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}

/// `GET /openapi.json`: the description of the HTTP API.
pub async fn openapi() -> Response {
    (
        [(header::CONTENT_TYPE, "application/json")],
        include_str!("../openapi.json"),
    )
        .into_response()
}
