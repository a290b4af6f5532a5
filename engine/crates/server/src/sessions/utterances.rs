//! A session's texts, which arrive in pieces and are spoken one after another.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;

use descant_session::request::{TextWriter, is_blank, live_text};
use descant_session::{Input, Request};

use crate::app::{App, Counted};
use crate::body::Account;
use crate::error::ApiError;
use crate::reply::{Reply, ReplyEvent, check_length};

/// A client may be this many utterances ahead of their audio.
const MOST_QUEUED: usize = 1024;

pub struct Utterances {
    app: Arc<App>,
    queue: VecDeque<Utterance>,
}

struct Utterance {
    request: Arc<Request>,
    /// It is spoken before its text has ended.
    is_live: bool,
    /// What the reply does not have yet.
    text: String,
    characters: usize,
    has_ended: bool,
    state: State,
    _work: Counted,
}

enum State {
    Waiting,
    /// The writer is there while more of a live text may come.
    Speaking {
        reply: Reply,
        writer: Option<TextWriter>,
    },
    Failing(ApiError),
    /// Any more of its text is dropped.
    Over,
}

pub enum Step {
    Event(ReplyEvent),
    Failed(ApiError),
    /// The last step of each utterance. It waits for the end of its text.
    Finished,
}

impl Utterances {
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            queue: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The last one's text has not ended.
    pub fn is_open(&self) -> bool {
        self.queue.back().is_some_and(|last| !last.has_ended)
    }

    pub fn is_speaking(&self) -> bool {
        self.queue
            .front()
            .is_some_and(|first| matches!(first.state, State::Speaking { .. }))
    }

    /// Of the one whose steps come next.
    pub fn request(&self) -> Option<&Arc<Request>> {
        self.queue.front().map(|first| &first.request)
    }

    /// Unless one is open. A refusal that concerns only this utterance comes as its step.
    pub fn open(&mut self, request: &Arc<Request>, is_live: bool) -> Result<(), ApiError> {
        if self.queue.len() >= MOST_QUEUED && !self.is_open() {
            return Err(ApiError::busy(format!(
                "{MOST_QUEUED} utterances are already waiting on this connection"
            )));
        } else if !self.is_open() {
            let state = self
                .app
                .begin_work()
                .map_or_else(State::Failing, |_| State::Waiting);
            let (request, _work) = (request.clone(), self.app.work.add(1));
            self.queue.push_back(Utterance {
                request,
                is_live,
                text: String::new(),
                characters: 0,
                has_ended: false,
                state,
                _work,
            });
        }
        Ok(())
    }

    pub fn push(&mut self, text: &str) {
        let (more, earlier) = (
            text.chars().count(),
            self.queue.iter().map(|it| it.characters).sum::<usize>(),
        );
        let last = self
            .queue
            .back_mut()
            .filter(|last| matches!(last.state, State::Waiting | State::Speaking { .. }));
        let Some(last) = last.filter(|last| !last.has_ended) else {
            return;
        };
        match check_length(&self.app, earlier + more) {
            Ok(()) => {
                (last.characters, last.text) = (
                    last.characters + more,
                    std::mem::take(&mut last.text) + text,
                )
            }
            Err(error) => {
                last.state =
                    State::Failing(error.within("the unspoken text of this connection").into())
            }
        }
    }

    pub fn end(&mut self) {
        self.queue
            .back_mut()
            .into_iter()
            .for_each(|last| last.has_ended = true);
    }

    /// Gives how many there were.
    pub fn cancel(&mut self) -> usize {
        self.queue.drain(..).count()
    }

    pub fn cancel_open(&mut self) {
        self.queue.pop_back_if(|last| !last.has_ended);
    }

    /// Ends the first with an error.
    pub fn fail(&mut self, error: ApiError) {
        self.queue
            .front_mut()
            .into_iter()
            .for_each(|first| first.state = State::Failing(error.clone()));
    }

    /// It may be dropped before it is ready, and must be called again after any change.
    pub async fn next(&mut self) -> Step {
        let Some(first) = self.queue.front_mut() else {
            return pending().await;
        };
        if matches!(first.state, State::Waiting)
            && (first.is_live || first.has_ended)
            && !is_blank(&first.text)
        {
            let mut request = Request::clone(&first.request);
            let mut writer = None;
            if first.is_live {
                let (text_writer, text_reader) = live_text();
                request.input = Input::LiveText(text_reader);
                writer = Some(text_writer);
            } else {
                request.input = Input::Text(std::mem::take(&mut first.text));
            }
            let reply = Reply::start(&self.app, Account::new(&self.app), request);
            first.state = State::Speaking { reply, writer };
        }
        let step = match &mut first.state {
            State::Speaking { reply, writer } => {
                if let Some(writer) = writer {
                    writer.push(std::mem::take(&mut first.text));
                }
                if first.has_ended {
                    *writer = None;
                }
                match reply.next().await {
                    Ok(done @ ReplyEvent::Done(_)) => Step::Event(done),
                    Ok(piece) => return Step::Event(piece),
                    Err(error) => Step::Failed(error),
                }
            }
            State::Failing(error) => Step::Failed(error.clone()),
            State::Waiting | State::Over if first.has_ended => {
                self.queue.pop_front();
                return Step::Finished;
            }
            State::Waiting | State::Over => return pending().await,
        };
        first.state = State::Over;
        step
    }
}
