//! What one request's stages and its client share: the ports between them, the request's failure
//! or cancellation, and its deadline.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plugin_api::blueprint::Stage;
use plugin_api::{Blueprint, Error, Finish, PortId, Received, Result};

use super::pacer::{Listener, Pacer};
use super::port::Port;
use crate::route::Route;
use crate::warnings::Warnings;

/// A stream that has not begun is as urgent as one that had this much audio left when it arrived.
const FIRST_AUDIO_GRACE: Duration = Duration::from_millis(200);
/// Nobody listens to a whole reply yet, so it may fall this far behind real time before it is as
/// urgent as a stream.
const WHOLE_REPLY_GRACE: Duration = Duration::from_secs(2);
/// A request that has waited this long for its client leaves its place in each stage to others.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub struct RequestState {
    pub route: Route,
    is_streamed: bool,
    sample_rate: u32,
    /// Wakers of the schedulers that hold the request's tasks.
    schedulers: Vec<Waker>,
    inner: Mutex<Inner>,
}

struct Inner {
    ports: Vec<Port>,
    forwards: Vec<Forward>,
    /// Why the request ended early.
    failure: Option<Error>,
    failure_waker: Option<Waker>,
    /// The warnings that the client has not taken yet.
    warnings: Warnings,
    /// When the request arrived, or last made progress that is not audio.
    waiting_since: Instant,
    /// The audio is for later: the listener is still hearing an earlier request's.
    is_ahead: bool,
    /// A model of someone who plays the audio as it is made. `None` before the first chunk.
    listener: Option<Listener>,
}

/// Sends a port's pieces to the next step of a pipeline.
struct Forward {
    from: PortId,
    reader: Arc<RequestState>,
    to: PortId,
}

impl RequestState {
    pub fn new(model: &Blueprint, route: Route, is_streamed: bool, schedulers: Vec<Waker>) -> Self {
        let mut ports: Vec<_> = model
            .ports
            .iter()
            .map(|port| Port::new(port.kind))
            .collect();
        for stage in model
            .stages
            .iter()
            .filter(|stage| stage.has_unbounded_inputs)
        {
            for input in &stage.inputs {
                ports[input.0].grow_to(usize::MAX);
            }
        }
        let inner = Inner {
            ports,
            forwards: Vec::new(),
            failure: None,
            failure_waker: None,
            warnings: Warnings::default(),
            waiting_since: Instant::now(),
            is_ahead: false,
            listener: None,
        };
        Self {
            route,
            is_streamed,
            sample_rate: model.offer.sample_rate,
            schedulers,
            inner: Mutex::new(inner),
        }
    }

    /// Sends all that is written to `from` to the port `to` of `reader`. The writer never waits for
    /// that reader: each model admits requests in its own order, so the two could deadlock.
    pub fn forward(&self, from: PortId, reader: Arc<Self>, to: PortId) {
        self.inner
            .lock()
            .forwards
            .push(Forward { from, reader, to });
    }

    /// The earlier the deadline is, the more urgent the request's calls are.
    pub fn deadline(&self) -> Instant {
        let inner = self.inner.lock();
        let runs_out = match inner.listener {
            Some(listener) => listener.runs_out,
            None => inner.waiting_since + FIRST_AUDIO_GRACE,
        };
        if self.is_streamed && !inner.is_ahead {
            runs_out
        } else {
            runs_out + WHOLE_REPLY_GRACE
        }
    }

    /// Restarts the wait for the first audio. Otherwise a long prefill or encoding, once overdue,
    /// would stay the most urgent until it ended, and the streams that are playing would underrun.
    pub fn note_progress(&self) {
        self.inner.lock().waiting_since = Instant::now();
    }

    pub fn is_ahead(&self) -> bool {
        self.inner.lock().is_ahead
    }

    pub fn set_ahead(&self, is_ahead: bool) {
        self.inner.lock().is_ahead = is_ahead;
    }

    /// When the request will count as idle, unless its client reads its audio or sends more text.
    pub fn idle_from(&self) -> Option<Instant> {
        let inner = self.inner.lock();
        let since = inner
            .ports
            .iter()
            .filter_map(|port| port.waits_for_client_since)
            .min()?;
        Some(since + IDLE_AFTER)
    }

    /// Lets the request make all its audio, although its client is not reading. The audio takes far
    /// less memory than the KV cache that is freed when the request ends.
    pub fn lift_backpressure(&self) {
        if let Some(audio) = self.route.audio {
            self.inner.lock().ports[audio.0].grow_to(usize::MAX);
        }
    }

    /// Ends the request in every stage. The first reason stands.
    pub fn fail(&self, error: Error) {
        let mut inner = self.inner.lock();
        inner.failure.get_or_insert(error);
        for port in &mut inner.ports {
            port.wake_reader();
        }
        if let Some(waker) = inner.failure_waker.take() {
            waker.wake();
        }
        self.wake_schedulers();
    }

    /// Stops the request because its client has left. To the stages that is one more failure.
    pub fn cancel(&self) {
        self.fail(Error::failed("the client left"));
    }

    /// Whether the request has failed or has been cancelled.
    pub fn has_failed(&self) -> bool {
        self.inner.lock().failure.is_some()
    }

