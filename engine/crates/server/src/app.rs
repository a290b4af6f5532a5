//! What all connections share.

use std::sync::{Arc, PoisonError, RwLock};

use descant_session::Engine;
use descant_session::pool::SHORT_JOBS;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::Settings;
use crate::error::ApiError;
use crate::metrics::Metrics;
use crate::transcripts::Transcripts;

pub struct App {
    pub settings: Settings,
    pub metrics: Metrics,
    pub transcripts: Transcripts,
    /// Requests and utterances that a drain waits for.
    pub work: Count,
    pub connections: Count,
    /// The bytes of bodies and whole replies that are held in memory.
    pub buffered: Count,
    /// Where sessions run. They stretch and encode audio, which must stay off the network threads.
    pub session_threads: Handle,
    pub on_fault: Box<dyn Fn() + Send + Sync>,
    engine: RwLock<Result<Arc<Engine>, Absence>>,
    phase: watch::Sender<Phase>,
}

/// Why there is no engine.
#[derive(Clone, Copy, PartialEq)]
pub enum Absence {
    Starting,
    Recovering,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// It is no longer ready, and still takes requests.
    Leaving,
    /// It takes no more.
    Draining,
    /// All are answered.
    Closing,
}

impl App {
    pub fn new(
        settings: Settings,
        session_threads: Handle,
        on_fault: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        Self {
            settings,
            metrics: Metrics::default(),
            transcripts: Transcripts::default(),
            work: Count::default(),
            connections: Count::default(),
            buffered: Count::default(),
            session_threads,
            on_fault,
            engine: RwLock::new(Err(Absence::Starting)),
            phase: watch::Sender::new(Phase::Serving),
        }
    }

    pub fn set_engine(&self, engine: Result<Arc<Engine>, Absence>) {
        let old = std::mem::replace(
            &mut *self.engine.write().unwrap_or_else(PoisonError::into_inner),
            engine,
        );
        // Freeing its weights takes a while, so not under the lock.
        drop(old);
    }

    pub fn engine_or_absence(&self) -> Result<Arc<Engine>, Absence> {
        self.engine
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn engine(&self) -> Result<Arc<Engine>, ApiError> {
        self.engine_or_absence().map_err(|absence| match absence {
            Absence::Starting => ApiError::busy("the models are still loading"),
            Absence::Recovering => {
                ApiError::busy("a device was lost, and its models are not loaded yet")
            }
        })
    }

    /// For work that parses, fetches, decodes or uses the disk, which must stay off the network's threads.
    pub async fn blocking<T: Send + 'static>(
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

    pub fn reply_timed_out(&self) -> ApiError {
        ApiError::busy(format!(
            "the server made no progress on it for {} s",
            self.settings.reply_timeout.as_secs()
        ))
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    pub async fn until(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    pub fn begin_work(&self) -> Result<Counted, ApiError> {
        // Counted first, so that a drain which begins now cannot miss it.
        let work = self.work.add(1);
        if self.phase() < Phase::Draining {
            Ok(work)
        } else {
            Err(ApiError::busy("the server is shutting down"))
        }
    }
}

/// The sum of the [`Counted`] values that are alive.
#[derive(Clone, Default)]
pub struct Count(watch::Sender<usize>);

pub struct Counted {
    count: Count,
    amount: usize,
}

impl Count {
    pub fn add(&self, amount: usize) -> Counted {
        let mut counted = Counted {
            count: self.clone(),
            amount: 0,
        };
        counted.resize_within(amount, usize::MAX);
        counted
    }

    pub fn total(&self) -> usize {
        *self.0.borrow()
    }

    pub async fn until_none(&self) {
        let _ = self.0.subscribe().wait_for(|&total| total == 0).await;
    }
}

impl Counted {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes its amount, unless that would raise the total above `limit`. Says whether it did.
    pub fn resize_within(&mut self, amount: usize, limit: usize) -> bool {
        self.count.0.send_if_modified(|total| {
            let new_total = (*total - self.amount).saturating_add(amount);
            let fits = amount <= self.amount || new_total <= limit;
            if fits {
                *total = new_total;
                self.amount = amount;
            }
            fits
        })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.count.0.send_modify(|total| *total -= self.amount);
    }
}

/// It cannot be guessed.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}
