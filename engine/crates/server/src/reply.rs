//! Runs a request's [`Session`] for a protocol adapter, within the server's limits of time and
//! memory. The session is a task on the session threads, since it stretches and encodes audio.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use descant_session::request::Files;
use descant_session::{
    AudioHeader, Event, Input, ModelKind, Prepared, Request, Session, Summary, Transcript,
};
use descant_text::TimedWord;
use plugin_api::Error;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::timeout;
use tracing::Instrument;

use crate::app::App;
use crate::counter::CounterGuard;
use crate::error::ApiError;
use crate::memory::{Account, Buffer, Charge};
use crate::models::{find_model, find_speech_model};
use crate::request_metrics::RequestMetrics;

/// The events that are made before the client has taken the first.
const EVENTS_AHEAD: usize = 2;
/// What a session holds apart from its text and its audio, roughly.
const SESSION_BYTES: usize = 16 << 10;
/// A text is held as it was sent, as it was written, and as it is spoken.
const TEXT_COPIES: usize = 3;

/// What an adapter has to frame.
pub enum ReplyEvent {
    /// More of a chat's reply, or of a transcript.
    Text(String),
    FileStart(AudioHeader),
    Bytes(Vec<u8>),
    /// In a file that is not streamed, these bytes replace its first ones.
    FileEnd(Vec<u8>),
    /// The words of a segment whose audio has been given, timed from the start of their file.
    Words(Vec<TimedWord>),
    Done(Summary),
}

/// An adapter's end of a running request. Dropping it cancels the request.
pub struct Reply {
    events: Receiver<Result<ReplyEvent, ApiError>>,
    first_warning: Arc<OnceLock<Option<String>>>,
    account: Account,
    _work: CounterGuard,
}

/// A reply that has been received whole.
pub struct WholeReply {
    /// A chat's reply.
    pub text: String,
    /// `None` if the reply has no audio.
    pub header: Option<AudioHeader>,
    pub file: Buffer,
    pub summary: Summary,
}

impl Reply {
    /// Starts `request`, whose memory counts against `account`. A refusal comes as the first event.
    pub fn start(app: &Arc<App>, account: Account, request: Request) -> Self {
        let (sender, events) = channel(EVENTS_AHEAD);
        // The wait for a live text is the client's, so such a stream's timing says nothing.
        let is_played = request.is_streamed
            && request.wants_audio()
            && !matches!(request.input, Input::LiveText(_));
        let task = SessionTask {
            app: app.clone(),
            sender,
            first_warning: Arc::default(),
            metrics: RequestMetrics::new(app, is_played),
            charge: account.charge(),
            bytes_sent: 0,
        };
        let reply = Self {
            events,
            first_warning: task.first_warning.clone(),
            account,
            _work: app.work.add(1),
        };
        app.session_threads
            .spawn(task.run(request).in_current_span());
        reply
    }

    /// Nothing follows an error or [`ReplyEvent::Done`].
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<ReplyEvent, ApiError>> {
        self.events
            .poll_recv(context)
            .map(|event| event.unwrap_or_else(|| Err(panicked())))
    }

    pub async fn next(&mut self) -> Result<ReplyEvent, ApiError> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    /// The warnings that were known at the first event, in one line.
    pub fn first_warning(&self) -> Option<String> {
        self.first_warning.get().cloned().flatten()
    }

    /// Waits for the first audio of a spoken text, so that an early failure is a proper error.
    pub async fn file_start(&mut self) -> Result<AudioHeader, ApiError> {
        match self.next().await? {
            ReplyEvent::FileStart(header) => Ok(header),
            _ => Err(Error::failed("the reply has no beginning").into()),
        }
    }

    /// Waits for the end of a transcription, and gives its transcript and any warning. If the future
    /// is dropped, a later call goes on where this one stopped.
    pub async fn transcript(&mut self) -> Result<(Transcript, Option<String>), ApiError> {
        loop {
            if let ReplyEvent::Done(summary) = self.next().await? {
                let transcript = summary.transcript.unwrap_or_default();
                return Ok((*transcript, summary.warnings.line()));
            }
        }
    }

