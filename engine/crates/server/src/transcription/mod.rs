//! `POST /v1/audio/transcriptions` and `POST /v1/audio/translations`. When a client leaves, its
//! handler or its response body is dropped, which cancels the request.

mod request;
mod upload;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use descant_session::request::Recording;
use descant_session::{Summary, no_recogniser_error};
use futures_util::{StreamExt, stream};
use plugin_api::transcription::TranscriptionTask;
use serde_json::json;

use self::request::TranscriptionForm;
pub use self::request::add_to_prompt;
use self::upload::Upload;
use crate::app::App;
use crate::error::ApiError;
use crate::headers::{event_stream, sse_event, warning_header};
use crate::reply::{Reply, ReplyEvent};

/// Gives the words of a recording, in the language in which they are spoken.
pub async fn transcribe(
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, ApiError> {
    respond(app, request, TranscriptionTask::Transcribe).await
}

/// Gives the words of a recording in English.
pub async fn translate(
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, ApiError> {
    respond(app, request, TranscriptionTask::Translate).await
}

async fn respond(
    app: Arc<App>,
    request: Request,
    task: TranscriptionTask,
) -> Result<Response, ApiError> {
    // A server that cannot transcribe must not let a recording fill its buffers.
    if app.engine()?.recogniser().is_none() {
        upload::discard(&app, request.into_body()).await;
        return Err(no_recogniser_error("file").into());
    }
    let Upload { file, fields } = upload::read(&app, request).await?;
    let account = file.charge.account().clone();
    // The file stays charged until the last of it has been decoded.
    let recording = Recording::file(file, app.settings.max_recording_seconds);
    let TranscriptionForm {
        request,
        format,
        lists_words,
    } = TranscriptionForm::read(recording, task, fields)?;

    let is_streamed = request.is_streamed;
    let mut reply = Reply::start(&app, account.clone(), request);
    if is_streamed {
        return streamed(reply).await;
    }
    let (transcript, warning) = reply.transcript().await?;
    let write = move |_: &Arc<App>| {
        let mut body = account.buffer();
        body.extend(format.write(&transcript, lists_words).as_bytes())?;
        Ok(body)
    };
    let body = app.run_blocking(write).await?.into_body();
    let content_type = [(header::CONTENT_TYPE, format.media_type())];
    Ok((content_type, warning_header(warning), body).into_response())
}

/// The status waits for the first text, so that an early failure is a proper error. A later failure
/// is the last event.
async fn streamed(mut reply: Reply) -> Result<Response, ApiError> {
    let first = reply.next().await?;
    let warning = warning_header(reply.first_warning());
    let has_more = !matches!(first, ReplyEvent::Done(_));
    let later = stream::unfold(has_more.then_some(reply), |reply| async {
        let mut reply = reply?;
        let event = reply.next().await;
        let has_more = !matches!(event, Ok(ReplyEvent::Done(_)) | Err(_));
        Some((event, has_more.then_some(reply)))
    });
    let events = stream::iter([Ok(first)]).chain(later);
    let texts = events.map(|event| Ok::<_, Infallible>(event_text(event)));
    Ok((warning, event_stream(Body::from_stream(texts))).into_response())
}

fn event_text(event: Result<ReplyEvent, ApiError>) -> String {
    match event {
        Ok(ReplyEvent::Text(text)) => sse_event("transcript.text.delta", json!({"delta": text})),
        Ok(ReplyEvent::Done(summary)) => done_event(summary),
        // A transcription has no audio.
        Ok(_) => String::new(),
        Err(error) => sse_event("error", error.body()),
    }
}

fn done_event(summary: Summary) -> String {
    let finish = summary.finish;
    let usage = json!({
        "type": "tokens",
        "input_tokens": finish.input_tokens,
        "output_tokens": finish.output_tokens,
        "total_tokens": finish.input_tokens + finish.output_tokens,
    });
    let text = summary.transcript.unwrap_or_default().text;
    sse_event(
        "transcript.text.done",
        json!({"text": text, "usage": usage}),
    )
}
