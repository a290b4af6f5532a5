//! `POST /v1/audio/speech`. When a client leaves, its handler or its response body is dropped,
//! which cancels the request.

mod batch;
pub mod request;
pub mod review;
pub mod summary;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use descant_audio::Format;
use futures_util::stream;
use plugin_api::Error;
use serde_json::json;

pub use self::batch::batch;
use self::request::{SpeechRequest, SubtitleWriter, Transport};
use self::review::{review_headers, words_json};
use self::summary::with_summary;
use crate::app::App;
use crate::audio_json::AudioJson;
use crate::body::read_json;
use crate::error::ApiError;
use crate::headers::{UNBUFFERED, event_stream, sse_event, warning_header};
use crate::json::parse_object;
use crate::reply::{Reply, ReplyEvent, WholeReply, ran_away};

/// Speaks one text. A stream's status waits for its first audio, so that an early failure is a
/// proper error.
pub async fn speech(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let parse = move |_: &Arc<App>| {
        let (fields, charge) = parse_object(body)?;
        Ok((SpeechRequest::read(fields)?, charge))
    };
    let (speech, charge) = app.run_blocking(parse).await?;
    let mut reply = Reply::start(&app, charge.account().clone(), speech.request);
    if speech.transport == Transport::Whole {
        return whole_response(
            reply.collect().await?,
            speech.format,
            speech.subtitle_writer,
        );
    }
    let header = reply.file_start().await?;
    let response = if speech.transport == Transport::Raw {
        raw_response(reply, speech.format)
    } else {
        sse_response(reply, speech.format, speech.subtitle_writer)
    };
    Ok(with_audio_headers(
        response,
        header.sample_rate,
        header.warning,
    ))
}

fn with_audio_headers(response: Response, sample_rate: u32, warning: Option<String>) -> Response {
    let layout = [("x-sample-rate", sample_rate), ("x-channels", 1)];
    (layout, warning_header(warning), response).into_response()
}

/// The audio file itself or, if there are subtitles, JSON that holds both.
fn whole_response(
    reply: WholeReply,
    format: Format,
    subtitle_writer: Option<SubtitleWriter>,
) -> Result<Response, ApiError> {
    let WholeReply {
        header,
        file,
        summary,
        ..
    } = reply;
    let body = if subtitle_writer.is_some() {
        let json_buffer = file.charge.account().buffer();
        let mut audio_json = AudioJson::new();
        let fields = json!({"audio": audio_json.add(file), "media_type": format.media_type()});
        audio_json.into_response(
            &with_summary(fields, &summary, subtitle_writer),
            json_buffer,
        )?
    } else {
        let content_type = [(header::CONTENT_TYPE, format.media_type())];
        (content_type, review_headers(&summary), file.into_body()).into_response()
    };
    let header = header.ok_or_else(|| Error::failed("the reply has no beginning"))?;

    let finish = summary.finish;
    let token_counts = [
        ("x-vllm-omni-input-tokens", finish.input_tokens),
        ("x-vllm-omni-input-text-tokens", finish.input_tokens),
        ("x-vllm-omni-output-tokens", finish.output_tokens),
        (
            "x-vllm-omni-total-tokens",
            finish.input_tokens + finish.output_tokens,
        ),
    ];
    let finish_reason = [("x-finish-reason", finish.reason.name())];
    let response = (token_counts, finish_reason, body).into_response();
    Ok(with_audio_headers(
        response,
        header.sample_rate,
        summary.warnings.line(),
    ))
}

/// A failure or a runaway cuts the connection without the final chunk, which clients report.
fn raw_response(reply: Reply, format: Format) -> Response {
    let chunks = stream::try_unfold(reply, |mut reply| async {
        match next_bytes(&mut reply).await {
            Ok(Some(bytes)) => Ok(Some((bytes, reply))),
            Ok(None) => Ok(None),
            Err(error) => {
                // When a body fails, hyper drops what it has not written, so let it write first.
                tokio::task::yield_now().await;
                Err(error)
            }
        }
    });
    let headers = [(header::CONTENT_TYPE, format.media_type()), UNBUFFERED];
    (headers, Body::from_stream(chunks)).into_response()
}

/// The next bytes of the audio file, or `None` at its end.
async fn next_bytes(reply: &mut Reply) -> Result<Option<Vec<u8>>, ApiError> {
    loop {
        match reply.next().await? {
            ReplyEvent::Bytes(bytes) => return Ok(Some(bytes)),
            ReplyEvent::Done(summary) if summary.has_run_away => return Err(ran_away()),
            ReplyEvent::Done(_) => return Ok(None),
            ReplyEvent::Text(_)
            | ReplyEvent::FileStart(_)
            | ReplyEvent::FileEnd(_)
            | ReplyEvent::Words(_) => {}
        }
    }
}

fn sse_response(reply: Reply, format: Format, subtitle_writer: Option<SubtitleWriter>) -> Response {
    let speech = SpeechStream {
        reply: Some(reply),
        format,
        subtitle_writer,
    };
    let events = stream::unfold(speech, |mut speech| async {
        let event = speech.next_event().await?;
        Some((Ok::<_, Infallible>(event), speech))
    });
    event_stream(Body::from_stream(events))
}

struct SpeechStream {
    /// `None` once the last event is made.
    reply: Option<Reply>,
    format: Format,
    subtitle_writer: Option<SubtitleWriter>,
}

impl SpeechStream {
    /// The text of the next server-sent event, or `None` after the last.
    async fn next_event(&mut self) -> Option<String> {
        loop {
            match self.reply.as_mut()?.next().await {
                Ok(ReplyEvent::Text(_) | ReplyEvent::FileStart(_) | ReplyEvent::FileEnd(_)) => {}
                Ok(ReplyEvent::Bytes(bytes)) => {
                    let audio = BASE64_STANDARD.encode(bytes);
                    let fields = json!({"audio": audio, "response_format": self.format.name()});
                    return Some(sse_event("speech.audio.delta", fields));
                }
                Ok(ReplyEvent::Words(words)) => {
                    let fields = json!({"word_timestamps": words_json(&words)});
                    return Some(sse_event("speech.audio.words", fields));
                }
                Ok(ReplyEvent::Done(summary)) => {
                    self.reply = None;
                    let fields = with_summary(json!({}), &summary, self.subtitle_writer);
                    return Some(sse_event("speech.audio.done", fields));
                }
                Err(error) => {
                    self.reply = None;
                    let mut fields = error.body();
                    fields["error"]["partial_audio"] = true.into();
                    fields["error"]["action"] = "discard".into();
                    return Some(sse_event("speech.audio.error", fields));
                }
            }
        }
    }
}
