//! What a session does, and with which models.

use descant_session::{Engine, Model, ModelKind, Recogniser, is_openai_model, no_recogniser_error};
use plugin_api::Error;
use serde_json::Value;

use crate::error::ApiError;
use crate::models::find_model;

/// A session with no chat model keeps about this many tokens of its items.
const CONTEXT_WITHOUT_CHAT: usize = 8192;

/// What a session does with its input.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// A response speaks the texts that it is given. The session takes no audio.
    ReadAloud,
    /// A response is a chat model's answer to the conversation.
    Converse,
    /// The session has no responses.
    Transcribe,
}

/// What a session needs to know of its models. It holds no model, so a reload can free them.
pub struct Role {
    pub task: Task,
    /// The deployed name of the session's model.
    pub model: String,
    /// The deployed name of the recogniser for the user's speech.
    pub recogniser: Option<String>,
    /// Set if the chat model takes the user's speech itself, and so needs no transcript.
    pub sound_tokens_a_second: Option<f64>,
    pub speaks: bool,
    pub calls_tools: bool,
    /// The size of the chat model's context, in tokens.
    pub context: usize,
}

impl Role {
    /// The role that a `session` object asks for.
    pub fn of(engine: &Engine, settings: &Value) -> Result<Self, ApiError> {
        let only_transcribes = settings["type"] == "transcription";
        let kind = if only_transcribes {
            ModelKind::Transcription
        } else {
            ModelKind::Conversation
        };
        let model = find_model(engine, settings["model"].as_str(), kind)?;
        let task = if only_transcribes || model.transcribes() {
            Task::Transcribe
        } else if model.chats() {
            Task::Converse
        } else {
            Task::ReadAloud
        };

        let transcription = &settings["audio"]["input"]["transcription"];
        let recogniser = match task {
            Task::ReadAloud => None,
            Task::Converse | Task::Transcribe => find_recogniser(engine, model, transcription)?,
        };
        if task == Task::Transcribe && recogniser.is_none() {
            return Err(no_recogniser_error("type").into());
        }
        let chat = model.offer().chat.as_ref();
        let chat = chat.filter(|_| task == Task::Converse);
        let sound = chat.and_then(|chat| chat.sound);
        let sound = sound.filter(|_| model.listener_name().is_none());
        Ok(Self {
            task,
            model: model.name.clone(),
            recogniser,
            sound_tokens_a_second: sound
                .map(|spec| f64::from(spec.sample_rate) / spec.samples_per_token.max(1) as f64),
            speaks: model.speaks(),
            calls_tools: model.calls_tools(),
            context: chat.map_or(CONTEXT_WITHOUT_CHAT, |chat| chat.context),
        })
    }

    /// Whether the chat model takes the user's speech itself.
    pub fn hears(&self) -> bool {
        self.sound_tokens_a_second.is_some()
    }

    /// Whether the session can do anything with audio.
    pub fn takes_audio(&self) -> bool {
        self.hears() || self.recogniser.is_some()
    }

    /// The error for audio in a session that does not [take it](Self::takes_audio).
    pub fn no_audio_error(&self) -> Error {
        if self.task != Task::ReadAloud {
            return no_recogniser_error("audio");
        }
        let problem = format!(
            "is of no use to {}, which only reads texts aloud; connect to a model that chats, or \
             with ?intent=transcription",
            self.model
        );
        Error::invalid("audio", problem)
    }
}

/// The recogniser that `transcription` names, or else the model's own, or else the deployment's.
fn find_recogniser(
    engine: &Engine,
    model: &Model,
    transcription: &Value,
) -> Result<Option<String>, ApiError> {
    if engine.recogniser().is_none() {
        return Ok(None);
    }
    let own = if model.transcribes() {
        Some(model.name.as_str())
    } else {
        model.listener_name()
    };
    let name = match transcription["model"].as_str() {
        Some(asked) if own.is_none() || !is_openai_model(asked) => Some(asked),
        _ => own,
    };
    let found = find_model(engine, name, ModelKind::Transcription)?;
    let Some(recogniser) = Recogniser::of(found) else {
        let problem = format!("is {}, which does not turn speech into text", found.name);
        return Err(Error::invalid("audio.input.transcription.model", problem).into());
    };
    if let Some(language) = transcription["language"].as_str()
        && !recogniser.knows_language(language)
    {
        let field = "audio.input.transcription.language";
        return Err(Error::not_one_of(field, language, &found.offer().languages).into());
    }
    Ok(Some(found.name.clone()))
}
