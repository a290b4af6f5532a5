//! The messages `response.*`, and the responses that turn detection asks for.

use std::task::{Context, Poll};

use axum::http::StatusCode;
use descant_session::{Input, ModelKind, Request};
use plugin_api::Error;
use plugin_api::chat::Author;
use serde_json::{Value, json};

use super::Connection;
use super::items::texts_to_read;
use crate::error::ApiError;
use crate::memory::Account;
use crate::models::find_model;
use crate::protocols::realtime::history::add_items;
use crate::protocols::realtime::item::Item;
use crate::protocols::realtime::response::{Outlets, RealtimeResponse};
use crate::protocols::realtime::role::Task;
use crate::protocols::realtime::{requests, settings};
use crate::reply::{Reply, ReplyEvent, check_length};

const MAX_RESPONSES: usize = 64;

/// A response that has been created, and is not done.
pub struct Underway {
    response: RealtimeResponse,
    work: Work,
}

enum Work {
    /// An answer cannot start before the user's turns have been transcribed.
    Waiting(Box<Question>),
    Running(Reply),
}

struct Question {
    /// Its conversation has only the instructions.
    request: Request,
    /// The response's own `input`, which takes the place of the conversation.
    input: Option<Vec<InputItem>>,
}

enum InputItem {
    Own(Item),
    /// The id of one of the conversation's items.
    Reference(String),
}

