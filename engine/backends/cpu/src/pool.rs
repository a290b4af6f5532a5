//! A fork-join pool for tasks that last microseconds. Workers spin between ops, and sleep when the
//! engine is idle.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use descant_backend::SharedWork;

use crate::read_ahead::{NextWeights, Runs};

/// This is longer than the gap between two calls of a busy engine.
const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(1);
const SPINS_BEFORE_YIELD: usize = 1024;
/// The queues that a worker steals from. If each worker tried every queue, the cost would grow as
/// the square of the threads.
const NEIGHBOURS: usize = 3;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Threads that run one job at a time, together with the thread that brings the job.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Locked for the length of a job.
    totals: Mutex<SharedWork>,
}

#[repr(align(128))]
struct Shared {
    job: UnsafeCell<Work<'static>>,
    unfinished: AtomicUsize,
    /// One queue for each thread, the caller's first.
    queues: Vec<Queue>,
    next_weights: NextWeights,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: `job` is written only while no task is unfinished, and read only by a thread that holds a
// task.
unsafe impl Sync for Shared {}

/// One thread's run of tasks.
///
/// The owner claims tasks one by one from the front, so that it streams on through memory and meets
/// the same rows in the next op. Other threads steal from the back, so a paused thread delays only
/// the tasks that it has begun.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    /// A packed [`TaskRange`].
    unclaimed: AtomicU64,
    is_asleep: AtomicBool,
}

/// Task numbers, which are packed into one word so that both ends change atomically.
#[derive(Clone, Copy)]
struct TaskRange {
    first: u32,
    end: u32,
}

impl TaskRange {
    fn unpack(word: u64) -> Self {
        Self {
            first: word as u32,
            end: (word >> 32) as u32,
        }
    }

    fn pack(self) -> u64 {
        u64::from(self.first) | u64::from(self.end) << 32
    }

    fn is_empty(self) -> bool {
        self.first == self.end
    }
}

