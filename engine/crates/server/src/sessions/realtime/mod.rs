//! OpenAI's `/v1/realtime`, as clients use it for plain speech: a response reads its input out. Several may run at once.

mod response;
mod settings;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::{Query, State};
use axum::http::StatusCode;
use descant_session::{Input, ModelKind};
use plugin_api::Error;
use response::{Event, Response};
use serde_json::{Value, json};

use super::socket::{self, Closed, MAX_MESSAGE_BYTES, Socket, Upgrade};
use crate::app::{App, Phase, new_id};
use crate::body::Account;
use crate::error::{ApiError, find_model};
use crate::reply::{Reply, ReplyEvent, check_length};

const MOST_RESPONSES: usize = 64;
const MESSAGES: [&str; 4] = [
    "session.update",
    "response.create",
    "response.cancel",
    "conversation.item.create",
];

struct Session {
    app: Arc<App>,
    socket: Socket,
    settings: Value,
    /// Of the items that were added since the last response without an `input`.
    unspoken: String,
    /// The one that was served longest ago is first.
    responses: VecDeque<Response>,
}

pub async fn upgrade(
    State(app): State<Arc<App>>,
    Query(query): Query<HashMap<String, String>>,
    upgrade: Upgrade,
) -> Result<axum::response::Response, ApiError> {
    let model = query.get("model").map(String::as_str);
    let engine = app.engine()?;
    let settings = settings::new_session(
        &new_id("sess_"),
        model.or(Some(&engine.default_model(ModelKind::Speech).name)),
    );
    find_model(&engine, model, ModelKind::Speech)?;
    socket::open(app.clone(), upgrade, |socket| {
        let mut session = Session {
            app,
            socket,
            settings,
            unspoken: String::new(),
            responses: VecDeque::new(),
        };
        Box::pin(async move {
            let mut events = Ok(vec![(
                "session.created",
                json!({"session": session.settings}),
            )]);
            while let Ok(some) = events
                && session.send(some).await.is_ok()
            {
                events = session.step().await;
            }
            session.socket
        })
    })
}

impl Session {
    async fn send(&mut self, events: Vec<Event>) -> Result<(), Closed> {
        for (kind, mut fields) in events {
            (fields["type"], fields["event_id"]) = (kind.into(), new_id("event_").into());
            self.socket.send(fields.to_string()).await?;
        }
        Ok(())
    }

    async fn step(&mut self) -> Result<Vec<Event>, Closed> {
        let (is_idle, responses) = (self.responses.is_empty(), &mut self.responses);
        let message = tokio::select! {
            // A cancel goes before any audio that is ready.
            biased;
            message = self.socket.receive() => message?,
            events = std::future::poll_fn(|context| poll_responses(responses, context)) => return Ok(events),
            () = self.app.until(Phase::Draining), if is_idle => return Err(self.socket.shut_down()),
        };
        let cause = message
            .as_ref()
            .ok()
            .and_then(|(_, fields)| fields.get("event_id").cloned());
        let events = match message {
            Ok((kind, fields)) => self.obey(&kind, fields.into()).await,
            Err(error) => Err(error),
        };
        Ok(events.unwrap_or_else(|error| {
            let mut body = error.body();
            body["error"]["event_id"] = cause.filter(Value::is_string).into();
            vec![("error", body)]
        }))
    }

    async fn obey(&mut self, kind: &str, fields: Value) -> Result<Vec<Event>, ApiError> {
        let object = |name: &str| {
            Some(&fields[name])
                .filter(|it| it.is_object())
                .ok_or_else(|| Error::invalid(name, "must be an object"))
        };
        Ok(vec![match kind {
            "session.update" => self.update(object("session")?).await?,
            "response.create" if fields["response"].is_null() => self.create(&json!({}))?,
            "response.create" => self.create(object("response")?)?,
            "response.cancel" => return self.cancel(&fields["response_id"]),
            "conversation.item.create" => return self.add_item(object("item")?.clone()),
            _ => return Err(Error::not_one_of("type", kind, MESSAGES).into()),
        }])
    }

