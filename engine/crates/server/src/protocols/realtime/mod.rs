//! OpenAI's `/v1/realtime`, as clients use it for plain speech: a response reads its input out.
//! Several responses may run at once.

mod response;
mod settings;

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use descant_session::{Input, ModelKind};
use plugin_api::Error;
use serde_json::{Value, json};

use self::response::{RealtimeResponse, ServerEvent};
use super::websocket::{self, ClientMessage, Closed, JsonSocket, MAX_MESSAGE_BYTES, Upgrade};
use crate::app::{App, Phase};
use crate::error::ApiError;
use crate::id::random_id;
use crate::memory::Account;
use crate::models::find_model;
use crate::reply::{self, Reply, ReplyEvent, check_length};

const MAX_RESPONSES: usize = 64;
const MESSAGE_TYPES: [&str; 4] = [
    "session.update",
    "response.create",
    "response.cancel",
    "conversation.item.create",
];

struct Connection {
    app: Arc<App>,
    socket: JsonSocket,
    /// The protocol's `session` object.
    settings: Value,
    /// The text of the items that were added since the last response that had no `input`.
    unspoken: String,
    /// The running responses. The one that was served longest ago is first.
    responses: VecDeque<RealtimeResponse>,
}

/// Upgrades the request to a WebSocket, and serves the protocol on it.
pub async fn upgrade(
    State(app): State<Arc<App>>,
    Query(query): Query<HashMap<String, String>>,
    upgrade: Upgrade,
) -> Result<Response, ApiError> {
    let engine = app.engine()?;
    let model_name = query.get("model").map(String::as_str);
    let model = find_model(&engine, model_name, ModelKind::Speech)?;
    let settings = settings::defaults(&random_id("sess_"), model_name.unwrap_or(&model.name));
    websocket::accept(app.clone(), upgrade, |socket| async {
        let mut connection = Connection {
            app,
            socket,
            settings,
            unspoken: String::new(),
            responses: VecDeque::new(),
        };
        connection.run().await;
        connection.socket
    })
}

impl Connection {
    async fn run(&mut self) {
        let created = ServerEvent::new("session.created", json!({"session": self.settings}));
        let mut events = vec![created];
        while self.send(events).await.is_ok() {
            match self.next_events().await {
                Ok(next) => events = next,
                Err(Closed) => return,
            }
        }
    }

    async fn send(&mut self, events: Vec<ServerEvent>) -> Result<(), Closed> {
        for ServerEvent { kind, mut fields } in events {
            fields["type"] = kind.into();
            fields["event_id"] = random_id("event_").into();
            self.socket.send(fields.to_string()).await?;
        }
        Ok(())
    }

    /// Waits for a client's message or a response's progress, and returns the events to send.
    async fn next_events(&mut self) -> Result<Vec<ServerEvent>, Closed> {
        let is_idle = self.responses.is_empty();
        let progress = poll_fn(|context| poll_responses(&mut self.responses, context));
        let message = tokio::select! {
            // A cancel goes before any audio that is ready.
            biased;
            message = self.socket.receive() => message?,
            events = progress => return Ok(events),
            () = self.app.wait_for_phase(Phase::Draining), if is_idle => {
                return Err(self.socket.close_for_shutdown());
            }
        };
        let message = match message {
            Ok(message) => message,
            Err(error) => return Ok(vec![error_event(&error, None)]),
        };
        let event_id = message
            .fields
            .get("event_id")
            .and_then(Value::as_str)
            .map(String::from);
        match self.handle_message(message).await {
            Ok(events) => Ok(events),
            Err(error) => Ok(vec![error_event(&error, event_id)]),
        }
    }

    async fn handle_message(
        &mut self,
        message: ClientMessage,
    ) -> Result<Vec<ServerEvent>, ApiError> {
        let fields = Value::Object(message.fields);
        match message.kind.as_str() {
            "session.update" => {
                self.update_settings(object_field(&fields, "session")?)
                    .await
            }
            "response.create" if fields["response"].is_null() => self.create_response(&json!({})),
            "response.create" => self.create_response(object_field(&fields, "response")?),
            "response.cancel" => self.cancel_responses(&fields["response_id"]),
            "conversation.item.create" => self.add_item(object_field(&fields, "item")?.clone()),
            other => Err(Error::not_one_of("type", other, MESSAGE_TYPES).into()),
        }
    }

    async fn update_settings(&mut self, update: &Value) -> Result<Vec<ServerEvent>, ApiError> {
        let settings = settings::updated(&self.settings, update)?;
        if settings.to_string().len() > MAX_MESSAGE_BYTES {
            let problem = format!("would exceed {MAX_MESSAGE_BYTES} bytes");
            return Err(Error::invalid("session", problem).into());
        }
        if let Err(error) = reply::check(&self.app, settings::speech_request(&settings)?).await {
            // A model may require these fields, but each response can still bring its own.
            let may_come_later =
                matches!(error.param.as_deref(), Some("instructions" | "ref_audio"));
            if !may_come_later {
                return Err(error);
            }
        }
        self.settings = settings;
        let fields = json!({"session": self.settings});
        Ok(vec![ServerEvent::new("session.updated", fields)])
    }

