//! What every HTTP request passes: its id, its host, its origin, its key, and the server's own state.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tracing::Instrument;

use crate::Settings;
use crate::app::{App, Counted, new_id};
use crate::error::ApiError;
use crate::net::Surplus;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const PROBES: [&str; 3] = ["/health", "/readyz", "/livez"];
/// They are the same on every server, and a browser cannot send a key for them.
const PAGE: [&str; 2] = ["/", "/page/{name}"];
/// A browser's WebSocket has no other header to put a key in.
const KEY_PROTOCOL: &str = "openai-insecure-api-key.";

/// Digests, so that a comparison takes the same time whatever the keys and their lengths.
pub struct Keys(Vec<[u8; 32]>);

impl Keys {
    pub fn new<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        Self(keys.map(|key| Sha256::digest(key).into()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn accept(&self, headers: &HeaderMap) -> bool {
        let bearer = text(headers, header::AUTHORIZATION).split_once(' ');
        let bearer = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, key)| key.trim());
        let mut protocols = text(headers, header::SEC_WEBSOCKET_PROTOCOL).split(',');
        let Some(given) =
            bearer.or_else(|| protocols.find_map(|name| name.trim().strip_prefix(KEY_PROTOCOL)))
        else {
            return false;
        };
        let given = Sha256::digest(given);
        self.0
            .iter()
            .fold(Choice::from(0), |any, key| any | key.ct_eq(&given[..]))
            .into()
    }
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> &str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or("")
}

/// On a request that has no valid key, to a server that has keys. Only public routes see one.
#[derive(Clone, Copy)]
pub struct Keyless;

pub async fn pass(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    if app.settings.has_keys() && !app.settings.keys.accept(request.headers()) {
        request.extensions_mut().insert(Keyless);
    }
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("other", MatchedPath::as_str)
        .to_owned();
    let (id, headers) = (request_id(request.headers()), request.headers());
    let shared_with = headers
        .get(header::ORIGIN)
        .filter(|_| is_listed(&app.settings, headers))
        .cloned();
    let has_body = !request.body().is_end_stream();
    let mut response = if shared_with.is_some() && request.method() == Method::OPTIONS {
        preflight(headers)
    } else {
        match admit(&app, &route, &request) {
            Ok(_work) => {
                next.run(request)
                    .instrument(tracing::info_span!("http", request_id = %id))
                    .await
            }
            Err(error) => error.into_response(),
        }
    };
    app.metrics.count_response(route, response.status());
    // A body that is left unread ends its connection, on which the client must not send its next request.
    let may_be_unread = has_body && response.status() > StatusCode::BAD_REQUEST;
    let headers = response.headers_mut();
    headers.extend(may_be_unread.then(|| (header::CONNECTION, HeaderValue::from_static("close"))));
    headers.extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    if !app.settings.cors_origins.is_empty() {
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    if let Some(origin) = shared_with {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("*"),
        );
    }
    response
}

/// The client's own, if it is plain enough to log.
fn request_id(headers: &HeaderMap) -> String {
    let given = text(headers, REQUEST_ID);
    let is_plain = given
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if is_plain && (1..=128).contains(&given.len()) {
        given.into()
    } else {
        new_id("req_")
    }
}

fn admit(app: &App, route: &str, request: &Request) -> Result<Option<Counted>, ApiError> {
    let (settings, headers) = (&app.settings, request.headers());
    if PROBES.contains(&route) {
        return Ok(None);
    }
    if request.extensions().get::<Surplus>().is_some() {
        return Err(ApiError::busy(format!(
            "the server has its limit of {} connections",
            settings.max_connections
        )));
    }
    let host = text(headers, header::HOST);
    if !settings.has_keys() && !settings.hosts.accept(host) {
        let message = format!(
            "with no API key, it cannot be reached as \"{host:.100}\"; add that name to `allowed_hosts`"
        );
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    // Browsers let any site open a socket or post a body. They only hide the answer from it.
    if is_foreign(settings, headers) && !is_listed(settings, headers) {
        let message =
            "it comes from another site's page; add that origin to `cors_origins` to allow it";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let is_public =
        PAGE.contains(&route) || settings.public_routes.iter().any(|public| public == route);
    let only_reads = request.method().is_safe() && !headers.contains_key(header::UPGRADE);
    if request.extensions().get::<Keyless>().is_some() && !(is_public && only_reads) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"));
    }
    (route != "/metrics").then(|| app.begin_work()).transpose()
}

fn is_listed(settings: &Settings, headers: &HeaderMap) -> bool {
    let origin = text(headers, header::ORIGIN);
    settings
        .cors_origins
        .iter()
        .any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
}

/// Programs send no origin. Behind a proxy that rewrites the host, the proxy, the browser or the deploy file must say that
/// a page is the server's own.
fn is_foreign(settings: &Settings, headers: &HeaderMap) -> bool {
    let is_own = |(_, host): (&str, &str)| {
        ["host", "x-forwarded-host"]
            .iter()
            .any(|&name| host.eq_ignore_ascii_case(text(headers, name)))
            || settings.hosts.is_own_name(host)
    };
    headers.contains_key(header::ORIGIN)
        && !text(headers, header::ORIGIN)
            .split_once("://")
            .is_some_and(is_own)
        && text(headers, "sec-fetch-site") != "same-origin"
}

fn preflight(headers: &HeaderMap) -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            text(headers, header::ACCESS_CONTROL_REQUEST_HEADERS),
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
