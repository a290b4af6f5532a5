//! The client's end of a request. Dropping it cancels the request, and frees its lanes.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use plugin_api::{Data, Error, ErrorKind, Finish, PortId, Received, Result, Rows};
use tracing::Span;

use super::Flow;

#[derive(Debug)]
pub enum Event {
    /// Mono samples in [-1, 1].
    Audio(Vec<f32>),
    /// The last event.
    Done(Finish),
}

pub struct Reply {
    /// Something about the request that its sender should know.
    pub warning: Option<String>,
    flow: Arc<Flow>,
    port: PortId,
    span: Span,
    started: Instant,
    first_audio: Option<Duration>,
    ended: bool,
}

impl Reply {
    pub(crate) fn new(flow: Arc<Flow>, port: PortId, span: Span, warning: Option<String>) -> Self {
        Self { warning, flow, port, span, started: Instant::now(), first_audio: None, ended: false }
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Result<Event>> {
        let event = ready!(self.flow.poll_receive(self.port, context.waker())).and_then(|received| match received {
            Received::Rows(Rows { data: Data::Floats(samples), .. }) => Ok(Event::Audio(samples)),
            Received::End(finish) => Ok(Event::Done(finish)),
            _ => Err(Error::failed("the reply is not audio")),
        });
        self.log(&event);
        Poll::Ready(event)
    }

    pub async fn next(&mut self) -> Result<Event> {
        std::future::poll_fn(|context| self.poll_next(context)).await
    }

    /// [`Self::next`] for a thread that may block.
    pub fn wait(&mut self) -> Result<Event> {
        struct Unpark(std::thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        loop {
            match self.poll_next(&mut Context::from_waker(&waker)) {
                Poll::Ready(event) => return event,
                Poll::Pending => std::thread::park(),
            }
        }
    }

    /// Blocks until the end, and gives all the audio.
    pub fn collect(mut self) -> Result<(Vec<f32>, Finish)> {
        let mut audio = Vec::new();
        loop {
            match self.wait()? {
                Event::Audio(samples) => audio.extend(samples),
                Event::Done(finish) => return Ok((audio, finish)),
            }
        }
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
            _ if self.ended => {}
            Ok(Event::Done(finish)) => tracing::info!(
                parent: parent,
                finish = finish.reason.name(),
                frames = finish.output_tokens,
                first_audio_ms = self.first_audio.map(|time| time.as_millis()),
                total_ms = self.started.elapsed().as_millis(),
                "spoken"
            ),
            Err(error) if error.kind == ErrorKind::Failed => tracing::error!(parent: parent, "{error}"),
            Err(error) => tracing::info!(parent: parent, "refused: {error}"),
        }
        self.ended = true;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if !self.ended {
            tracing::info!(parent: &self.span, "cancelled");
        }
        self.flow.fail(Error::failed("the client left"));
    }
}