impl Connection {
    pub(super) fn create_response(&mut self, fields: &Value) -> Result<(), ApiError> {
        if self.role.task == Task::Transcribe {
            return Err(ApiError::bad_request(
                "a transcription session has no responses",
            ));
        }
        let settings = settings::updated(&self.settings, fields)?;
        let _work = self.app.begin_work()?;
        if self.responses.len() >= MAX_RESPONSES {
            let message =
                format!("{MAX_RESPONSES} responses are already running on this connection");
            let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, message);
            return Err(error.with_code("rate_limit_exceeded"));
        }
        let underway = if self.role.task == Task::ReadAloud || self.asks_for_reading(fields)? {
            self.start_reading(&settings, fields)?
        } else {
            self.plan_answer(&settings, fields)?
        };
        underway.response.announce(&mut self.events);
        self.responses.push_back(underway);
        Ok(())
    }

    /// Clients that use this protocol for text to speech connect under the same OpenAI names as those
    /// that converse. They show themselves by never having a conversation.
    fn asks_for_reading(&self, fields: &Value) -> Result<bool, ApiError> {
        let is_apart = fields["conversation"] == "none" && fields["input"].is_array();
        let is_spoken = requests::wants_audio(&self.settings) && requests::wants_audio(fields);
        if !is_apart || !is_spoken || !self.history.items().is_empty() {
            return Ok(false);
        }
        let engine = self.app.engine()?;
        let model = find_model(&engine, self.settings["model"].as_str(), ModelKind::Speech)?;
        Ok(model.reads_text())
    }

    fn start_reading(&mut self, settings: &Value, fields: &Value) -> Result<Underway, ApiError> {
        let mut request = requests::reading(settings)?;
        let text = self.take_text(&fields["input"])?;
        let running = self.responses.iter();
        let running_characters: usize = running.map(|it| it.response.characters_to_read()).sum();
        if running_characters > 0 {
            check_length(&self.app, running_characters + text.chars().count())
                .map_err(|error| error.within("the unspoken text of this connection"))?;
        }
        let account = Account::new(&self.app);
        let mut charge = account.charge();
        charge.grow(settings.to_string().len() + text.len())?;

        request.input = Input::Text(text);
        Ok(Underway {
            response: RealtimeResponse::new(&request, fields["metadata"].clone(), charge),
            work: Work::Running(Reply::start(&self.app, account, request)),
        })
    }

    /// The text that a response speaks: its `input`, or else the items that are still unspoken.
    fn take_text(&mut self, input: &Value) -> Result<String, Error> {
        let Some(items) = listed_input(input)? else {
            return Ok(std::mem::take(&mut self.unspoken));
        };
        let mut texts = Vec::new();
        for item in items {
            texts.extend(texts_to_read(item)?);
        }
        Ok(texts.join("\n"))
    }

    fn plan_answer(&mut self, settings: &Value, fields: &Value) -> Result<Underway, ApiError> {
        let is_in_conversation = fields["conversation"] != "none";
        if is_in_conversation && self.is_answering() {
            let error = ApiError::bad_request("the conversation already has a response under way");
            return Err(error.with_code("conversation_already_has_active_response"));
        }
        let request = requests::answer(settings, &self.role)?;
        let input = self.read_input(&fields["input"])?;
        let mut charge = Account::new(&self.app).charge();
        // The request will hold a copy of the conversation.
        charge.grow(settings.to_string().len() + self.history.bytes())?;

        let mut response = RealtimeResponse::new(&request, fields["metadata"].clone(), charge);
        response.is_in_conversation = is_in_conversation;
        let has_tools = settings["tools"]
            .as_array()
            .is_some_and(|tools| !tools.is_empty());
        if has_tools && !self.role.calls_tools {
            let warning = "`tools` is ignored: only a pipeline with a chat server calls tools";
            response.warnings.push(warning.into());
        }
        if is_in_conversation {
            self.owes_response = false;
        }
        Ok(Underway {
            response,
            work: Work::Waiting(Box::new(Question { request, input })),
        })
    }

    fn read_input(&self, input: &Value) -> Result<Option<Vec<InputItem>>, ApiError> {
        let Some(listed) = listed_input(input)? else {
            return Ok(None);
        };
        let mut items = Vec::new();
        for item in listed {
            items.push(if item["type"] == "item_reference" {
                let position = self.find_item("input", &item["id"], "item_not_found")?;
                InputItem::Reference(self.history.items()[position].id.clone())
            } else {
                InputItem::Own(Item::read(item)?)
            });
        }
        Ok(Some(items))
    }

    fn is_answering(&self) -> bool {
        self.responses
            .iter()
            .any(|it| it.response.is_in_conversation)
    }

    /// Answers a turn that has ended, and starts the answers that have waited for transcripts.
    pub fn start_due_responses(&mut self) {
        if !self.transcriptions.is_empty() && !self.role.hears() {
            return;
        }
        if self.owes_response && !self.input.is_in_turn() && !self.is_answering() {
            self.owes_response = false;
            // A cough has no words, and gets no answer.
            if self.history.awaits_answer()
                && let Err(error) = self.create_response(&json!({}))
            {
                self.report(&error, None);
            }
        }
        for Underway { mut response, work } in std::mem::take(&mut self.responses) {
            let reply = match work {
                Work::Waiting(question) => self.ask(*question, &mut response),
                Work::Running(reply) => reply,
            };
            let work = Work::Running(reply);
            self.responses.push_back(Underway { response, work });
        }
    }

    fn ask(&mut self, question: Question, response: &mut RealtimeResponse) -> Reply {
        let Question { mut request, input } = question;
        self.fit_history();
        let own_items = input.map(|input| self.resolve(input));
        let items = own_items.as_deref().unwrap_or(self.history.items());
        let conversation = requests::conversation_of(&mut request);
        add_items(items, self.role.calls_tools, conversation);
        if conversation.is_empty() {
            // A client may ask for a greeting, and no chat model answers no message at all.
            conversation.add_text(Author::User, "Hello.");
        }
        response.follows = self.history.items().last().map(|item| item.id.clone());
        Reply::start(&self.app, response.charge.account().clone(), request)
    }

    /// The items of a response's `input`, without any that have left the conversation meanwhile.
    fn resolve(&self, input: Vec<InputItem>) -> Vec<Item> {
        let find = |item: InputItem| match item {
            InputItem::Own(item) => Some(item),
            InputItem::Reference(id) => {
                Some(self.history.items()[self.history.position(&id)?].clone())
            }
        };
        input.into_iter().filter_map(find).collect()
    }

    /// Takes one event from the first response that has one. That response then goes to the back of
    /// the queue, so that all are served in turn.
    pub(super) fn poll_responses(&mut self, context: &mut Context) -> Poll<()> {
        for index in 0..self.responses.len() {
            if let Work::Running(reply) = &mut self.responses[index].work
                && let Poll::Ready(event) = reply.poll_next(context)
                && let Some(mut underway) = self.responses.remove(index)
            {
                let has_ended = matches!(event, Err(_) | Ok(ReplyEvent::Done(_)));
                let refused_field = event
                    .as_ref()
                    .err()
                    .and_then(|error| error.param.as_deref());
                // The tokens are only estimated, and the next response must not fail in the same way.
                let is_too_long = refused_field == Some("messages") && self.truncation.is_some();
                if is_too_long && underway.response.is_in_conversation {
                    self.history.halve();
                }
                underway.response.on_event(event, &mut self.outlets());
                if !has_ended {
                    self.responses.push_back(underway);
                }
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// Cancels the response with this `id`, or all responses if `id` is null.
    pub(super) fn cancel_by_id(&mut self, id: &Value) -> Result<(), ApiError> {
        let is_named = |response: &RealtimeResponse| id.is_null() || *id == response.id;
        if !self.responses.iter().any(|it| is_named(&it.response)) {
            // LiveKit knows this harmless error by the start of its message.
            let error = ApiError::bad_request("Cancellation failed: no such response is under way");
            return Err(error.with_code("response_cancel_not_active"));
        }
        self.cancel_responses("client_cancelled", is_named);
        Ok(())
    }

    /// Ends the responses that `is_chosen` picks. Dropping their replies frees their work.
    pub(super) fn cancel_responses(
        &mut self,
        reason: &str,
        is_chosen: impl Fn(&RealtimeResponse) -> bool,
    ) {
        for underway in std::mem::take(&mut self.responses) {
            if is_chosen(&underway.response) {
                underway.response.cancel(reason, &mut self.outlets());
            } else {
                self.responses.push_back(underway);
            }
        }
    }

    fn outlets(&mut self) -> Outlets<'_> {
        Outlets {
            events: &mut self.events,
            history: &mut self.history,
        }
    }
}

/// The items of a response's `input`, if it has one.
fn listed_input(input: &Value) -> Result<Option<&[Value]>, Error> {
    match input {
        Value::Null => Ok(None),
        Value::Array(items) => Ok(Some(items)),
        _ => Err(Error::invalid("input", "must be a list of messages")),
    }
}
