//! `GET /v1/audio/voices`, in both vLLM-Omni's shape and OpenAI's.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use descant_config::VoiceList;
use descant_session::{ListedVoice, Model, ModelKind};
use serde_json::{Value, json};

use super::stored_voice_json;
use crate::app::App;
use crate::error::ApiError;
use crate::middleware::Unauthenticated;
use crate::models::find_model;

/// Lists the voices of the model that the query names, or else those of all the models.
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
    let stored = engine.voice_store().list()?;
    let mut models: Vec<&Model> = engine.speech_models().map(Arc::as_ref).collect();
    let listed = if engine.may_choose_model(model_name) && !models.is_empty() {
        engine.all_voices(&stored)
    } else {
        let model = find_model(&engine, model_name, ModelKind::Speech)?;
        models = vec![model];
        let own = |name| ListedVoice {
            id: String::from(name),
            model,
            name,
        };
        model.voices(&stored).into_iter().map(own).collect()
    };

    let details: Vec<Value> = listed.iter().map(voice_json).collect();
    let voices = match app.settings.voice_list {
        VoiceList::Names => listed.iter().map(|voice| voice.id.as_str()).collect(),
        VoiceList::Objects => json!(details),
    };
    let mut languages = Vec::new();
    for language in models.iter().flat_map(|model| &model.offer().languages) {
        if !languages.contains(&language) {
            languages.push(language);
        }
    }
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
        "languages": languages,
        "can_clone": models.iter().any(|model| model.offer().cloning.is_some()),
    }))
}

fn voice_json(voice: &ListedVoice) -> Value {
    let details = voice.model.voice_details(voice.name);
    json!({
        "id": voice.id,
        "name": voice.id,
        "model": voice.model.name,
        "languages": details.languages,
        "sample_rate": details.sample_rate,
    })
}
