//! `POST /v1/audio/speech`. When a client leaves, its handler or its body is dropped, and with it the reply, which
//! cancels the request.

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use descant_media::wav::{Format, pcm16};
use descant_runtime::{Event, Model, Reply};
use futures_util::{StreamExt, stream};
use plugin_api::Error;

use crate::error::{ApiError, find_model};
use crate::wire::SpeechBody;
use crate::{EngineSlot, MAX_BODY_BYTES};

pub async fn speech(State(engine): State<EngineSlot>, body: Body) -> Result<Response, ApiError> {
    let body = read_body(&engine, body).await?;
    let (reply, format, rate, incremental) = engine
        .blocking(move |engine| {
            let SpeechBody { model, format, sample_rate, speech } = SpeechBody::parse(&body)?;
            let model = find_model(engine, model.as_deref(), engine.default_model(false))?;
            if model.offer().chat.is_some() {
                return Err(model.only_chats().into());
            }
            let (rate, incremental) = (model.offer().sample_rate, speech.incremental);
            if sample_rate.is_some_and(|asked| asked != i64::from(rate)) {
                return Err(Error::invalid("sample_rate", format!("must be {rate}, the model's own")).into());
            }
            Ok((model.speak(speech)?, format, rate, incremental))
        })
        .await?;
    let warning = AppendHeaders(reply.warning.clone().map(|warning| ("x-warning", warning)));
    let response = if incremental { streamed(reply, format, rate).await? } else { whole(reply, format, rate).await? };
    Ok(([(header::CONTENT_TYPE, format.media_type())], [("x-sample-rate", rate)], warning, response).into_response())
}

/// There is room for a file, in base64, only if some model can use one.
pub async fn read_body(slot: &EngineSlot, body: Body) -> Result<Vec<u8>, ApiError> {
    let limit = slot.get().map(|engine| {
        let takes_files = |model: &Model| model.offer().cloning.is_some() || model.offer().chat.is_some();
        let has_room = engine.models().iter().any(|model| takes_files(model) || model.takes_codes());
        if has_room { (engine.voices.policy.max_bytes / 3).saturating_mul(4) } else { 0 }.saturating_add(MAX_BODY_BYTES)
    })?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend(
            chunk.map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is cut short: {error}")))?,
        );
        if bytes.len() > limit {
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body exceeds {limit} bytes")));
        }
    }
    Ok(bytes)
}

async fn whole(mut reply: Reply, format: Format, rate: u32) -> Result<Response, Error> {
    let mut pcm = Vec::new();
    loop {
        match reply.next().await? {
            Event::Audio(samples) => pcm.extend(pcm16(&samples)),
            Event::Text(_) => {}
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
            Event::Text(_) | Event::Done(_) => None,
        })
    });
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)).into_response())
}
