//! `/v1/audio/voices`. One body carries vLLM-Omni's shape and OpenAI's.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::multipart::{Field, MultipartError};
use axum::extract::rejection::PathRejection;
use axum::extract::{FromRequest, Multipart, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use descant_config::VoiceList;
use descant_session::voices::{NewVoice, StoredVoice};
use descant_session::{ModelKind, VoiceDetails};
use plugin_api::Error;
use serde_json::{Value, json};

use crate::app::App;
use crate::body::{self, MAX_BODY_BYTES};
use crate::error::{ApiError, find_model};
use crate::gate::Keyless;

fn described(about: &StoredVoice) -> Value {
    let is_direct = !about.embedding.is_empty();
    let mut voice = json!({
        "id": about.name, "name": about.name, "consent": about.consent.as_deref().unwrap_or(""),
        "created_at": about.created_at, "file_size": about.clip_bytes, "mime_type": about.media_type,
        "embedding_source": if is_direct { "direct" } else { "audio" },
        "embedding_dim": is_direct.then_some(about.embedding.len()),
    });
    for (key, text) in [
        ("ref_text", &about.transcript),
        ("speaker_description", &about.description),
    ] {
        text.iter()
            .for_each(|text| voice[key] = text.as_str().into());
    }
    voice
}

pub async fn list(
    State(app): State<Arc<App>>,
    keyless: Option<Extension<Keyless>>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, ApiError> {
    let list =
        move |app: &Arc<App>| {
            let engine = app.engine()?;
            let model = find_model(
                &engine,
                query.get("model").map(String::as_str),
                ModelKind::Speech,
            )?;
            let stored = engine.voice_store().list()?;
            let names = model.voices(&stored);
            let details = Vec::from_iter(names.iter().map(|name| {
            let VoiceDetails { languages, sample_rate } = model.voice_details(name);
            json!({"id": name, "name": name, "languages": languages, "sample_rate": sample_rate})
        }));
            let voices = match app.settings.voice_list {
                VoiceList::Names => json!(names),
                VoiceList::Objects => json!(details),
            };
            // Where the list is public, it gives the voices' names, and not their transcripts or consent.
            let uploaded =
                Vec::from_iter(stored.iter().filter(|_| keyless.is_none()).map(described));
            Ok(Json(json!({
                "voices": voices,
                "voice_details": details,
                "uploaded_voices": uploaded,
                "languages": model.offer().languages,
                "can_clone": model.offer().cloning.is_some(),
            })))
        };
    app.blocking(list).await
}

pub async fn add(State(app): State<Arc<App>>, request: Request) -> Result<Json<Value>, ApiError> {
    let ((head, body), max_bytes) = (request.into_parts(), app.settings.max_media_bytes);
    let body::Buffer {
        bytes,
        charge: _charge,
    } = body::read(&app, body, max_bytes.saturating_add(2 * MAX_BODY_BYTES)).await?;
    let form = Multipart::from_request(Request::from_parts(head, bytes.into()), &()).await;
    let form = form.map_err(|_| {
        ApiError::bad("the body must be multipart/form-data, with `name` and `audio_sample`")
    })?;
    let (voice, engine) = (read_form(form, max_bytes).await?, app.engine()?);
    let (about, warning) = app.blocking(move |_| Ok(engine.add_voice(voice)?)).await?;
    let mut body = json!({
        "success": true, "voice": described(&about),
        "id": about.name, "object": "audio.voice", "name": about.name, "type": "audio_sample",
        "created_at": about.created_at,
    });
    warning
        .into_iter()
        .for_each(|warning| body["warning"] = warning.into());
    Ok(Json(body))
}

pub async fn remove(
    State(app): State<Arc<App>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let Path(name) = name.map_err(|_| Error::invalid("name", "is not UTF-8"))?;
    let doomed = name.clone();
    if !app
        .blocking(move |app| Ok(app.engine()?.voice_store().remove(&doomed)?))
        .await?
    {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            format!("there is no stored voice \"{name:.60}\""),
        ));
    }
    let message = format!("the voice \"{name}\" is deleted");
    Ok(Json(
        json!({"success": true, "message": message, "id": name, "object": "audio.voice.deleted", "deleted": true}),
    ))
}

fn malformed(error: MultipartError) -> ApiError {
    ApiError::bad(format!(
        "the form is malformed or cut short: {}",
        error.body_text()
    ))
}

async fn read_form(mut form: Multipart, max_clip_bytes: usize) -> Result<NewVoice, ApiError> {
    let mut voice = NewVoice::default();
    while let Some(part) = form.next_field().await.map_err(malformed)? {
        let name = part.name().unwrap_or("").to_owned();
        if name == "audio_sample" {
            // A browser sends a file input that was left empty, with no file name.
            let is_unused = part.file_name().is_none_or(str::is_empty);
            voice.clip = Some(read_part(part, &name, max_clip_bytes).await?)
                .filter(|clip| !(clip.is_empty() && is_unused));
            continue;
        }
        let bytes = read_part(part, &name, MAX_BODY_BYTES).await?;
        let text = || {
            descant_text::file::decode(&bytes)
                .map_err(|error| Error::invalid(&name, format!("is not text: {error}")))
        };
        match &*name {
            "name" => voice.name = text()?,
            "consent" => voice.consent = Some(text()?),
            // Read from a file, it ends with a line break that nobody speaks.
            "ref_text" => voice.transcript = Some(text()?.trim().into()),
            "speaker_description" => voice.description = Some(text()?),
            "speaker_embedding" if !bytes.is_empty() => {
                let numbers = serde_json::from_str(&text()?)
                    .map_err(|_| Error::invalid(&name, "must be a JSON list of numbers"));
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