    pub fn poll_failure(&self, waker: &Waker) -> Poll<Error> {
        let mut inner = self.inner.lock();
        if let Some(error) = &inner.failure {
            return Poll::Ready(error.clone());
        }
        inner.failure_waker = Some(waker.clone());
        Poll::Pending
    }

    pub fn warn(&self, messages: Vec<String>) {
        self.inner.lock().warnings.extend(messages);
    }

    pub fn take_warnings(&self) -> Warnings {
        std::mem::take(&mut self.inner.lock().warnings)
    }

    /// Ready when the port has room for another piece.
    pub fn poll_room(&self, id: PortId, waker: &Waker) -> Poll<()> {
        let port = &mut self.inner.lock().ports[id.0];
        if !port.is_full() {
            port.waits_for_client_since = None;
            return Poll::Ready(());
        }
        port.writer = Some(waker.clone());
        if Some(id) == self.route.audio {
            self.wait_for_client(port, Instant::now());
        }
        Poll::Pending
    }

    /// Writes a piece to a port, or ends the port, whether or not it has room.
    pub fn push(&self, id: PortId, piece: Received) {
        let mut inner = self.inner.lock();
        let mut is_forwarded = false;
        for forward in inner.forwards.iter().filter(|forward| forward.from == id) {
            forward.reader.push(forward.to, copy_of(&piece));
            is_forwarded = true;
        }

        if Some(id) == self.route.text || Some(id) == self.route.events {
            // Otherwise a long reply would stay the most urgent request until its text ended.
            inner.waiting_since = Instant::now();
        } else if is_forwarded {
            return;
        }
        if let Received::Rows(samples) = &piece
            && Some(id) == self.route.audio
        {
            let seconds = samples.len() as f64 / f64::from(self.sample_rate);
            let length = Duration::from_secs_f64(seconds);
            inner.listener = Some(Listener::after_chunk(
                inner.listener,
                Instant::now(),
                length,
            ));
        }
        let port = &mut inner.ports[id.0];
        port.waits_for_client_since = None;
        port.push(piece);
    }

    /// The next piece of a port. What was made before a failure comes out before the failure does.
    pub fn poll_receive(&self, id: PortId, waker: &Waker) -> Poll<Result<Received>> {
        let inner = &mut *self.inner.lock();
        let port = &mut inner.ports[id.0];
        if let Some(piece) = port.pop() {
            port.waits_for_client_since = None;
            return Poll::Ready(Ok(piece));
        }
        if let Some(error) = &inner.failure {
            return Poll::Ready(Err(error.clone()));
        }
        port.reader = Some(waker.clone());
        if Some(id) == self.route.input || Some(id) == self.route.audio_input {
            // The wait counts from the client's last text, so that a request whose client went
            // quiet while it was queued gives up its place at once.
            self.wait_for_client(port, port.last_write());
        }
        Poll::Pending
    }

    /// The next chunk of rows, when the pacer wants it. Meanwhile the pacer may set an alarm.
    pub fn poll_chunk(
        &self,
        id: PortId,
        pacer: &mut Pacer,
        waker: &Waker,
    ) -> Poll<Result<Received>> {
        let mut inner = self.inner.lock();
        let listener = inner.listener.filter(|_| self.is_streamed);
        let port = &mut inner.ports[id.0];
        // The writer must never wait for a reader that is waiting for more rows.
        port.grow_to(pacer.target());

        let has_ended = port.end().is_some();
        let count = pacer.take(
            Instant::now(),
            port.queued_rows(),
            has_ended,
            port.write_gap(),
            listener,
        );
        if count > 0 {
            return Poll::Ready(port.pop_rows(count).map(Received::Rows));
        }
        if let Some(finish) = port.end() {
            return Poll::Ready(Ok(Received::End(finish)));
        }
        port.reader = Some(waker.clone());
        Poll::Pending
    }

    /// Closes the ports of a stage that has ended or does not run. The `external_ports` stay open,
    /// since the client or another step of a pipeline takes the stage's place there.
    pub fn finish_stage(&self, stage: &Stage, finish: Finish, external_ports: &[PortId]) {
        let is_internal = |port: &&PortId| !external_ports.contains(port);
        for input in stage.inputs.iter().filter(is_internal) {
            self.inner.lock().ports[input.0].abandon();
        }
        for &output in stage.outputs.iter().filter(is_internal) {
            self.push(output, Received::End(finish));
        }
    }

    fn wait_for_client(&self, port: &mut Port, since: Instant) {
        if port.waits_for_client_since.is_none() {
            port.waits_for_client_since = Some(since);
            // Each scheduler sets an alarm for the moment when the request becomes idle.
            self.wake_schedulers();
        }
    }

    /// Has each scheduler that holds one of the request's tasks look at all its tasks again.
    pub fn wake_schedulers(&self) {
        for scheduler in &self.schedulers {
            scheduler.wake_by_ref();
        }
    }
}

fn copy_of(piece: &Received) -> Received {
    match piece {
        Received::Text(text) => Received::Text(text.clone()),
        Received::Rows(rows) => Received::Rows(rows.clone()),
        Received::End(finish) => Received::End(*finish),
    }
}
