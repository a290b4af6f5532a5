//! How long to keep trying after a failure that may pass.

use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub struct Failure {
    pub error: anyhow::Error,
    /// It is a busy server, a timeout or a broken connection, and not a refusal.
    pub may_pass: bool,
    /// What the server's `Retry-After` asks for.
    pub asked_wait: Option<Duration>,
}

impl Failure {
    pub fn passing(error: anyhow::Error) -> Self {
        Self {
            error,
            may_pass: true,
            asked_wait: None,
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self {
            error,
            may_pass: false,
            asked_wait: None,
        }
    }
}

/// Waits that double, until so much time has passed.
pub struct Backoff {
    deadline: Instant,
    next_wait: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self {
            deadline: Instant::now() + patience,
            next_wait: FIRST_WAIT,
        }
    }

    /// Sleeps until the next attempt, or gives the error back if there is to be none.
    pub fn wait(&mut self, failure: Failure) -> anyhow::Result<()> {
        let wait = failure.asked_wait.unwrap_or_default().max(self.next_wait);
        if !failure.may_pass || wait > self.deadline.saturating_duration_since(Instant::now()) {
            return Err(failure.error);
        }
        tracing::warn!("trying again in {} s: {:#}", wait.as_secs(), failure.error);
        std::thread::sleep(wait);
        self.next_wait = LONGEST_WAIT.min(2 * self.next_wait);
        Ok(())
    }
}
