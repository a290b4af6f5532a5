//! The answer to `describe`. Home Assistant reads only the first program of each kind that a server
//! describes, so all speech models share one program, and so do all recognisers.

use descant_session::{Engine, Model, ModelKind};
use serde_json::{Value, json};

use crate::app::App;
use crate::error::ApiError;
use crate::wyoming_frames::Frame;

/// Lists the voices and the recognisers. This reads the voice store, so it blocks.
pub fn describe(app: &App) -> Result<Frame, ApiError> {
    let engine = app.engine()?;
    let programs = json!({
        "tts": speech_program(&engine)?.as_slice(),
        "asr": recogniser_program(&engine).as_slice(),
    });
    Ok(Frame::new("info", programs))
}

fn speech_program(engine: &Engine) -> Result<Option<Value>, ApiError> {
    let stored = engine.voice_store().list()?;
    let default_model = engine.default_model(ModelKind::Speech);
    let mut voices = Vec::new();
    for model in engine.models().iter().filter(|model| model.reads_text()) {
        for name in model.voices(&stored) {
            voices.push(voice_json(model, name, model.name == default_model.name));
        }
    }
    if voices.is_empty() {
        return Ok(None);
    }
    let mut program = program_json();
    program["voices"] = voices.into();
    program["supports_synthesize_streaming"] = true.into();
    Ok(Some(program))
}

fn recogniser_program(engine: &Engine) -> Option<Value> {
    let mut models = Vec::new();
    for model in engine.models().iter().filter(|model| model.transcribes()) {
        let mut fields = artifact_json(&model.name, &model.name);
        fields["languages"] = json!(model.offer().languages);
        models.push(fields);
    }
    if models.is_empty() {
        return None;
    }
    let mut program = program_json();
    program["models"] = models.into();
    Some(program)
}

fn program_json() -> Value {
    let mut program = artifact_json("Descant", "Descant");
    program["version"] = env!("CARGO_PKG_VERSION").into();
    program
}

fn voice_json(model: &Model, name: &str, is_default_model: bool) -> Value {
    let full_name = if is_default_model {
        name.to_owned()
    } else {
        format!("{}/{name}", model.name)
    };
    let details = model.voice_details(name);
    let mut voice = artifact_json(&full_name, &model.name);
    // Home Assistant offers a voice only for the languages that the voice lists.
    voice["languages"] = if details.languages.is_empty() {
        json!(["en"])
    } else {
        json!(details.languages)
    };
    voice["sample_rate"] = details.sample_rate.into();
    voice
}

/// The fields that Wyoming requires of every program, voice and model.
fn artifact_json(name: &str, maker: &str) -> Value {
    json!({
        "name": name,
        "description": name,
        "attribution": {"name": maker, "url": ""},
        "installed": true,
        "version": null,
    })
}
