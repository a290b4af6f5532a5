//! A connection's texts, which arrive in pieces and are spoken one after another.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use descant_session::request::{TextWriter, is_blank, live_text};
use descant_session::{Input, Request};

use crate::app::App;
use crate::counter::CounterGuard;
use crate::error::ApiError;
use crate::memory::Account;
use crate::reply::{Reply, ReplyEvent, check_length};

/// A client may be this many utterances ahead of their audio.
const MAX_QUEUED: usize = 1024;

/// A queue of utterances. Text is added to the last one, and the first one is spoken.
pub struct Utterances {
    app: Arc<App>,
    queue: VecDeque<Utterance>,
}

struct Utterance {
    request: Arc<Request>,
    /// Whether speech begins before the text has ended.
    is_live: bool,
    /// The text that has not been handed to the reply yet.
    text: String,
    /// The length of all the text so far.
    characters: usize,
    /// Whether the client has ended the text.
    has_ended: bool,
    state: State,
    _work: CounterGuard,
}

enum State {
    Waiting,
    /// The writer is there while more of a live text may come.
    Speaking {
        reply: Reply,
        writer: Option<TextWriter>,
    },
    /// The error has yet to be reported.
    Failing(ApiError),
    /// The reply has ended or failed. Any further text is dropped.
    Over,
}

/// What happens next to the first utterance.
pub enum UtteranceEvent {
    /// An event of the utterance's reply.
    Reply(ReplyEvent),
    /// The utterance was refused, or its reply failed.
    Failed(ApiError),
    /// The last event of each utterance, which comes only after the end of its text.
    Finished,
}

impl Utterances {
    /// An empty queue.
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            queue: VecDeque::new(),
        }
    }

    /// Whether every utterance has finished.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether the last utterance still takes text.
    pub fn is_open(&self) -> bool {
        self.queue.back().is_some_and(|last| !last.has_ended)
    }

    /// Whether the first utterance's reply is running.
    pub fn is_speaking(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|first| matches!(first.state, State::Speaking { .. }))
    }

    /// The request of the first utterance, whose events come next.
    pub fn request(&self) -> Option<&Arc<Request>> {
        self.queue.front().map(|first| &first.request)
    }

    /// Begins an utterance, unless one is open. A refusal that concerns only this utterance comes
    /// later, as its [`UtteranceEvent::Failed`].
    pub fn open(&mut self, request: &Arc<Request>, is_live: bool) -> Result<(), ApiError> {
        if self.is_open() {
            return Ok(());
        }
        if self.queue.len() >= MAX_QUEUED {
            let message = format!("{MAX_QUEUED} utterances are already waiting on this connection");
            return Err(ApiError::unavailable(message));
        }
        let state = match self.app.begin_work() {
            Ok(_) => State::Waiting,
            Err(error) => State::Failing(error),
        };
        self.queue.push_back(Utterance {
            request: request.clone(),
            is_live,
            text: String::new(),
            characters: 0,
            has_ended: false,
            state,
            // A drain also waits for a refused utterance, so that its client gets the error.
            _work: self.app.work.add(1),
        });
        Ok(())
    }

    /// Adds to the open utterance's text. The utterance fails if the connection's texts together
    /// become too long.
    pub fn push(&mut self, text: &str) {
        let queued: usize = self
            .queue
            .iter()
            .map(|utterance| utterance.characters)
            .sum();
        let Some(last) = self.queue.back_mut() else {
            return;
        };
        if last.has_ended || matches!(last.state, State::Failing(_) | State::Over) {
            return;
        }
        let added = text.chars().count();
        if let Err(error) = check_length(&self.app, queued + added) {
            let error = error.within("the unspoken text of this connection");
            last.state = State::Failing(error.into());
            return;
        }
        last.characters += added;
        last.text += text;
    }

    /// Ends the open utterance's text.
    pub fn end(&mut self) {
        if let Some(last) = self.queue.back_mut() {
            last.has_ended = true;
        }
    }

    /// Cancels all utterances, and returns how many there were.
    pub fn cancel(&mut self) -> usize {
        let count = self.queue.len();
        self.queue.clear();
        count
    }

    /// Cancels the open utterance, if there is one.
    pub fn cancel_open(&mut self) {
        self.queue.pop_back_if(|last| !last.has_ended);
    }

    /// Stops the first utterance, whose next event will be `error`.
    pub fn fail(&mut self, error: ApiError) {
        if let Some(first) = self.queue.front_mut() {
            first.state = State::Failing(error);
        }
    }

    /// The first utterance's next event. This is cancel safe. A change to the queue does not wake
    /// the future, so call this again after each change.
    pub async fn next(&mut self) -> UtteranceEvent {
        let Some(first) = self.queue.front_mut() else {
            return pending().await;
        };
        if first.can_start() {
            first.start(&self.app);
        }
        let last_event = match &mut first.state {
            State::Speaking { reply, writer } => {
                if let Some(writer) = writer {
                    writer.push(std::mem::take(&mut first.text));
                }
                if first.has_ended {
                    // Dropping the writer ends the live text.
                    *writer = None;
                }
                match reply.next().await {
                    Ok(done @ ReplyEvent::Done(_)) => UtteranceEvent::Reply(done),
                    Ok(event) => return UtteranceEvent::Reply(event),
                    Err(error) => UtteranceEvent::Failed(error),
                }
            }
            State::Failing(error) => UtteranceEvent::Failed(error.clone()),
            State::Waiting | State::Over if first.has_ended => {
                self.queue.pop_front();
                return UtteranceEvent::Finished;
            }
            State::Waiting | State::Over => return pending().await,
        };
        first.state = State::Over;
        last_event
    }
}

impl Utterance {
    fn can_start(&self) -> bool {
        matches!(self.state, State::Waiting)
            && (self.is_live || self.has_ended)
            && !is_blank(&self.text)
    }

    fn start(&mut self, app: &Arc<App>) {
        let mut request = Request::clone(&self.request);
        let mut writer = None;
        if self.is_live {
            let (text_writer, text_reader) = live_text();
            request.input = Input::LiveText(text_reader);
            writer = Some(text_writer);
        } else {
            request.input = Input::Text(std::mem::take(&mut self.text));
        }
        let reply = Reply::start(app, Account::new(app), request);
        self.state = State::Speaking { reply, writer };
    }
}