    async fn update(&mut self, update: &Value) -> Result<Event, ApiError> {
        let mut settings = self.settings.clone();
        settings::merge(&mut settings, &settings::with_current_names(update)?);
        if settings.to_string().len() > MAX_MESSAGE_BYTES {
            return Err(Error::invalid(
                "session",
                format!("would exceed {MAX_MESSAGE_BYTES} bytes"),
            )
            .into());
        }
        // What is only missing may still come with each response.
        match crate::reply::check(&self.app, settings::request(&settings)?).await {
            Err(error)
                if !["instructions", "ref_audio"]
                    .iter()
                    .any(|field| error.detail()["param"] == *field) =>
            {
                return Err(error);
            }
            _ => self.settings = settings,
        }
        Ok(("session.updated", json!({"session": self.settings})))
    }

    fn add_item(&mut self, mut item: Value) -> Result<Vec<Event>, ApiError> {
        let words = settings::words(&item)?.join("\n");
        check_length(
            &self.app,
            self.unspoken.chars().count() + words.chars().count(),
        )?;
        self.unspoken =
            [&*self.unspoken, &words].join(if self.unspoken.is_empty() { "" } else { "\n" });
        item["id"] = item["id"]
            .as_str()
            .map_or_else(|| new_id("item_"), String::from)
            .into();
        Ok(["conversation.item.added", "conversation.item.done"]
            .map(|kind| (kind, json!({"item": item})))
            .into())
    }

    fn create(&mut self, request: &Value) -> Result<Event, ApiError> {
        let mut settings = self.settings.clone();
        settings::merge(&mut settings, &settings::with_current_names(request)?);
        let mut speech = settings::request(&settings)?;
        let _work = self.app.begin_work()?;
        if self.responses.len() >= MOST_RESPONSES {
            let message =
                format!("{MOST_RESPONSES} responses are already running on this connection");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
                .with_code("rate_limit_exceeded"));
        }
        let text = match &request["input"] {
            Value::Null => std::mem::take(&mut self.unspoken),
            Value::Array(items) => items
                .iter()
                .map(settings::words)
                .collect::<Result<Vec<_>, _>>()?
                .concat()
                .join("\n"),
            _ => return Err(Error::invalid("input", "must be a list of messages").into()),
        };
        let unspoken: usize = self
            .responses
            .iter()
            .map(|response| response.text.chars().count())
            .sum();
        if unspoken > 0 {
            check_length(&self.app, unspoken + text.chars().count())
                .map_err(|error| error.within("the unspoken text of this connection"))?;
        }
        let account = Account::new(&self.app);
        let mut charge = account.charge();
        charge.grow(settings.to_string().len() + text.len())?;

        speech.input = Input::Text(text.clone());
        let reply = Reply::start(&self.app, account, speech);
        let response = Response::new(reply, text, request["metadata"].clone(), charge);
        let created = response.created();
        self.responses.push_back(response);
        Ok(created)
    }

    /// With no id, all.
    fn cancel(&mut self, id: &Value) -> Result<Vec<Event>, ApiError> {
        let is_meant = |response: &Response| id.is_null() || *id == response.id;
        let events = Vec::from_iter(
            self.responses
                .iter()
                .filter(|it| is_meant(it))
                .flat_map(Response::cancelled),
        );
        self.responses.retain(|response| !is_meant(response));
        let too_late = || {
            ApiError::bad("there is no such response under way")
                .with_code("response_cancel_not_active")
        };
        if events.is_empty() {
            Err(too_late())
        } else {
            Ok(events)
        }
    }
}

fn poll_responses(responses: &mut VecDeque<Response>, context: &mut Context) -> Poll<Vec<Event>> {
    for place in 0..responses.len() {
        if let Poll::Ready(piece) = responses[place].reply.poll_next(context)
            && let Some(mut response) = responses.remove(place)
        {
            let goes_on = !matches!(piece, Err(_) | Ok(ReplyEvent::Done(_)));
            let events = response.tell(piece);
            responses.extend(goes_on.then_some(response));
            return Poll::Ready(events);
        }
    }
    Poll::Pending
}
