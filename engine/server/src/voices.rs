//! `/v1/audio/voices`. One body carries vLLM-Omni's shape and OpenAI's.

use std::collections::HashMap;

use axum::Json;
use axum::extract::multipart::{Field, MultipartError, MultipartRejection};
use axum::extract::rejection::PathRejection;
use axum::extract::{Multipart, Path, Query, State};
use axum::http::StatusCode;
use descant_runtime::Engine;
use descant_runtime::voices::{About, NewVoice};
use plugin_api::Error;
use serde_json::{Value, json};

use crate::error::{ApiError, find_model};
use crate::{EngineSlot, MAX_BODY_BYTES};

fn described(about: &About) -> Value {
    let is_direct = !about.embedding.is_empty();
    let mut voice = json!({
        "id": about.name, "name": about.name, "consent": about.consent.as_deref().unwrap_or(""),
        "created_at": about.created_at, "file_size": about.clip_bytes, "mime_type": about.media_type,
        "embedding_source": if is_direct { "direct" } else { "audio" },
        "embedding_dim": is_direct.then_some(about.embedding.len()),
    });
    for (key, text) in [("ref_text", &about.transcript), ("speaker_description", &about.description)] {
        text.iter().for_each(|text| voice[key] = text.as_str().into());
    }
    voice
}

pub async fn list(
    State(engine): State<EngineSlot>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, ApiError> {
    let list = move |engine: &Engine| {
        let model = find_model(engine, query.get("model").map(String::as_str), &engine.models()[0])?;
        let stored = engine.voices.store.list()?;
        let (names, uploaded) = (model.voices(&stored), Vec::from_iter(stored.iter().map(described)));
        Ok(Json(json!({"voices": names, "uploaded_voices": uploaded, "languages": model.offer().languages})))
    };
    engine.blocking(list).await
}

pub async fn add(
    State(engine): State<EngineSlot>,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Json<Value>, ApiError> {
    let not_a_form = |_| {
        ApiError::new(StatusCode::BAD_REQUEST, "the body must be multipart/form-data, with `name` and `audio_sample`")
    };
    let (form, max_bytes) = (form.map_err(not_a_form)?, engine.get()?.voices.policy.max_bytes);
    let voice = read_form(form, max_bytes).await?;
    let (about, warning) = engine.blocking(|engine| Ok(engine.voices.add(voice, engine.models())?)).await?;
    let mut body = json!({
        "success": true, "voice": described(&about),
        "id": about.name, "object": "audio.voice", "name": about.name, "type": "audio_sample",
        "created_at": about.created_at,
    });
    warning.into_iter().for_each(|warning| body["warning"] = warning.into());
    Ok(Json(body))
}

pub async fn remove(
    State(engine): State<EngineSlot>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let Path(name) = name.map_err(|_| Error::invalid("name", "is not UTF-8"))?;
    let doomed = name.clone();
    if !engine.blocking(move |engine| Ok(engine.voices.store.remove(&doomed)?)).await? {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("there is no stored voice \"{name:.60}\"")));
    }
    let message = format!("the voice \"{name}\" is deleted");
    Ok(Json(json!({"success": true, "message": message, "id": name, "object": "audio.voice.deleted", "deleted": true})))
}

fn malformed(error: MultipartError) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("the form is malformed or cut short: {}", error.body_text()))
}

async fn read_form(mut form: Multipart, max_clip_bytes: usize) -> Result<NewVoice, ApiError> {
    let mut voice = NewVoice::default();
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        let name = part.name().unwrap_or("").to_owned();
        if name == "audio_sample" {
            // A browser sends a file input that was left empty, with no file name.
            let is_unused = part.file_name().is_none_or(str::is_empty);
            voice.clip =
                Some(read_part(part, &name, max_clip_bytes).await?).filter(|clip| !(clip.is_empty() && is_unused));
            continue;
        }
        let bytes = read_part(part, &name, MAX_BODY_BYTES).await?;
        let text = || {
            descant_media::text::decode(&bytes).map_err(|error| Error::invalid(&name, format!("is not text: {error}")))
        };
        match &*name {
            "name" => voice.name = text()?,
            "consent" => voice.consent = Some(text()?),
            // Read from a file, it ends with a line break that nobody speaks.
            "ref_text" => voice.transcript = Some(text()?.trim().into()),
            "speaker_description" => voice.description = Some(text()?),
            "speaker_embedding" if !bytes.is_empty() => {
                let numbers =
                    serde_json::from_str(&text()?).map_err(|_| Error::invalid(&name, "must be a JSON list of numbers"));
                voice.embedding = Some(numbers?);
            }
            _ => {}
        }
    }
    Ok(voice)
}

async fn read_part(mut part: Field<'_>, name: &str, max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = part.chunk().await.map_err(malformed)? {
        bytes.extend(chunk);
        if bytes.len() > max_bytes {
            return Err(Error::invalid(
                &format!("{name:.60}"),
                format!("is larger than the limit of {max_bytes} bytes"),
            )
            .into());
        }
    }
    Ok(bytes)
}
