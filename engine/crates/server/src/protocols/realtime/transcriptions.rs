//! The user's turns that wait for their transcripts, which are given in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use descant_session::Request;

use crate::app::App;
use crate::error::ApiError;
use crate::memory::Account;
use crate::reply::{Reply, ReplyEvent};

/// A client that sends a long recording at once has many turns waiting. This many run together.
const MAX_RUNNING: usize = 4;

pub struct Transcriptions {
    app: Arc<App>,
    /// The oldest turn is first, and all of these come before those that are `waiting`.
    running: VecDeque<(Turn, Reply)>,
    waiting: VecDeque<(Turn, Request)>,
    /// A turn that is not over yet, up to the pause that may end it.
    early: Option<Reply>,
}

/// A turn that has been committed.
#[derive(Clone)]
pub struct Turn {
    pub item_id: String,
    pub seconds: f64,
}

/// What has become of the oldest turn.
pub enum Transcribed {
    /// More of its text.
    More(String),
    /// All of its text.
    Done(String),
    Failed(ApiError),
}

impl Transcriptions {
    pub fn new(app: &Arc<App>) -> Self {
        Self {
            app: app.clone(),
            running: VecDeque::new(),
            waiting: VecDeque::new(),
            early: None,
        }
    }

    /// Whether every committed turn has had its transcript.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether the turn that is under way may be [started early](Self::start_early).
    pub fn can_start_early(&self) -> bool {
        self.early.is_none() && self.running.len() < MAX_RUNNING
    }

    /// Starts on a turn during the silence that may end it, so that its text is ready sooner.
    pub fn start_early(&mut self, request: Request) {
        self.early = Some(self.start(request));
    }

    /// Cancels what was started early, because the turn has more in it.
    pub fn cancel_early(&mut self) {
        self.early = None;
    }

    /// Adds a committed turn. If it was started early, `request` is not needed.
    pub fn push(&mut self, turn: Turn, request: Request) {
        match self.early.take() {
            Some(reply) if self.waiting.is_empty() => self.running.push_back((turn, reply)),
            _ => self.waiting.push_back((turn, request)),
        }
        self.start_waiting();
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<(Turn, Transcribed)> {
        let Some((turn, reply)) = self.running.front_mut() else {
            return Poll::Pending;
        };
        let outcome = loop {
            match ready!(reply.poll_next(context)) {
                Ok(ReplyEvent::Text(text)) => {
                    return Poll::Ready((turn.clone(), Transcribed::More(text)));
                }
                Ok(ReplyEvent::Done(summary)) => {
                    break Transcribed::Done(summary.transcript.unwrap_or_default().text);
                }
                // A transcription has no audio.
                Ok(_) => {}
                Err(error) => break Transcribed::Failed(error),
            }
        };
        let turn = turn.clone();
        self.running.pop_front();
        self.start_waiting();
        Poll::Ready((turn, outcome))
    }

    fn start_waiting(&mut self) {
        while self.running.len() < MAX_RUNNING
            && let Some((turn, request)) = self.waiting.pop_front()
        {
            let reply = self.start(request);
            self.running.push_back((turn, reply));
        }
    }

    fn start(&self, request: Request) -> Reply {
        Reply::start(&self.app, Account::new(&self.app), request)
    }
}
