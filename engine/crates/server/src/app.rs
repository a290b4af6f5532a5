//! The state that all connections share: the settings, the engine and the shutdown phase.

use std::sync::Arc;

use descant_session::Engine;
use descant_session::pool::SHORT_JOBS;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::counter::{Counter, CounterGuard};
use crate::error::ApiError;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::transcripts::Transcripts;

/// The state of one server.
pub struct App {
    /// The deploy file's `[server]` table.
    pub settings: Settings,
    /// The counters and histograms that requests update.
    pub metrics: Metrics,
    /// The words of recent spoken chat replies.
    pub transcripts: Transcripts,
    /// Requests and utterances that a drain waits for.
    pub work: Counter,
    /// Open TCP connections, of every protocol.
    pub connections: Counter,
    /// The bytes of bodies and whole replies that are held in memory.
    pub buffered: Counter,
    /// Where sessions run. They stretch and encode audio, which must stay off the network threads.
    pub session_threads: Handle,
    /// Called after each failure that is not a client's.
    pub on_fault: Box<dyn Fn() + Send + Sync>,
    engine: RwLock<Result<Arc<Engine>, NotLoaded>>,
    phase: watch::Sender<Phase>,
}

/// Why there is no engine.
#[derive(Clone, Copy, PartialEq)]
pub enum NotLoaded {
    /// The first load has not finished.
    Starting,
    /// A device was lost, and its models are being loaded again.
    Recovering,
}

/// The steps of a graceful shutdown, in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    /// No shutdown has begun.
    Serving,
    /// The readiness probe fails, but new requests are still accepted.
    Unready,
    /// New requests are refused, and running ones may finish.
    Draining,
    /// All requests are answered, and connections are being closed.
    Closing,
}

impl App {
    /// A server that has no engine yet.
    pub fn new(
        settings: Settings,
        session_threads: Handle,
        on_fault: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        Self {
            settings,
            metrics: Metrics::default(),
            transcripts: Transcripts::default(),
            work: Counter::default(),
            connections: Counter::default(),
            buffered: Counter::default(),
            session_threads,
            on_fault,
            engine: RwLock::new(Err(NotLoaded::Starting)),
            phase: watch::Sender::new(Phase::Serving),
        }
    }

    /// Replaces the engine that new requests use.
    pub fn set_engine(&self, engine: Result<Arc<Engine>, NotLoaded>) {
        let old = std::mem::replace(&mut *self.engine.write(), engine);
        // Freeing an engine's weights takes a while, so it must not happen under the lock.
        drop(old);
    }

    /// The current engine, or the reason that there is none.
    pub fn engine_state(&self) -> Result<Arc<Engine>, NotLoaded> {
        self.engine.read().clone()
    }

    /// The current engine, or a 503 error.
    pub fn engine(&self) -> Result<Arc<Engine>, ApiError> {
        self.engine_state().map_err(|reason| match reason {
            NotLoaded::Starting => ApiError::unavailable("the models are still loading"),
            NotLoaded::Recovering => {
                ApiError::unavailable("a device was lost, and its models are not loaded yet")
            }
        })
    }

    /// The most bytes that may be [buffered](Self::buffered).
    pub fn buffer_budget(&self) -> usize {
        let engine = self.engine.read();
        let has_recogniser = engine.as_ref().is_ok_and(|it| it.recogniser().is_some());
        self.settings.buffer_bytes(has_recogniser)
    }

    /// Runs `work` on a thread pool, within the reply timeout. Work that parses, fetches, decodes
    /// or uses the disk must stay off the network threads.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let app = self.clone();
        let job = SHORT_JOBS.run(move || work(&app));
        match tokio::time::timeout(self.settings.reply_timeout, job).await {
            Ok(outcome) => outcome,
            Err(_) => Err(self.reply_timed_out()),
        }
    }

    /// The error for a request that made no progress within the reply timeout.
    pub fn reply_timed_out(&self) -> ApiError {
        ApiError::unavailable(format!(
            "the server made no progress on it for {} s",
            self.settings.reply_timeout.as_secs()
        ))
    }

    /// How far the shutdown has come.
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Moves to `phase`, and wakes the tasks that wait for it.
    pub fn set_phase(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    /// Waits until the shutdown has reached `phase` or a later one.
    pub async fn wait_for_phase(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    /// Registers work that a drain must wait for. Fails once the drain has begun.
    pub fn begin_work(&self) -> Result<CounterGuard, ApiError> {
        // The work is counted first, so that a drain which begins now cannot miss it.
        let work = self.work.add(1);
        if self.phase() >= Phase::Draining {
            return Err(ApiError::unavailable("the server is shutting down"));
        }
        Ok(work)
    }
}
