//! The state of one session, and what each of the client's messages does to it.
//!
//! This file has the session's settings. `audio`, `items` and `responses` each add the handlers of
//! one group of messages.

mod audio;
mod items;
mod responses;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use descant_session::request::Recording;
use plugin_api::Error;
use plugin_api::chat::Author;
use serde_json::{Value, json};

use self::responses::Underway;
use super::events::{Events, ServerEvent};
use super::history::{History, Truncation};
use super::input::AudioInput;
use super::role::{Role, Task};
use super::transcriptions::Transcriptions;
use super::{requests, settings};
use crate::app::App;
use crate::error::ApiError;
use crate::id::random_id;
use crate::memory::Account;
use crate::protocols::websocket::MAX_MESSAGE_BYTES;
use crate::reply;

const MESSAGE_TYPES: [&str; 10] = [
    "session.update",
    "input_audio_buffer.append",
    "input_audio_buffer.commit",
    "input_audio_buffer.clear",
    "conversation.item.create",
    "conversation.item.retrieve",
    "conversation.item.truncate",
    "conversation.item.delete",
    "response.create",
    "response.cancel",
];

pub struct Connection {
    app: Arc<App>,
    /// The protocol's `session` object.
    settings: Value,
    role: Role,
    truncation: Option<Truncation>,
    input: AudioInput,
    transcriptions: Transcriptions,
    /// Empty in a session that reads aloud.
    history: History,
    /// In a session that reads aloud: the text of the items that no response has spoken yet.
    unspoken: String,
    /// The response that was served longest ago is first.
    responses: VecDeque<Underway>,
    /// Turn detection has ended a turn that no response has been created for yet.
    owes_response: bool,
    events: Events,
}

impl Connection {
    /// A new session, whose first event is ready to be sent.
    pub fn open(
        app: &Arc<App>,
        model_name: Option<&str>,
        only_transcribes: bool,
    ) -> Result<Self, ApiError> {
        let mut settings = settings::defaults(&random_id("sess_"));
        settings["model"] = model_name.into();
        if only_transcribes {
            settings["type"] = "transcription".into();
        }
        let role = Role::of(&*app.engine()?, &settings)?;
        settings["model"] = model_name.unwrap_or(&role.model).into();
        if role.task != Task::ReadAloud {
            settings::add_defaults_of(&role, &mut settings);
        }
        let input = AudioInput::new(app, settings::settle_input(&mut settings)?);
        let mut events = Events::default();
        events.push("session.created", json!({"session": settings}));
        Ok(Self {
            app: app.clone(),
            truncation: Truncation::read(&settings, role.context)?,
            settings,
            role,
            input,
            transcriptions: Transcriptions::new(app),
            history: History::new(Account::new(app).charge()),
            unspoken: String::new(),
            responses: VecDeque::new(),
            owes_response: false,
            events,
        })
    }

    /// The events that have not been sent.
    pub fn take_events(&mut self) -> Vec<ServerEvent> {
        self.events.take()
    }

    /// Tells the client of an error. `client_event_id` is that of the message that caused it.
    pub fn report(&mut self, error: &ApiError, client_event_id: Option<String>) {
        let mut fields = error.body();
        fields["error"]["event_id"] = client_event_id.into();
        self.events.push("error", fields);
    }

    /// Whether the client is owed nothing.
    pub fn is_idle(&self) -> bool {
        self.responses.is_empty() && self.transcriptions.is_empty()
    }

    /// Ready once a transcription or a response has moved.
    pub fn poll_progress(&mut self, context: &mut Context) -> Poll<()> {
        if let Poll::Ready((turn, outcome)) = self.transcriptions.poll_next(context) {
            self.on_transcribed(turn, outcome);
            return Poll::Ready(());
        }
        self.poll_responses(context)
    }

    /// Acts on a client's message of this `kind`.
    pub async fn handle(&mut self, kind: &str, fields: &Value) -> Result<(), ApiError> {
        match kind {
            "session.update" => self.update(object_field(fields, "session")?).await,
            "transcription_session.update" => {
                let mut update = object_field(fields, "session")?.clone();
                update["type"] = "transcription".into();
                self.update(&update).await
            }
            "input_audio_buffer.append" => self.append_audio(&fields["audio"]).await,
            "input_audio_buffer.commit" => self.commit_audio(),
            "input_audio_buffer.clear" => {
                self.clear_audio();
                Ok(())
            }
            "conversation.item.create" => {
                self.create_item(object_field(fields, "item")?, &fields["previous_item_id"])
            }
            "conversation.item.retrieve" => self.retrieve_item(fields),
            "conversation.item.truncate" => self.truncate_item(fields),
            "conversation.item.delete" => self.delete_item(fields),
            "response.create" if fields["response"].is_null() => self.create_response(&json!({})),
            "response.create" => self.create_response(object_field(fields, "response")?),
            "response.cancel" => self.cancel_by_id(&fields["response_id"]),
            other => Err(Error::not_one_of("type", other, MESSAGE_TYPES).into()),
        }
    }

    /// Merges `update` into the settings. If any of it is refused, nothing changes.
    async fn update(&mut self, update: &Value) -> Result<(), ApiError> {
        let mut settings = settings::updated(&self.settings, update)?;
        let role = Role::of(&*self.app.engine()?, &settings)?;
        if self.role.task == Task::ReadAloud && role.task != Task::ReadAloud {
            let mut defaults = self.settings.clone();
            settings::add_defaults_of(&role, &mut defaults);
            settings = settings::updated(&defaults, update)?;
        }
        if settings.to_string().len() > MAX_MESSAGE_BYTES {
            let problem = format!("would exceed {MAX_MESSAGE_BYTES} bytes");
            return Err(Error::invalid("session", problem).into());
        }
        let input = match role.task {
            Task::ReadAloud => self.input.settings(),
            Task::Converse | Task::Transcribe => settings::settle_input(&mut settings)?,
        };
        let truncation = Truncation::read(&settings, role.context)?;
        check_requests(&self.app, &settings, &role).await?;

        self.input.configure(input);
        self.transcriptions.cancel_early();
        self.settings = settings;
        self.role = role;
        self.truncation = truncation;
        let fields = json!({"session": self.settings});
        self.events.push("session.updated", fields);
        Ok(())
    }

    /// Drops the oldest turns if the conversation has grown too long.
    fn fit_history(&mut self) {
        if let Some(truncation) = self.truncation {
            self.history.fit(truncation);
        }
    }
}

/// Finds the faults that `settings` would give each transcription or response.
async fn check_requests(app: &Arc<App>, settings: &Value, role: &Role) -> Result<(), ApiError> {
    if let Some(recogniser) = &role.recogniser {
        requests::transcription(settings, recogniser, Recording::samples(&[], 1))?;
    }
    let request = match role.task {
        Task::Transcribe => return Ok(()),
        Task::ReadAloud => requests::reading(settings)?,
        Task::Converse => {
            let mut request = requests::answer(settings, role)?;
            requests::conversation_of(&mut request).add_text(Author::User, "Hello.");
            request
        }
    };
    match reply::check(app, request).await {
        // A model may require these fields, but each response can still bring its own.
        Err(error) if matches!(error.param.as_deref(), Some("instructions" | "ref_audio")) => {
            Ok(())
        }
        outcome => outcome,
    }
}

fn object_field<'a>(fields: &'a Value, name: &str) -> Result<&'a Value, Error> {
    let value = &fields[name];
    if !value.is_object() {
        return Err(Error::invalid(name, "must be an object"));
    }
    Ok(value)
}
