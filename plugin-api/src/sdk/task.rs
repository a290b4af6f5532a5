//! Polls a request's control loop from one `await` to the next.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::io::Io;
use crate::protocol::{Step, TaskResume, TaskYield};
use crate::{Error, Finish, Result, Rows};

/// One request's control loop in one stage. It may await only its [`Io`], one thing at a time: the
/// SDK polls it, and no future or waker crosses the ABI.
pub type Task = Pin<Box<dyn Future<Output = Result<Finish>> + Send>>;

/// A task that has been opened, with the other end of its [`Io`].
pub(crate) struct RunningTask {
    task: Task,
    io: Io,
}

impl RunningTask {
    /// Gives `open` the [`Io`] from which to make the task.
    pub fn open(open: impl FnOnce(Io) -> Result<Task>) -> Result<Self> {
        let io = Io::new();
        let task = open(io.share())?;
        Ok(Self { task, io })
    }

    /// Answers what the task waited for, and runs the task until it waits again or ends.
    pub fn resume(&mut self, answer: TaskResume, rows: Vec<Rows>) -> Result<(Step, Vec<Rows>)> {
        self.io.exchange().resumed = Some((answer, rows));
        let progress = self
            .task
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        let mut exchange = self.io.exchange();
        let (wants, rows) = match progress {
            Poll::Ready(finish) => (TaskYield::Finish(finish?), vec![]),
            Poll::Pending => exchange
                .yielded
                .take()
                .ok_or_else(|| Error::failed("the plugin awaited something other than its Io"))?,
        };
        let step = Step {
            wants,
            released: std::mem::take(&mut exchange.released),
            warnings: std::mem::take(&mut exchange.warnings),
        };
        Ok((step, rows))
    }
}
