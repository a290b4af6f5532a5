//! Errors in OpenAI's shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use descant_session::{Engine, Model, ModelKind};
use plugin_api::{Error, ErrorKind};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            param: None,
            code: None,
        }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self {
            code: Some(code),
            ..self
        }
    }

    pub fn detail(&self) -> Value {
        let kind = if self.status.is_client_error() {
            "invalid_request_error"
        } else {
            "server_error"
        };
        json!({"message": self.message, "type": kind, "param": self.param, "code": self.code})
    }

    pub fn body(&self) -> Value {
        json!({"error": self.detail()})
    }
}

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
        return Err(ApiError::busy(format!("{name} did not load: {fault}")));
    }
    engine
        .model_called(name, kind)
        .map(|model| &**model)
        .ok_or_else(|| {
            let error = Error::not_one_of(
                "model",
                name,
                engine.models().iter().map(|model| &model.name),
            );
            ApiError {
                status: StatusCode::NOT_FOUND,
                ..error.into()
            }
            .with_code("model_not_found")
        })
}

impl From<Error> for ApiError {
    fn from(Error { kind, message }: Error) -> Self {
        match kind {
            ErrorKind::Invalid { field } => Self {
                param: Some(field),
                ..Self::bad(message)
            },
            ErrorKind::Busy => Self::busy(message),
            ErrorKind::Failed => Self::new(StatusCode::INTERNAL_SERVER_ERROR, message),
        }
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let advice = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
