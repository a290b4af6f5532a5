//! The threads that run plugins' slow Rust and ONNX files, so that the scheduler never does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::handle::{Command, SchedulerHandle};
use super::task::Task;

/// Workers compete with the kernels for cores, so they are few.
const WORKERS: usize = 2;

/// The tasks of one device that wait for a worker.
#[derive(Default)]
pub(super) struct WorkQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By position in the scheduler's queue.
    jobs: BTreeMap<u64, Job>,
    is_closed: bool,
}

struct Job {
    task: Box<Task>,
    queued_at: Instant,
}

impl Job {
    /// The job with the least value runs first.
    ///
    /// Slow jobs are not batched, so nothing is gained by running a later segment of a long text
    /// while another request's listener waits. A job is never due before it was queued, or an
    /// overdue request with many jobs would keep the workers to itself.
    fn priority(&self) -> (bool, Instant) {
        let request = &self.task.request;
        (request.is_ahead(), request.deadline().max(self.queued_at))
    }
}

impl WorkQueue {
    /// Starts the workers, which return each task to `scheduler` when its slow job is done.
    pub fn start_workers(
        self: &Arc<Self>,
        device_name: &str,
        scheduler: &SchedulerHandle,
    ) -> std::io::Result<Vec<JoinHandle<()>>> {
        let mut threads = Vec::new();
        for _ in 0..WORKERS {
            let queue = self.clone();
            let scheduler = scheduler.clone();
            let builder = std::thread::Builder::new().name(format!("{device_name}-worker"));
            threads.push(builder.spawn(move || {
                while let Some((position, mut task)) = queue.pop_most_urgent() {
                    task.run_slow_job();
                    scheduler.send(Command::Return(position, task));
                }
            })?);
        }
        Ok(threads)
    }

    pub fn push(&self, position: u64, task: Box<Task>) {
        let job = Job {
            task,
            queued_at: Instant::now(),
        };
        self.state.lock().jobs.insert(position, job);
        self.changed.notify_one();
    }

    /// Drops the tasks of cancelled requests, which would otherwise keep their places and their KV
    /// caches until a worker is free.
    pub fn drop_cancelled(&self) {
        let mut state = self.state.lock();
        let is_cancelled = |_: &u64, job: &mut Job| job.task.request.has_failed();
        let cancelled: Vec<_> = state.jobs.extract_if(.., is_cancelled).collect();
        // Dropping a task takes other locks, so this one is released first.
        drop(state);
        drop(cancelled);
    }

    /// Ends the workers. The tasks that still wait are dropped, which fails their requests.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let waiting = std::mem::take(&mut state.jobs);
        drop(state);
        drop(waiting);
        self.changed.notify_all();
    }

    /// Waits for a task. Returns `None` once the queue is closed.
    fn pop_most_urgent(&self) -> Option<(u64, Box<Task>)> {
        let mut state = self.state.lock();
        while state.jobs.is_empty() && !state.is_closed {
            self.changed.wait(&mut state);
        }
        let (&position, _) = state.jobs.iter().min_by_key(|(_, job)| job.priority())?;
        let job = state.jobs.remove(&position)?;
        Some((position, job.task))
    }
}