impl Queue {
    fn has_tasks(&self, order: Ordering) -> bool {
        !TaskRange::unpack(self.unclaimed.load(order)).is_empty()
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let shorten = |word| {
            let mut range = TaskRange::unpack(word);
            if range.is_empty() {
                return None;
            }
            if from_front {
                range.first += 1;
            } else {
                range.end -= 1;
            }
            Some(range.pack())
        };
        let before = self
            .unclaimed
            .fetch_update(Acquire, Relaxed, shorten)
            .ok()?;
        let before = TaskRange::unpack(before);
        let task = if from_front {
            before.first
        } else {
            before.end - 1
        };
        Some(task as usize)
    }
}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub(crate) fn new(threads: usize) -> Self {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new(&|_| {}),
            unfinished: AtomicUsize::new(0),
            queues: (0..threads).map(|_| Queue::default()).collect(),
            next_weights: NextWeights::default(),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let mut workers = Vec::new();
        for index in 1..threads {
            let shared = shared.clone();
            let builder = std::thread::Builder::new().name(format!("cpu-{index}"));
            // If the system refuses a thread, the pool works with those that it has.
            let Ok(worker) = builder.spawn(move || shared.worker_loop(index)) else {
                break;
            };
            workers.push(worker);
        }
        Self {
            shared,
            workers,
            totals: Mutex::default(),
        }
    }

    /// The threads that share a job, with the caller.
    pub(crate) fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// The jobs that the threads have shared so far.
    pub(crate) fn totals(&self) -> SharedWork {
        *self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says which weights the threads should prefetch whenever they wait.
    pub(crate) fn announce(&self, runs: Runs) {
        self.shared.next_weights.announce(runs);
    }

    /// Calls `work` once with each number below `tasks`, and returns when all calls have ended.
    pub(crate) fn run(&self, tasks: usize, work: Work) {
        if tasks <= 1 || self.workers.is_empty() {
            for task in 0..tasks {
                work(task);
            }
            return;
        }
        assert!(u32::try_from(tasks).is_ok());
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        let start = Instant::now();
        let shared = &self.shared;
        let threads = self.threads().min(tasks);
        // SAFETY: the last job has finished, so nobody reads the cell. This function does not
        // return, or unwind, until every task has ended, so `work` outlives its use.
        unsafe { *shared.job.get() = std::mem::transmute::<Work, Work<'static>>(work) };
        shared.unfinished.store(tasks, Relaxed);
        for (thread, queue) in shared.queues[..threads].iter().enumerate() {
            let range = TaskRange {
                first: (tasks * thread / threads) as u32,
                end: (tasks * (thread + 1) / threads) as u32,
            };
            queue.unclaimed.store(range.pack(), Release);
        }
        // Either a worker sees its tasks before it sleeps, or this thread sees that it sleeps.
        fence(SeqCst);
        for (worker, queue) in self.workers.iter().zip(&shared.queues[1..threads]) {
            if queue.is_asleep.load(Relaxed) {
                worker.thread().unpark();
            }
        }
        shared.run_tasks(0..threads);
        let has_finished = || shared.unfinished.load(Acquire) == 0;
        shared.read_ahead_until(0, has_finished);
        while !spin_until(has_finished) {
            std::thread::yield_now();
        }
        totals.barriers += 1;
        totals.time += start.elapsed();
        let panicked = shared.panicked.swap(false, Relaxed);
        assert!(!panicked, "a kernel failed");
    }
}

/// Spins for a short while, and returns whether the condition came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_BEFORE_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

impl Shared {
    /// Empties these queues in turn. The first is the calling thread's own.
    fn run_tasks(&self, queues: impl Iterator<Item = usize>) {
        let mut done = 0;
        for (turn, queue) in queues.enumerate() {
            let is_own = turn == 0;
            while let Some(task) = self.queues[queue].claim(is_own) {
                // SAFETY: this thread holds an unfinished task, so the job cannot change.
                let work = unsafe { *self.job.get() };
                if catch_unwind(AssertUnwindSafe(|| work(task))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.fetch_sub(done, Release);
        }
    }

    /// Returns once the condition holds, or there is nothing left to prefetch.
    fn read_ahead_until(&self, thread: usize, condition: impl Fn() -> bool) {
        let mut reader = self.next_weights.reader(thread, self.queues.len());
        while !condition() && reader.step() {}
    }

    fn worker_loop(&self, thread: usize) {
        let own = &self.queues[thread];
        let threads = self.queues.len();
        let mut idle_since = None;
        while !self.closed.load(Acquire) {
            if spin_until(|| own.has_tasks(Relaxed)) {
                self.run_tasks((thread..threads).chain(0..thread).take(1 + NEIGHBOURS));
                self.read_ahead_until(thread, || own.has_tasks(Relaxed));
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN_BEFORE_SLEEP {
                std::thread::yield_now();
            } else {
                own.is_asleep.store(true, SeqCst);
                if !own.has_tasks(SeqCst) {
                    std::thread::park();
                }
                own.is_asleep.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_workers_spin_or_sleep() {
        let pools = [2, 4, 64].map(Pool::new);
        for (round, pool) in (0..2_000).zip(pools.iter().cycle()) {
            if round % 500 == 0 {
                std::thread::sleep(3 * SPIN_BEFORE_SLEEP);
            }
            let runs: Vec<_> = (0..round % 139).map(|_| AtomicUsize::new(0)).collect();
            pool.run(runs.len(), &|task| {
                runs[task].fetch_add(1, Relaxed);
            });
            assert!(
                runs.iter().all(|count| count.load(Relaxed) == 1),
                "round {round}"
            );
        }
    }

    /// This test hangs if a worker never sleeps, or never wakes.
    #[test]
    fn idle_workers_fall_asleep_and_all_wake_for_a_job() {
        let pool = Pool::new(5);
        let worker_queues = &pool.shared.queues[1..];
        while !worker_queues
            .iter()
            .all(|queue| queue.is_asleep.load(Relaxed))
        {
            std::thread::sleep(SPIN_BEFORE_SLEEP);
        }
        let all_threads = std::sync::Barrier::new(5);
        pool.run(5, &|_| {
            all_threads.wait();
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(3);
        let failing_job = || pool.run(8, &|task| assert_ne!(task, 5));
        assert!(catch_unwind(AssertUnwindSafe(failing_job)).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(8, &|task| {
            sum.fetch_add(task, Relaxed);
        });
        assert_eq!(sum.into_inner(), 28);
    }
}
