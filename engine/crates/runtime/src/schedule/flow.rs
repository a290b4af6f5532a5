//! What one request's stages and its client share: the ports between them, its fate, and its listener's clock.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use plugin_api::blueprint::Stage;
use plugin_api::{Blueprint, Error, ErrorKind, Finish, PortId, PortKind, Received, Result, Rows};

use super::lock;
use super::pacer::{Listener, Pacer};
use crate::Warnings;
use crate::route::Route;

/// A stream that has not begun yields to those with less audio left than this, and then ages.
const FIRST_AUDIO_GRACE: Duration = Duration::from_millis(200);
/// Nobody listens to a whole reply yet, so it may fall this far behind real time before it is as urgent as a stream.
const WHOLE_REPLY_GRACE: Duration = Duration::from_secs(2);
/// A request that has waited this long for its client leaves its place in each stage to others.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// The pieces that a port holds before its writer waits. A piece of audio is a whole chunk.
const AUDIO_PIECES: usize = 8;
const OTHER_PIECES: usize = 64;

pub struct Flow {
    arrived: Instant,
    incremental: bool,
    sample_rate: u32,
    pub route: Route,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ports: Vec<Port>,
    /// Why it ended early.
    failure: Option<Error>,
    /// The warnings that the client has not taken yet.
    warnings: Warnings,
    /// Of the drivers that hold its tasks.
    drivers: Vec<Waker>,
    /// When a slice of a long call last ran for it, or it last gave text.
    last_slice: Option<Instant>,
    /// Its audio is for later: the listener is still hearing an earlier request's.
    is_ahead: bool,
    /// When a listener who plays the audio as it comes will run out, and how much has been made.
    playback: Option<(Instant, Duration)>,
}

#[derive(Default)]
struct Port {
    /// Never `Received::End`.
    queue: VecDeque<Received>,
    capacity: usize,
    end: Option<Finish>,
    /// Its reader has finished, so what is sent is discarded.
    abandoned: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
    last_write: Option<Instant>,
    /// Since when a stage has waited for the client, who is at its other end.
    awaits_client: Option<Instant>,
    /// Between the last three writes. The shorter is the writer's own pace, without the reader's turn.
    gaps: [Duration; 2],
}

fn wake(waiting: &mut Option<Waker>) {
    if let Some(waker) = waiting.take() {
        waker.wake();
    }
}

impl Flow {
    pub fn new(model: &Blueprint, route: Route, incremental: bool, drivers: Vec<Waker>) -> Self {
        let port = |kind| Port {
            capacity: match kind {
                PortKind::Text => usize::MAX,
                PortKind::Audio => AUDIO_PIECES,
                PortKind::Ids { .. } | PortKind::Rows { .. } => OTHER_PIECES,
            },
            ..Port::default()
        };
        let mut state = State {
            ports: model.ports.iter().map(|p| port(p.kind)).collect(),
            drivers,
            ..State::default()
        };
        for port in model
            .stages
            .iter()
            .filter(|stage| stage.has_unbounded_inputs)
            .flat_map(|stage| &stage.inputs)
        {
            state.ports[port.0].capacity = usize::MAX;
        }
        Self {
            arrived: Instant::now(),
            incremental,
            sample_rate: model.offer.sample_rate,
            route,
            state: state.into(),
        }
    }

    /// The earlier it is, the more urgent the request's calls are.
    pub fn deadline(&self) -> Instant {
        let state = lock(&self.state);
        let waiting_since = state.last_slice.unwrap_or(self.arrived);
        let runs_out = state
            .playback
            .map_or(waiting_since + FIRST_AUDIO_GRACE, |(runs_out, _)| runs_out);
        if self.incremental && !state.is_ahead {
            runs_out
        } else {
            runs_out + WHOLE_REPLY_GRACE
        }
    }

    /// When it will count as idle, unless its client reads its audio or sends more text.
    pub fn idle_from(&self) -> Option<Instant> {
        lock(&self.state)
            .ports
            .iter()
            .filter_map(|port| Some(port.awaits_client? + IDLE_AFTER))
            .min()
    }

    pub fn set_ahead(&self, is_ahead: bool) {
        lock(&self.state).is_ahead = is_ahead;
    }

    /// Restarts the wait for the first audio. Otherwise a long prefill or encoding, once overdue, would stay the most
    /// urgent until it ended, and the streams that are playing would run dry.
    pub fn had_a_slice(&self) {
        lock(&self.state).last_slice = Some(Instant::now());
    }

    /// Ends the request in every stage. The first reason stands.
    pub fn fail(&self, mut error: Error) {
        // Only the backend knows the tables, and every one words it so.
        if self.route.codes.is_some()
            && error.kind == ErrorKind::Failed
            && error.message.contains("is outside")
        {
            error = Error::invalid("codes", format!("do not fit the model: {error}"));
        }
        let mut state = lock(&self.state);
        state.failure.get_or_insert(error);
        state.drivers.iter().for_each(Waker::wake_by_ref);
        state
            .ports
            .iter_mut()
            .for_each(|port| wake(&mut port.reader));
    }

    pub fn warn(&self, messages: impl IntoIterator<Item = String>) {
        lock(&self.state).warnings.extend(messages);
    }

    pub fn take_warnings(&self) -> Warnings {
        std::mem::take(&mut lock(&self.state).warnings)
    }

