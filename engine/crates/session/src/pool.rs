//! Fixed pools of threads for work that blocks. A request that waits its turn holds no thread.

use std::sync::LazyLock;

use plugin_api::{Error, Result};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

/// For work that takes milliseconds: parsing a body, reading a voice, decoding a clip.
pub static SHORT_JOBS: Pool = Pool(LazyLock::new(|| start_threads("short-job", 4)));

/// For work that may take minutes: downloads, videos, and loading weights. It has its own threads,
/// so that a slow web server cannot hold up requests that need none of these.
pub static LONG_JOBS: Pool = Pool(LazyLock::new(|| start_threads("long-job", 16)));

/// For reading a chat server's reply, which holds a thread for as long as that server writes.
pub(crate) static CHAT_SERVER_JOBS: Pool = Pool(LazyLock::new(|| start_threads("chat-server", 64)));

/// Threads that run jobs in order of arrival. They are started at the first job.
pub struct Pool(LazyLock<ThreadPool>);

fn start_threads(name: &'static str, count: usize) -> ThreadPool {
    let builder = ThreadPoolBuilder::new()
        .num_threads(count)
        .thread_name(move |_| name.into());
    builder
        .build()
        .expect("the process can start a few threads")
}

impl Pool {
    /// Starts the threads now, so that no request has to.
    pub fn start(&self) {
        LazyLock::force(&self.0);
    }

    /// Starts `job` on the pool, and does not wait for it. A panic ends only the job.
    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        let span = tracing::Span::current();
        self.0.spawn_fifo(move || {
            let _ = Error::catch("a job", || {
                span.in_scope(job);
                Ok(())
            });
        });
    }

    /// Runs `job` on the pool. If the future is dropped before the job's turn, the job is not run.
    /// A panic in the job becomes an error.
    pub async fn run<T, E>(
        &self,
        job: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        // A job that loads a model also warms it up. Waiting here for a second thread of the same
        // pool could then deadlock.
        if self.0.current_thread_index().is_some() {
            return job();
        }
        let (sender, receiver) = oneshot::channel();
        let span = tracing::Span::current();
        self.0.spawn_fifo(move || {
            if !sender.is_closed() {
                let outcome = Error::catch("the request's handler", || Ok(span.in_scope(job)));
                let _ = sender.send(outcome);
            }
        });
        receiver.await.map_err(Error::failed)??
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn a_job_whose_request_has_gone_is_not_run() {
        let pool = Pool(LazyLock::new(|| start_threads("test", 1)));
        let (release, released) = channel();
        pool.0.spawn_fifo(move || released.recv().unwrap());

        let (report, reports) = channel();
        let mut abandoned = Box::pin(pool.run(move || report.send(()).map_err(Error::failed)));
        let poll = abandoned
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
        drop(abandoned);

        release.send(()).unwrap();
        assert!(reports.recv().is_err(), "the job ran");
    }
}
