//! Retries transient failures, with exponential backoff.

use std::time::{Duration, Instant};

/// How long a request is retried when no cached copy can serve instead.
pub(super) const RETRY_PERIOD: Duration = Duration::from_secs(30);
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// A failed attempt, and whether another attempt could succeed.
pub(super) struct Failure {
    pub error: anyhow::Error,
    /// True for a busy server, a timeout or a broken connection. False for a refusal.
    pub is_transient: bool,
    /// The wait that the server's `Retry-After` header asks for.
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn transient(error: anyhow::Error) -> Self {
        Self {
            error,
            is_transient: true,
            retry_after: None,
        }
    }
}

/// An error is permanent unless it is marked as transient.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self {
            error,
            is_transient: false,
            retry_after: None,
        }
    }
}

/// Waits twice as long after each failure, and gives up at a deadline.
pub(super) struct Backoff {
    deadline: Instant,
    next_wait: Duration,
}

impl Backoff {
    pub fn new(retry_period: Duration) -> Self {
        Self {
            deadline: Instant::now() + retry_period,
            next_wait: FIRST_WAIT,
        }
    }

    /// Sleeps until the next attempt, or returns the failure's error if there is to be none.
    pub fn wait(&mut self, failure: Failure) -> anyhow::Result<()> {
        let wait = failure.retry_after.unwrap_or_default().max(self.next_wait);
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        if !failure.is_transient || wait > time_left {
            return Err(failure.error);
        }
        tracing::warn!("trying again in {} s: {:#}", wait.as_secs(), failure.error);
        std::thread::sleep(wait);
        self.next_wait = LONGEST_WAIT.min(2 * self.next_wait);
        Ok(())
    }
}