    /// Moves the warnings of a pipeline's step to the pipeline's reply.
    pub fn pass_warnings_to(&self, reply: &Self) {
        let warnings = self.take_warnings();
        lock(&reply.state).warnings.append(warnings);
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.state).failure.is_some()
    }

    /// Takes the piece, unless the port is full.
    pub fn poll_send(&self, id: PortId, piece: &mut Option<Received>, waker: &Waker) -> Poll<()> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let State {
            ports,
            playback,
            last_slice,
            drivers,
            ..
        } = &mut *state;
        if Some(id) == self.route.text {
            // Or a long text would stay the most urgent until it ended.
            *last_slice = Some(now);
        }
        let port = &mut ports[id.0];
        if port.queue.len() >= port.capacity {
            port.writer = Some(waker.clone());
            if Some(id) == self.route.audio {
                port.await_client(drivers);
            }
            return Poll::Pending;
        }
        port.awaits_client = None;
        let Some(piece) = piece.take().filter(|_| !port.abandoned) else {
            return Poll::Ready(());
        };
        if let Received::Rows(samples) = &piece
            && Some(id) == self.route.audio
        {
            let length =
                Duration::from_secs_f64(samples.len() as f64 / f64::from(self.sample_rate));
            let (runs_out, made) = playback.unwrap_or((now, Duration::ZERO));
            *playback = Some((runs_out.max(now) + length, made + length));
        }
        port.gaps = [
            now - port.last_write.replace(now).unwrap_or(self.arrived),
            port.gaps[0],
        ];
        port.queue.push_back(piece);
        wake(&mut port.reader);
        Poll::Ready(())
    }

    /// For a writer that cannot wait: the port grows instead.
    pub fn push(&self, id: PortId, piece: Received) {
        match piece {
            Received::End(finish) => self.close(id, finish),
            piece => {
                lock(&self.state).ports[id.0].capacity = usize::MAX;
                let _ = self.poll_send(id, &mut Some(piece), Waker::noop());
            }
        }
    }

    /// The next piece. What was made before a failure comes out before the failure does.
    pub fn poll_receive(&self, id: PortId, waker: &Waker) -> Poll<Result<Received>> {
        let mut state = lock(&self.state);
        let State {
            ports,
            failure,
            drivers,
            ..
        } = &mut *state;
        let port = &mut ports[id.0];
        wake(&mut port.writer);
        let next = port
            .queue
            .pop_front()
            .or(port.end.map(Received::End))
            .map(Ok)
            .or(failure.clone().map(Err));
        port.reader = next.is_none().then(|| waker.clone());
        match next {
            None if Some(id) == self.route.input => port.await_client(drivers),
            _ => port.awaits_client = None,
        }
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// The next chunk of rows, when the pacer wants it. While it waits, the pacer may ask to be polled again by a time.
    pub fn poll_chunk(
        &self,
        id: PortId,
        pacer: &mut Pacer,
        waker: &Waker,
    ) -> Poll<Result<Received>> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let listener = state
            .playback
            .filter(|_| self.incremental)
            .map(|(runs_out, made)| Listener { runs_out, made });
        let port = &mut state.ports[id.0];
        // The writer must never wait for a reader that is waiting for more.
        if pacer.target() > port.capacity {
            port.capacity = pacer.target();
            wake(&mut port.writer);
        }
        let available = port
            .queue
            .iter()
            .map(|piece| {
                if let Received::Rows(rows) = piece {
                    rows.len()
                } else {
                    0
                }
            })
            .sum();
        let row_gap = port.gaps[0].min(port.gaps[1]);
        match (
            pacer.take(now, available, port.end.is_some(), row_gap, listener),
            port.end,
        ) {
            (0, Some(finish)) => Poll::Ready(Ok(Received::End(finish))),
            (0, None) => {
                port.reader = Some(waker.clone());
                Poll::Pending
            }
            (count, _) => {
                wake(&mut port.writer);
                Poll::Ready(port.take_rows(count).map(Received::Rows))
            }
        }
    }

    pub fn close(&self, id: PortId, finish: Finish) {
        let port = &mut lock(&self.state).ports[id.0];
        port.end = Some(finish);
        wake(&mut port.reader);
    }

    /// A stage has ended, or does not run. Something else stands at its end of the `joined` ports.
    pub fn finish(&self, stage: &Stage, finish: Finish, joined: &[PortId]) {
        let is_loose = |port: &&PortId| !joined.contains(port);
        stage
            .inputs
            .iter()
            .filter(is_loose)
            .for_each(|&port| self.abandon(port));
        stage
            .outputs
            .iter()
            .filter(is_loose)
            .for_each(|&port| self.close(port, finish));
    }

    fn abandon(&self, id: PortId) {
        let port = &mut lock(&self.state).ports[id.0];
        port.abandoned = true;
        port.queue.clear();
        wake(&mut port.writer);
    }
}

impl Port {
    fn await_client(&mut self, drivers: &[Waker]) {
        if self.awaits_client.is_none() {
            self.awaits_client = Some(Instant::now());
            // Each sets an alarm for the moment when the request is idle.
            drivers.iter().for_each(Waker::wake_by_ref);
        }
    }

    fn take_rows(&mut self, count: usize) -> Result<Rows> {
        let mut chunk: Option<Rows> = None;
        while let Some(Received::Rows(piece)) = self.queue.pop_front() {
            match &mut chunk {
                Some(chunk) => chunk.append(&piece)?,
                None => chunk = Some(piece),
            }
            if let Some(whole) = chunk.take_if(|chunk| chunk.len() >= count) {
                if whole.len() > count {
                    self.queue
                        .push_front(Received::Rows(whole.slice(count..whole.len())));
                }
                return Ok(whole.slice(0..count));
            }
        }
        Err(Error::failed("a port held fewer rows than it counted"))
    }
}
