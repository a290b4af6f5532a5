//! One run of a model's steps in the runtime: a segment of speech, or a chat's reply.

use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use descant_runtime::{Route, RunningRequest, Warnings};
use plugin_api::{Data, Error, ErrorKind, Finish, FinishReason, PortId, Received, Result, Rows};
use tracing::Span;

/// Codes are sent in pieces of this many rows, since each chunk that a stage takes copies the rest
/// of its piece.
const ROWS_PER_PIECE: usize = 256;

pub(crate) enum Output {
    /// Mono samples in [-1, 1].
    Audio(Vec<f32>),
    /// More of a chat's reply.
    Text(String),
    /// The last output. A chat has the counts of its text, and the reason `Length` if either its
    /// text or its speech was cut.
    Done(Finish),
}

/// Dropping a generation cancels it.
pub(crate) struct Generation {
    /// In the pipeline's order. The first takes the input and gives any text. The last gives audio.
    steps: Vec<RunningRequest>,
    /// Each port is `None` if the model has none, and once it has ended.
    input_port: Option<PortId>,
    text_port: Option<PortId>,
    audio_port: Option<PortId>,
    text_finish: Option<Finish>,
    audio_finish: Finish,
    span: Span,
    started: Instant,
    first_audio: Option<Duration>,
    has_ended: bool,
}

impl Generation {
    /// `first` and `last` are the routes of the first and the last of `steps`.
    pub fn new(steps: Vec<RunningRequest>, first: Route, last: Route, span: Span) -> Self {
        Self {
            steps,
            input_port: first.input,
            text_port: first.text,
            audio_port: last.audio,
            text_finish: None,
            audio_finish: Finish::default(),
            span,
            started: Instant::now(),
            first_audio: None,
            has_ended: false,
        }
    }

    /// Adds to the text to speak.
    pub fn push_text(&self, text: &str) {
        if let Some(port) = self.input_port {
            self.steps[0].send(port, Received::Text(text.into()));
        }
    }

    pub fn end_text(&mut self) {
        if let Some(port) = self.input_port.take() {
            self.steps[0].send(port, Received::End(Finish::default()));
        }
    }

    /// Gives all the input of a model that takes codes.
    pub fn send_codes(&self, port: PortId, codes: &Rows) {
        for start in (0..codes.len()).step_by(ROWS_PER_PIECE) {
            let end = codes.len().min(start + ROWS_PER_PIECE);
            self.steps[0].send(port, Received::Rows(codes.slice(start..end)));
        }
        let finish = Finish {
            output_tokens: codes.len(),
            ..Finish::default()
        };
        self.steps[0].send(port, Received::End(finish));
    }

    /// While nobody listens to it yet, a stream is no more urgent than a whole reply.
    pub fn set_ahead(&self, is_ahead: bool) {
        for step in &self.steps {
            step.set_ahead(is_ahead);
        }
    }

    /// The plugins' warnings since the last call.
    pub fn take_warnings(&self) -> Warnings {
        let mut warnings = Warnings::default();
        for step in &self.steps {
            warnings.append(step.take_warnings());
        }
        warnings
    }

    /// The frames of audio that were made, once the generation is done.
    pub fn audio_frames(&self) -> usize {
        self.audio_finish.output_tokens
    }

    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Result<Output>> {
        let output = ready!(self.poll_ports(waker));
        self.log(&output);
        Poll::Ready(output)
    }

    pub async fn next(&mut self) -> Result<Output> {
        std::future::poll_fn(|context| self.poll_next(context.waker())).await
    }

    fn poll_ports(&mut self, waker: &Waker) -> Poll<Result<Output>> {
        let (last, earlier) = self.steps.split_last().expect("a model has a step");
        if let Some(port) = self.text_port {
            match self.steps[0].poll_receive(port, waker)? {
                Poll::Ready(Received::Text(text)) => return Poll::Ready(Ok(Output::Text(text))),
                Poll::Ready(Received::End(finish)) => {
                    self.text_finish = Some(finish);
                    self.text_port = None;
                }
                Poll::Ready(Received::Rows(_)) => unreachable!("a text port takes only text"),
                Poll::Pending => {}
            }
        }
        if let Some(port) = self.audio_port {
            match last.poll_receive(port, waker)? {
                Poll::Ready(Received::Rows(Rows {
                    data: Data::Floats(samples),
                    ..
                })) => {
                    return Poll::Ready(Ok(Output::Audio(samples)));
                }
                Poll::Ready(Received::End(finish)) => {
                    self.audio_finish = finish;
                    self.audio_port = None;
                }
                Poll::Ready(_) => unreachable!("an audio port takes only floats"),
                Poll::Pending => {}
            }
        }
        if self.text_port.is_none() && self.audio_port.is_none() {
            return Poll::Ready(Ok(Output::Done(self.finish())));
        }
        // The last step would wait for ever for an earlier one that has failed.
        for step in earlier {
            if let Poll::Ready(error) = step.poll_failure(waker) {
                return Poll::Ready(Err(error));
            }
        }
        Poll::Pending
    }

    fn finish(&self) -> Finish {
        let mut finish = self.text_finish.unwrap_or(self.audio_finish);
        if self.audio_finish.reason == FinishReason::Length {
            finish.reason = FinishReason::Length;
        }
        finish
    }

    fn log(&mut self, output: &Result<Output>) {
        match output {
            Ok(Output::Text(_)) => {}
            Ok(Output::Audio(_)) => {
                self.first_audio.get_or_insert(self.started.elapsed());
            }
            Ok(Output::Done(finish)) => {
                self.has_ended = true;
                tracing::info!(
                    parent: &self.span,
                    finish = finish.reason.name(),
                    frames = self.audio_frames(),
                    tokens = self.text_finish.map(|finish| finish.output_tokens),
                    first_audio_ms = self.first_audio.map(|time| time.as_millis()),
                    total_ms = self.started.elapsed().as_millis(),
                    "spoken"
                );
            }
            Err(error) => {
                self.has_ended = true;
                self.span.in_scope(|| log_error(error));
            }
        }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if !self.has_ended {
            tracing::info!(parent: &self.span, "cancelled");
        }
    }
}

/// Logs why a request ended early. What is wrong with a field may quote it, and users' text is
/// logged only at the `debug` level.
pub(crate) fn log_error(error: &Error) {
    match &error.kind {
        ErrorKind::Failed => tracing::error!("{error}"),
        ErrorKind::Invalid { field } if !tracing::enabled!(tracing::Level::DEBUG) => {
            tracing::info!("refused: `{field}` is not valid");
        }
        ErrorKind::Invalid { .. } | ErrorKind::Busy => tracing::info!("refused: {error}"),
    }
}