    /// Waits for the end of a reply that is one file.
    pub async fn collect(mut self) -> Result<WholeReply, ApiError> {
        let mut text = String::new();
        let mut header = None;
        let mut file = self.account.buffer();
        loop {
            match self.next().await? {
                ReplyEvent::Text(more) => text += &more,
                ReplyEvent::FileStart(start) => header = Some(start),
                ReplyEvent::Bytes(bytes) => file.extend(&bytes)?,
                ReplyEvent::FileEnd(start) => file.overwrite_start(&start),
                ReplyEvent::Words(_) => {}
                ReplyEvent::Done(summary) => {
                    return Ok(WholeReply {
                        text,
                        header,
                        file,
                        summary,
                    });
                }
            }
        }
    }
}

/// Finds the faults of a request whose text is yet to come.
pub async fn check(app: &Arc<App>, request: Request) -> Result<(), ApiError> {
    let check = {
        let app = app.clone();
        async move { Ok(Session::check(prepare(&app, request, None).await?)?) }
    };
    app.session_threads
        .spawn(check.in_current_span())
        .await
        .map_err(|_| panicked())?
}

/// Refuses a text of more than `max_text_characters`.
pub fn check_length(app: &App, characters: usize) -> Result<(), Error> {
    let limit = app.settings.max_text_characters;
    if characters > limit {
        return Err(Error::invalid(
            "input",
            format!("must be at most {limit} characters"),
        ));
    }
    Ok(())
}

/// The engine is held only for this step, so that a reload or a recovery can drop it.
async fn prepare(
    app: &App,
    request: Request,
    metrics: Option<&mut RequestMetrics>,
) -> Result<Prepared, ApiError> {
    let engine = app.engine()?;
    let name = request.model.as_deref();
    let model = match request.input {
        Input::Chat(_) => find_model(&engine, name, ModelKind::Chat)?,
        Input::Text(_) | Input::LiveText(_) => find_speech_model(&engine, &request)?,
        Input::Recording(_) => find_model(&engine, name, ModelKind::Transcription)?,
    };
    if let Some(metrics) = metrics {
        metrics.model = model.name.clone();
    }
    if let Input::Text(text) = &request.input {
        check_length(app, text.chars().count())?;
    }
    match timeout(app.settings.reply_timeout, engine.prepare(model, request)).await {
        Ok(prepared) => Ok(prepared?),
        Err(_) => Err(app.reply_timed_out()),
    }
}

struct SessionTask {
    app: Arc<App>,
    sender: Sender<Result<ReplyEvent, ApiError>>,
    first_warning: Arc<OnceLock<Option<String>>>,
    metrics: RequestMetrics,
    /// For the session's own memory, and for audio that is not in the adapter's buffer yet.
    charge: Charge,
    bytes_sent: usize,
}

impl SessionTask {
    async fn run(mut self, request: Request) {
        let sender = self.sender.clone();
        let outcome = tokio::select! {
            biased;
            () = sender.closed() => return,
            outcome = self.run_session(request) => outcome,
        };
        if sender.is_closed() {
            return;
        }
        self.metrics
            .record_end(outcome.as_ref().map(|summary| summary.finish));
        if let Ok(summary) = &outcome {
            let model = &self.metrics.model;
            if let Some(transcript) = &summary.transcript {
                self.app
                    .metrics
                    .count_transcribed(model, transcript.seconds);
            }
            self.app.metrics.count_verified(model, summary);
        }
        // The request is counted, and its memory is free, before its client learns of the end.
        drop(self);
        let _ = sender.send(outcome.map(ReplyEvent::Done)).await;
    }