    fn add_item(&mut self, mut item: Value) -> Result<Vec<ServerEvent>, ApiError> {
        let text = item_texts(&item)?.join("\n");
        check_length(
            &self.app,
            self.unspoken.chars().count() + text.chars().count(),
        )?;
        if !self.unspoken.is_empty() {
            self.unspoken.push('\n');
        }
        self.unspoken += &text;
        if !item["id"].is_string() {
            item["id"] = random_id("item_").into();
        }
        Ok(vec![
            ServerEvent::new("conversation.item.added", json!({"item": item})),
            ServerEvent::new("conversation.item.done", json!({"item": item})),
        ])
    }

    fn create_response(&mut self, fields: &Value) -> Result<Vec<ServerEvent>, ApiError> {
        let settings = settings::updated(&self.settings, fields)?;
        let mut request = settings::speech_request(&settings)?;
        let _work = self.app.begin_work()?;
        if self.responses.len() >= MAX_RESPONSES {
            let message =
                format!("{MAX_RESPONSES} responses are already running on this connection");
            let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, message);
            return Err(error.with_code("rate_limit_exceeded"));
        }
        let text = self.take_text(&fields["input"])?;
        let running_characters: usize = self
            .responses
            .iter()
            .map(|response| response.text.chars().count())
            .sum();
        if running_characters > 0 {
            check_length(&self.app, running_characters + text.chars().count())
                .map_err(|error| error.within("the unspoken text of this connection"))?;
        }
        let account = Account::new(&self.app);
        let mut charge = account.charge();
        charge.grow(settings.to_string().len() + text.len())?;

        request.input = Input::Text(text.clone());
        let reply = Reply::start(&self.app, account, request);
        let response = RealtimeResponse::new(reply, text, fields["metadata"].clone(), charge);
        let created = response.created();
        self.responses.push_back(response);
        Ok(vec![created])
    }

    /// The text that a response speaks: its `input`, or else the items that are still unspoken.
    fn take_text(&mut self, input: &Value) -> Result<String, Error> {
        if input.is_null() {
            return Ok(std::mem::take(&mut self.unspoken));
        }
        let Some(items) = input.as_array() else {
            return Err(Error::invalid("input", "must be a list of messages"));
        };
        let mut texts = Vec::new();
        for item in items {
            texts.extend(item_texts(item)?);
        }
        Ok(texts.join("\n"))
    }

    /// Cancels the response with this `id`, or all responses if `id` is null.
    fn cancel_responses(&mut self, id: &Value) -> Result<Vec<ServerEvent>, ApiError> {
        let mut events = Vec::new();
        for response in std::mem::take(&mut self.responses) {
            if id.is_null() || *id == response.id {
                events.extend(response.cancelled());
            } else {
                self.responses.push_back(response);
            }
        }
        if events.is_empty() {
            let error = ApiError::bad_request("there is no such response under way");
            return Err(error.with_code("response_cancel_not_active"));
        }
        Ok(events)
    }
}

/// Takes one event from the first response that has one. That response then goes to the back of the
/// queue, so that all are served in turn.
fn poll_responses(
    responses: &mut VecDeque<RealtimeResponse>,
    context: &mut Context,
) -> Poll<Vec<ServerEvent>> {
    for index in 0..responses.len() {
        if let Poll::Ready(event) = responses[index].reply.poll_next(context)
            && let Some(mut response) = responses.remove(index)
        {
            let has_ended = matches!(event, Err(_) | Ok(ReplyEvent::Done(_)));
            let events = response.events_for(event);
            if !has_ended {
                responses.push_back(response);
            }
            return Poll::Ready(events);
        }
    }
    Poll::Pending
}

/// `client_event_id` is that of the message that caused the error.
fn error_event(error: &ApiError, client_event_id: Option<String>) -> ServerEvent {
    let mut fields = error.body();
    fields["error"]["event_id"] = client_event_id.into();
    ServerEvent::new("error", fields)
}

fn object_field<'a>(fields: &'a Value, name: &str) -> Result<&'a Value, Error> {
    let value = &fields[name];
    if !value.is_object() {
        return Err(Error::invalid(name, "must be an object"));
    }
    Ok(value)
}

/// The texts to speak in a conversation's item. A system message is a prompt, and has none.
fn item_texts(item: &Value) -> Result<Vec<&str>, Error> {
    let malformed = || {
        let problem =
            "must list messages whose `content` has only parts of the type \"input_text\"";
        Error::invalid("input", problem)
    };
    let parts = item["content"].as_array().ok_or_else(malformed)?;
    if item["role"] == "system" {
        return Ok(Vec::new());
    }
    parts
        .iter()
        .map(|part| part["text"].as_str().ok_or_else(malformed))
        .collect()
}
