//! Reads request bodies, within the limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::StatusCode;
use descant_session::Model;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use crate::app::App;
use crate::error::ApiError;
use crate::memory::Buffer;

/// The limit on a body, apart from any media files in it.
pub const MAX_BODY_BYTES: usize = 2 << 20;
/// A body that arrives more slowly than this times out, however steadily it arrives.
const MIN_BYTES_PER_SECOND: f64 = 8192.0;

/// Reads a JSON body. The limit has room for a file in base64 only if some model can use one.
pub async fn read_json(app: &Arc<App>, body: Body) -> Result<Buffer, ApiError> {
    let mut limit = MAX_BODY_BYTES;
    if app
        .engine()?
        .models()
        .iter()
        .any(|model| takes_files(model))
    {
        let base64_bytes = (app.settings.max_media_bytes / 3).saturating_mul(4);
        limit = limit.saturating_add(base64_bytes);
    }
    read(app, body, limit).await
}

fn takes_files(model: &Model) -> bool {
    model.offer().cloning.is_some() || model.offer().chat.is_some() || model.takes_codes()
}

/// Reads a body of at most `limit` bytes into the first buffer of a new request.
pub async fn read(app: &Arc<App>, body: Body, limit: usize) -> Result<Buffer, ApiError> {
    let mut chunks = Chunks::new(app, body, limit)?;
    let mut buffer = Buffer::new(app);
    while let Some(chunk) = chunks.next().await? {
        buffer.extend(&chunk)?;
    }
    Ok(buffer)
}

/// The pieces of a body as they arrive, within the limits of size and time.
pub struct Chunks {
    stream: BodyDataStream,
    limit: usize,
    client_timeout: Duration,
    start: Instant,
    /// The bytes so far.
    pub received: usize,
}

impl Chunks {
    /// Fails at once if the body declares more than `limit` bytes.
    pub fn new(app: &App, body: Body, limit: usize) -> Result<Self, ApiError> {
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        Ok(Self {
            stream: body.into_data_stream(),
            limit,
            client_timeout: app.settings.client_timeout,
            start: Instant::now(),
            received: 0,
        })
    }

    /// The next piece, or `None` at the end of the body.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let time_at_min_rate = Duration::from_secs_f64(self.received as f64 / MIN_BYTES_PER_SECOND);
        let deadline = Instant::now().min(self.start + time_at_min_rate) + self.client_timeout;
        let chunk = match timeout_at(deadline, self.stream.next()).await {
            Ok(Some(Ok(chunk))) => chunk,
            Ok(None) => return Ok(None),
            Ok(Some(Err(error))) => {
                return Err(ApiError::bad_request(format!(
                    "the body is cut short: {error}"
                )));
            }
            Err(_) => {
                return Err(ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body came too slowly",
                ));
            }
        };
        self.received += chunk.len();
        if self.received > self.limit {
            return Err(too_large(self.limit));
        }
        Ok(Some(chunk))
    }
}

fn too_large(limit: usize) -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body exceeds {limit} bytes"),
    )
}
