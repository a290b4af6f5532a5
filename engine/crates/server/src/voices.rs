//! `/v1/audio/voices`, which lists, adds and removes voices. Each reply has the fields of both
//! vLLM-Omni's shape and OpenAI's.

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
use tokio::time::timeout;

use crate::app::App;
use crate::body::{self, MAX_BODY_BYTES};
use crate::error::ApiError;
use crate::memory::Buffer;
use crate::middleware::Unauthenticated;
use crate::models::find_model;

/// `GET`: the voices of the model that the query names, or of the default one.
pub async fn list(
    State(app): State<Arc<App>>,
    unauthenticated: Option<Extension<Unauthenticated>>,
    Query(mut query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, ApiError> {
    let model_name = query.remove("model");
    let is_authenticated = unauthenticated.is_none();
    let list = move |app: &Arc<App>| voice_list(app, model_name.as_deref(), is_authenticated);
    Ok(Json(app.run_blocking(list).await?))
}

fn voice_list(
    app: &App,
    model_name: Option<&str>,
    is_authenticated: bool,
) -> Result<Value, ApiError> {
    let engine = app.engine()?;
    let model = find_model(&engine, model_name, ModelKind::Speech)?;
    let stored = engine.voice_store().list()?;
    let names = model.voices(&stored);
    let mut details = Vec::new();
    for name in &names {
        let VoiceDetails {
            languages,
            sample_rate,
        } = model.voice_details(name);
        details.push(json!({
            "id": name,
            "name": name,
            "languages": languages,
            "sample_rate": sample_rate,
        }));
    }
    let voices = match app.settings.voice_list {
        VoiceList::Names => json!(names),
        VoiceList::Objects => json!(details),
    };
    // A public list gives the voices' names, but not their transcripts or consent.
    let uploaded = if is_authenticated {
        stored.iter().map(stored_voice_json).collect()
    } else {
        Vec::new()
    };
    Ok(json!({
        "voices": voices,
        "voice_details": details,
        "uploaded_voices": uploaded,
        "languages": model.offer().languages,
        "can_clone": model.offer().cloning.is_some(),
    }))
}

/// `POST`: stores the voice in a multipart form.
pub async fn add(State(app): State<Arc<App>>, request: Request) -> Result<Json<Value>, ApiError> {
    let (head, body) = request.into_parts();
    let max_clip_bytes = app.settings.max_media_bytes;
    let max_form_bytes = max_clip_bytes.saturating_add(2 * MAX_BODY_BYTES);
    let Buffer {
        bytes,
        charge: _charge,
    } = body::read(&app, body, max_form_bytes).await?;
    let request = Request::from_parts(head, bytes.into());
    let Ok(form) = Multipart::from_request(request, &()).await else {
        let message = "the body must be multipart/form-data, with `name` and `audio_sample`";
        return Err(ApiError::bad_request(message));
    };
    let voice = read_form(form, max_clip_bytes).await?;
    let engine = app.engine()?;
    let add = {
        let engine = engine.clone();
        move |_: &Arc<App>| Ok(engine.add_voice(voice)?)
    };
    let (mut stored, mut warning) = app.run_blocking(add).await?;
    if engine.needs_transcripts() {
        // The voice is stored by now, and can be cloned with no transcript.
        let transcription = timeout(
            app.settings.reply_timeout,
            engine.transcribe_voice(&mut stored),
        );
        match transcription.await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warning = Some(format!("the clip is not transcribed: {error}")),
            Err(_) => warning = Some("the clip is not transcribed: it took too long".into()),
        }
    }
    let mut reply = json!({
        "success": true,
        "voice": stored_voice_json(&stored),
        "id": stored.name,
        "object": "audio.voice",
        "name": stored.name,
        "type": "audio_sample",
        "created_at": stored.created_at,
    });
    if let Some(warning) = warning {
        reply["warning"] = warning.into();
    }
    Ok(Json(reply))
}

/// `DELETE`: removes a stored voice.
pub async fn remove(
    State(app): State<Arc<App>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, ApiError> {
    let Path(name) = name.map_err(|_| Error::invalid("name", "is not UTF-8"))?;
    let remove = {
        let name = name.clone();
        move |app: &Arc<App>| Ok(app.engine()?.voice_store().remove(&name)?)
    };
    let existed = app.run_blocking(remove).await?;
    if !existed {
        let message = format!("there is no stored voice \"{name:.60}\"");
        return Err(ApiError::new(StatusCode::NOT_FOUND, message));
    }
    Ok(Json(json!({
        "success": true,
        "message": format!("the voice \"{name}\" is deleted"),
        "id": name,
        "object": "audio.voice.deleted",
        "deleted": true,
    })))
}

fn stored_voice_json(voice: &StoredVoice) -> Value {
    let has_embedding = !voice.embedding.is_empty();
    let mut fields = json!({
        "id": voice.name,
        "name": voice.name,
        "consent": voice.consent.as_deref().unwrap_or(""),
        "created_at": voice.created_at,
        "file_size": voice.clip_bytes,
        "mime_type": voice.media_type,
        "embedding_source": if has_embedding { "direct" } else { "audio" },
        "embedding_dim": has_embedding.then_some(voice.embedding.len()),
    });
    if let Some(transcript) = &voice.transcript {
        fields["ref_text"] = transcript.as_str().into();
    }
    if let Some(heard) = &voice.heard_transcript {
        fields["heard_text"] = heard.as_str().into();
    }
    if let Some(description) = &voice.description {
        fields["speaker_description"] = description.as_str().into();
    }
    fields
}

fn malformed(error: MultipartError) -> ApiError {
    ApiError::bad_request(format!(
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
            let has_file_name = part.file_name().is_some_and(|name| !name.is_empty());
            let clip = read_part(part, &name, max_clip_bytes).await?;
            voice.clip = (has_file_name || !clip.is_empty()).then_some(clip);
            continue;
        }
        let bytes = read_part(part, &name, MAX_BODY_BYTES).await?;
        // People send text parts from files, so any text file's encoding is accepted.
        let text = || {
            descant_text::file::decode(&bytes)
                .map_err(|error| Error::invalid(&name, format!("is not text: {error}")))
        };
        match &*name {
            "name" => voice.name = text()?,
            "consent" => voice.consent = Some(text()?),
            // A transcript that comes from a file ends with a line break that nobody speaks.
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
            let problem = format!("is larger than the limit of {max_bytes} bytes");
            return Err(Error::invalid(&format!("{name:.60}"), problem).into());
        }
    }
    Ok(bytes)
}
