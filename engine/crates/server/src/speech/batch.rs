//! `POST /v1/audio/speech/batch`: several texts with shared fields. Each text succeeds or fails by
//! itself.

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

use super::request::{SpeechRequest, SubtitleWriter};
use super::summary::with_summary;
use crate::app::App;
use crate::audio_json::AudioJson;
use crate::body::read_json;
use crate::error::ApiError;
use crate::id::random_id;
use crate::json::{Object, flatten, parse_object, without_nulls};
use crate::memory::{Account, Buffer, Charge};
use crate::models::find_model;
use crate::reply::{Reply, WholeReply, check_length};

const MAX_ITEMS: usize = 32;

struct Batch {
    /// The fields that apply to each item that does not set them itself.
    shared_fields: Object,
    items: Vec<Object>,
    /// How many items are spoken at once.
    concurrency: usize,
    charge: Charge,
}

struct SpokenItem {
    reply: WholeReply,
    format: Format,
    subtitle_writer: Option<SubtitleWriter>,
}

type Outcome = Result<SpokenItem, ApiError>;

/// Speaks every item, and answers with all the results in the items' order.
pub async fn batch(State(app): State<Arc<App>>, body: Body) -> Result<Response, ApiError> {
    let body = read_json(&app, body).await?;
    let batch = app.run_blocking(|app| read_batch(app, body)).await?;
    let account = batch.charge.account();
    let outcomes: Vec<Outcome> = stream::iter(batch.items)
        .map(|item| speak(&app, account, &batch.shared_fields, item))
        .buffered(batch.concurrency)
        .collect()
        .await;
    // If the server had room for no item, the client should retry the whole batch.
    if outcomes.iter().all(is_unavailable)
        && let Some(Err(error)) = outcomes.first()
    {
        return Err(error.clone());
    }

    let total = outcomes.len();
    let succeeded = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let mut fields = json!({
        "id": random_id("speech-batch-"),
        "total": total,
        "succeeded": succeeded,
        "failed": total - succeeded,
    });
    let mut audio_json = AudioJson::new();
    let mut results = Vec::new();
    for (index, outcome) in outcomes.into_iter().enumerate() {
        results.push(result_json(index, outcome, &mut audio_json));
    }
    fields["results"] = results.into();
    audio_json.into_response(&fields, account.buffer())
}

fn is_unavailable(outcome: &Outcome) -> bool {
    matches!(outcome, Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE)
}

fn read_batch(app: &App, body: Buffer) -> Result<Batch, ApiError> {
    let body_bytes = body.bytes.len();
    let (mut fields, mut charge) = parse_object(body)?;
    let items = read_items(app, fields.remove("items").unwrap_or_default())?;
    let engine = app.engine()?;
    let model_name = fields.get("model").and_then(Value::as_str);
    let model = find_model(&engine, model_name, ModelKind::Speech)?;
    // With real-time admission a batch counts as one stream, like any other request.
    let concurrency = if model.max_streams().is_some() {
        1
    } else {
        items.len()
    };
    // Each running item has its own copy of a shared clip.
    charge.grow(body_bytes * concurrency)?;
    Ok(Batch {
        shared_fields: flatten(fields)?,
        items,
        concurrency,
        charge,
    })
}

fn read_items(app: &App, items: Value) -> Result<Vec<Object>, Error> {
    let items: Vec<Object> = serde_json::from_value(items).unwrap_or_default();
    if !(1..=MAX_ITEMS).contains(&items.len()) {
        let problem = format!("must list 1 to {MAX_ITEMS} objects, each with an `input`");
        return Err(Error::invalid("items", problem));
    }
    let texts = items.iter().filter_map(|item| item.get("input")?.as_str());
    let characters = texts.map(|text| text.chars().count()).sum();
    check_length(app, characters).map_err(|error| error.within("all items together"))?;
    Ok(items)
}

async fn speak(app: &Arc<App>, account: &Account, shared_fields: &Object, item: Object) -> Outcome {
    let mut fields = shared_fields.clone();
    fields.extend(flatten(without_nulls(item))?);
    fields.remove("stream_format");
    fields.insert("stream".into(), false.into());
    let speech = SpeechRequest::read(fields)?;
    let reply = Reply::start(app, account.clone(), speech.request);
    Ok(SpokenItem {
        reply: reply.collect().await?,
        format: speech.format,
        subtitle_writer: speech.subtitle_writer,
    })
}

fn result_json(index: usize, outcome: Outcome, audio_json: &mut AudioJson) -> Value {
    match outcome {
        Ok(item) => {
            let fields = json!({
                "index": index,
                "status": "success",
                "audio_data": audio_json.add(item.reply.file),
                "media_type": item.format.media_type(),
                "error": null,
            });
            with_summary(fields, &item.reply.summary, item.subtitle_writer)
        }
        Err(error) => json!({
            "index": index,
            "status": "error",
            "audio_data": null,
            "media_type": null,
            "error": error.message,
            "usage": null,
        }),
    }
}
