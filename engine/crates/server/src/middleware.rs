//! What every HTTP request goes through: its id, the checks of its host, origin and API key, and
//! the CORS headers of its response.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

use crate::app::App;
use crate::counter::CounterGuard;
use crate::error::ApiError;
use crate::id::random_id;
use crate::net::OverConnectionLimit;
use crate::settings::Settings;

const MAX_REQUEST_ID_BYTES: usize = 128;
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const PROBE_ROUTES: [&str; 3] = ["/health", "/readyz", "/livez"];
/// The page needs no key: it is the same on every server, and a browser cannot send one for it.
const PAGE_ROUTES: [&str; 2] = ["/", "/page/{name}"];
/// A browser's WebSocket has no other header to put a key in.
const KEY_PROTOCOL: &str = "openai-insecure-api-key.";

/// A header's value, which is empty if the header is missing or is not ASCII.
fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or("")
}

/// Marks a request that has no valid key, on a server that has keys. Only the handlers of public
/// routes see such a request.
#[derive(Clone, Copy)]
pub struct Unauthenticated;

/// Checks a request, runs its route's handler, and adds the headers that all responses have.
pub async fn handle(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let settings = &app.settings;
    let has_valid_key = api_key(request.headers()).is_some_and(|key| settings.keys.contains(key));
    if settings.has_keys() && !has_valid_key {
        request.extensions_mut().insert(Unauthenticated);
    }
    let matched_path = request.extensions().get::<MatchedPath>();
    let route = matched_path.map_or("other", MatchedPath::as_str).to_owned();
    let id = request_id(request.headers());
    let cors_origin = if is_origin_allowed(settings, request.headers()) {
        request.headers().get(header::ORIGIN).cloned()
    } else {
        None
    };
    let has_body = !request.body().is_end_stream();

    let mut response = if cors_origin.is_some() && request.method() == Method::OPTIONS {
        preflight(request.headers())
    } else {
        match admit(&app, &route, &request) {
            Ok(_work) => {
                let span = tracing::info_span!("http", request_id = %id);
                next.run(request).instrument(span).await
            }
            Err(error) => error.into_response(),
        }
    };
    app.metrics.count_response(route, response.status());

    // An unread body ends its connection, so the client must not send its next request there.
    let may_be_unread = has_body && response.status() > StatusCode::BAD_REQUEST;
    let headers = response.headers_mut();
    if may_be_unread {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    if let Ok(id) = HeaderValue::try_from(id) {
        headers.insert(REQUEST_ID, id);
    }
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    if !settings.cors_origins.is_empty() {
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    if let Some(origin) = cors_origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("*"),
        );
    }
    response
}

/// The key that a request gives, as a bearer token or else as a WebSocket subprotocol.
fn api_key(headers: &HeaderMap) -> Option<&str> {
    if let Some((scheme, key)) = header_text(headers, header::AUTHORIZATION).split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Some(key.trim());
    }
    header_text(headers, header::SEC_WEBSOCKET_PROTOCOL)
        .split(',')
        .find_map(|name| name.trim().strip_prefix(KEY_PROTOCOL))
}

/// The id that the client gave, if it is plain enough to log, or else a new one.
fn request_id(headers: &HeaderMap) -> String {
    let given = header_text(headers, REQUEST_ID);
    let is_plain = given
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if is_plain && (1..=MAX_REQUEST_ID_BYTES).contains(&given.len()) {
        given.into()
    } else {
        random_id("req_")
    }
}

/// Decides whether a request may reach its handler. A drain waits for the returned guard.
fn admit(app: &App, route: &str, request: &Request) -> Result<Option<CounterGuard>, ApiError> {
    let settings = &app.settings;
    let headers = request.headers();
    if PROBE_ROUTES.contains(&route) {
        return Ok(None);
    }
    if request.extensions().get::<OverConnectionLimit>().is_some() {
        return Err(ApiError::unavailable(format!(
            "the server has its limit of {} connections",
            settings.max_connections
        )));
    }
    let host = header_text(headers, header::HOST);
    if !settings.has_keys() && !settings.hosts.allows(host) {
        let message = format!(
            "with no API key, it cannot be reached as \"{host:.100}\"; add that name \
             to `allowed_hosts`"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    // Browsers let any site open a socket or post a body. They only hide the answer from it.
    if is_cross_origin(settings, headers) && !is_origin_allowed(settings, headers) {
        let message =
            "it comes from another site's page; add that origin to `cors_origins` to allow it";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let is_public =
        PAGE_ROUTES.contains(&route) || settings.public_routes.iter().any(|public| public == route);
    let only_reads = request.method().is_safe() && !headers.contains_key(header::UPGRADE);
    if request.extensions().get::<Unauthenticated>().is_some() && !(is_public && only_reads) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"));
    }
    // Metrics can still be scraped during a drain.
    if route == "/metrics" {
        return Ok(None);
    }
    Ok(Some(app.begin_work()?))
}

fn is_origin_allowed(settings: &Settings, headers: &HeaderMap) -> bool {
    let origin = header_text(headers, header::ORIGIN);
    settings
        .cors_origins
        .iter()
        .any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
}

/// Whether a request comes from another site's page. Programs send no origin. Behind a proxy that
/// rewrites the host, the proxy, the browser or the deploy file must say that a page is the
/// server's own.
fn is_cross_origin(settings: &Settings, headers: &HeaderMap) -> bool {
    if !headers.contains_key(header::ORIGIN)
        || header_text(headers, "sec-fetch-site") == "same-origin"
    {
        return false;
    }
    let Some((_scheme, host)) = header_text(headers, header::ORIGIN).split_once("://") else {
        return true;
    };
    let is_own = host.eq_ignore_ascii_case(header_text(headers, header::HOST))
        || host.eq_ignore_ascii_case(header_text(headers, "x-forwarded-host"))
        || settings.hosts.is_own_name(host);
    !is_own
}

fn preflight(headers: &HeaderMap) -> Response {
    let allowed = [
        (
            header::ACCESS_CONTROL_ALLOW_METHODS,
            "GET, POST, PATCH, DELETE",
        ),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            header_text(headers, header::ACCESS_CONTROL_REQUEST_HEADERS),
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
