//! `POST /v1/audio/speech`. When a client leaves, its handler or its body is dropped, and with it the reply, which
//! cancels the request.

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use descant_media::wav::{Format, pcm16};
use descant_runtime::{Event, Reply};
use futures_util::{StreamExt, stream};
use plugin_api::Error;

use crate::error::{ApiError, find_model};
use crate::wire::SpeechBody;
use crate::{EngineSlot, MAX_BODY_BYTES};

pub async fn speech(
    State(engine): State<EngineSlot>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError::new(status, format!("the body exceeds {MAX_BODY_BYTES} bytes"))
        }
        status => ApiError::new(status, rejection.body_text()),
    })?;
    let SpeechBody { model, format, sample_rate, speech } = SpeechBody::parse(&body)?;
    let model = find_model(engine.get()?, model.as_deref())?;
    let rate = model.offer().sample_rate;
    if sample_rate.is_some_and(|asked| asked != i64::from(rate)) {
        return Err(Error::invalid("sample_rate", format!("must be {rate}, the model's own")).into());
    }
    let incremental = speech.incremental;
    let reply = model.speak(speech)?;
    let response = if incremental { streamed(reply, format, rate).await? } else { whole(reply, format, rate).await? };
    Ok(([(header::CONTENT_TYPE, format.media_type())], [("x-sample-rate", rate)], response).into_response())
}

async fn whole(mut reply: Reply, format: Format, rate: u32) -> Result<Response, Error> {
    let mut pcm = Vec::new();
    loop {
        match reply.next().await? {
            Event::Audio(samples) => pcm.extend(pcm16(&samples)),
            Event::Done(finish) => {
                return Ok(([("x-finish-reason", finish.reason.name())], format.file(rate, &pcm)).into_response());
            }
        }
    }
}

/// The status waits for the first audio, so that an early failure is a proper error. A later one cuts the connection
/// without the final chunk, which clients report.
async fn streamed(mut reply: Reply, format: Format, rate: u32) -> Result<Response, Error> {
    let mut first = format.preamble(rate, None);
    if let Event::Audio(samples) = reply.next().await? {
        first.extend(pcm16(&samples));
    }
    let rest = stream::try_unfold(reply, |mut reply| async {
        Ok::<_, Error>(match reply.next().await? {
            Event::Audio(samples) => Some((pcm16(&samples), reply)),
            Event::Done(_) => None,
        })
    });
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)).into_response())
}
