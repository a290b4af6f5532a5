//! `POST /v1/audio/speech`. When a client leaves, its handler or its body is dropped, and with it the reply.

mod batch;
pub mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::*;
pub use batch::batch;
use descant_audio::Format;
use descant_session::{AudioHeader, Summary};
use futures_util::stream;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use plugin_api::Finish;
use request::{SpeechRequest, Subtitler, Transport};
use serde_json::{Value, json};

use crate::app::App;
use crate::audio_json::AudioJson;
use crate::body::read_json;
use crate::error::ApiError;
use crate::reply::{Reply, ReplyEvent, WholeReply, ran_away};

pub async fn speech(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let parse = |_: &_| {
        body.into_object()
            .and_then(|(fields, charge)| Ok((SpeechRequest::read(fields)?, charge)))
    };
    let (
        SpeechRequest {
            request,
            format,
            transport,
            subtitler,
        },
        charge,
    ) = app.blocking(parse).await?;
    let mut reply = Reply::start(&app, charge.account().clone(), request);
    let (header, response) = match transport {
        Transport::Whole => whole(reply.collect().await?, format, subtitler)?,
        Transport::Raw => (reply.file_start().await?, raw(reply, format)),
        Transport::Events => (reply.file_start().await?, events(reply, format, subtitler)),
    };
    let layout = [("x-sample-rate", header.sample_rate), ("x-channels", 1)];
    Ok((layout, warning_header(header.warning), response).into_response())
}

/// A warning may quote the client's text, of which a header can hold only the ASCII. The rest is percent-encoded.
pub fn warning_header(warning: Option<String>) -> AppendHeaders<Option<(&'static str, String)>> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    AppendHeaders(
        warning.map(|line| ("x-warning", utf8_percent_encode(&line, ESCAPED).to_string())),
    )
}

fn whole(
    WholeReply {
        header,
        file,
        summary,
        ..
    }: WholeReply,
    format: Format,
    subtitler: Option<Subtitler>,
) -> Result<(AudioHeader, Response), ApiError> {
    let Finish {
        reason,
        input_tokens,
        output_tokens,
    } = summary.finish;
    let counts = [
        ("x-vllm-omni-input-tokens", input_tokens),
        ("x-vllm-omni-input-text-tokens", input_tokens),
        ("x-vllm-omni-output-tokens", output_tokens),
        ("x-vllm-omni-total-tokens", input_tokens + output_tokens),
    ];
    let body = match subtitler {
        None => (
            [(header::CONTENT_TYPE, format.media_type())],
            file.into_body(),
        )
            .into_response(),
        Some(_) => {
            let text = file.charge.account().buffer();
            let mut reply = AudioJson::new();
            let fields = json!({"audio": reply.add(file), "media_type": format.media_type()});
            reply.into_response(&with_summary(fields, &summary, subtitler), text)?
        }
    };
    let header = header.ok_or_else(|| plugin_api::Error::failed("the reply has no beginning"))?;
    let header = AudioHeader {
        warning: summary.warnings.line(),
        ..header
    };
    Ok((
        header,
        (counts, [("x-finish-reason", reason.name())], body).into_response(),
    ))
}

/// A failure or a runaway cuts the connection without the final chunk, which clients report.
fn raw(reply: Reply, format: Format) -> Response {
    let chunks = stream::try_unfold(reply, |mut reply| async {
        loop {
            match reply.next().await {
                Ok(ReplyEvent::Bytes(bytes)) => return Ok(Some((bytes, reply))),
                Ok(ReplyEvent::Done(summary)) if summary.has_run_away => {
                    return Err(after_a_flush(ran_away()).await);
                }
                Ok(ReplyEvent::Done(_)) => return Ok(None),
                Ok(ReplyEvent::Text(_) | ReplyEvent::FileStart(_) | ReplyEvent::FileEnd(_)) => {}
                Err(error) => return Err(after_a_flush(error).await),
            }
        }
    });
    (
        [(header::CONTENT_TYPE, format.media_type()), UNBUFFERED],
        Body::from_stream(chunks),
    )
        .into_response()
}

/// nginx would otherwise hold a stream back.
const UNBUFFERED: (header::HeaderName, &str) =
    (header::HeaderName::from_static("x-accel-buffering"), "no");

/// hyper drops what it has not yet written when a body fails.
async fn after_a_flush(error: ApiError) -> ApiError {
    tokio::task::yield_now().await;
    error
}

fn events(reply: Reply, format: Format, subtitler: Option<Subtitler>) -> Response {
    let events = stream::unfold(Some(reply), move |reply| async move {
        let mut reply = reply?;
        let (name, mut event, reply) = loop {
            match reply.next().await {
                Ok(ReplyEvent::Text(_) | ReplyEvent::FileStart(_) | ReplyEvent::FileEnd(_)) => {}
                Ok(ReplyEvent::Bytes(bytes)) => {
                    let event = json!({"audio": BASE64_STANDARD.encode(bytes), "response_format": format.name()});
                    break ("speech.audio.delta", event, Some(reply));
                }
                Ok(ReplyEvent::Done(summary)) => {
                    break (
                        "speech.audio.done",
                        with_summary(json!({}), &summary, subtitler),
                        None,
                    );
                }
                Err(error) => {
                    let mut event = error.body();
                    (event["error"]["partial_audio"], event["error"]["action"]) =
                        (true.into(), "discard".into());
                    break ("speech.audio.error", event, None);
                }
            }
        };
        event["type"] = name.into();
        Some((
            Ok::<_, ApiError>(format!("event: {name}\ndata: {event}\n\n")),
            reply,
        ))
    });
    event_stream(Body::from_stream(events))
}

pub fn event_stream(body: Body) -> Response {
    (
        [
            (header::CONTENT_TYPE, "text/event-stream"),
            (header::CACHE_CONTROL, "no-cache"),
            UNBUFFERED,
        ],
        body,
    )
        .into_response()
}

pub fn usage(
    Finish {
        input_tokens,
        output_tokens,
        ..
    }: Finish,
) -> Value {
    json!({
        "input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens,
        "input_token_details": {"text_tokens": input_tokens, "audio_tokens": 0},
    })
}

fn with_summary(mut fields: Value, summary: &Summary, subtitler: Option<Subtitler>) -> Value {
    let Summary {
        finish,
        cues,
        warnings,
        ..
    } = summary;
    if !warnings.is_empty() {
        fields["warnings"] = warnings.messages().into();
    }
    (fields["usage"], fields["finish_reason"]) = (usage(*finish), finish.reason.name().into());
    if let Some(subtitles) = subtitler {
        let segments = cues
            .iter()
            .map(|cue| json!({"start": cue.start.as_secs_f64(), "end": cue.end.as_secs_f64(), "text": cue.text}));
        (fields["subtitles"], fields["segments"]) = (subtitles(cues).into(), segments.collect());
    }
    fields
}
