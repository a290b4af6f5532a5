//! `GET /v1/capabilities`: what each deployed model can do, and the fields that it takes. The page
//! makes its controls from this, so it needs to know no model.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use descant_session::{Engine, Model};
use plugin_api::Field;
use plugin_api::describe::{Cloning, FieldType};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;

/// Describes every model and pipeline.
pub async fn capabilities(State(app): State<Arc<App>>) -> Result<Json<Value>, ApiError> {
    let engine = app.engine()?;
    let models = engine
        .models()
        .iter()
        .map(|model| model_json(&engine, model));
    let recogniser = engine.recogniser();
    let abilities = recogniser
        .as_ref()
        .and_then(|it| it.model().offer().recogniser.as_ref());
    Ok(Json(json!({
        "models": Value::from_iter(models),
        "has_recogniser": recogniser.is_some(),
        "times_words": abilities.is_some_and(|abilities| abilities.times_words),
    })))
}

fn model_json(engine: &Engine, model: &Model) -> Value {
    let offer = model.offer();
    let fields = model.own_fields().into_iter().filter_map(|field| {
        let is_required = offer.required_fields.contains(&field.name);
        field_json(field, is_required)
    });
    let chat = offer.chat.as_ref().map(|chat| {
        let hears = chat.sound.is_some() || model.listener_name().is_some();
        json!({
            "takes_sound": hears,
            "takes_images": chat.images.is_some(),
            "takes_video": chat.video.is_some(),
            "converses": hears || engine.recogniser().is_some(),
        })
    });
    let transcription = offer.recogniser.as_ref().map(|recogniser| {
        json!({"translates": recogniser.translates, "times_words": recogniser.times_words})
    });
    json!({
        "id": model.name,
        "reads_text": model.reads_text(),
        "speaks": model.speaks(),
        "makes_sounds": offer.takes_blank_text,
        "designs_voices": offer.designs_voices,
        "text_hint": offer.text_hint,
        "languages": offer.languages,
        "fields": Value::from_iter(fields),
        "cloning": offer.cloning.as_ref().map(cloning_json),
        "chat": chat,
        "transcription": transcription,
    })
}

fn cloning_json(cloning: &Cloning) -> Value {
    json!({
        "min_seconds": cloning.min_seconds,
        "max_seconds": cloning.max_seconds,
        "max_speakers": if cloning.takes_dialogue { cloning.max_clips } else { 1 },
        "needs_voice": !cloning.is_optional && cloning.default_voice.is_none(),
        "needs_transcript": cloning.needs_transcript,
        "fields_without_transcript": cloning.transcript_is_optional_with,
        "fields_that_exclude_transcript": cloning.fields_that_exclude_transcript,
    })
}

/// `None` for a field that no control suits.
fn field_json(field: &Field, is_required: bool) -> Option<Value> {
    let mut described = match field.field_type {
        _ if field.control.is_hidden => return None,
        FieldType::Flag => json!({"type": "flag"}),
        FieldType::Integer { min, max } => json!({"type": "integer", "min": min, "max": max}),
        FieldType::Number { min, max } => json!({"type": "number", "min": min, "max": max}),
        FieldType::Text => json!({"type": "text"}),
        FieldType::Checkpoint | FieldType::Anything => return None,
    };
    described["name"] = field.name.as_str().into();
    described["label"] = json!(field.control.label);
    described["help"] = json!(field.control.help);
    described["is_required"] = is_required.into();
    Some(described)
}
