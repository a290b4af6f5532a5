//! Errors in OpenAI's shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use descant_runtime::{Engine, Model};
use plugin_api::{Error, ErrorKind};
use serde_json::json;

pub struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    pub fn body(&self) -> serde_json::Value {
        let kind = if self.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

/// The model that a request names, if it names one.
pub fn find_model<'a>(engine: &'a Engine, name: Option<&str>, default: &'a Model) -> Result<&'a Model, ApiError> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(default) };
    if let Some(fault) = engine.unavailable.get(name) {
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("{name} did not load: {fault}")));
    }
    engine.model(Some(name)).map(|model| &**model).ok_or_else(|| {
        let error = Error::not_one_of("model", name, engine.models().iter().map(|model| &model.name));
        ApiError { status: StatusCode::NOT_FOUND, code: Some("model_not_found"), ..error.into() }
    })
}

impl From<Error> for ApiError {
    fn from(Error { kind, message }: Error) -> Self {
        match kind {
            ErrorKind::Invalid { field } => Self { param: Some(field), ..Self::new(StatusCode::BAD_REQUEST, message) },
            ErrorKind::Busy => Self::new(StatusCode::SERVICE_UNAVAILABLE, message),
            ErrorKind::Failed => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
