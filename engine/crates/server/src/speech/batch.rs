//! `POST /v1/audio/speech/batch`: several texts with shared fields. Each succeeds or fails by itself.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use descant_audio::Format;
use descant_session::ModelKind;
use futures_util::{StreamExt, stream};
use plugin_api::Error;
use serde_json::{Value, json};

use super::request::{SpeechRequest, Subtitler};
use super::with_summary;
use crate::app::{App, new_id};
use crate::audio_json::AudioJson;
use crate::body::{Account, Object, flatten, read_json, without_nulls};
use crate::error::{ApiError, find_model};
use crate::reply::{Reply, WholeReply, check_length};

const MOST_ITEMS: usize = 32;

type Outcome = Result<(WholeReply, Format, Option<Subtitler>), ApiError>;

pub async fn batch(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let parse = |app: &Arc<App>| {
        let size = body.bytes.len();
        let (mut shared, mut charge) = body.into_object()?;
        let items = read_items(app, shared.remove("items"))?;
        let engine = app.engine()?;
        let model = find_model(
            &engine,
            shared.get("model").and_then(Value::as_str),
            ModelKind::Speech,
        )?;
        // With real-time admission a batch takes one place, like any other request.
        let at_once = if model.max_streams().is_some() {
            1
        } else {
            items.len()
        };
        // Each item gets its own copy of a shared clip.
        charge.grow(size * at_once)?;
        Ok((flatten(shared)?, items, at_once, charge))
    };
    let (shared, items, at_once, charge) = app.blocking(parse).await?;
    let account = charge.account();
    let outcomes: Vec<_> = stream::iter(items)
        .map(|item| speak(&app, account, &shared, item))
        .buffered(at_once)
        .collect()
        .await;
    let is_refused = |outcome: &Outcome| {
        outcome
            .as_ref()
            .is_err_and(|error| error.status == StatusCode::SERVICE_UNAVAILABLE)
    };
    if let (true, Some(Err(error))) = (outcomes.iter().all(is_refused), outcomes.first()) {
        return Err(error.clone());
    }
    let total = outcomes.len();
    let succeeded = outcomes.iter().flatten().count();
    let mut reply = AudioJson::new();
    let mut fields = json!({"id": new_id("speech-batch-"), "total": total, "succeeded": succeeded, "failed": total - succeeded});
    fields["results"] = outcomes
        .into_iter()
        .enumerate()
        .map(|(index, outcome)| result(index, outcome, &mut reply))
        .collect();
    reply.into_response(&fields, account.buffer())
}

fn read_items(app: &App, items: Option<Value>) -> Result<Vec<Object>, Error> {
    let items = items.and_then(|items| serde_json::from_value::<Vec<Object>>(items).ok());
    let items = items.filter(|items| (1..=MOST_ITEMS).contains(&items.len()));
    let items = items.ok_or_else(|| {
        Error::invalid(
            "items",
            format!("must list 1 to {MOST_ITEMS} objects, each with an `input`"),
        )
    })?;
    let texts = items.iter().filter_map(|item| item.get("input")?.as_str());
    check_length(app, texts.map(|text| text.chars().count()).sum())
        .map_err(|error| error.within("all items together"))?;
    Ok(items)
}

async fn speak(app: &Arc<App>, account: &Account, shared: &Object, item: Object) -> Outcome {
    let mut fields = shared.clone();
    fields.extend(flatten(without_nulls(item))?);
    fields.remove("stream_format");
    fields.insert("stream".into(), false.into());
    let SpeechRequest {
        request,
        format,
        subtitler,
        ..
    } = SpeechRequest::read(fields)?;
    let reply = Reply::start(app, account.clone(), request)
        .collect()
        .await?;
    Ok((reply, format, subtitler))
}

fn result(index: usize, outcome: Outcome, reply: &mut AudioJson) -> Value {
    match outcome {
        Ok((WholeReply { file, summary, .. }, format, subtitler)) => {
            let audio = reply.add(file);
            let fields = json!({"index": index, "status": "success", "audio_data": audio, "media_type": format.media_type(), "error": null});
            with_summary(fields, &summary, subtitler)
        }
        Err(error) => json!({
            "index": index, "status": "error", "audio_data": null, "media_type": null, "error": error.message, "usage": null,
        }),
    }
}