    async fn run_session(&mut self, request: Request) -> Result<Summary, ApiError> {
        let text_bytes = match &request.input {
            Input::Text(text) => text.len(),
            Input::LiveText(_) | Input::Chat(_) | Input::Recording(_) => 0,
        };
        let own_bytes = SESSION_BYTES + TEXT_COPIES * text_bytes;
        let is_streamed = request.is_streamed;
        let is_one_file = request
            .encoding
            .is_some_and(|encoding| encoding.files == Files::One);

        let prepared = prepare(&self.app, request, Some(&mut self.metrics)).await?;
        self.charge.resize(own_bytes)?;
        let mut session = Session::new(prepared)?;
        let mut audio_given = Duration::ZERO;
        let mut file_start = Duration::ZERO;
        loop {
            let held_bytes = own_bytes + session.held_bytes();
            if is_streamed {
                // A stream holds a bounded amount, and one that was admitted must finish.
                self.charge.resize_unchecked(held_bytes);
            } else {
                let promised = if is_one_file {
                    self.unsent_pause_bytes(&session)
                } else {
                    0
                };
                self.charge.resize(held_bytes.saturating_add(promised))?;
            }

            let event = match self.next_event(&mut session).await? {
                Event::Text(text) => ReplyEvent::Text(text),
                Event::FileStart(header) => {
                    file_start = audio_given;
                    ReplyEvent::FileStart(header)
                }
                Event::Audio(chunk) => {
                    audio_given += chunk.duration;
                    self.metrics.record_audio(chunk.duration, session.permit());
                    if chunk.bytes.is_empty() {
                        continue;
                    }
                    self.bytes_sent += chunk.bytes.len();
                    ReplyEvent::Bytes(chunk.bytes)
                }
                Event::FileEnd { header } => ReplyEvent::FileEnd(header),
                Event::Done(summary) => return Ok(summary),
                Event::Words(words) => ReplyEvent::Words(timed_from(file_start, words)),
                Event::Samples(_) | Event::SegmentEnd | Event::ChapterEnd | Event::Progress => {
                    continue;
                }
            };
            self.first_warning.get_or_init(|| session.warning_line());
            self.send(event).await;
        }
    }

    async fn next_event(&self, session: &mut Session) -> Result<Event, ApiError> {
        // A session that is always ready, as one of pauses is, must let the others run.
        tokio::task::consume_budget().await;
        let settings = &self.app.settings;
        let waits_for_client =
            session.awaits_text() && settings.client_timeout < settings.reply_timeout;
        let time_limit = if waits_for_client {
            settings.client_timeout
        } else {
            settings.reply_timeout
        };
        match timeout(time_limit, session.next()).await {
            Ok(event) => Ok(event?),
            Err(_) if waits_for_client => Err(no_text(time_limit)),
            Err(_) => Err(self.app.reply_timed_out()),
        }
    }

    /// A few bytes of text can ask for hours of pauses. So a whole file is charged for its pauses
    /// from the start, as 16-bit samples.
    fn unsent_pause_bytes(&self, session: &Session) -> usize {
        let samples =
            session.total_pause().as_secs_f64() * f64::from(session.encoded_sample_rate());
        (samples as usize)
            .saturating_mul(size_of::<i16>())
            .saturating_sub(self.bytes_sent)
    }

    async fn send(&mut self, event: ReplyEvent) {
        let start = Instant::now();
        // If the client has left, `run` notices that and drops the session.
        let _ = self.sender.send(Ok(event)).await;
        self.metrics.waited_for_client += start.elapsed();
    }
}

/// Counts the words' times from `origin`, and not from the start of the reply.
fn timed_from(origin: Duration, mut words: Vec<TimedWord>) -> Vec<TimedWord> {
    for word in &mut words {
        word.start = word.start.saturating_sub(origin);
        word.end = word.end.saturating_sub(origin);
    }
    words
}

/// The error that ends a runaway, in a protocol that has no place for a finish reason.
pub fn ran_away() -> ApiError {
    let message = "the model did not end its speech, and was cut off; the audio is not to be \
        trusted, so try again";
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}

fn panicked() -> ApiError {
    ApiError::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the request's handler panicked",
    )
}

fn no_text(time_limit: Duration) -> ApiError {
    let seconds = time_limit.as_secs();
    let message = format!("the utterance had neither more text nor its end for {seconds} s");
    ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
}
