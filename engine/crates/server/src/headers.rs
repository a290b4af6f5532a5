//! The headers and events of responses that are streamed, and the header that carries warnings.

use axum::body::Body;
use axum::http::{HeaderName, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

/// Keeps nginx from buffering a stream.
pub const UNBUFFERED: (HeaderName, &str) = (HeaderName::from_static("x-accel-buffering"), "no");

/// A response whose `body` is server-sent events.
pub fn event_stream(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/event-stream"),
        (header::CACHE_CONTROL, "no-cache"),
        UNBUFFERED,
    ];
    (headers, body).into_response()
}

/// The text of one server-sent event, whose JSON has the event's name as its `type`.
pub fn sse_event(name: &str, mut fields: Value) -> String {
    fields["type"] = name.into();
    format!("event: {name}\ndata: {fields}\n\n")
}

/// The `x-warning` header, if there is a warning. A warning may quote the client's text, and a
/// header can hold only ASCII, so everything else is percent-encoded.
pub fn warning_header(warning: Option<String>) -> AppendHeaders<Option<(&'static str, String)>> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    AppendHeaders(
        warning.map(|line| ("x-warning", utf8_percent_encode(&line, ESCAPED).to_string())),
    )
}
