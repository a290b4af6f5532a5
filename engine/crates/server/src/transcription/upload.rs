//! Reads a multipart form as it arrives, so that its file is in memory only once.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::StatusCode;
use futures_util::stream;
use plugin_api::Error;

use crate::app::App;
use crate::body::{Chunks, MAX_BODY_BYTES};
use crate::error::ApiError;
use crate::memory::{Account, Buffer, Charge};

/// The limit on a form apart from its file. It has room for the pieces of the file that have
/// arrived and are not parsed yet.
const MAX_OTHER_BYTES: usize = 2 * MAX_BODY_BYTES;

/// A form with a recording.
pub struct Upload {
    /// The part `file`.
    pub file: Buffer,
    /// The name and the text of every other part, in order.
    pub fields: Vec<(String, String)>,
}

/// A body on its way to the multipart parser, which holds all that it has not understood yet.
struct FormBody {
    chunks: Chunks,
    /// The bytes that the parser has given as the file.
    file_bytes: Arc<AtomicUsize>,
    /// For the bytes that are not the file's.
    charge: Charge,
}

impl FormBody {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, ApiError> {
        let other_bytes = self.chunks.received - self.file_bytes.load(Ordering::Relaxed);
        if other_bytes > MAX_OTHER_BYTES {
            let message = format!(
                "the form exceeds {MAX_OTHER_BYTES} bytes without its recording, which must be \
                 in the part `file`"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        self.charge.resize(other_bytes)?;
        // The parser takes chunks for as long as they are ready, before it looks at any of them.
        tokio::task::yield_now().await;
        let chunk = self.chunks.next().await?;
        Ok(chunk.map(|chunk| (chunk, self)))
    }
}

/// Reads the body of a transcription request.
pub async fn read(app: &Arc<App>, request: Request) -> Result<Upload, ApiError> {
    let (head, body) = request.into_parts();
    let account = Account::new(app);
    let file_bytes = Arc::new(AtomicUsize::new(0));
    let body = FormBody {
        chunks: open(app, body)?,
        file_bytes: file_bytes.clone(),
        charge: account.charge(),
    };
    let body = Body::from_stream(stream::try_unfold(body, FormBody::next));
    let Ok(mut form) = Multipart::from_request(Request::from_parts(head, body), &()).await else {
        let message = "the body must be multipart/form-data, with the recording in `file`";
        return Err(ApiError::bad_request(message));
    };

    let mut file = None;
    let mut fields = Vec::new();
    while let Some(mut part) = form.next_field().await.map_err(explain)? {
        if part.name() != Some("file") {
            fields.push(read_text(part).await?);
            continue;
        }
        if file.is_some() {
            return Err(Error::invalid("file", "is given twice").into());
        }
        let buffer = file.insert(account.buffer());
        while let Some(chunk) = part.chunk().await.map_err(explain)? {
            buffer.extend(&chunk)?;
            file_bytes.store(buffer.bytes.len(), Ordering::Relaxed);
        }
    }
    let file = file.ok_or_else(|| Error::invalid("file", "is missing"))?;
    Ok(Upload { file, fields })
}

/// Reads a body to its end and keeps nothing. Many clients read no answer until they have sent all.
pub async fn discard(app: &App, body: Body) {
    let Ok(mut chunks) = open(app, body) else {
        return;
    };
    while let Ok(Some(_)) = chunks.next().await {}
}

fn open(app: &App, body: Body) -> Result<Chunks, ApiError> {
    let limit = app.settings.max_recording_bytes.min(app.buffer_budget());
    Chunks::new(app, body, limit).map_err(|mut error| {
        error.message += "; compress the recording, or raise the server's `max_recording_size` \
            and `buffer_memory`";
        error
    })
}

async fn read_text(part: Field<'_>) -> Result<(String, String), ApiError> {
    let name = part.name().unwrap_or_default().to_owned();
    let bytes = part.bytes().await.map_err(explain)?;
    match descant_text::file::decode(&bytes) {
        Ok(text) => Ok((name, text)),
        Err(error) => {
            let problem = format!("is not text: {error}; the recording goes in `file`");
            Err(Error::invalid(&format!("{name:.60}"), problem).into())
        }
    }
}

/// Gives the body's own error, such as a timeout, if that is what stopped the parser.
fn explain(error: MultipartError) -> ApiError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<ApiError>()) {
        Some(cause) => cause.clone(),
        None => ApiError::bad_request(format!(
            "the form is malformed or cut short: {}",
            error.body_text()
        )),
    }
}
