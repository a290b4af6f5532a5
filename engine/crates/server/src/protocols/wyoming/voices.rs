//! How Wyoming names voices. Home Assistant reads only the first program that a server describes,
//! so all models share one, and a voice of a model other than the default is `MODEL/VOICE`.

use descant_audio::Format;
use descant_session::voices::SPEAKER_MARK;
use descant_session::{ModelKind, Request};
use serde_json::Value;

use crate::app::App;
use crate::error::ApiError;
use crate::json::object_of;
use crate::models::find_model;
use crate::speech::request::{encoding_of, read_speech_fields};

/// A request, with no text yet, for PCM at the model's own rate in the `voice` of a client's frame.
pub fn speech_request(app: &App, voice: &Value) -> Result<Request, ApiError> {
    let full_name = voice["name"].as_str().or(voice.as_str()).unwrap_or("");
    // A voice's own name has no slash.
    let (model_name, name) = match full_name.rsplit_once('/') {
        Some((model_name, name)) => (Some(model_name), name),
        None => (None, full_name),
    };
    let voice_name = match voice["speaker"].as_str() {
        Some(speaker) if is_separate_voice(app, model_name, name) => {
            format!("{name}{SPEAKER_MARK}{speaker}")
        }
        Some(speaker) => speaker.to_owned(),
        None => name.to_owned(),
    };
    let fields = object_of([
        ("model", model_name.into()),
        ("voice", voice_name.into()),
        ("language", voice["language"].clone()),
    ]);
    let mut request = read_speech_fields(fields, Format::Pcm)?;
    encoding_of(&mut request).sample_rate = None;
    request.is_streamed = true;
    Ok(request)
}

fn is_separate_voice(app: &App, model_name: Option<&str>, name: &str) -> bool {
    let Ok(engine) = app.engine() else {
        return false;
    };
    if model_name.is_none() {
        return engine
            .speech_models()
            .any(|model| model.has_separate_voice(name));
    }
    find_model(&engine, model_name, ModelKind::Speech)
        .is_ok_and(|model| model.has_separate_voice(name))
}
