//! One text on its way to encoded audio. It runs on a thread of its own, since it fetches, stretches and encodes.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::StatusCode;
use descant_audio::{Encoder, Format};
use descant_session::{Event, Narration, Order, Summary};
use plugin_api::Error;
use tokio::sync::mpsc::{
    Receiver, Sender, UnboundedReceiver, UnboundedSender, channel, unbounded_channel,
};
use tokio::time::sleep;

use crate::app::{App, Counted};
use crate::body::{Account, Buffer, Charge};
use crate::error::{ApiError, find_model};
use crate::metrics::Watch;

/// The pieces that are made before the client has taken the first.
const PIECES_AHEAD: usize = 2;

/// All of a request but its text.
#[derive(Clone)]
pub struct Wish {
    pub model: Option<String>,
    pub order: Order,
    pub format: Format,
    pub sample_rate: Option<u32>,
    /// Each segment is a file of its own.
    pub splits_files: bool,
}

pub enum Piece {
    Begin(Heading),
    Bytes(Vec<u8>),
    /// Of a file. In a whole one, these bytes replace its first.
    End(Vec<u8>),
    Done(Summary),
}

pub struct Heading {
    /// As much of the file's as is known.
    pub text: String,
    pub rate: u32,
    /// The warnings that are known when the file begins.
    pub warning: Option<String>,
}

/// Dropping it cancels the work.
pub struct Job {
    pieces: Receiver<Result<Piece, ApiError>>,
    /// While more may come.
    text: Option<UnboundedSender<String>>,
    account: Account,
    _work: Counted,
}

pub struct Recording {
    pub heading: Heading,
    pub file: Buffer,
    pub summary: Summary,
}

impl Wish {
    fn encoder(&self, rate: u32) -> Result<Encoder, Error> {
        let new = if self.order.is_streamed {
            Encoder::streamed
        } else {
            Encoder::file
        };
        new(self.format, rate, self.sample_rate)
            .map_err(|problem| Error::invalid("sample_rate", problem))
    }

    /// Finds its faults before there is any text.
    pub async fn check(&self, app: &Arc<App>) -> Result<(), ApiError> {
        let wish = self.clone();
        let check = move |app: &Arc<App>| {
            let engine = app.engine()?;
            let model = find_model(&engine, wish.model.as_deref(), false)?;
            Narration::check(&engine, model, wish.order.clone())?;
            Ok(wish.encoder(model.offer().sample_rate).map(drop)?)
        };
        app.blocking(check).await
    }
}

pub fn check_length(app: &App, characters: usize) -> Result<(), Error> {
    let most = app.settings.max_text_characters;
    if characters <= most {
        Ok(())
    } else {
        Err(Error::invalid(
            "input",
            format!("must be at most {most} characters"),
        ))
    }
}

impl Job {
    /// With no `text`, it is to be [pushed](Self::push).
    pub fn start(app: &Arc<App>, account: Account, wish: Wish, text: Option<String>) -> Self {
        let charge = account.charge();
        let ((sender, pieces), (more, words)) = (channel(PIECES_AHEAD), unbounded_channel());
        let job = Self {
            pieces,
            text: text.is_none().then_some(more),
            account,
            _work: app.work.add(1),
        };
        let (app, span) = (app.clone(), tracing::Span::current());
        let work = async move {
            let mut watch = Watch::new(&app, wish.order.is_streamed && text.is_some());
            let outcome = Worker {
                app: &app,
                sender: &sender,
                watch: &mut watch,
                charge,
                bytes_sent: 0,
            }
            .run(wish, text, words)
            .await;
            if !sender.is_closed() {
                watch.end(outcome.as_ref().map(|summary| summary.finish));
                drop(watch);
                let _ = sender.send(outcome.map(Piece::Done)).await;
            }
        };
        tokio::task::spawn_blocking(move || {
            span.in_scope(|| tokio::runtime::Handle::current().block_on(work))
        });
        job
    }

    pub fn push(&self, text: String) {
        if let Some(sender) = self.text.as_ref().filter(|_| !text.is_empty()) {
            let _ = sender.send(text);
        }
    }

    pub fn end_text(&mut self) {
        self.text = None;
    }

    /// Nothing follows an error or [`Piece::Done`].
    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Piece, ApiError>> {
        let panicked = || {
            Err(ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the request's handler panicked",
            ))
        };
        self.pieces
            .poll_recv(context)
            .map(|piece| piece.unwrap_or_else(panicked))
    }

    pub async fn next(&mut self) -> Result<Piece, ApiError> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    /// Waits for the first audio of a job with a whole text and one file, so that an early failure is a proper error.
    pub async fn begin(&mut self) -> Result<Heading, ApiError> {
        match self.next().await? {
            Piece::Begin(heading) => Ok(heading),
            _ => Err(Error::failed("the reply has no beginning").into()),
        }
    }

    pub async fn record(mut self) -> Result<Recording, ApiError> {
        let (heading, mut file) = (self.begin().await?, self.account.buffer());
        loop {
            match self.next().await? {
                Piece::Begin(_) => {}
                Piece::Bytes(bytes) => file.extend(&bytes)?,
                Piece::End(head) => file.overwrite_start(&head),
                Piece::Done(summary) => {
                    return Ok(Recording {
                        heading,
                        file,
                        summary,
                    });
                }
            }
        }
    }
}

