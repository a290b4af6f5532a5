//! The client's end of a request. Dropping it cancels the request, and frees its lanes.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use plugin_api::{Data, Error, ErrorKind, Finish, FinishReason, PortId, Received, Result, Rows};
use tracing::Span;

use super::Flow;
use crate::Warnings;

#[derive(Debug)]
pub enum Event {
    /// Mono samples in [-1, 1].
    Audio(Vec<f32>),
    /// Only in a chat.
    Text(String),
    /// The last event. A chat has the counts of its text, and the reason `Length` if its text or its speech was cut.
    Done(Finish),
}

/// A request that is under way. Dropping it cancels the request.
pub(crate) struct Started {
    /// Where its text or codes go in, and where its reply comes out. They differ only in a pipeline.
    pub input: Arc<Flow>,
    pub output: Arc<Flow>,
}

impl Drop for Started {
    fn drop(&mut self) {
        self.output.fail(Error::failed("the client left"));
    }
}

pub struct Reply {
    request: Started,
    /// Those that have not ended.
    ports: Vec<PortId>,
    finish: Finish,
    audio_frames: usize,
    span: Span,
    started: Instant,
    first_audio: Option<Duration>,
    ended: bool,
}

impl Reply {
    pub(crate) fn new(request: Started, span: Span) -> Self {
        let route = request.output.route;
        let (ports, finish) = (
            route.text.into_iter().chain(route.audio).collect(),
            Finish::default(),
        );
        Self {
            request,
            ports,
            finish,
            audio_frames: 0,
            span,
            started: Instant::now(),
            first_audio: None,
            ended: false,
        }
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Event>> {
        let event = ready!(self.poll_ports(context.waker()));
        self.log(&event);
        Poll::Ready(event)
    }

    fn poll_ports(&mut self, waker: &Waker) -> Poll<Result<Event>> {
        for port in self.ports.clone() {
            let Poll::Ready(received) = self.request.output.poll_receive(port, waker)? else {
                continue;
            };
            match received {
                Received::Rows(Rows {
                    data: Data::Floats(samples),
                    ..
                }) => {
                    return Poll::Ready(Ok(Event::Audio(samples)));
                }
                Received::Rows(_) => {
                    return Poll::Ready(Err(Error::failed("the reply is not audio")));
                }
                Received::Text(text) => return Poll::Ready(Ok(Event::Text(text))),
                Received::End(finish) => {
                    self.ports.retain(|open| *open != port);
                    if Some(port) == self.request.output.route.audio {
                        self.audio_frames = finish.output_tokens;
                    }
                    if Some(port)
                        == self
                            .request
                            .output
                            .route
                            .text
                            .or(self.request.output.route.audio)
                    {
                        self.finish = Finish {
                            reason: self.finish.reason,
                            ..finish
                        };
                    }
                    if finish.reason == FinishReason::Length {
                        self.finish.reason = finish.reason;
                    }
                }
            }
        }
        if self.ports.is_empty() {
            Poll::Ready(Ok(Event::Done(self.finish)))
        } else {
            Poll::Pending
        }
    }

    /// While nobody listens to it yet, a stream is no more urgent than a whole reply.
    pub fn set_ahead(&self, is_ahead: bool) {
        [&self.request.input, &self.request.output]
            .into_iter()
            .for_each(|flow| flow.set_ahead(is_ahead));
    }

    /// The warnings that have come since the last call.
    pub fn take_warnings(&self) -> Warnings {
        self.request.output.take_warnings()
    }

    /// Once it is done.
    pub fn audio_frames(&self) -> usize {
        self.audio_frames
    }

    pub async fn next(&mut self) -> Result<Event> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    /// [`Self::next`] for a thread that may block.
    pub fn wait(&mut self) -> Result<Event> {
        pollster::block_on(self.next())
    }

    /// Blocks until the end, and gives all the text and all the audio.
    pub fn gather(mut self) -> Result<(String, Vec<f32>, Finish)> {
        let (mut text, mut audio) = (String::new(), Vec::new());
        loop {
            match self.wait()? {
                Event::Audio(samples) => audio.extend(samples),
                Event::Text(more) => text += &more,
                Event::Done(finish) => return Ok((text, audio, finish)),
            }
        }
    }

    /// [`Self::gather`], without the text.
    pub fn collect(self) -> Result<(Vec<f32>, Finish)> {
        self.gather().map(|(_, audio, finish)| (audio, finish))
    }

    /// The time to the first audio, once there is some.
    pub fn first_audio(&self) -> Option<Duration> {
        self.first_audio
    }

    fn log(&mut self, event: &Result<Event>) {
        let parent = &self.span;
        match event {
            Ok(Event::Audio(_)) => {
                self.first_audio.get_or_insert(self.started.elapsed());
                return;
            }
            Ok(Event::Text(_)) => return,
            _ if self.ended => {}
            Ok(Event::Done(finish)) => tracing::info!(
                parent: parent,
                finish = finish.reason.name(),
                frames = self.audio_frames,
                tokens = self.request.output.route.text.map(|_| finish.output_tokens),
                first_audio_ms = self.first_audio.map(|time| time.as_millis()),
                total_ms = self.started.elapsed().as_millis(),
                "spoken"
            ),
            Err(error) if error.kind == ErrorKind::Failed => {
                tracing::error!(parent: parent, "{error}")
            }
            Err(error) => parent.in_scope(|| log_refusal(error)),
        }
        self.ended = true;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.ended {
            tracing::info!(parent: &self.span, "cancelled");
        }
    }
}

/// What is wrong with a field may quote it, and users' text is logged only on request.
pub fn log_refusal(error: &Error) {
    match &error.kind {
        ErrorKind::Invalid { field } if !tracing::enabled!(tracing::Level::DEBUG) => {
            tracing::info!("refused: `{field}` is not valid")
        }
        _ => tracing::info!("refused: {error}"),
    }
}
