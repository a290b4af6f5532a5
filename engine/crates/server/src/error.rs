//! Errors in OpenAI's shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use plugin_api::{Error, ErrorKind};
use serde_json::{Value, json};

/// A refusal or a failure, as a client sees it.
#[derive(Clone, Debug)]
pub struct ApiError {
    /// The HTTP status, which also classifies the error in the other protocols.
    pub status: StatusCode,
    /// What went wrong, for a person to read.
    pub message: String,
    /// The request's field that is at fault.
    pub param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    /// An error that names no field and has no code.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
            param: None,
            code: None,
        }
    }

    /// A 400 error: the request is at fault.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A 503 error: the same request may succeed later.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Adds one of OpenAI's machine-readable codes.
    pub fn with_code(self, code: &'static str) -> Self {
        Self {
            code: Some(code),
            ..self
        }
    }

    /// OpenAI's `type` of the error.
    pub fn kind(&self) -> &'static str {
        if self.status.is_client_error() {
            "invalid_request_error"
        } else {
            "server_error"
        }
    }

    /// The object that goes under the key `error`.
    pub fn detail(&self) -> Value {
        json!({
            "message": self.message,
            "type": self.kind(),
            "param": self.param,
            "code": self.code,
        })
    }

    /// The whole JSON body of an error response.
    pub fn body(&self) -> Value {
        json!({"error": self.detail()})
    }
}

impl From<Error> for ApiError {
    fn from(Error { kind, message }: Error) -> Self {
        match kind {
            ErrorKind::Invalid { field } => Self {
                param: Some(field),
                ..Self::bad_request(message)
            },
            ErrorKind::Busy => Self::unavailable(message),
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
        let headers = response.headers_mut();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        } else if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