struct Worker<'a> {
    app: &'a App,
    sender: &'a Sender<Result<Piece, ApiError>>,
    watch: &'a mut Watch,
    /// For the audio of a whole reply that is not in its buffer yet.
    charge: Charge,
    bytes_sent: usize,
}

impl Worker<'_> {
    async fn run(
        mut self,
        mut wish: Wish,
        mut text: Option<String>,
        mut words: UnboundedReceiver<String>,
    ) -> Result<Summary, ApiError> {
        let mut narration = {
            let engine = self.app.engine()?;
            let model = find_model(&engine, wish.model.as_deref(), false)?;
            self.watch.model = model.name.clone();
            check_length(
                self.app,
                text.as_ref().map_or(0, |text| text.chars().count()),
            )?;
            let order = Order {
                fields: std::mem::take(&mut wish.order.fields),
                ..wish.order
            };
            Narration::new(&engine, model, order, text.as_deref())?
        };
        let (mut encoder, mut is_in_file, mut awaits_text) =
            (wish.encoder(narration.rate)?, false, text.is_none());
        loop {
            if !wish.order.is_streamed {
                let rate = (!wish.splits_files).then(|| encoder.rate());
                self.charge_for_audio_to_come(&narration, rate)?;
            }
            let settings = &self.app.settings;
            let event = tokio::select! {
                biased;
                () = self.sender.closed() => return Err(client_left()),
                more = words.recv(), if awaits_text => {
                    awaits_text = more.is_some();
                    match more {
                        Some(more) => narration.push(&more)?,
                        None => narration.end_text(),
                    }
                    continue;
                }
                event = narration.next() => event?,
                () = sleep(settings.client_timeout), if awaits_text => return Err(no_text(settings.client_timeout)),
                () = sleep(settings.reply_timeout) => return Err(self.app.reply_timed_out()),
            };
            let ends_file =
                matches!(event, Event::Done(_)) || matches!(event, Event::End) && wish.splits_files;
            if ends_file && std::mem::take(&mut is_in_file) {
                let ending = std::mem::replace(&mut encoder, wish.encoder(narration.rate)?)
                    .finish()
                    .map_err(Error::failed)?;
                self.send_bytes(ending.tail).await?;
                self.send(Piece::End(ending.head)).await?;
            }
            match event {
                Event::Begin(words) if !std::mem::replace(&mut is_in_file, true) => {
                    let text = text.take().filter(|_| !wish.splits_files).unwrap_or(words);
                    self.send(Piece::Begin(Heading {
                        text,
                        rate: encoder.rate(),
                        warning: narration.warnings().line(),
                    }))
                    .await?;
                }
                Event::Audio(samples) => {
                    let bytes = encoder.push(&samples).map_err(Error::failed)?;
                    self.watch
                        .audio(samples.len(), narration.rate, &narration.seat);
                    self.send_bytes(bytes).await?;
                }
                Event::Done(summary) => return Ok(summary),
                Event::Begin(_) | Event::End | Event::Progress => {}
            }
        }
    }

    /// A few bytes of pauses can ask for hours of audio. So a reply that is one file at `file_rate` is charged for them at
    /// the start, as 16-bit samples.
    fn charge_for_audio_to_come(
        &mut self,
        narration: &Narration,
        file_rate: Option<u32>,
    ) -> Result<(), ApiError> {
        let pause_samples =
            narration.total_pause().as_secs_f64() * f64::from(file_rate.unwrap_or(0));
        let pause_bytes = (2.0 * pause_samples) as usize;
        self.charge.resize(
            pause_bytes
                .saturating_sub(self.bytes_sent)
                .saturating_add(narration.held_bytes()),
        )
    }

    async fn send_bytes(&mut self, bytes: Vec<u8>) -> Result<(), ApiError> {
        self.bytes_sent += bytes.len();
        if bytes.is_empty() {
            Ok(())
        } else {
            self.send(Piece::Bytes(bytes)).await
        }
    }

    async fn send(&mut self, piece: Piece) -> Result<(), ApiError> {
        let start = std::time::Instant::now();
        self.sender
            .send(Ok(piece))
            .await
            .map_err(|_| client_left())?;
        self.watch.waited_for_client += start.elapsed();
        Ok(())
    }
}

/// For a protocol that has no place for a finish reason.
pub fn ran_away() -> ApiError {
    let message = "the model did not end its speech, and was cut off; the audio is not to be trusted, so try again";
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}

fn client_left() -> ApiError {
    ApiError::bad("the client left")
}

fn no_text(patience: Duration) -> ApiError {
    let message = format!(
        "the utterance had neither more text nor its end for {} s",
        patience.as_secs()
    );
    ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
}
