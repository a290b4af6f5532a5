//! The routes that list, store, change and remove voices. Each reply has the fields of both
//! vLLM-Omni's shape and OpenAI's.

mod form;
mod list;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use descant_session::ModelKind;
use descant_session::voices::{StoredVoice, is_name_taken};
pub use list::list;
use plugin_api::Error;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::form::read_voice;
use crate::app::App;
use crate::body::{self, MAX_BODY_BYTES};
use crate::error::ApiError;
use crate::json::parse_object;
use crate::memory::Buffer;
use crate::models::find_model;

/// The voice's name in a route's path.
type NameInPath = Result<Path<String>, PathRejection>;

/// `POST /v1/audio/voices`: stores the voice in a multipart form.
pub async fn add(State(app): State<Arc<App>>, request: Request) -> Result<Json<Value>, ApiError> {
    let (voice, _charge) = read_voice(&app, request).await?;
    let engine = app.engine()?;
    let add = {
        let engine = engine.clone();
        move |_: &Arc<App>| engine.add_voice(voice).map_err(storing_error)
    };
    let (mut stored, warning) = app.run_blocking(add).await?;
    let mut warnings = Vec::from_iter(warning);
    if engine.needs_transcripts() || stored.recording_transcript.is_some() {
        // The voice is stored by now, and can be cloned with no transcript.
        let transcription = timeout(
            app.settings.reply_timeout,
            engine.transcribe_voice(&mut stored),
        );
        match transcription.await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warnings.push(format!("the clip is not transcribed: {error}")),
            Err(_) => warnings.push("the clip is not transcribed: it took too long".into()),
        }
    }
    if stored.recording_transcript.is_some() && stored.transcript.is_none() {
        warnings.push("the transcript is of more than the clip; give the clip's own words".into());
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
    if !warnings.is_empty() {
        reply["warning"] = warnings.join("; ").into();
    }
    Ok(Json(reply))
}

fn storing_error(error: Error) -> ApiError {
    if !is_name_taken(&error) {
        return error.into();
    }
    let mut refusal = ApiError::from(error).with_code("voice_exists");
    refusal.status = StatusCode::CONFLICT;
    refusal
}

/// `POST /v1/audio/clips`: says what a model would clone from the recording in a multipart form.
pub async fn preview_clip(
    State(app): State<Arc<App>>,
    Query(query): Query<HashMap<String, String>>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let (voice, _charge) = read_voice(&app, request).await?;
    let file = voice
        .clip
        .ok_or_else(|| Error::invalid("audio_sample", "is missing"))?;
    let engine = app.engine()?;
    let name = query.get("model").map(String::as_str);
    let first_cloner = engine
        .models()
        .iter()
        .find(|model| model.offer().cloning.is_some());
    let model = match first_cloner {
        Some(cloner) if engine.may_choose_model(name) => cloner,
        _ => find_model(&engine, name, ModelKind::Speech)?,
    };
    let preview = timeout(
        app.settings.reply_timeout,
        engine.preview_clip(model, file, voice.wanted),
    );
    let preview = preview.await.map_err(|_| app.reply_timed_out())??;
    Ok(Json(json!({
        "ref_start": preview.excerpt.start,
        "ref_end": preview.excerpt.end,
        "duration": preview.recording_seconds,
        "warning": preview.report,
        "heard_text": preview.heard,
    })))
}

/// `GET /v1/audio/voices/{name}/audio`: the recording of a stored voice, as it was uploaded.
pub async fn recording(
    State(app): State<Arc<App>>,
    name: NameInPath,
) -> Result<Response, ApiError> {
    let name = read_name(name)?;
    let read = move |app: &Arc<App>| {
        let found = app.engine()?.voice_store().get(&name)?;
        let (voice, clip) = found.ok_or_else(|| no_such_voice(&name))?;
        let Some(media_type) = voice.media_type else {
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "that voice is an embedding, and has no recording",
            ));
        };
        let mut buffer = Buffer::new(app);
        buffer.extend(&clip)?;
        Ok(([(header::CONTENT_TYPE, media_type)], buffer.into_body()).into_response())
    };
    app.run_blocking(read).await
}

/// `PATCH /v1/audio/voices/{name}`: corrects the transcript of a stored voice.
pub async fn correct(
    State(app): State<Arc<App>>,
    name: NameInPath,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let name = read_name(name)?;
    let body = body::read(&app, body, MAX_BODY_BYTES).await?;
    let correct = move |app: &Arc<App>| {
        let (mut fields, _charge) = parse_object(body)?;
        let Some(Value::String(transcript)) = fields.remove("ref_text") else {
            return Err(Error::invalid("ref_text", "must be the clip's words, as a string").into());
        };
        let corrected = app.engine()?.set_voice_transcript(&name, transcript)?;
        corrected.ok_or_else(|| no_such_voice(&name))
    };
    let voice = app.run_blocking(correct).await?;
    Ok(Json(
        json!({"success": true, "voice": stored_voice_json(&voice)}),
    ))
}

/// `DELETE /v1/audio/voices/{name}`: removes a stored voice.
pub async fn remove(
    State(app): State<Arc<App>>,
    name: NameInPath,
) -> Result<Json<Value>, ApiError> {
    let name = read_name(name)?;
    let remove = {
        let name = name.clone();
        move |app: &Arc<App>| Ok(app.engine()?.voice_store().remove(&name)?)
    };
    let existed = app.run_blocking(remove).await?;
    if !existed {
        return Err(no_such_voice(&name));
    }
    Ok(Json(json!({
        "success": true,
        "message": format!("the voice \"{name}\" is deleted"),
        "id": name,
        "object": "audio.voice.deleted",
        "deleted": true,
    })))
}

fn read_name(name: NameInPath) -> Result<String, Error> {
    let Path(name) = name.map_err(|_| Error::invalid("name", "is not UTF-8"))?;
    Ok(name)
}

fn no_such_voice(name: &str) -> ApiError {
    let message = format!("there is no stored voice \"{name:.60}\"");
    ApiError::new(StatusCode::NOT_FOUND, message)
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
    if let Some(excerpt) = voice.excerpt {
        fields["ref_start"] = excerpt.start.into();
        fields["ref_end"] = excerpt.end.into();
    }
    if let Some(description) = &voice.description {
        fields["speaker_description"] = description.as_str().into();
    }
    fields
}
